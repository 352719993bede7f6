"""CSV, TSV and other delimited text. The delimiter is the one under which the header shows both columns."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

from data_builders.errors import TaskDescError
from data_builders.user_files.columns import HEADER_WITHIN, MAX_ROWS, Columns, Row

_DELIMITERS = ",;\t|"


def read(text: str, columns: Columns) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None).readlines()
    head = [line[: csv.field_size_limit()] for line in lines[:HEADER_WITHIN]]
    starts = columns.header_rows({mark: [next(_reader([line], mark)) for line in head] for mark in _DELIMITERS})
    mark = min(starts, key=starts.__getitem__)
    try:
        rows = _parse(lines, starts[mark], mark, csv.QUOTE_MINIMAL)
    except TaskDescError:
        if mark != "\t":
            raise
        rows = _parse(lines, starts[mark], mark, csv.QUOTE_NONE)  # in a plain TSV file, a quote is just a character

    header = rows[0][1]
    width = max(position for position, name in enumerate(header) if name.strip()) + 1
    for where, cells in rows:
        if any(cell.strip() for cell in cells[width:]):
            raise TaskDescError(
                f"{where} has more cells than the header has names. Quote any cell that holds {mark!r}."
            )
    return columns.of_grid(iter(rows))


def _reader(lines: Any, mark: str, **options: Any) -> Any:
    return csv.reader(lines, delimiter=mark, skipinitialspace=True, **options)


def _parse(lines: list[str], start: int, mark: str, quoting: int) -> list[tuple[str, Sequence[str]]]:
    body = "".join(lines[start:])
    if quoting != csv.QUOTE_NONE:
        # Strict parsing, which catches an unclosed quote, would also refuse spaces after a quoted cell.
        body = re.sub(rf'((?:^|(?<=[{mark}])) *"(?:[^"]|"")*+") *', r"\1", body, flags=re.MULTILINE)
    reader = _reader(io.StringIO(body), mark, quoting=quoting, strict=True)
    rows: list[tuple[str, Sequence[str]]] = []
    line = start + 1
    try:
        for cells in reader:
            rows += [(f"line {line}", cells)] * any(cells)
            line = start + reader.line_num + 1
            if len(rows) > 2 * MAX_ROWS:  # enough to be refused
                break
    except csv.Error as error:
        advice = 'Close each quote, and write a quote inside a quoted cell as "".'
        raise TaskDescError(f"the row at line {line} cannot be read ({error}). {advice}") from error
    return rows
