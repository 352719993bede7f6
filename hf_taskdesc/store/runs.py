"""Name an output folder's result files, find a trained model's record, and describe the software and hardware."""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import RemoteEntryNotFoundError
from pyarrow import ArrowException

from data_builders.errors import TaskDescError, first_line
from data_builders.store.folder import RUN, read_record
from data_builders.store.migration import migrated_predictions
from data_builders.store.records import Record, read_rows
from data_builders.support.files import cannot_be_hub_id
from hf_taskdesc.settings.built_ins import MARK

AUDIT, SEARCH, COMPARISONS = "audit.json", "search.json", "comparisons.jsonl"
CURVES, PREDICTIONS, ATTENTION = "curves.jsonl", "predictions.parquet", "attention.jsonl"
REPLIES, LISTENING = "replies.jsonl", "listening.jsonl"
RESULTS = "results.jsonl"  # written last, so a run is finished once it exists
MIXED_PRECISION, SCORING_DTYPE, LAST_STEP = "mixed_precision", "scoring_dtype", "last_step"  # keys of a record

_REPAIR = f"To write it again, delete {RESULTS} there, and repeat the command that made it."
_LIBRARIES = ("hf-taskdesc", "torch", "transformers", "accelerate", "datasets", "evaluate", "peft", "bitsandbytes")


def is_finished(folder: Path) -> bool:
    """Return whether a run or an audit has its results. Damaged ones are an error."""
    if not (results := folder / RESULTS).exists():
        return False
    if not results.stat().st_size:
        raise TaskDescError(f"{results} is damaged: it is empty. {_REPAIR}")
    if (folder / PREDICTIONS).exists():
        with _reading(folder / PREDICTIONS):
            pq.read_metadata(folder / PREDICTIONS)
    return True


def read_predictions(folder: Path) -> pd.DataFrame:
    """Read a folder's predictions."""
    with _reading(folder / PREDICTIONS):
        return migrated_predictions(pd.read_parquet(folder / PREDICTIONS))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ArrowException, OSError) as error:
        raise TaskDescError(f"{path} is damaged or missing: {first_line(error)} {_REPAIR}") from error


def has_replies_to_retry(folder: Path) -> bool:
    """Return whether some of a finished run's requests failed. Running it again asks for those replies."""
    return any(row.get("n_failed") for row in read_rows(folder / RESULTS))


def file_of_run(model: str, revision: str | None, name: str) -> Path | None:
    """Find a file of the run that made a model, or return None. For a checkpoint, it is in the folder above."""
    folder = Path(model).expanduser()
    is_checkpoint = folder.is_dir() and folder.name.startswith("checkpoint-")
    return file_of_model(str(folder.absolute().parent) if is_checkpoint else model, revision, name)


def file_of_model(model: str, revision: str | None, name: str) -> Path | None:
    """Find a file in a model's folder or Hub repo. Return None if there is none."""
    if (folder := Path(model).expanduser()).is_dir() or cannot_be_hub_id(model):
        return folder / name if (folder / name).is_file() else None
    try:
        return Path(hf_hub_download(model, name, revision=revision))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # loading a model that is not in the cache will say what is wrong
        if _is_cached_and_ours(model, revision) and try_to_load_from_cache(model, name, revision=revision) is None:
            raise TaskDescError(
                f"Cannot fetch {name} of {model}, to tell what it was trained on: {first_line(error)}"
            ) from error
        return None


def _is_cached_and_ours(model: str, revision: str | None) -> bool:
    with suppress(OSError, ValueError):
        path = try_to_load_from_cache(model, "tokenizer_config.json", revision=revision)
        return isinstance(path, str) and MARK in json.loads(Path(path).read_bytes())
    return False


def training_record(model: str, revision: str | None = None) -> Record | None:
    """Return the record of how a model was trained, or None unless we trained it."""
    if not (path := file_of_run(model, revision, RUN)):
        return None
    try:
        record = read_record(path)
    except TaskDescError:
        if "format_version" in path.read_text(errors="replace"):
            raise
        return None  # another program's file of that name
    return record if record["settings"].get("do_train") else None


def provenance() -> Record:
    """Return the versions, the commit and the hardware of this process."""
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    hardware: dict[str, Any] = {"cpu": _cpu_name(), "cores": os.cpu_count(), "gpus": []}
    if torch := sys.modules.get("torch"):  # an endpoint's audit never imports it
        gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        hardware |= {"threads": torch.get_num_threads(), "gpus": gpus}
    return {"versions": versions, "git_commit": _git_commit(), "hardware": hardware}


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _git_commit() -> str | None:
    """Return this package's commit, not that of whichever repository it is run from."""
    root = Path(__file__).parents[2]
    with suppress(OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
        origin = json.loads(metadata.distribution("hf-taskdesc").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None
