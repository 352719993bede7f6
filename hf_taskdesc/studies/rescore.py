"""Stored results that another scorer gave, scored again from their replies, so that two scorers are never mixed."""

import json
import shutil
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import pandas as pd

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.files import packaged
from data_builders.store.folder import FolderInUse, OutputFolder
from data_builders.store.migration import migrated_audit
from data_builders.store.records import Record, read_json, read_rows
from data_builders.terminal import status
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.tables import read_pairs
from hf_taskdesc import runs
from hf_taskdesc.analysis import columns
from hf_taskdesc.analysis.audit.types import AuditDesign
from hf_taskdesc.analysis.baselines import majority_scores
from hf_taskdesc.analysis.predictions import predictions_in, with_predictions
from hf_taskdesc.config.recipe import Recipe
from hf_taskdesc.config.settings import TableSettings, Values
from hf_taskdesc.config.validation import group_of
from hf_taskdesc.scoring.labels import label_set
from hf_taskdesc.scoring.prediction import SCORING_VERSION
from hf_taskdesc.scoring.replies import read_again
from hf_taskdesc.studies import journal, outputs
from hf_taskdesc.studies.sweep.ledger import Ledger

if TYPE_CHECKING:
    from hf_taskdesc.data.run_data import Data

Item = TypeVar("Item")

BACKUP = "before_rescoring"
_NOT_RESCORED = "An earlier scorer gave these figures, and left out any reply that was cut off."


def bring_up_to_date(path: Path, named: Collection[str]) -> None:
    """Rescore a run or an audit, or else a sweep's cells and its own copy of their results.

    `named` are the plug-ins that the user has named. No other is imported.
    """
    folder = OutputFolder.at(path)
    ledger = Ledger.stored(path) if folder.kind == "sweep" else None
    cells = ledger.started() if ledger else [folder]
    for cell in filter(_is_outdated, cells):
        with suppress(FolderInUse), cell.claimed():  # whoever has it rescores it
            rescore(cell, named)
    if ledger and any((cell.path / BACKUP).exists() for cell in cells):
        with ledger.editing():
            _back_up(path, runs.RESULTS)
            ledger.gather()


def rescore(folder: OutputFolder, named: Collection[str] = ()) -> None:
    """Bring a finished run or audit up to date. The caller holds the lock."""
    if not _is_outdated(folder):
        return
    record, path = folder.read(), folder.path
    table = pd.read_parquet(path / runs.PREDICTIONS)
    try:
        data = _data_of(record, named) if folder.kind == "run" else None  # an audit needs none
    except TaskDescError as error:
        folder.update(warnings=[f"{_NOT_RESCORED} To mend that, run the folder's own command. {error}"])
        return

    rescored = (
        _with_replies_read_again(table, data, record, path)
        if record["scoring_version"] < SCORING_VERSION
        else table.copy()
    )
    rescored.loc[rescored["status"] == "cut_off", ["score", "correct"]] = [0.0, False]
    n_changed = int((rescored["correct"].astype(str) != table["correct"].astype(str)).sum())
    if n_changed or not data:
        for name in (runs.RESULTS, runs.PREDICTIONS, runs.AUDIT, runs.ATTENTION, "README.md"):
            _back_up(path, name)
        (path / runs.ATTENTION).unlink(missing_ok=True)  # `taskdesc attention` measures it again
        _write_again(folder, rescored, data)
    warnings = [each for each in record.get("warnings", []) if not each.startswith(_NOT_RESCORED)]
    folder.update(scoring_version=SCORING_VERSION, has_unscored_replies=False, n_rescored=n_changed, warnings=warnings)
    if n_changed:
        status(f"Rescored {path} from its stored replies: {n_changed:,} of {len(table):,} scores changed.")


def _is_outdated(folder: OutputFolder) -> bool:
    if folder.kind not in ("run", "audit") or not runs.is_finished(folder.path):
        return False
    record = folder.read()
    if record.get("has_unscored_replies"):
        return True
    # A new decoder's answer is one token, which every scorer has read alike.
    return record["scoring_version"] < SCORING_VERSION and bool(record["settings"]["model_name_or_path"])


def _with_replies_read_again(table: pd.DataFrame, data: "Data | None", record: Record, path: Path) -> pd.DataFrame:
    if data:
        # Every shot count and probe asks the same queries, in the same order.
        episodes, by_task = _for_each_row(table, data.tests), not data.family.endless
        majorities = {split: majority_scores(tests, by_task) for split, tests in data.tests.items()}
        table = table.assign(majority=_for_each_row(table, majorities))
    else:
        episodes = _audit_episodes(table, record["settings"], path)
    return with_predictions(table, episodes, list(map(read_again, episodes, predictions_in(table))))


def _write_again(folder: OutputFolder, predictions: pd.DataFrame, data: "Data | None") -> None:
    record = folder.read()
    if data:
        first = read_rows(folder.path / runs.RESULTS)[0]
        run = {key: first.get(key) for key in columns.RUN} | {"family": data.family_name}
        outputs.write_run(folder, Recipe.stored(record["settings"]), data, predictions, run)
        return
    calls = predictions[predictions["condition"] == BASELINE].groupby("shots").size().to_dict()
    design = migrated_audit(read_json(folder.path / runs.AUDIT), calls)
    implied = {"model": design["model"], "stopped_early": False}
    predictions = predictions.assign(**{key: value for key, value in implied.items() if key not in predictions})
    outputs.write_audit(folder.path, cast(AuditDesign, design), predictions, record["data_fingerprint"])
    # Replies that had no score were not written down, and would be asked for again.
    cut = predictions[predictions["status"] == "cut_off"]
    keys = cut[[*["model"] * (len(design["models"]) > 1), "condition", "shots", "draw", "id"]].to_numpy().tolist()
    with journal.opened(folder.path) as kept:
        for key, prediction in zip(keys, predictions_in(cut), strict=True):
            kept.add(json.dumps(key), prediction)


def _back_up(path: Path, name: str) -> None:
    """Keep a copy of one of the folder's files, unless an earlier one is kept."""
    if (path / name).exists() and not (path / BACKUP / name).exists():
        (path / BACKUP).mkdir(exist_ok=True)
        shutil.copy2(path / name, path / BACKUP / name)


def _data_of(record: Record, named: Collection[str]) -> "Data":
    from hf_taskdesc.data.loading import load_data
    from hf_taskdesc.studies.run.held_out import without_rows

    if record["scoring_version"] == SCORING_VERSION:  # no reply is read again, so the user's scorer is not needed
        return load_data(Recipe.stored(record["settings"] | {"scoring": "exact", "scoring_options": None}, named))
    data = load_data(Recipe.stored(record["settings"], named))
    if data.fingerprint != record["data_fingerprint"]:
        raise TaskDescError("Their data has changed since.")
    return without_rows(data, record["left_out"])[0]


def _for_each_row(table: pd.DataFrame, by_split: Mapping[str, Sequence[Item]]) -> list[Item]:
    numbers = table.groupby("split").cumcount()
    return [by_split[split][n % len(by_split[split])] for split, n in zip(table["split"], numbers, strict=True)]


def _audit_episodes(table: pd.DataFrame, values: Values, path: Path) -> list[Episode]:
    """As much of each row's episode as scoring needs. Only `contains` has a use for the labels in the user's file."""
    outputs_by_input = dict(zip(table["query"], table["answers"].map(list), strict=True))
    if values["scoring"] == "contains":
        source = packaged(read_json(path / runs.AUDIT)["dataset"])
        with suppress(TaskDescError):
            pairs = read_pairs(source, **vars(group_of(TableSettings, {"file_encoding": None, **values})))
            outputs_by_input = {pair.input: pair.outputs for pair in pairs} | outputs_by_input
    labels = label_set(list(outputs_by_input.values()))
    return [
        Episode(query=query, answers=list(answers), scoring=values["scoring"], label_set=labels)
        for query, answers in zip(table["query"], table["answers"], strict=True)
    ]
