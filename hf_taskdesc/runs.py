"""The files of an output folder, and the rule that a folder holds one run."""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from data_builders.errors import TaskDescError
from data_builders.files import check_empty, contents, write_text
from hf_taskdesc.config.recipe import Recipe, differences

FORMAT_VERSION = 1
RUN, SWEEP, AUDIT, SEARCH = "run.json", "sweep.json", "audit.json", "search.json"
CURVES, PREDICTIONS, ATTENTION = "curves.jsonl", "predictions.parquet", "attention.jsonl"
LOCK = ".lock"
RESULTS = "results.jsonl"  # written last, so a run is finished once it exists
MIXED_PRECISION, SCORING_DTYPE = "mixed_precision", "scoring_dtype"  # keys of a record
EARLIER_CPU_PRECISION = {MIXED_PRECISION: "no", SCORING_DTYPE: "float32"}  # of the releases that recorded neither

Record = dict[str, Any]  # a stored JSON object, which may lack the keys that later releases added

_LIBRARIES = ("hf-taskdesc", "torch", "transformers", "accelerate", "datasets", "evaluate", "peft", "bitsandbytes")
# What people keep beside a run: its recipe and the scheduler's or the shell's log.
_BYSTANDERS = (".log", ".out", ".err", ".yaml", ".yml", ".sh")


class FolderInUse(TaskDescError):
    """Another process holds the folder's lock."""


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Whole or not at all, with the format's version."""
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2) + "\n")


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """As JSON Lines, each with the format's version."""
    lines = (json.dumps({**row, "format_version": FORMAT_VERSION}, allow_nan=False) + "\n" for row in rows)
    write_text(path, "".join(lines))


def read_json(path: Path) -> Record:
    """What `write_json` wrote. A damaged file, or a later release's, is an error."""
    return _parse(_stored_text(path), path)


def read_rows(path: Path) -> list[Record]:
    """What `write_rows` wrote."""
    lines = enumerate(_stored_text(path).split("\n"), 1)
    return [_parse(line, f"{path}, line {number}") for number, line in lines if line.strip()]


def is_finished(folder: Path) -> bool:
    """Whether the folder has its results."""
    return (folder / RESULTS).exists()


def has_replies_to_retry(folder: Path) -> bool:
    """Such a run has results, but running it again asks for those replies."""
    has_failures = any(row.get("n_failed") for row in read_rows(folder / RESULTS))
    return has_failures or bool(read_json(folder / RUN).get("n_doubtful"))


def check_unused(folder: Path) -> None:
    """Refuse a folder with anything in it but recipes and logs."""
    check_empty(folder, _BYSTANDERS)


def has_record(folder: Path, record: str) -> bool:
    """Whether the folder has this record. If not, it must be unused. Another process may write it at any moment."""
    try:
        check_unused(folder)
    except TaskDescError:
        if not (folder / record).exists():
            raise
        return True
    return False


def check_same_run(folder: Path, recipe: Recipe) -> Record | None:
    """The folder's record if it holds this run, None if it is free, and otherwise an error."""
    if not has_record(folder, RUN):
        return None
    record = read_json(folder / RUN)
    if kind := {"audit": "an audit", "search": "a search"}.get(record.get("kind", "")):
        raise different("run", folder, [f"it is {kind}"])
    changed = differences(record["settings"], recipe.values)
    if record.get("model_commit") and recipe["model_revision"] == record["model_commit"]:
        changed.pop("model_revision", None)  # it names the very weights that the run began with
    if changed:
        raise different("run", folder, changed.values())
    return record


def different(kind: str, folder: Path, reasons: Iterable[str]) -> TaskDescError:
    """The error for a folder that holds another run, sweep, audit or search."""
    return TaskDescError(f"{folder} holds a different {kind}: {'; '.join(reasons)}. Choose another output_dir.")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep a second process out of the folder. The lock goes with the process, however that ends."""
    lock = FileLock(folder / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout as error:
        raise FolderInUse(f"Another process is writing to {folder}. Wait for it, or stop it.") from error
    try:
        yield
    except Exception:
        # A run that failed before it stored anything must not block the corrected command.
        if contents(folder, _BYSTANDERS) == [RUN]:
            (folder / RUN).unlink()
        raise
    finally:
        lock.release()


def record_of_model(model: Path) -> Record | None:
    """`run.json` of the run that a model folder or checkpoint belongs to."""
    folder = model.parent if model.name.startswith("checkpoint-") else model
    return read_json(folder / RUN) if (folder / RUN).is_file() else None


def training_recipe(name: object) -> Recipe | None:
    """How a model was trained, if it is a run or a checkpoint of ours."""
    stored = record_of_model(Path(name).expanduser()) if isinstance(name, str | os.PathLike) else None
    return Recipe.stored(stored["settings"]) if stored and stored["settings"].get("do_train") else None


def provenance() -> Record:
    """The versions, the commit and the hardware of this process."""
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    hardware: dict[str, Any] = {"cpu": _cpu_name(), "cores": os.cpu_count(), "gpus": []}
    if torch := sys.modules.get("torch"):  # an endpoint's audit never imports it
        gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        hardware |= {"threads": torch.get_num_threads(), "gpus": gpus}
    return {"versions": versions, "git_commit": _git_commit(), "hardware": hardware}


def _stored_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise TaskDescError(f"Cannot read {path}: {error.strerror}.") from error


def _parse(text: str, source: object) -> Record:
    try:
        content = json.loads(text)
        version = int(content["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise TaskDescError(f"{source} is damaged, or was not written by hf-taskdesc.") from error
    if version > FORMAT_VERSION:
        raise TaskDescError(f"{source} has format_version {version}. Upgrade hf-taskdesc to read it.")
    return content


def _cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _git_commit() -> str | None:
    """This package's commit, not that of whichever repository it is run from."""
    root = Path(__file__).parent.parent
    with suppress(OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(command, cwd=root, capture_output=True, text=True, check=True).stdout.strip()
        origin = json.loads(metadata.distribution("hf-taskdesc").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None
