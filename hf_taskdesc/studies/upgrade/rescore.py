"""Results of an earlier release, scored again from their stored replies, so that two scorers are never mixed.

A reply that `doubts.py` finds doubtful keeps its score and gets a warning, until its command is run again.
"""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import pandas as pd

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.files import packaged
from data_builders.terminal import notice
from data_builders.user_files.tables import read_pairs
from hf_taskdesc import runs
from hf_taskdesc.analysis import columns
from hf_taskdesc.analysis.baselines import majority_scores
from hf_taskdesc.analysis.predictions import predictions_in, with_predictions
from hf_taskdesc.config.recipe import Recipe
from hf_taskdesc.config.settings import TableSettings, Values
from hf_taskdesc.config.validation import group_of
from hf_taskdesc.models.fingerprint import has_local_model, model_fingerprint
from hf_taskdesc.scoring.labels import label_set
from hf_taskdesc.scoring.prediction import SCORING_VERSION, Prediction
from hf_taskdesc.scoring.replies import parse_reply
from hf_taskdesc.studies import outputs
from hf_taskdesc.studies.sweep.ledger import Ledger
from hf_taskdesc.studies.upgrade import audits, doubts

if TYPE_CHECKING:
    from hf_taskdesc.data.run_data import Data

Item = TypeVar("Item")

BACKUP = "before_rescoring"


def rescore(folder: Path) -> None:
    """Bring a finished run or audit up to date. The caller holds the folder's lock."""
    if not _is_outdated(folder):
        return
    record = runs.read_json(folder / runs.RUN)
    values, table = record["settings"], pd.read_parquet(_earliest(folder, runs.PREDICTIONS))
    try:
        data = None if record.get("kind") == "audit" else _data_of(record)
    except TaskDescError as error:
        warning = f"An earlier release's scorer gave these figures, and they could not be rescored. {error}"
        runs.write_json(folder / runs.RUN, record | {"warnings": [warning]})
        return

    if data:
        episodes, warnings = _run_episodes(table, data), outputs.scoring_warnings_of(data)
        table["majority"] = _majority(table, data)
    else:
        episodes, warnings = _audit_episodes(table, values, folder)
    pairs = list(zip(episodes, predictions_in(table), strict=True))
    rescored = with_predictions(table, episodes, [_read_again(episode, stored) for episode, stored in pairs])
    n_changed = int((rescored["correct"] != table["correct"]).sum())
    n_doubtful = sum(doubts.is_doubtful_reply(episode, stored, values) for episode, stored in pairs)
    update: runs.Record = {"training_warnings": doubts.training_faults(values)}

    fingerprint = model_fingerprint(values)
    if has_local_model(values) and not fingerprint:
        warnings.append(f"{values['model_name_or_path']} was not found, so these figures were not checked against it.")
    elif doubts.is_doubtful_model(values, _earliest(folder, runs.RESULTS)):
        n_doubtful = len(table)
    else:
        update["model_fingerprint"] = fingerprint

    if n_changed or n_doubtful or not data:
        _replace_results(folder, record, data, rescored)
    update |= {"scoring_version": SCORING_VERSION, "n_rescored": n_changed, "n_doubtful": n_doubtful}
    runs.write_json(folder / runs.RUN, record | update | {"warnings": warnings})
    if n_changed and "n_rescored" not in record:
        notice(f"Rescored {folder} from its stored replies: {n_changed:,} of {len(table):,} scores changed.")


def bring_up_to_date(folder: Path) -> None:
    """Rescore a run or an audit, or else a sweep's cells and its own copy of their results."""
    if not (folder / runs.SWEEP).exists():
        _rescore_unless_in_use(folder)
        audits.complete(folder)
        return
    ledger = Ledger.stored(folder)
    cells = ledger.started()
    for cell in cells:
        _rescore_unless_in_use(cell)
    if any((cell / BACKUP).exists() for cell in cells):
        back_up(folder, runs.RESULTS)
        with ledger.editing():
            ledger.gather()


def revived(episode: Episode, stored: Prediction, values: Values) -> Prediction | None:
    """A prediction from an earlier release's journal, read again. None if it is doubtful."""
    return None if doubts.is_doubtful_reply(episode, stored, values) else _read_again(episode, stored)


def _read_again(episode: Episode, stored: Prediction) -> Prediction:
    """A stored prediction as today's reader would have made it."""
    if stored.raw is None or stored.status not in ("ok", "unparsed"):
        return stored
    found = parse_reply(episode, stored.raw)
    return replace(stored, answer=found.answer, status=found.status, task=found.task or stored.task)


def back_up(folder: Path, name: str) -> None:
    """Keep a copy of one of the folder's files, unless an earlier one is kept."""
    if (folder / name).exists() and not (folder / BACKUP / name).exists():
        (folder / BACKUP).mkdir(exist_ok=True)
        shutil.copy2(folder / name, folder / BACKUP / name)


def _rescore_unless_in_use(folder: Path) -> None:
    if _is_outdated(folder):
        with suppress(runs.FolderInUse), runs.claimed(folder):  # whoever has it rescores it
            rescore(folder)


def _is_outdated(folder: Path) -> bool:
    """It stays so until its model has been checked too."""
    if not (runs.is_finished(folder) and (folder / runs.RUN).exists()):
        return False
    record = runs.read_json(folder / runs.RUN)
    if not record["settings"]["model_name_or_path"]:
        return False  # a new decoder's answer is one token, which every release has scored alike
    return record.get("scoring_version", 1) < SCORING_VERSION or "model_fingerprint" not in record


def _earliest(folder: Path, name: str) -> Path:
    """A second rescoring starts from the backup too."""
    return folder / BACKUP / name if (folder / BACKUP / name).exists() else folder / name


def _replace_results(folder: Path, record: runs.Record, data: "Data | None", rescored: pd.DataFrame) -> None:
    for name in (runs.RESULTS, runs.PREDICTIONS, runs.AUDIT, runs.ATTENTION, "README.md"):
        back_up(folder, name)
    (folder / runs.ATTENTION).unlink(missing_ok=True)  # `taskdesc attention` measures it again
    if data:
        first = runs.read_rows(folder / runs.RESULTS)[0]
        run = {key: first.get(key) for key in columns.RUN} | {"family": data.family_name}
        outputs.write_run(folder, Recipe.stored(record["settings"]), data, rescored, run)
    else:
        audits.write_again(folder, rescored)


def _data_of(record: runs.Record) -> "Data":
    from hf_taskdesc.data.loading import load_data

    data = load_data(Recipe.stored(record["settings"]))
    if data.fingerprint != record["data_fingerprint"]:
        raise TaskDescError("Their data has changed since.")
    return data


def _run_episodes(table: pd.DataFrame, data: "Data") -> Sequence[Episode]:
    """Each row's episode. Every shot count and probe asks the same queries, in the same order."""
    return _for_each_row(table, data.tests)


def _majority(table: pd.DataFrame, data: "Data") -> Sequence[float]:
    by_task = not data.family.endless
    return _for_each_row(table, {split: majority_scores(tests, by_task) for split, tests in data.tests.items()})


def _for_each_row(table: pd.DataFrame, by_split: Mapping[str, Sequence[Item]]) -> list[Item]:
    numbers = table.groupby("split").cumcount()
    return [by_split[split][n % len(by_split[split])] for split, n in zip(table["split"], numbers, strict=True)]


def _audit_episodes(table: pd.DataFrame, values: Values, folder: Path) -> tuple[Sequence[Episode], list[str]]:
    """As much of each row's episode as scoring needs, and warnings. Only `contains` needs the user's file."""
    outputs_by_input, warnings = dict(zip(table["query"], table["answers"].map(list), strict=True)), []
    if values["scoring"] == "contains":
        source = packaged(runs.read_json(folder / runs.AUDIT)["dataset"])
        try:
            pairs = read_pairs(source, **vars(group_of(TableSettings, {"file_encoding": None, **values})))
            outputs_by_input = {pair.input: pair.outputs for pair in pairs} | outputs_by_input
        except TaskDescError:
            warnings.append(f"{source} could not be read, so rescoring knew only the labels that the queries have.")
    labels = label_set(list(outputs_by_input.values()))
    return [
        Episode(query=query, answers=list(answers), scoring=values["scoring"], label_set=labels)
        for query, answers in zip(table["query"], table["answers"], strict=True)
    ], warnings
