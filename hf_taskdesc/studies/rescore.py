"""Results of an earlier release, scored again from their stored replies, so that two scorers are never mixed.

A reply that `doubts.py` finds doubtful keeps its score and gets a warning, until its command is run again.
"""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.terminal import notice
from data_builders.user_files.tables import read_pairs
from hf_taskdesc import runs
from hf_taskdesc.evaluation.labels import label_set, warnings_by_task, with_label_sets
from hf_taskdesc.evaluation.predictions import predictions_in, with_predictions
from hf_taskdesc.evaluation.predictor import SCORING_VERSION, Prediction
from hf_taskdesc.evaluation.replies import parse_reply
from hf_taskdesc.grid import packaged
from hf_taskdesc.recipe import Recipe
from hf_taskdesc.settings import TableSettings
from hf_taskdesc.studies import doubts, inputs, outputs
from hf_taskdesc.studies.ledger import Ledger
from hf_taskdesc.validation import group_of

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

    episodes, warnings = _run_episodes(table, data) if data else _audit_episodes(table, values, folder)
    pairs = list(zip(episodes, predictions_in(table), strict=True))
    rescored = with_predictions(table, episodes, [read_again(episode, stored, values) for episode, stored in pairs])
    n_changed = int((rescored["correct"] != table["correct"]).sum())
    n_doubtful = sum(doubts.is_doubtful_reply(episode, stored, values) for episode, stored in pairs)
    update: dict[str, Any] = {"training_warnings": doubts.training_faults(values)}

    fingerprint = inputs.model_fingerprint(values)
    if not (fingerprint or values["endpoint"]):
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
        return
    ledger = Ledger.stored(folder)
    cells = ledger.started()
    for cell in cells:
        _rescore_unless_in_use(cell)
    if any((cell / BACKUP).exists() for cell in cells):
        back_up(folder, runs.RESULTS)
        with ledger.editing():
            ledger.gather()


def read_again(episode: Episode, stored: Prediction, values: Mapping[str, Any]) -> Prediction:
    """A stored prediction as today's reader would have made it."""
    if stored.raw is None or stored.status not in ("ok", "unparsed"):
        return stored
    found = parse_reply(episode, stored.raw, values["reply"])
    return replace(stored, answer=found.answer, status=found.status, task=found.task or stored.task)


def back_up(folder: Path, name: str) -> None:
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


def _replace_results(folder: Path, record: Mapping[str, Any], data: Any, rescored: pd.DataFrame) -> None:
    for name in (runs.RESULTS, runs.PREDICTIONS, runs.AUDIT, runs.ATTENTION, "README.md"):
        back_up(folder, name)
    (folder / runs.ATTENTION).unlink(missing_ok=True)  # `taskdesc attention` measures it again
    if data:
        first = runs.read_rows(folder / runs.RESULTS)[0]
        run = {key: first[key] for key in outputs.RUN_COLUMNS if key in first}
        outputs.write_run(folder, Recipe.stored(record["settings"]), data, rescored, run)
    else:
        outputs.write_audit(folder, runs.read_json(folder / runs.AUDIT), rescored, record["data_fingerprint"])


def _data_of(record: Mapping[str, Any]) -> Any:
    from hf_taskdesc.data import load_data

    data = load_data(Recipe.stored(record["settings"]))
    if data.fingerprint != record["data_fingerprint"]:
        raise TaskDescError("Their data has changed since.")
    return data


def _run_episodes(table: pd.DataFrame, data: Any) -> tuple[Sequence[Episode], list[str]]:
    """Each row's episode, and warnings. Every shot count and probe asks the same queries, in the same order."""
    tests = {split: with_label_sets(episodes) for split, episodes in data.tests.items()}
    numbers = table.groupby("split").cumcount()
    episodes = [tests[split][n % len(tests[split])] for split, n in zip(table["split"], numbers, strict=True)]
    return episodes, warnings_by_task(episode for split in tests.values() for episode in split)


def _audit_episodes(
    table: pd.DataFrame, values: Mapping[str, Any], folder: Path
) -> tuple[Sequence[Episode], list[str]]:
    """As much of each row's episode as scoring needs, and warnings. Only `contains` needs the user's file."""
    outputs_by_input, warnings = dict(zip(table["query"], table["answers"].map(list), strict=True)), []
    if values["scoring"] == "contains":
        source = packaged(runs.read_json(folder / runs.AUDIT)["dataset"])
        try:
            pairs = read_pairs(source, **vars(group_of(TableSettings, {"file_encoding": None, **values})))
            outputs_by_input = {pair.input: pair.outputs for pair in pairs} | outputs_by_input
        except TaskDescError:
            warnings.append(f"{source} could not be read, so rescoring knew only the labels that the queries have.")
    common = {"scoring": values["scoring"], "choices": [], "label_set": label_set(list(outputs_by_input.values()))}
    return [{"answers": list(answers), **common} for answers in table["answers"]], warnings
