"""`sweep.json`: which cells a sweep's folder holds, and how each has fared. Several sweeps may share one."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from filelock import FileLock

from data_builders.files import is_locked
from hf_taskdesc import runs
from hf_taskdesc.config.grid import DESCRIPTION_KEYS
from hf_taskdesc.config.identity import without_secrets
from hf_taskdesc.config.recipe import Recipe, differences

# The report draws these along its axes. Each combination of the other swept keys is a variant, reported apart.
_PLOTTED = ("seed", *DESCRIPTION_KEYS, "shots", "task_prediction")


class Entry(TypedDict):
    """A cell, as `sweep.json` lists it."""

    folder: str
    status: NotRequired[Literal["finished", "failed", "pending"]]
    error: NotRequired[str | None]


@dataclass
class Ledger:
    """A sweep's folder, as this process last read it."""

    folder: Path
    axes: list[str]
    cells: dict[str, Entry]  # by run id
    settings: dict[str, Any]  # of one cell, for other sweeps to compare theirs with

    @classmethod
    def stored(cls, folder: Path) -> "Ledger":
        """As `sweep.json` has it."""
        stored = runs.read_json(folder / runs.SWEEP)
        return cls(folder, stored["axes"], stored["cells"], stored.get("settings", {}))

    @classmethod
    def open(cls, folder: Path, axes: list[str], recipes: list[Recipe]) -> "Ledger":
        """Add these cells to those already there. A grid may grow, but whatever is not swept must stay the same."""
        ledger = cls(folder, axes, {}, recipes[0].identity)
        if runs.has_record(folder, runs.SWEEP):
            ledger._adopt(runs.read_json(folder / runs.SWEEP))
        for recipe in recipes:
            ledger.cells.setdefault(recipe.run_id, {"folder": f"runs/{_cell_name(recipe, axes)}"})
            ledger.record(recipe.run_id)
        return ledger

    @classmethod
    @contextmanager
    def joined(cls, folder: Path, axes: list[str], recipes: list[Recipe]) -> Iterator["Ledger"]:
        """`open` and save, and show other sweeps that this one is alive."""
        runs.has_record(folder, runs.SWEEP)  # refuses a foreign folder before a lock is put into it
        alive = FileLock(folder / f".sweep-{uuid.uuid4().hex}.lock")
        try:
            with FileLock(folder / runs.LOCK):
                ledger = cls.open(folder, axes, recipes)
                ledger._save()
                alive.acquire()
            yield ledger
        finally:
            alive.release()
            Path(alive.lock_file).unlink(missing_ok=True)

    def locked(self) -> FileLock:
        """A context in which no other sweep writes to the folder."""
        return FileLock(self.folder / runs.LOCK)

    @contextmanager
    def editing(self) -> Iterator[None]:
        """One sweep at a time, on what the others have written meanwhile."""
        with self.locked():
            stored = runs.read_json(self.folder / runs.SWEEP)
            self.axes, self.cells = stored["axes"], self.cells | stored["cells"]
            yield
            self._save()

    def folder_of(self, run_id: str) -> Path:
        """A cell's own folder."""
        return self.folder / self.cells[run_id]["folder"]

    def started(self) -> list[Path]:
        """The folders of the cells that have begun, in this sweep or an earlier one."""
        return [folder for folder in map(self.folder_of, self.cells) if (folder / runs.RUN).exists()]

    def log_of(self, run_id: str) -> Path:
        """Where a cell's output goes."""
        return self.folder_of(run_id) / "run.log"

    def values_of(self, recipe: Recipe) -> dict[str, Any]:
        """What a worker needs in order to run this cell."""
        values = recipe.values | {"output_dir": str(self.folder_of(recipe.run_id)), "disable_tqdm": True}
        if recipe["push_to_hub"]:
            values["hub_model_id"] = f"{recipe['hub_model_id'] or self.folder.resolve().name}-{recipe.run_id}"
        return values

    def has_work(self, run_id: str) -> bool:
        """Whether a cell is unfinished, or has replies to ask for again."""
        return not runs.is_finished(self.folder_of(run_id)) or runs.has_replies_to_retry(self.folder_of(run_id))

    def record(self, run_id: str, error: str | None = None) -> None:
        """Set a cell's status by what its folder holds."""
        cell = self.cells[run_id]
        cell["status"] = "finished" if runs.is_finished(self.folder_of(run_id)) else "failed" if error else "pending"
        cell["error"] = error

    def _save(self) -> None:
        runs.write_json(self.folder / runs.SWEEP, {"axes": self.axes, "settings": self.settings, "cells": self.cells})

    def gather(self) -> None:
        """The finished cells' results, curves and attention, in one file each."""
        results, curves, attention = [], [], []
        for run_id in self.cells:
            if runs.is_finished(folder := self.folder_of(run_id)):
                self.record(run_id)  # its sweep may have been stopped before it could
                settings = Recipe.stored(without_secrets(runs.read_json(folder / runs.RUN)["settings"]))
                swept = {key: settings[key] for key in self.axes}
                variant = ", ".join(f"{key} = {value}" for key, value in swept.items() if key not in _PLOTTED)
                extra = {"variant": variant}
                results += [swept | row | extra for row in runs.read_rows(folder / runs.RESULTS)]
                if (folder / runs.CURVES).exists():
                    curves += runs.read_rows(folder / runs.CURVES)
                if (folder / runs.ATTENTION).exists():
                    attention += runs.read_rows(folder / runs.ATTENTION)
        if (self.folder / runs.ATTENTION).exists():
            runs.write_rows(self.folder / runs.ATTENTION, attention)
        runs.write_rows(self.folder / runs.CURVES, curves)
        runs.write_rows(self.folder / runs.RESULTS, results)

    def _adopt(self, stored: runs.Record) -> None:
        cells, started = {}, {}
        for run_id, cell in stored["cells"].items():
            if (self.folder / cell["folder"] / runs.RUN).exists():
                # An earlier release may have left a key out of the id, and the cell must not run a second time.
                run_id = Recipe.stored(runs.read_json(self.folder / cell["folder"] / runs.RUN)["settings"]).run_id
                started[run_id] = cell
            cells[run_id] = cell
        # A cell that stored nothing, perhaps over a mistake that is now corrected, has no say once its sweep is over.
        running = any(map(is_locked, self.folder.glob(".sweep-*.lock")))
        self.cells = cells if running else started
        if not self.cells:
            return
        self.axes = list(dict.fromkeys([*stored["axes"], *self.axes]))
        free = {"seed", *self.axes}
        if free & set(DESCRIPTION_KEYS):  # one of these may follow from another
            free |= set(DESCRIPTION_KEYS)
        record = runs.read_json(self.folder_of(next(iter(started))) / runs.RUN) if started else stored
        if changed := [why for key, why in differences(record["settings"], self.settings).items() if key not in free]:
            raise runs.different("sweep", self.folder, changed)


def _cell_name(recipe: Recipe, axes: list[str]) -> str:
    """Its values of the swept keys, and its run id. A list of grids has axes that most of its cells do not set."""
    shown = without_secrets(recipe.values)
    values = ",".join(f"{key}={shown[key]}" for key in axes if key in recipe.given)
    name = re.sub(r"[^\w.=,-]+", "_", values)[:100]
    return f"{name}-{recipe.run_id}" if name else recipe.run_id
