"""Read the records of a file or of a table in memory, however it was saved. Every cell stays text."""

import gzip
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_builders.errors import TaskDescError
from data_builders.support.files import Folder, as_text, read_text
from data_builders.user_files import delimited, records, sheets, typed
from data_builders.user_files.columns import Columns, Records, numbered

_JSON, _BINARY = (".json", ".jsonl", ".ndjson"), (".xlsx", ".xlsm", ".xls", ".parquet")
SUFFIXES = (".csv", ".tsv", ".txt", ".gz", *_JSON, *_BINARY)

# A file, a dataset's Hub id or folder, a DataFrame, a `Dataset`, or a list of records.
Source = Folder | Iterable[Any]


def name_of(source: Source) -> str:
    """Return a name for the source's task: the stem of its path or id, or "data" for a table in memory."""
    return Path(source).stem if isinstance(source, str | os.PathLike) else "data"


@dataclass(frozen=True)
class Options:
    """How to read a table. These are the keys of an audit's options for its data."""

    input_column: str = "input"
    output_column: str = "output"
    sheet: str | None = None
    dataset_config: str | None = None
    dataset_split: str | None = None
    dataset_revision: str | None = None
    file_encoding: str | None = None
    input_prefix: str | None = None


@contextmanager
def naming(source: Source) -> Iterator[None]:
    """Begin each error with the name of the file or dataset that it is about."""
    name = str(source) if isinstance(source, str | os.PathLike) else "The data"
    try:
        yield
    except TaskDescError as error:
        is_named = str(error).startswith(f"{Path(name).expanduser()} is not")
        error.args = (str(error) if is_named else f"{name}: {error}",)
        raise


def looks_like_a_file(name: Folder) -> bool:
    """Tell a file's name, even if the file is missing, from a dataset's folder or Hub id."""
    path = Path(name).expanduser()
    return path.is_file() or (path.suffix.lower() in SUFFIXES and not path.is_dir())


def records_in(path: Path, columns: Columns, options: Options) -> Records:
    """Return a file's records, each with its place."""
    if not path.is_file():
        raise TaskDescError("there is no such file.")
    columns.limits.check_size(path.stat().st_size, is_packed=True)
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        return numbered("row", typed.parquet_records(path, columns))
    if start == b"PK\x03\x04":
        return sheets.read(path, columns, options.sheet)
    if start.startswith((b"\xd0\xcf\x11\xe0", b"%PDF")) or path.suffix.lower() in _BINARY:
        raise TaskDescError("it is damaged, encrypted or in another format. Save it as CSV, JSON, xlsx or Parquet.")
    is_zipped, encoding = start.startswith(b"\x1f\x8b"), options.file_encoding
    text = as_text(_unzipped(path, columns), path, encoding) if is_zipped else read_text(path, encoding)
    if path.name.lower().removesuffix(".gz").endswith(_JSON) or re.match(r'[\s\[]*\{\s*"', text):
        return records.read(text, columns, options.dataset_split)
    return delimited.read(text, columns)


def _unzipped(path: Path, columns: Columns) -> bytes:
    content = bytearray()
    try:
        with gzip.open(path) as file:
            while part := file.read(2**24):
                content += part
                columns.limits.check_size(len(content))
    except (EOFError, OSError, zlib.error) as error:
        raise TaskDescError(f"it is damaged, and cannot be unpacked: {error}") from error
    return bytes(content)
