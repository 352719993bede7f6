"""A user's inputs and outputs, however they were saved. Every cell stays text."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from data_builders.errors import TaskDescError, first_line
from data_builders.files import Folder, read_text, tidy
from data_builders.pairs import Pair, distinct
from data_builders.terminal import notice
from data_builders.user_files import delimited, records, sheets
from data_builders.user_files.columns import MAX_ROWS, Columns, Row, numbered

MAX_BYTES, MAX_UNPACKED_BYTES = 20_000_000, 200_000_000
_JSON, _BINARY = (".json", ".jsonl", ".ndjson"), (".xlsx", ".xlsm", ".xls", ".parquet")


def read_pairs(
    source: Folder,
    input_column: str = "input",
    output_column: str = "output",
    sheet: str | None = None,
    dataset_config: str | None = None,
    dataset_split: str | None = None,
    dataset_revision: str | None = None,
) -> list[Pair]:
    """One pair for each input. `source` is a file, or else a dataset's Hub id or folder."""
    path, columns = Path(source).expanduser(), Columns(input_column, output_column)
    try:
        if path.is_file():
            rows = _from_file(path, columns, sheet, dataset_split)
        elif path.suffix.lower() in (".csv", ".tsv", ".txt", *_JSON, *_BINARY) and not path.is_dir():
            raise TaskDescError("there is no such file.")
        else:
            rows = _from_dataset(str(source), columns, dataset_config, dataset_split, dataset_revision)
        found = list(islice(_pairs(rows, columns), MAX_ROWS + 1))
        if not found:
            raise TaskDescError("it has no rows of data.")
        if len(found) > MAX_ROWS:
            raise TaskDescError(f"it has more than {MAX_ROWS:,} rows, which is the limit. Use a sample of them.")
    except TaskDescError as error:
        raise TaskDescError(str(error) if str(error).startswith(f"{path} is not") else f"{source}: {error}") from error
    pairs = distinct(found)
    if repeats := len(found) - len(pairs):
        notice(f"Rows that repeat an input: {repeats}. Each input counts once, and any of its outputs is right.")
    return pairs


def _from_file(path: Path, columns: Columns, sheet: str | None, split: str | None) -> Iterator[Row]:
    _check_size(path.stat().st_size, MAX_BYTES)
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        return _from_parquet(path, columns)
    if start == b"PK\x03\x04":
        _check_size(sheets.unpacked_size(path), MAX_UNPACKED_BYTES)
        return sheets.read(path, columns, sheet)
    if start.startswith((b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"%PDF")) or path.suffix.lower() in _BINARY:
        raise TaskDescError("it is damaged, encrypted or in another format. Save it as CSV, JSON, xlsx or Parquet.")
    text = read_text(path)
    if path.suffix.lower() in _JSON or re.match(r'[\s\[]*\{\s*"', text):
        return records.read(text, columns, split)
    return delimited.read(text, columns)


def _from_parquet(path: Path, columns: Columns) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            _check_size(sum(group.total_byte_size for group in groups), MAX_UNPACKED_BYTES)
            names = file.schema_arrow.names
            batches = file.iter_batches(1024, columns=[names[position] for position in columns.positions(names)])
            yield from columns.of_records(numbered("row", chain.from_iterable(part.to_pylist() for part in batches)))
    except (pa.ArrowException, OSError) as error:
        raise TaskDescError(f"it is not a whole Parquet file. {first_line(error)}") from error


def _from_dataset(name: str, columns: Columns, *which: str | None) -> Iterator[Row]:
    from data_builders.loading import stream_records

    stream = stream_records(name, *which)
    yield from columns.of_records(numbered("row", islice(stream, MAX_ROWS)))
    if next(stream, None):
        notice(f"Using the first {MAX_ROWS:,} rows of {name}.")


def _pairs(rows: Iterable[Row], columns: Columns) -> Iterator[Pair]:
    for where, given, wanted in rows:
        text = _text(given, where)
        outputs = [
            output for cell in (wanted if isinstance(wanted, list) else [wanted]) if (output := _text(cell, where))
        ]
        if text and outputs:
            yield Pair.of(text, outputs)
        elif text or outputs:
            column = columns.output if text else columns.input
            raise TaskDescError(f"{where} has nothing in '{column}'. Fill it in, or delete the row.")


def _text(cell: Any, where: str) -> str:
    if isinstance(cell, sheets.Unclear):
        raise TaskDescError(cell.reason)
    if isinstance(cell, list | dict | bytes):
        raise TaskDescError(f"{where} holds a {type(cell).__name__} where text is expected.")
    missing = cell is None or cell != cell  # NaN
    return "" if missing else json.dumps(cell) if isinstance(cell, bool) else tidy(str(cell))


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TaskDescError(f"it holds {size / 1e6:,.1f} MB, and the limit is {limit // 10**6} MB. Use a sample of it.")
