"""Choose what an upload holds: the model, its card and its scores, with no text of the user's and no local path.

Text is published only where it is listed. So a new setting, column or file stays private until it is added.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from data_builders.publishing.hub import Files
from data_builders.store.folder import RUN, TRAINED_ON, read_record
from data_builders.store.records import MODEL_FILES, Record, as_json
from data_builders.store.secrets import PRIVATE, without_secrets
from data_builders.support.files import is_hub_id
from hf_taskdesc.models.encodings import may_list_users_words
from hf_taskdesc.settings.built_ins import FAMILIES, MARK, PLUGIN_KEYS, SCORERS
from hf_taskdesc.settings.declaring import Values
from hf_taskdesc.settings.identity import INCIDENTAL, TECHNICAL
from hf_taskdesc.settings.recipe import Recipe, defaults
from hf_taskdesc.store import columns, runs

# What an upload removes from its repo, unless it brings a new one. It would describe another model.
STALE = (*MODEL_FILES, RUN, TRAINED_ON, runs.RESULTS, runs.CURVES, runs.PREDICTIONS)

_RECORD = (
    *("kind", "run_id", "defaults", "versions", "git_commit", "hardware", "world_size"),
    *("model_commit", runs.MIXED_PRECISION, runs.SCORING_DTYPE),
)
_OF_A_FAMILY = ("task_options", "tasks", "test_tasks", "encoding")
_LEVELS = ("condition", "eval_conditions", "mix_conditions")
_OUR_LEVELS = ("none", "partial", "full", "wrong", "all")
# A name of a model or a dataset, with the settings that choose a part of it.
_ON_THE_HUB = {
    "model_name_or_path": ("model_name_or_path", "model_revision"),
    "dataset_name": ("dataset_name", "dataset_config", "dataset_revision"),
}
_TEXT_COLUMNS = ("run_id", "split", "probe", "control")
_OUR_COLUMNS = (
    *(*columns.RESULTS, "step", "loss", "task_loss", "anchor_loss", "token_accuracy", "format_version"),
    *("chance", "bayes", "memoriser"),
    *(f"{key}{part}" for key in ("log_loss", "kl_bayes", "kl_memoriser") for part in ("", "_sd")),
)

_SETTINGS_FILES = ("config.json", "tokenizer_config.json", "trainer_state.json", "*processor_config.json")
_PATH_KEY = re.compile("name_or_path$|_file$|^best_model_checkpoint$")


def hub_ids(recipe: Recipe) -> list[str]:
    """Return the recipe's model and dataset, as far as they come from the Hub."""
    return [name for name in (recipe.model.model_name_or_path, recipe.data.dataset_name) if name and is_hub_id(name)]


def has_public_words(recipe: Recipe) -> bool:
    """Return whether the run makes its tokenizer from a built-in family's words."""
    makes_tokens = not recipe.model.model_name_or_path or recipe.prompt.encoding not in ("auto", "text")
    return makes_tokens and _is_built_in(recipe.flat)


def settings_of(settings: Values, on_the_hub: Collection[str]) -> dict[str, Any]:
    """Return a run's settings, with `PRIVATE` for each that names or quotes something of the user's."""
    public = {*TECHNICAL, *(_OF_A_FAMILY + _LEVELS if _is_built_in(settings) else ())}
    public |= {key for name, keys in _ON_THE_HUB.items() if settings[name] in on_the_hub for key in keys}

    def is_public(key: str, value: object) -> bool:
        if key in public or value == defaults().get(key):
            return True
        return all(is_our_word(key, item) for item in (value if isinstance(value, list) else [value]))

    def is_our_word(key: str, item: object) -> bool:
        if not isinstance(item, str):
            return isinstance(item, int | float | None)
        return _is_our_level(item) if key in _LEVELS else item in ("", "text", "words", *PLUGIN_KEYS.get(key, ()))

    kept = {key: value for key, value in without_secrets(settings).items() if key not in INCIDENTAL}
    if settings.get("source") and settings["task_family"] not in FAMILIES:  # it may decide that family's data
        kept["source"] = settings["source"]
    return {key: value if is_public(key, value) else PRIVATE for key, value in kept.items()}


def results_of(rows: Sequence[Record], settings: Values) -> list[Record]:
    """Return results with a user's tasks and levels numbered. `settings` are the published ones."""
    numbers: dict[str, dict[str, int]] = {"task": {}, "level": {}}

    def numbered(kind: str, name: str) -> str:
        if _is_built_in(settings) or _is_our_level(name):
            return name
        return f"{kind} {numbers[kind].setdefault(name, len(numbers[kind]) + 1)}"

    def published(row: Record) -> Record:
        kept = public_columns(row, settings)
        kept["model"] = settings["model_name_or_path"] or row["model"]
        kept["dataset"] = settings["dataset_name"] or settings["task_family"]
        kept["scoring"] = ", ".join(
            each if each in SCORERS else PRIVATE for each in str(row.get("scoring")).split(", ")
        )
        named = (("task", "task"), ("condition", "level"), ("train_condition", "level"))
        return kept | {key: numbered(kind, row[key]) for key, kind in named if row.get(key)}

    return list(map(published, rows))


def public_columns(row: Record, settings: Values) -> Record:
    """Return the numbers in a row of results or curves. A user's family may name its own columns after anything."""
    ours = {key: value for key, value in row.items() if key in _OUR_COLUMNS or _is_built_in(settings)}
    return {key: value for key, value in ours.items() if key in _TEXT_COLUMNS or not _holds_text(value)}


def record_files(folder: Path, on_the_hub: Collection[str]) -> Files:
    """Return what tells `taskdesc eval` how a model was trained: its record, and the hashes of its rows."""
    record = read_record(folder / RUN)
    settings = settings_of(record["settings"], on_the_hub) if record["settings"] else {}
    kept = {key: record[key] for key in _RECORD if key in record} | {"settings": settings, "files": {}}
    hashes = {TRAINED_ON: folder / TRAINED_ON} if (folder / TRAINED_ON).exists() else {}
    return {RUN: as_json(kept).encode(), **hashes}


def model_files(folder: Path, names: Iterable[str], has_public_words: bool = False) -> Files:
    """Return these files of a model or a checkpoint, without the paths that Trainer and transformers note in them."""
    left_out = ["training_args.bin"]
    if not has_public_words and lists_users_words(folder):
        left_out.append("tokenizer.json")
    return {name: _without_paths(folder / name) for name in names if name not in left_out}


def lists_users_words(folder: Path) -> bool:
    """Return whether a saved tokenizer may have a token for each word of a user's data."""
    path = folder / "tokenizer_config.json"
    return path.exists() and may_list_users_words(json.loads(path.read_bytes()).get(MARK))


def _without_paths(path: Path) -> Path | bytes:
    def cleaned(content: dict[str, object]) -> dict[str, object]:
        return {key: value for key, value in content.items() if not _PATH_KEY.search(key)}

    if not any(fnmatchcase(path.name, pattern) for pattern in _SETTINGS_FILES):
        return path
    return json.dumps(json.loads(path.read_bytes(), object_hook=cleaned), indent=2).encode()


def _is_built_in(settings: Values) -> bool:
    return not settings["dataset_name"] and settings["task_family"] in FAMILIES


def _is_our_level(name: str) -> bool:
    return name in _OUR_LEVELS or bool(re.fullmatch(r"nats_[\d._x]+", name))


def _holds_text(value: object) -> bool:
    return any(map(_holds_text, value)) if isinstance(value, list) else isinstance(value, str | Mapping)
