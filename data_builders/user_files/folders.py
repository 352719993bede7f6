"""Find the splits of a folder or of a Hub dataset. Their files are read as any single file is."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from data_builders.errors import TaskDescError
from data_builders.support.terminal import notice
from data_builders.user_files import tables
from data_builders.user_files.columns import TRAINING_LIMITS, Columns, Records, numbered

Splits = dict[str, Callable[[], Records]]  # each is read only if it is needed

HELD_OUT = ("test", "validation")
_SPLIT_WORDS = {
    "test": ("test", "testing"),
    "validation": ("validation", "valid", "val", "dev", "eval", "evaluation"),
    "train": ("train", "training"),
}
_BYSTANDERS = re.compile(
    r"readme|licen[cs]e|notes?|requirements|dataset_(infos?|dict)|config|state|build|metadata", re.I
)


def split_named(name: str) -> str | None:
    """Return the split that a name such as `data/dev-01.csv` or `test_sft` stands for, if any."""
    words = re.split(r"[\W\d_]+", name.lower())
    return next((split for split, its in _SPLIT_WORDS.items() if set(its) & set(words)), None)


def splits_of(name: str, columns: Columns, options: tables.Options) -> Splits:
    """Return a dataset's splits by name. A folder with no card that lists them is divided by its files' names."""
    read = partial(_records, replace(columns, limits=TRAINING_LIMITS), replace(options, dataset_split=None))
    if (files := files_by_split(folder := Path(name).expanduser())) and not options.dataset_config:
        used = {file for paths in files.values() for file in paths}
        if unread := [path.name for path in _tables_in(folder) if str(path) not in used]:
            notice(f"Files of {name} that are in no split, and are not read: {', '.join(unread[:10])}.")
        return {split: partial(read, paths, Path) for split, paths in files.items()}

    from data_builders.publishing import loading

    if loading.is_one_saved_split(name):
        return {"train": lambda: numbered("row", loading.saved_records(name))}
    if files := loading.text_files(name, options.dataset_config, options.dataset_revision):
        return {split: partial(read, paths, loading.downloaded) for split, paths in files.items()}
    splits = loading.load_splits(name, options.dataset_config, options.dataset_revision, streaming=True)
    return {
        split: partial(numbered, f"'{split}', row", loading.records_of(name, rows)) for split, rows in splits.items()
    }


def files_by_split(folder: Path) -> dict[str, list[str]]:
    """Return the tables in a folder by split, or nothing if it is no folder or its card lists its files."""
    card = folder / "README.md"
    if not folder.is_dir() or (card.is_file() and re.search(rb"^configs:", card.read_bytes(), re.MULTILINE)):
        return {}
    found = defaultdict(list)
    for path in _tables_in(folder):
        if not _BYSTANDERS.fullmatch(path.stem):
            parts = path.relative_to(folder).parts  # a file's own name counts before those of its folders
            found[next(filter(None, map(split_named, reversed(parts))), "")].append(str(path))
    # Beside files that are named for training, the others may be anything, such as all rows before they were split.
    if unnamed := found.pop("", []):
        found.setdefault("train", unnamed)
    return dict(found)


def _tables_in(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith((".", "~$", "__")) for part in path.relative_to(folder).parts)
        if path.suffix.lower() in tables.SUFFIXES and not is_hidden:
            yield path


def _records(
    columns: Columns, options: tables.Options, files: Sequence[str], located: Callable[[str], Path]
) -> Iterator[tuple[str, Any]]:
    for file in files:
        name = file.replace("\\", "/").rpartition("/")[2]
        try:
            for where, record in tables.records_in(located(file), columns, options):
                yield f"{where} of {name}", record
        except TaskDescError as error:
            error.args = (f"{name}: {error}",)
            raise
