"""Fingerprints of the data and the weights that a result came from, so that a stale one is never reported."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download

from data_builders.errors import TaskDescError
from data_builders.files import cannot_be_hub_id, checksum
from data_builders.terminal import notice
from hf_taskdesc import runs
from hf_taskdesc.recipe import Recipe

_MEANINGS = {
    "data_fingerprint": "the data has changed",
    "training_fingerprint": "the data has changed",
    "model_fingerprint": "the model's files have changed",
}
_MODEL_FILES = (
    "*.safetensors",
    "*model*.bin",
    "*config.json",
    "tokenizer*",
    "vocab*",
    "merges.txt",
    "*.jinja",
    "modeling_*.py",
    "configuration_*.py",
)
_SLOW_BYTES = 2e9


def fingerprints(recipe: Recipe, data: Any) -> dict[str, str | None]:
    """For `run.json`. `data` is the recipe's `Data`, or None. What cannot be known is None."""
    return {
        "data_fingerprint": data and data.fingerprint,
        "training_fingerprint": data and data.training_fingerprint,
        "model_fingerprint": model_fingerprint(recipe.values),
    }


def changes(record: Mapping[str, Any], current: Mapping[str, str | None]) -> list[str]:
    """How today's inputs differ from those of a stored run."""
    changed = [key for key, value in current.items() if value and record.get(key) and value != record[key]]
    return list(dict.fromkeys(_MEANINGS[key] for key in changed))


def check_cells(sweep: Path, folders: Iterable[Path], source: str | None) -> None:
    """Refuse a sweep whose earlier cells saw other data or weights. They would be averaged with the new ones."""
    from hf_taskdesc.data import load_data

    known: dict[str, dict[str, str | None]] = {}
    for folder in folders:
        record = runs.read_json(folder / runs.RUN)
        recipe = Recipe.stored(record["settings"] | {"source": source})
        data_settings = _changeable_data(recipe)
        key = repr([data_settings, recipe.model, recipe["endpoint"]])
        if key not in known:
            try:
                data = load_data(recipe) if data_settings else None
            except TaskDescError as error:
                raise TaskDescError(f"The data of {folder} may have changed. {error}") from error
            known[key] = fingerprints(recipe, data)
        if changed := changes(record, known[key]):
            raise runs.different("sweep", sweep, [f"{reason} since {folder.name} ran" for reason in changed])


def _changeable_data(recipe: Recipe) -> list[object]:
    """The settings that select the recipe's data, if that can change while they stay the same."""
    if recipe["dataset_name"]:
        return [recipe.data, recipe["do_train"]]
    if "cofe_variant" in recipe.identity:  # only the first variant has a checksum
        return [recipe.data, recipe["do_train"], recipe.data_seed, recipe["description_dropout"]]
    return []


def model_fingerprint(values: Mapping[str, Any]) -> str | None:
    """Of a folder's contents, or a Hub model's commit, and of an adapter's base too. An endpoint's is unknown."""
    if values["endpoint"] or not values["model_name_or_path"]:
        return None
    folders = model_folders(values["model_name_or_path"], values["model_revision"])
    parts = [
        folder.name if is_from_hub else [(file.name, _checksum(file, _state(file))) for file in model_files(folder)]
        for folder, is_from_hub in folders
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16] if parts else None


def hub_commit(values: Mapping[str, Any]) -> str | None:
    """Of a model that comes from the Hub."""
    name = values["model_name_or_path"]
    if values["endpoint"] or not name or Path(name).expanduser().is_dir():
        return None
    snapshot = _snapshot(name, values["model_revision"])
    return snapshot.name if snapshot else None


def model_folders(name: str, revision: str | None) -> list[tuple[Path, bool]]:
    """A model's folder and then any base's, each with whether it is the Hub's. Nothing if either is missing."""
    local = Path(name).expanduser()
    folder = local if local.is_dir() else _snapshot(name, revision)
    if folder is None or not model_files(folder):
        return []
    found = [(folder, folder != local)]
    with suppress(OSError, ValueError, KeyError, TypeError):
        adapter = json.loads((folder / "adapter_config.json").read_bytes())
        base = model_folders(adapter["base_model_name_or_path"], adapter.get("revision"))
        return [*found, *base] if base else []
    return found


def model_files(folder: Path) -> list[Path]:
    return sorted({file for pattern in _MODEL_FILES for file in folder.glob(pattern) if file.is_file()})


def _snapshot(name: str, revision: str | None) -> Path | None:
    """The folder, named after its commit, in which the Hub's cache keeps the model's configuration."""
    for file in () if cannot_be_hub_id(name) else ("adapter_config.json", "config.json"):
        with suppress(Exception):  # loading the model will say what is wrong
            return Path(hf_hub_download(name, file, revision=revision)).parent
    return None


def _state(file: Path) -> tuple[int, int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _checksum(file: Path, state: tuple[int, int, int]) -> int:
    if state[0] > _SLOW_BYTES:
        notice(f"Reading {file} for its checksum.")
    return checksum(file)
