"""Read CSV, TSV and other delimited text. The delimiter is the one under which the header shows both columns."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from data_builders.errors import TaskDescError
from data_builders.support.terminal import notice
from data_builders.user_files.columns import HEADER_WITHIN, Columns, Records

_DELIMITERS = ",;\t|"
_RULE = re.compile(r"\s*\|?(\s*:?-+:?\s*\|)+(\s*:?-+:?)?\s*")  # under the header of a Markdown table


def read(text: str, columns: Columns) -> Records:
    """Return the records under the header, which may follow a title or notes."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = tuple(io.StringIO(text, newline=None))  # the garbage collector would walk a list again and again
    most = 2 * columns.limits.rows  # enough to be refused
    heads = {mark: [next(_reader([line], mark)) for line in lines[:HEADER_WITHIN]] for mark in _DELIMITERS}
    if by_position := _delimiter_without_header(heads, columns):
        mark, start = by_position, 0
    else:
        starts = columns.header_rows(heads)
        mark = min(starts, key=starts.__getitem__)
        start = starts[mark]
        mark = mark if len(heads[mark][start]) > 1 else "\t"  # in a single column, a comma is text
    if mark == "|" and _RULE.fullmatch("".join(lines[start + 1 : start + 2])):
        rows = _markdown(lines, start, most)
    elif mark == "\t":
        rows = _tab_separated(lines, start, most)
    else:
        rows = _parse(lines, start, mark, csv.QUOTE_MINIMAL, most)
    if by_position:
        rows.insert(0, ("its first line", [str(position) for position in range(len(rows[0][1]))]))
    header = rows[0][1]
    columns.limits.check_rows(sum(cells != header and any(map(str.strip, cells)) for _, cells in rows))
    width = max(position for position, name in enumerate(header) if name.strip()) + 1
    for where, cells in rows:
        if any(cell.strip() for cell in cells[width:]):
            raise TaskDescError(
                f"{where} has more cells than the header has names. Quote any cell that holds {mark!r}."
            )
    return columns.of_grid(iter(rows), may_repeat=not by_position)


def _delimiter_without_header(heads: Mapping[str, list[list[str]]], columns: Columns) -> str | None:
    """Where both columns are given by position, find the delimiter. pandas writes such numbers as a real header."""
    if not (columns.input.isdecimal() and columns.output.isdecimal()):
        return None
    if any(head and columns.are_in(head[0]) for head in heads.values()):
        return None
    needed = max(int(columns.input), int(columns.output))
    fitting = (mark for mark in "\t,;|" if (rows := list(filter(None, heads[mark]))) and min(map(len, rows)) > needed)
    return next(fitting, None)


def _markdown(lines: Sequence[str], start: int, most: int) -> list[tuple[str, Sequence[str]]]:
    """Return a Markdown table's rows, up to the first line that has no bar."""
    rows: list[tuple[str, Sequence[str]]] = []
    for number, line in enumerate(lines[start : start + most], start + 1):
        if "|" not in line:
            if any(map(str.strip, lines[number - 1 :])):
                notice(f"The table ends at line {number - 1}. What follows it is not read.")
            break
        if number != start + 2:  # the rule
            cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|"))
            rows.append((f"line {number}", [cell.replace("\\|", "|") for cell in cells]))
    return rows


def _tab_separated(lines: Sequence[str], start: int, most: int) -> list[tuple[str, Sequence[str]]]:
    """Spreadsheets quote cells in such files. Other programs do not, and a quote is then just a character."""
    try:
        rows = _parse(lines, start, "\t", csv.QUOTE_MINIMAL, most)
    except TaskDescError:
        return _parse(lines, start, "\t", csv.QUOTE_NONE, most)
    merged = next((where for where, cells in rows for cell in cells if "\n" in cell and "\t" in cell), None)
    # With as many tabs in every line, each line is a row.
    if merged and len({line.count("\t") for line in lines[start:] if line.strip()}) == 1:
        notice(f"The quote at {merged} is read as a character, since it would otherwise merge several rows.")
        return _parse(lines, start, "\t", csv.QUOTE_NONE, most)
    return rows


def _reader(lines: Any, mark: str, **options: Any) -> Any:
    return csv.reader(lines, delimiter=mark, skipinitialspace=True, **options)


def _parse(lines: Sequence[str], start: int, mark: str, quoting: int, most: int) -> list[tuple[str, Sequence[str]]]:
    body = "".join(lines[start:])
    if quoting != csv.QUOTE_NONE and '" ' in body:
        # Strict parsing, which catches an unclosed quote, would also refuse spaces after a quoted cell.
        body = re.sub(rf'((?:^|(?<=[{mark}])) *"(?:[^"]|"")*+") *', r"\1", body, flags=re.MULTILINE)
    reader = _reader(io.StringIO(body), mark, quoting=quoting, strict=True)
    rows: list[tuple[str, Sequence[str]]] = []
    line = start + 1
    try:
        for cells in reader:
            if any(cells):
                rows.append((f"line {line}", cells))
            line = start + reader.line_num + 1
            if len(rows) > most:
                break
    except csv.Error as error:
        advice = 'Close each quote, and write a quote inside a quoted cell as "".'
        raise TaskDescError(f"the row at line {line} cannot be read ({error}). {advice}") from error
    return rows
