"""Manage an output folder: its record, its lock, and the files that we wrote into it."""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from data_builders.errors import TaskDescError
from data_builders.store.migration import EARLIER_READER, migrated
from data_builders.store.records import REPORT_FILES, Record, Stored, files_matching, not_ours, read_json, write_json
from data_builders.store.secrets import without_secrets
from data_builders.support.files import checksum
from data_builders.support.terminal import notice, status

# A `report` is a folder that holds results, and no record of what made them.
Kind = Literal["run", "audit", "search", "predict", "merge", "sweep", "build", "report"]

RUN, SWEEP, BUILD, LOCK, STAGING = "run.json", "sweep.json", "build.json", ".lock", ".staging"
TRAINED_ON, PROMPT, MANIFEST = "trained_on.json", "prompt.json", "manifest.json"
_RECORDS: dict[Kind, str] = {"sweep": SWEEP, "build": BUILD, "report": "report.json"}  # the others have RUN
_NOUNS = {"predict": "prediction"}
_EARLIER = "replaced"  # where a file goes that may have been edited
# What people keep beside a run: its recipe and the scheduler's or the shell's log.
_BYSTANDERS = (".log", ".out", ".err", ".yaml", ".yml", ".sh")
_DATA_CHANGED = "the data has changed"
# The parts of a record, beside its settings, that say what the work rests on.
_INPUTS = {
    "descriptions": "descriptions changed",
    "ablations": "its descriptions were split into other sentences",
    "family_fingerprint": "the task family's code has changed",
    "predictor_fingerprint": "the predictor's code has changed",
    "scorer_fingerprint": "the scorer's code has changed",
    "data_fingerprint": _DATA_CHANGED,
    "training_fingerprint": _DATA_CHANGED,
    "probes_fingerprint": "the descriptions to test with have changed",
    "anchor_fingerprint": "the anchor's prompts have changed",
    "model_fingerprint": "the model's files have changed",
    "proposer_fingerprint": "the proposer's files have changed",
}


class FolderInUse(TaskDescError):
    """Another process holds the folder's lock."""


def read_record(path: Path) -> Record:
    """Read a folder's record, and return it in today's format."""
    try:
        record = migrated(read_json(path), path)
        parts = {key: dict(record[key]) for key in ("settings", "defaults", "files")}
        return Stored(record | parts | {"kind": record["kind"]}, path)
    except TaskDescError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise not_ours(path) from error


def changed_inputs(stored: Record, wanted: Record) -> list[str]:
    """List how the data, descriptions, weights and code of two records differ, as far as both know them."""
    known = [key for key in _INPUTS if None not in (stored.get(key), wanted.get(key))]
    changed = dict.fromkeys(_INPUTS[key] for key in known if stored[key] != wanted[key])
    doubt = ", or an earlier release read it in another way" if stored.get(EARLIER_READER) else ""
    return [each + doubt if each == _DATA_CHANGED else each for each in changed]


def _state(name: str, found: int, new: int | None, record: Record) -> Literal["unchanged", "unknown", "edited"]:
    """Return the state of a file whose checksum is `found`. One that the record does not list counts as edited."""
    if found in (new, record["files"].get(name), record.get("files_being_replaced", {}).get(name)):
        return "unchanged"
    return "unknown" if record["files"].get(name, found) is None else "edited"


@dataclass(frozen=True)
class OutputFolder:
    """A folder that holds, or is to hold, one piece of work of this kind."""

    path: Path
    kind: Kind

    @classmethod
    def at(cls, path: Path) -> "OutputFolder":
        """Return the folder at this path, of the kind that its run's or sweep's record gives, or else as a report."""
        name = next((name for name in (SWEEP, RUN) if (path / name).exists()), None)
        return cls(path, read_record(path / name)["kind"] if name else "report")

    @property
    def record_path(self) -> Path:
        """The path of the folder's record."""
        return self.path / _RECORDS.get(self.kind, RUN)

    def read(self) -> Record:
        """Return the folder's record as it is now, or an empty one if there is none yet."""
        if self.record_path.exists():
            return read_record(self.record_path)
        drawn = files_matching(self.path, REPORT_FILES) if self.kind == "report" else ()  # perhaps by us
        return {"kind": self.kind, "settings": {}, "defaults": {}, "files": dict.fromkeys(drawn)}

    def stored(self) -> Record | None:
        """Return the folder's record, or None if the folder is free. Refuse one with anything else in it."""
        if self.path.exists() and not self.path.is_dir():
            raise TaskDescError(f"{self.path} is a file. Choose a folder as output_dir.")
        others = self._contents()  # first, since another process may write the record at any moment
        if not self.record_path.exists():
            if others:
                listed = ", ".join(others[:3])
                raise TaskDescError(f"{self.path} already holds something else ({listed}). Choose another output_dir.")
            return None
        record = self.read()
        if (kind := record["kind"]) != self.kind:
            found = f"it is {'an' if kind == 'audit' else 'a'} {_NOUNS.get(kind, kind)}"
            raise TaskDescError(f"{self.path} holds a different run: {found}. Choose another output_dir.")
        return record

    def different(self, reasons: Iterable[str]) -> TaskDescError:
        """Return the error for a folder that holds other work of the same kind."""
        listed, noun = "; ".join(reasons), _NOUNS.get(self.kind, self.kind)
        return TaskDescError(f"{self.path} holds a different {noun}: {listed}. Choose another output_dir.")

    def update(self, **parts: Any) -> None:
        """Set some parts of the record. The caller holds the lock."""
        if self.kind in ("run", "audit", "search", "predict", "sweep") and not (
            "settings" in parts or self.record_path.exists()
        ):
            raise TaskDescError(f"{self.record_path} was deleted while the {self.kind} went on. Start it again.")
        record = self.read() | parts
        write_json(self.record_path, record | {"settings": without_secrets(record["settings"])})

    @contextmanager
    def claimed(self, wait: bool = False) -> Iterator[None]:
        """Keep other processes out of the folder, and tidy it if the work fails before it has stored anything.

        The lock goes with the process, however that ends.
        """
        is_new, lock = not self.path.exists(), FileLock(self.path / LOCK)
        try:
            lock.acquire(timeout=10 if wait else 0)
        except Timeout as error:
            if not wait:
                raise FolderInUse(f"Another process is writing to {self.path}. Wait for it, or stop it.") from error
            status(f"Waiting for another process to finish with {self.path}.")
            lock.acquire()
        try:
            yield
        except Exception:
            # A record alone must not block the corrected command.
            if self.record_path.name == RUN and set(self._contents()) <= {RUN, TRAINED_ON, PROMPT}:
                for name in (TRAINED_ON, PROMPT, RUN):
                    (self.path / name).unlink(missing_ok=True)
            raise
        finally:
            is_to_publish = self.kind in ("build", "merge")
            if is_to_publish and os.name == "posix":  # on Windows, filelock removes it
                (self.path / LOCK).unlink(missing_ok=True)
            lock.release()
            if is_to_publish and is_new:
                with suppress(OSError):
                    self.path.rmdir()  # only if the work failed, and so left it empty

    @contextmanager
    def writing(self, replaces: Collection[str] = (), whole: bool = False, **parts: Any) -> Iterator[Path]:
        """Yield a place for files, which move into the folder if the block succeeds. The caller holds the lock.

        Only a file that we wrote, and that is unchanged, is ever replaced or removed.

        Args:
            replaces: Patterns of our earlier files that go, if they are not written again.
            whole: The new files work only together. Another file in the way is then an error, and is not just kept.
            **parts: The parts of the record to set.
        """
        staged = self.path / STAGING
        shutil.rmtree(staged, ignore_errors=True)  # a killed process may have left it
        staged.mkdir(parents=True)
        try:
            yield staged
            self._take(staged, replaces, whole, parts)
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def _take(self, staged: Path, replaces: Collection[str], whole: bool, parts: Record) -> None:
        record = self.read()
        ours = record["files"]
        new = {name: checksum(staged / name) for name in files_matching(staged, ["**/*"])}
        stale = [name for name in ours if name not in new and any(fnmatchcase(name, each) for each in replaces)]
        there = {name: checksum(self.path / name) for name in [*new, *stale] if self._holds(name)}
        states = {name: _state(name, found, new.get(name), record) for name, found in there.items()}

        for name, state in states.items():
            # An edit stands without more ado where we have nothing new to say.
            if state == "edited" and name in new and new[name] != ours.get(name):
                problem = f"{self.path / name} is not as hf-taskdesc wrote it"
                if whole:
                    raise TaskDescError(
                        f"{problem}, and would be overwritten. Move it away, or choose another output_dir."
                    )
                notice(f"{problem}, so it is kept. To get a new one, move it away and run the command again.")
        if unknown := [name for name, state in states.items() if state == "unknown" and (whole or name in new)]:
            status(f"Earlier files that you may have edited go to {self.path / _EARLIER}.")
        for name in unknown:
            os.renames(self.path / name, self.path / _EARLIER / name)

        # The record comes first and knows both versions, so that the moves may stop at any point.
        taken = {name: found for name, found in new.items() if states.get(name) != "edited"}
        replaced = {name: found for name, found in there.items() if states[name] == "unchanged"}
        self.update(**parts, files=ours | taken, files_being_replaced=replaced)
        for name in sorted(taken, key=lambda name: name in ("README.md", "config.json")):  # readers go by these
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (staged / name).replace(self.path / name)
        for name in replaced.keys() & stale:
            (self.path / name).unlink()
            with suppress(OSError):
                (self.path / name).parent.rmdir()
        kept = {name: found for name, found in (ours | taken).items() if name not in stale}
        self.update(files=kept, files_being_replaced={})

    def _holds(self, name: str) -> bool:
        """A record may come from anywhere, so a name that leads out of the folder counts for nothing."""
        return not Path(name).is_absolute() and ".." not in Path(name).parts and (self.path / name).is_file()

    def _contents(self) -> list[str]:
        return sorted(path.name for path in self.path.glob("[!.]*") if path.suffix not in _BYSTANDERS)
