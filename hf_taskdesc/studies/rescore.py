"""Results of an earlier release, scored again from their stored replies, so that two scorers are never mixed.

That release did not record why a reply ended, or which weights gave it. A reply that may be wrong for such a reason
is doubtful: it keeps its score and gets a warning, until its command is run again and asks for it anew.
"""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.terminal import notice
from hf_taskdesc import runs
from hf_taskdesc.encoding import reasoning
from hf_taskdesc.evaluation.labels import label_set, warnings_by_task, with_label_sets
from hf_taskdesc.evaluation.predictions import predictions_in, with_predictions
from hf_taskdesc.evaluation.predictor import SCORING_VERSION, Prediction
from hf_taskdesc.evaluation.replies import may_be_incomplete, parse_reply
from hf_taskdesc.recipe import Recipe
from hf_taskdesc.settings import ModelSettings, PromptSettings
from hf_taskdesc.studies import inputs, outputs
from hf_taskdesc.validation import group_of

BACKUP = "before_rescoring"
_COPYING_SECONDS = 2  # files that were copied together are this close in time


def is_outdated(folder: Path) -> bool:
    """A new decoder's answer is one token, which every release has scored alike."""
    if not (runs.is_finished(folder) and (folder / runs.RUN).exists()):
        return False
    record = runs.read_json(folder / runs.RUN)
    return record.get("scoring_version", 1) < SCORING_VERSION and bool(record["settings"]["model_name_or_path"])


def rescore(folder: Path) -> None:
    """Bring a finished run or audit up to date. The caller holds the folder's lock."""
    if not is_outdated(folder):
        return
    record = runs.read_json(folder / runs.RUN)
    values, table = record["settings"], pd.read_parquet(_earliest(folder, runs.PREDICTIONS))
    is_audit = record.get("kind") == "audit"
    try:
        data: Any = None if is_audit else _data_of(record)
    except TaskDescError as error:
        warning = f"An earlier release's scorer gave these figures, and they could not be rescored. {error}"
        runs.write_json(folder / runs.RUN, record | {"warnings": [warning]})
        return

    episodes = _audit_episodes(table, values) if is_audit else _run_episodes(table, data)
    pairs = list(zip(episodes, predictions_in(table), strict=True))
    rescored = with_predictions(table, episodes, [read_again(episode, stored, values) for episode, stored in pairs])
    n_changed = int((rescored["correct"] != table["correct"]).sum())
    if has_doubtful_model(values, folder / runs.RESULTS):
        n_doubtful = len(table)
    else:
        n_doubtful = sum(is_doubtful(episode, stored, values) for episode, stored in pairs)

    if n_changed or n_doubtful:
        for name in (runs.RESULTS, runs.PREDICTIONS, runs.AUDIT, "README.md"):
            back_up(folder, name)
    if n_changed:  # its accuracies came from the old scorer, and `taskdesc attention` measures them again
        back_up(folder, runs.ATTENTION)
        (folder / runs.ATTENTION).unlink(missing_ok=True)
    if n_changed and is_audit:
        outputs.write_audit(folder, runs.read_json(folder / runs.AUDIT), rescored, record["data_fingerprint"])
    elif n_changed:
        first = runs.read_rows(folder / runs.RESULTS)[0]
        run = {key: first[key] for key in outputs.RUN_COLUMNS if key in first}
        outputs.write_run(folder, Recipe.stored(values), data, rescored, run)

    warnings = [] if is_audit else warnings_by_task(row for split in data.tests.values() for row in split)
    if values.get("description_dropout") and values["task_family"] == "cofe" and values["encoding"] == "paper":
        warnings.append("The release that trained this model ignored description_dropout under encoding: paper.")
    update: dict[str, Any] = {"scoring_version": SCORING_VERSION, "n_rescored": n_changed, "n_doubtful": n_doubtful}
    if not n_doubtful:
        update["model_fingerprint"] = inputs.model_fingerprint(values)
    runs.write_json(folder / runs.RUN, record | update | {"warnings": warnings})
    if n_changed:
        notice(f"Rescored {folder} from its stored replies: {n_changed:,} of {len(table):,} scores changed.")


def read_again(episode: Episode, stored: Prediction, values: Mapping[str, Any]) -> Prediction:
    """A stored prediction as today's reader would have made it."""
    if stored.raw is None or stored.status not in ("ok", "unparsed"):
        return stored
    found = parse_reply(episode, stored.raw, values["reply"])
    return replace(stored, answer=found.answer, status=found.status, task=found.task or stored.task)


def is_doubtful(episode: Episode, stored: Prediction, values: Mapping[str, Any]) -> bool:
    if stored.raw is None or stored.status == "failed":
        return False
    return may_be_incomplete(episode, stored.raw, group_of(PromptSettings, values), bool(values["endpoint"]))


def has_doubtful_model(values: Mapping[str, Any], replies: Path) -> bool:
    """Whether a local model has changed since these replies were stored, or is of a kind that was scored wrongly."""
    folders = [] if values["endpoint"] else inputs.model_folders(values["model_name_or_path"], values["model_revision"])
    files = [file for folder, is_from_hub in folders if not is_from_hub for file in inputs.model_files(folder)]
    if not values.get("do_train") and any(
        file.stat().st_mtime > replies.stat().st_mtime + _COPYING_SECONDS for file in files
    ):
        return True
    return bool(folders) and _was_scored_wrongly(group_of(ModelSettings, values), values["prompt_format"])


def back_up(folder: Path, name: str) -> None:
    if (folder / name).exists() and not (folder / BACKUP / name).exists():
        (folder / BACKUP).mkdir(exist_ok=True)
        shutil.copy2(folder / name, folder / BACKUP / name)


def _earliest(folder: Path, name: str) -> Path:
    """An interrupted rescoring starts again from the backup."""
    return folder / BACKUP / name if (folder / BACKUP / name).exists() else folder / name


def _was_scored_wrongly(settings: ModelSettings, prompt_format: str) -> bool:
    """Sliding windows, thinking or dated templates, and generation configs that matter."""
    from transformers import GenerationConfig

    from hf_taskdesc.evaluation import exactness
    from hf_taskdesc.models.pretrained import locate

    try:
        # A stored folder is no reason to run a model's own code.
        source = locate(replace(settings, trust_remote_code=False))
        tokenizer = source.tokenizer()
    except TaskDescError:
        return False
    template = str(tokenizer.chat_template) if prompt_format in ("auto", "chat") else ""
    if exactness.window_of(source.config) < float("inf") or reasoning.occurs_in(template) or "strftime_now" in template:
        return True
    try:
        generation = GenerationConfig.from_pretrained(source.base, revision=source.base_revision)
    except (OSError, ValueError):
        return False
    return exactness.alters_logits(generation) or generation.eos_token_id not in (None, tokenizer.eos_token_id)


def _data_of(record: Mapping[str, Any]) -> Any:
    from hf_taskdesc.data import load_data

    data = load_data(Recipe.stored(record["settings"]))
    if data.fingerprint != record["data_fingerprint"]:
        raise TaskDescError("Their data has changed since.")
    return data


def _run_episodes(table: pd.DataFrame, data: Any) -> Sequence[Episode]:
    """Every shot count and probe asks the same queries, in the same order."""
    tests = {split: with_label_sets(episodes) for split, episodes in data.tests.items()}
    numbers = table.groupby("split").cumcount()
    return [tests[split][number % len(tests[split])] for split, number in zip(table["split"], numbers, strict=True)]


def _audit_episodes(table: pd.DataFrame, values: Mapping[str, Any]) -> Sequence[Episode]:
    """As much of each episode as scoring needs. The user's file may be gone."""
    labels = label_set(table.drop_duplicates("id")["answers"].tolist())
    common = {"scoring": values["scoring"], "choices": [], "label_set": labels}
    return [{"answers": list(answers), **common} for answers in table["answers"]]
