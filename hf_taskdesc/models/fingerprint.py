"""Identify the weights that a model's name stands for, and tell damaged ones, without loading them or torch."""

import hashlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download

from data_builders.errors import TaskDescError
from data_builders.store.folder import MANIFEST, RUN, read_record
from data_builders.store.records import read_json
from data_builders.support.files import cannot_be_hub_id, checksum, packaged, read_text
from data_builders.support.terminal import status
from hf_taskdesc.settings.predictor_parts import PredictorSettings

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


def model_fingerprint(settings: PredictorSettings) -> str | None:
    """Hash a model folder's contents or a Hub model's commit, and an adapter's base too.

    Return None if the model is missing, or if an endpoint or a user's predictor runs it.
    """
    if not settings.is_local:
        return None
    model = settings.model
    return files_fingerprint(str(model.model_name_or_path), model.model_revision, settings.prompt.chat_template_path)


def files_fingerprint(name: str, revision: str | None = None, template: str | None = None) -> str | None:
    """Do as `model_fingerprint` does, for a model's name and the file of any other chat template."""
    parts = [
        folder.name if is_from_hub else [(file.name, _checksum(file, _state(file))) for file in model_files(folder)]
        for folder, is_from_hub in model_folders(name, revision)
    ]
    if parts and template:  # it decides the replies, as the model's own does
        parts.append(read_text(Path(packaged(template)).expanduser(), "utf-8"))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16] if parts else None


def hub_commit(settings: PredictorSettings) -> str | None:
    """Return the commit of a model that comes from the Hub, or None for any other."""
    name = str(settings.model.model_name_or_path)
    if not settings.is_local or Path(name).expanduser().is_dir():
        return None
    snapshot = _snapshot(name, settings.model.model_revision)
    return snapshot.name if snapshot else None


def model_folders(name: str, revision: str | None) -> list[tuple[Path, bool]]:
    """List a model's folder and then any base's, each with whether it is the Hub's, or nothing if either is missing."""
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
    """List the files in a folder that decide a model's replies."""
    return sorted({file for pattern in _MODEL_FILES for file in folder.glob(pattern) if file.is_file()})


def check_weights(folder: Path) -> None:
    """Refuse weights that differ from their checksums, if this is a run, a checkpoint or a merge of ours."""
    known = {}
    with suppress(TaskDescError):  # it is another program's folder
        is_checkpoint = (folder / MANIFEST).exists()
        known = read_json(folder / MANIFEST)["crc32"] if is_checkpoint else read_record(folder / RUN)["files"]
    for file in folder.glob("*.safetensors"):
        if known.get(file.name) is not None and known[file.name] != _checksum(file, _state(file)):
            raise TaskDescError(
                f"{file} is damaged: it is not as hf-taskdesc wrote it. If you changed it on purpose, copy the model "
                f"to a folder without {MANIFEST if is_checkpoint else RUN}."
            )


def _snapshot(name: str, revision: str | None) -> Path | None:
    """Find the folder, named after its commit, in which the Hub's cache keeps the model's configuration."""
    for file in () if cannot_be_hub_id(name) else ("adapter_config.json", "config.json"):
        with suppress(Exception):  # loading the model will say what is wrong
            return Path(hf_hub_download(name, file, revision=revision)).parent
    return None


def _state(file: Path) -> tuple[int, int, int]:
    found = file.stat()
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns


@cache
def _checksum(file: Path, state: tuple[int, int, int]) -> int:
    if state[0] > _SLOW_BYTES:
        status(f"Reading {file} for its checksum.")
    return checksum(file)
