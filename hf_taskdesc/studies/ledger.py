"""`sweep.json`: which cells a sweep's folder holds, and how each has fared."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_taskdesc import runs
from hf_taskdesc.recipe import Recipe, differences

# The report draws these along its axes. Each combination of the other swept keys is a variant, reported apart.
_PLOTTED = ("seed", "info_nats", "widths", "condition", "dataset_config", "shots", "task_prediction")


@dataclass
class Ledger:
    folder: Path
    axes: list[str]
    cells: dict[str, dict[str, Any]]  # run_id → folder, status, error

    @classmethod
    def open(cls, folder: Path, axes: list[str], recipes: list[Recipe]) -> "Ledger":
        """Add these cells to those already there. A grid may grow, but whatever is not swept must stay the same."""
        ledger = cls(folder, axes, {})
        if (folder / runs.SWEEP).exists():
            ledger._adopt(runs.read_json(folder / runs.SWEEP), recipes[0])
        else:
            runs.check_unused(folder)
        for recipe in recipes:
            name = re.sub(r"[^\w.=,-]+", "_", ",".join(f"{key}={recipe[key]}" for key in axes))[:100]
            ledger.cells.setdefault(recipe.run_id, {"folder": f"runs/{name}{'-' * bool(name)}{recipe.run_id}"})
            ledger.record(recipe.run_id)
        return ledger

    def folder_of(self, run_id: str) -> Path:
        return self.folder / self.cells[run_id]["folder"]

    def log_of(self, run_id: str) -> Path:
        return self.folder_of(run_id) / "run.log"

    def has_work(self, run_id: str) -> bool:
        return self.cells[run_id]["status"] != "finished" or runs.has_failed_requests(self.folder_of(run_id))

    def record(self, run_id: str, error: str | None = None) -> None:
        status = "finished" if runs.is_finished(self.folder_of(run_id)) else "failed" if error else "pending"
        self.cells[run_id] |= {"status": status, "error": error}

    def save(self) -> None:
        runs.write_json(self.folder / runs.SWEEP, {"axes": self.axes, "cells": self.cells})

    def gather(self) -> None:
        """The finished cells' results and curves, in one file each."""
        results, curves = [], []
        for run_id in self.cells:
            if runs.is_finished(folder := self.folder_of(run_id)):
                settings = Recipe.stored(runs.read_json(folder / runs.RUN)["settings"])
                swept = {key: settings[key] for key in self.axes}
                variant = ", ".join(f"{key} = {value}" for key, value in swept.items() if key not in _PLOTTED)
                extra = {"variant": variant}
                results += [swept | row | extra for row in runs.read_rows(folder / runs.RESULTS)]
                if (folder / runs.CURVES).exists():
                    curves += runs.read_rows(folder / runs.CURVES)
        runs.write_rows(self.folder / runs.CURVES, curves)
        runs.write_rows(self.folder / runs.RESULTS, results)

    def _adopt(self, stored: dict[str, Any], recipe: Recipe) -> None:
        # A cell that stored nothing, perhaps over a mistake that is now corrected, has no say.
        self.cells = {
            run_id: cell
            for run_id, cell in stored["cells"].items()
            if (self.folder / cell["folder"] / runs.RUN).exists()
        }
        if not self.cells:
            return
        self.axes = list(dict.fromkeys([*stored["axes"], *self.axes]))
        free = {"seed", *self.axes, *(("widths", "info_nats") if {"widths", "info_nats"} & {*self.axes} else ())}
        settings = runs.read_json(self.folder_of(next(iter(self.cells))) / runs.RUN)["settings"]
        if changed := [reason for key, reason in differences(settings, recipe.values).items() if key not in free]:
            raise runs.different("sweep", self.folder, changed)
