"""Finding the input and output columns of a grid or of records, whatever their case and spacing."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from data_builders.errors import TaskDescError, suggestion

MAX_ROWS = 100_000
HEADER_WITHIN = 30  # rows, which leaves room for a title and notes

Row = tuple[str, Any, Any]  # where it is, its input and its output


@dataclass(frozen=True)
class Columns:
    input: str
    output: str

    def __post_init__(self) -> None:
        if _name(self.input) == _name(self.output):
            raise TaskDescError(f"input_column and output_column are both '{self.input}'.")

    def are_in(self, header: Iterable[Any]) -> bool:
        return {_name(self.input), _name(self.output)} <= set(map(_name, header))

    def header_rows(self, heads: Mapping[str, Sequence[Sequence[Any]]]) -> dict[str, int]:
        """For each reading of a file's first rows that has a header, the header's index."""
        found = {key: [index for index, row in enumerate(head) if self.are_in(row)] for key, head in heads.items()}
        if not any(found.values()):
            raise self._missing(max((row for head in heads.values() for row in head[:3]), key=len, default=[]), "it")
        return {key: indices[0] for key, indices in found.items() if indices}

    def positions(self, header: Sequence[Any], where: str = "it") -> list[int]:
        if not self.are_in(header):
            raise self._missing(header, where)
        names = list(map(_name, header))
        for column in (self.input, self.output):
            if names.count(_name(column)) > 1:
                raise TaskDescError(f"{where} has two columns named '{column}'. Rename one of them.")
        return [names.index(_name(column)) for column in (self.input, self.output)]

    def of_grid(self, rows: Iterator[tuple[str, Sequence[Any]]]) -> Iterator[Row]:
        """The first row is the header. Files that were joined together may repeat it."""
        positions = self.positions(next(rows)[1])
        for where, cells in rows:
            given, wanted = (cells[position] if position < len(cells) else "" for position in positions)
            if (_name(given), _name(wanted)) != (_name(self.input), _name(self.output)):
                yield where, given, wanted

    def of_records(self, records: Iterable[tuple[str, Any]]) -> Iterator[Row]:
        for where, record in records:
            if record and not isinstance(record, Mapping):
                raise TaskDescError(f"{where} is not an object with the keys '{self.input}' and '{self.output}'.")
            if record:
                given, wanted = (list(record.values())[position] for position in self.positions(list(record), where))
                yield where, given, wanted

    def _missing(self, header: Sequence[Any], where: str) -> TaskDescError:
        names = [str(cell).strip()[:40] for cell in header if str(cell).strip()]
        missing = [column for column in (self.input, self.output) if _name(column) not in map(_name, names)]
        found = f" Found: {', '.join(names[:12])}.{suggestion(missing[0], names)}" if names and missing else ""
        return TaskDescError(
            f"{where} has no column named {' or '.join(map(repr, missing))}.{found} Add a header, or name the columns "
            "with --input_column and --output_column."
        )


def numbered(noun: str, records: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"{noun} {number}", record) for number, record in enumerate(records, 1))


def _name(cell: Any) -> str:
    return re.sub(r"[\s_\-\ufeff\u200b]+", " ", unicodedata.normalize("NFKC", str(cell))).strip().casefold()
