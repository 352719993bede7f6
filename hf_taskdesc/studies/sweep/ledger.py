"""A sweep's record: which cells its folder holds, and how each has fared. Several sweeps may share one."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from filelock import FileLock

from data_builders.files import is_locked
from data_builders.store.folder import OutputFolder
from data_builders.store.records import Record, read_rows, write_rows
from data_builders.store.secrets import without_secrets
from hf_taskdesc import runs
from hf_taskdesc.config.grid import DESCRIPTION_KEYS
from hf_taskdesc.config.identity import differences, identity_of
from hf_taskdesc.config.recipe import Recipe
from hf_taskdesc.config.settings import Values

# The report draws these along its axes. Each combination of the other swept keys is a variant, reported apart.
_PLOTTED = ("seed", *DESCRIPTION_KEYS, "shots", "task_prediction")
# Cells that agree in these have the same precision.
_PRECISION_KEYS = ("do_train", "bf16", "fp16", "dtype", "model_name_or_path", "n_embd")


class Entry(TypedDict):
    """A cell, as the record lists it."""

    folder: str
    status: NotRequired[Literal["finished", "failed", "pending"]]
    error: NotRequired[str | None]


@dataclass
class Ledger:
    """A sweep's folder, as this process last read it."""

    folder: OutputFolder
    axes: list[str]
    cells: dict[str, Entry]  # by run id
    ids: dict[str, str]  # the run id of each recipe's digest. A cell keeps the id that it began with.
    precisions: dict[str, Record]

    @classmethod
    def stored(cls, path: Path) -> "Ledger":
        """As its record has it."""
        folder = OutputFolder(path, "sweep")
        record = folder.read()
        return cls(folder, record["axes"], record["cells"], {}, {})

    @classmethod
    def open(cls, path: Path, axes: list[str], recipes: list[Recipe]) -> "Ledger":
        """Add these cells to those already there. A grid may grow, but whatever is not swept must stay the same."""
        ledger = cls(OutputFolder(path, "sweep"), axes, {}, {}, {})
        if stored := ledger.folder.stored():
            ledger._adopt(stored, recipes[0])
        for recipe in recipes:
            run_id = ledger.ids.setdefault(recipe.digest, recipe.digest)
            ledger.cells.setdefault(run_id, {"folder": f"runs/{_cell_name(recipe, axes)}"})
            ledger.record(run_id)
        return ledger

    @classmethod
    @contextmanager
    def joined(cls, path: Path, axes: list[str], recipes: list[Recipe]) -> Iterator["Ledger"]:
        """`open` and save, and show other sweeps that this one is alive."""
        folder, alive = OutputFolder(path, "sweep"), FileLock(path / f".sweep-{uuid.uuid4().hex}.lock")
        folder.stored()  # refuses a foreign folder before a lock is put into it
        try:
            with folder.claimed(wait=True):
                ledger, first = cls.open(path, axes, recipes), recipes[0]
                shared = {"settings": first.values, "defaults": identity_of(first.defaults)}
                folder.update(**shared, axes=ledger.axes, cells=ledger.cells, precisions=ledger.precisions)
                alive.acquire()
            yield ledger
        finally:
            alive.release()
            Path(alive.lock_file).unlink(missing_ok=True)

    @contextmanager
    def editing(self) -> Iterator[None]:
        """One sweep at a time, on what the others have written meanwhile."""
        with self.folder.claimed(wait=True):
            stored = self.folder.read()
            self.axes, self.cells = stored["axes"], self.cells | stored["cells"]
            yield
            self.folder.update(cells=self.cells)

    def id_of(self, recipe: Recipe) -> str:
        """The run id of one of the recipes that the ledger was opened with."""
        return self.ids[recipe.digest]

    def folder_of(self, run_id: str) -> Path:
        """A cell's own folder."""
        return self.folder.path / self.cells[run_id]["folder"]

    def started(self) -> list[OutputFolder]:
        """The folders of the cells that have begun, in this sweep or an earlier one."""
        folders = (OutputFolder(self.folder_of(run_id), "run") for run_id in self.cells)
        return [folder for folder in folders if folder.record_path.exists()]

    def log_of(self, run_id: str) -> Path:
        """Where a cell's output goes."""
        return self.folder_of(run_id) / "run.log"

    def values_of(self, recipe: Recipe) -> dict[str, Any]:
        """What a worker needs in order to run this cell."""
        run_id = self.id_of(recipe)
        values = recipe.values | {"output_dir": str(self.folder_of(run_id)), "disable_tqdm": True}
        if recipe["push_to_hub"]:
            values["hub_model_id"] = f"{recipe['hub_model_id'] or self.folder.path.resolve().name}-{run_id}"
        return values

    def has_work(self, run_id: str) -> bool:
        """Whether a cell is unfinished, or has replies to ask for again."""
        return not runs.is_finished(self.folder_of(run_id)) or runs.has_replies_to_retry(self.folder_of(run_id))

    def record(self, run_id: str, error: str | None = None) -> None:
        """Set a cell's status by what its folder holds."""
        cell = self.cells[run_id]
        cell["status"] = "finished" if runs.is_finished(self.folder_of(run_id)) else "failed" if error else "pending"
        cell["error"] = error

    def gather(self) -> None:
        """The finished cells' results, curves and attention, in one file each."""
        results, curves, attention = [], [], []
        for run_id in self.cells:
            if runs.is_finished(cell := self.folder_of(run_id)):
                self.record(run_id)  # its sweep may have been stopped before it could
                settings = Recipe.stored(OutputFolder(cell, "run").read()["settings"]).values
                swept = {key: settings.get(key) for key in self.axes}
                variant = ", ".join(f"{key} = {value}" for key, value in swept.items() if key not in _PLOTTED)
                results += [swept | row | {"variant": variant} for row in read_rows(cell / runs.RESULTS)]
                if (cell / runs.CURVES).exists():
                    curves += read_rows(cell / runs.CURVES)
                if (cell / runs.ATTENTION).exists():
                    attention += read_rows(cell / runs.ATTENTION)
        if (self.folder.path / runs.ATTENTION).exists():
            write_rows(self.folder.path / runs.ATTENTION, attention)
        write_rows(self.folder.path / runs.CURVES, curves)
        write_rows(self.folder.path / runs.RESULTS, results)

    def _adopt(self, stored: Record, wanted: Recipe) -> None:
        # A cell that stored nothing, perhaps over a mistake that is now corrected, has no say once its sweep is over.
        if any(map(is_locked, self.folder.path.glob(".sweep-*.lock"))):
            self.cells, self.precisions = stored["cells"], stored.get("precisions", {})
        settings = stored["settings"]
        for run_id, cell in stored["cells"].items():
            if (folder := OutputFolder(self.folder.path / cell["folder"], "run")).record_path.exists():
                record = folder.read()
                settings, self.cells[run_id] = record["settings"], cell
                self.ids[Recipe.stored(settings).digest] = run_id
                precision = {key: record.get(key) for key in (runs.MIXED_PRECISION, runs.SCORING_DTYPE)}
                if any(precision.values()):
                    self.precisions.setdefault(_precision_key(settings), precision)
        if not self.cells:
            return
        self.axes = list(dict.fromkeys([*stored["axes"], *self.axes]))
        free = {"seed", *self.axes}
        if free & set(DESCRIPTION_KEYS):  # one of these may follow from another
            free |= set(DESCRIPTION_KEYS)
        if changed := differences(settings, wanted.values, free):
            raise self.folder.different(changed)


def agreed_precision(values: Values, proposed: Record) -> Record:
    """The first cell to begin decides for all like it, so that no comparison mixes two machines' precisions."""
    folder, key = OutputFolder(Path(values["output_dir"]).parent.parent, "sweep"), _precision_key(values)
    with folder.claimed(wait=True):
        if key not in (agreed := folder.read().get("precisions", {})):
            folder.update(precisions=agreed | {key: proposed})
    return agreed.get(key, proposed)


def _precision_key(values: Values) -> str:
    return ", ".join(f"{key} = {values[key]}" for key in _PRECISION_KEYS)


def _cell_name(recipe: Recipe, axes: list[str]) -> str:
    """Its values of the swept keys, and its run id. A list of grids has axes that most of its cells do not set."""
    shown = without_secrets(recipe.values)
    values = ",".join(f"{key}={shown[key]}" for key in axes if key in recipe.given)
    name = re.sub(r"[^\w.=,-]+", "_", values)[:100]
    return f"{name}-{recipe.digest}" if name else recipe.digest
