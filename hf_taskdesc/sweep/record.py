"""Keep a sweep's record of its cells and how each has fared, and check and gather them. Sweeps may share a folder."""

import re
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from filelock import FileLock

from data_builders.errors import TaskDescError
from data_builders.store.folder import OutputFolder, changed_inputs
from data_builders.store.records import Record, read_rows, write_rows
from data_builders.store.secrets import has_hidden, without_secrets
from data_builders.support.files import is_locked
from data_builders.support.plugins import is_plugin_name
from data_builders.user_files.folders import files_by_split
from data_builders.user_files.sameness import digest
from hf_taskdesc.models.fingerprint import model_files
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.settings.dotted import unfolded
from hf_taskdesc.settings.grid import DESCRIPTION_KEYS
from hf_taskdesc.settings.identity import differences
from hf_taskdesc.settings.recipe import Recipe, output_folder
from hf_taskdesc.store import runs
from hf_taskdesc.store.fingerprints import Fingerprints, run_fingerprints

# The report draws these along its axes. Each combination of the other swept keys is a variant, reported apart.
_PLOTTED = ("seed", *DESCRIPTION_KEYS, "shots", "task_prediction")
_PLUGIN_OPTIONS = ("task_options", "scoring_options", "predictor_options")


class Entry(TypedDict):
    """A cell, as the record lists it."""

    folder: str
    status: NotRequired[Literal["finished", "failed", "pending"]]
    error: NotRequired[str | None]


@dataclass
class SweepRecord:
    """A sweep's folder, as this process last read it."""

    folder: OutputFolder
    axes: list[str]
    cells: dict[str, Entry]  # by run id
    ids: dict[str, str]  # the run id of each recipe's digest. A cell keeps the id that it began with.
    precisions: dict[str, Record]

    @classmethod
    def stored(cls, path: Path) -> "SweepRecord":
        """Read the sweep that this folder's record describes."""
        folder = OutputFolder(path, "sweep")
        record = folder.read()
        return cls(folder, record["axes"], record["cells"], {}, {})

    @classmethod
    def open(cls, path: Path, axes: list[str], recipes: list[Recipe]) -> "SweepRecord":
        """Add these cells to those already there. A grid may grow, but whatever is not swept must stay the same."""
        sweep = cls(OutputFolder(path, "sweep"), axes, {}, {}, {})
        if stored := sweep.folder.stored():
            sweep._adopt(stored, recipes[0])
        for recipe in recipes:
            run_id = sweep.ids.setdefault(recipe.digest, recipe.digest)
            sweep.cells.setdefault(run_id, {"folder": f"runs/{_cell_name(recipe, axes)}"})
            sweep.update_status(run_id)
        return sweep

    @classmethod
    @contextmanager
    def joined(cls, path: Path, axes: list[str], recipes: list[Recipe]) -> Iterator["SweepRecord"]:
        """Open the sweep as `open` does, save its record, and show other sweeps that this one is alive."""
        folder, alive = OutputFolder(path, "sweep"), FileLock(path / f".sweep-{uuid.uuid4().hex}.lock")
        folder.stored()  # refuses a foreign folder before a lock is put into it
        try:
            with folder.claimed(wait=True):
                sweep, first = cls.open(path, axes, recipes), recipes[0]
                paths = {path for recipe in recipes for path in _users_paths(recipe)}
                parts = {"axes": sweep.axes, "cells": sweep.cells, "precisions": sweep.precisions}
                folder.update(**first.for_record, **parts, inputs={path: _stamp(path) for path in sorted(paths)})
                alive.acquire()
            yield sweep
        finally:
            alive.release()
            Path(alive.lock_file).unlink(missing_ok=True)

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Lock the record, take in what other sweeps have written meanwhile, and save the cells on leaving."""
        with self.folder.claimed(wait=True):
            stored = self.folder.read()
            self.axes, self.cells = stored["axes"], self.cells | stored["cells"]
            yield
            self.folder.update(cells=self.cells)

    def id_of(self, recipe: Recipe) -> str:
        """Return the run id of one of the recipes that the sweep was opened with."""
        return self.ids[recipe.digest]

    def folder_of(self, run_id: str) -> Path:
        """Return a cell's own folder."""
        return self.folder.path / self.cells[run_id]["folder"]

    def started(self) -> list[OutputFolder]:
        """Return the folders of the cells that have begun, in this sweep or an earlier one."""
        folders = (OutputFolder(self.folder_of(run_id), "run") for run_id in self.cells)
        return [folder for folder in folders if folder.record_path.exists()]

    def log_of(self, run_id: str) -> Path:
        """Return the file that a cell's output goes to."""
        return self.folder_of(run_id) / "run.log"

    def values_of(self, recipe: Recipe) -> dict[str, Any]:
        """Return the settings that a worker needs in order to run this cell."""
        run_id = self.id_of(recipe)
        values = dict(recipe.flat) | {"output_dir": str(self.folder_of(run_id)), "disable_tqdm": True}
        if recipe.training.push_to_hub:
            values |= {"hub_model_id": f"{recipe.training.hub_model_id or self.folder.path.resolve().name}-{run_id}"}
        return values

    def has_work(self, run_id: str) -> bool:
        """Return whether a cell is unfinished, or has replies to ask for again."""
        return not runs.is_finished(self.folder_of(run_id)) or runs.has_replies_to_retry(self.folder_of(run_id))

    def update_status(self, run_id: str, error: str | None = None) -> None:
        """Set a cell's status by what its folder holds."""
        cell = self.cells[run_id]
        cell["status"] = "finished" if runs.is_finished(self.folder_of(run_id)) else "failed" if error else "pending"
        cell["error"] = error

    def gather(self) -> None:
        """Gather the finished cells' results, curves and attention into one file each."""
        results, curves, attention = [], [], []
        for run_id in self.cells:
            if runs.is_finished(cell := self.folder_of(run_id)):
                self.update_status(run_id)  # its sweep may have been stopped before it could
                settings = unfolded(Recipe.stored(OutputFolder(cell, "run").read()["settings"]).flat, self.axes)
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
                recipe = Recipe.stored(settings)
                self.ids[recipe.digest] = run_id
                precision = {key: record.get(key) for key in (runs.MIXED_PRECISION, runs.SCORING_DTYPE)}
                if any(precision.values()):
                    self.precisions.setdefault(_precision_key(recipe), precision)
        if not self.cells:
            return
        self.axes = list(dict.fromkeys([*stored["axes"], *self.axes]))
        free = {"seed", *self.axes}
        if free & set(DESCRIPTION_KEYS):  # one of these may follow from another
            free |= set(DESCRIPTION_KEYS)
        both = Recipe.stored(settings), wanted  # a default may follow from an axis
        free |= {key for each in both for key in each.implied if all(one.has_default(key) for one in both)}
        if changed := differences(settings, wanted.flat, free):
            raise self.folder.different(changed)


def agreed_precision(recipe: Recipe, proposed: Record) -> Record:
    """Return the precisions for a cell to use, which are the `proposed` ones unless a cell like it began earlier.

    The first cell to begin decides for all like it, so that no comparison mixes two machines' precisions.
    """
    folder, key = _sweep_of(recipe), _precision_key(recipe)
    with folder.claimed(wait=True):
        if key not in (agreed := folder.read().get("precisions", {})):
            folder.update(precisions=agreed | {key: proposed})
    return agreed.get(key, proposed)


def check_inputs(recipe: Recipe) -> None:
    """Refuse a cell whose files have changed since its sweep began. The cells before it read other ones."""
    began_with = _sweep_of(recipe).read().get("inputs", {})
    for path in began_with.keys() & _users_paths(recipe):
        if began_with[path] != _stamp(path):
            raise TaskDescError(f"{path} changed while the sweep ran. Put it back, and run the same command again.")


def _sweep_of(recipe: Recipe) -> OutputFolder:
    return OutputFolder(output_folder(recipe.training.output_dir).parent.parent, "sweep")


def _users_paths(recipe: Recipe) -> list[str]:
    """List the names in a recipe that may be a user's files or folders."""
    data, code = recipe.data, [name.rpartition(":")[0] for name in recipe.plugins]
    named = [data.dataset_name, data.descriptions, data.source, recipe.prompt.chat_template_path, *code]
    named += [recipe.training.anchor_prompts, recipe.model.model_name_or_path]
    return [name for name in named if isinstance(name, str)]


def _stamp(name: str) -> str:
    """Hash the sizes and times of a file, or of a folder's data and model."""
    path = Path(name).expanduser()
    tables = [Path(file) for files in files_by_split(path).values() for file in files]
    files = [*tables, *model_files(path), path / "README.md"] if path.is_dir() else [path]
    return digest(repr([(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]))


def _precision_key(recipe: Recipe) -> str:
    """Cells that agree in these settings have the same precision."""
    keys = ("do_train", "bf16", "fp16", "dtype", "model_name_or_path", "n_embd")
    return ", ".join(f"{key} = {recipe.flat[key]}" for key in keys)


def _cell_name(recipe: Recipe, axes: list[str]) -> str:
    """Name a cell by its run id and the swept keys that it sets. In a list of grids, most cells set only some."""
    shown = unfolded(without_secrets(recipe.flat), axes)
    values = ",".join(f"{key}={shown[key]}" for key in axes if key in recipe.given)
    name = re.sub(r"[^\w.=,-]+", "_", values)[:100]
    return f"{name}-{recipe.digest}" if name else recipe.digest


def check_cells(sweep: OutputFolder, cells: Iterable[OutputFolder], source: str | None, named: Collection[str]) -> None:
    """Refuse a sweep whose earlier cells saw other data, weights or code. They would be averaged with the new ones.

    `named` are the plug-ins of today's command. A cell with any other cannot be checked, and is a variant of its own.
    Nor can one whose plug-in needs a key, which is not stored.
    """
    from hf_taskdesc.run.fitting import load_fitting_data

    known: dict[str, Fingerprints] = {}
    for cell in cells:
        record = cell.read()
        recipe = Recipe.stored(record["settings"] | {"source": source}, named)
        if recipe.unconfirmed or any(has_hidden(recipe.flat[key]) for key in _PLUGIN_OPTIONS):
            continue
        # A user's predictor is given the seed, the settings and the data, and may depend on any of them.
        data_settings = [recipe.digest] if recipe.predictor.is_plugin else _changeable_data(recipe)
        key = repr([data_settings, recipe.model, recipe.predictor.server.endpoint, recipe.training.anchor_prompts])
        if key not in known:
            try:
                data = load_fitting_data(recipe) if data_settings else None
            except TaskDescError as error:
                raise TaskDescError(f"The data of {cell.path} may have changed. {error}") from error
            known[key] = run_fingerprints(recipe, data, CheckedPredictor.of(recipe.predictor, run_data=data))
        if changed := changed_inputs(record, known[key]):
            raise sweep.different(f"{reason} since {cell.path.name} ran" for reason in changed)


def _changeable_data(recipe: Recipe) -> list[object]:
    """Return the settings that select the recipe's data, if it or its scorer can change while they stay the same."""
    # Of CoFE's variants, only the first has a checksum.
    has_unknown_files = recipe.data.dataset_name or "cofe_variant" in recipe.changed
    if not (has_unknown_files or is_plugin_name(recipe.data.task_family) or is_plugin_name(recipe.data.scoring)):
        return []
    probes = recipe.probes
    varied = [probes.control, probes.description_dropout, probes.mix_conditions, probes.mix_info_nats]
    is_seeded = any(varied) or not recipe.data.dataset_name or recipe.has_own_data
    splits = recipe.training.do_train, bool(recipe.training.choosing_keys)
    return [recipe.data, splits, probes, recipe.data_seed if is_seeded else None]
