"""Find the input and output columns of a grid or of records, whatever their case and spacing."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from data_builders.errors import TaskDescError, suggestion
from data_builders.user_files import chats

MAX_ROWS, MAX_BYTES, MAX_UNPACKED_BYTES = 100_000, 20_000_000, 200_000_000
_DEFAULT_NAMES = ("input", "output")
_LONGEST_NAME = 500
HEADER_WITHIN = 30  # rows, since a title and notes may come first

# Columns of these names say what is asked, so a row's input may not mean the same without them.
_CONTEXT = (
    *("task", "task name", "instruction", "instructions", "system", "system prompt"),
    *("input", "prompt", "context", "question", "language", "lang", "target language"),
)


class Row(NamedTuple):
    """One row's cells, as they were read."""

    where: str
    input: Any
    output: Any
    context: dict[str, Any]  # the cells that say what is asked, by column
    cells: dict[str, Any]  # all but the output, by column


@dataclass(frozen=True)
class Columns:
    """The names of the columns to read. A task's cell is read with the context.

    `shown` are the variables of the user's templates. With any, the file needs no input column.
    """

    input: str
    output: str
    task: str | None = None
    shown: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if _name(self.input) == _name(self.output):
            raise TaskDescError(f"input_column and output_column are both '{self.input}'.")
        if self.task is not None and _name(self.task) in (_name(self.input), _name(self.output)):
            raise TaskDescError(f"task_column is '{self.task}', which holds the inputs or the outputs.")
        if variable_for(self.output) in map(variable_for, self.shown):
            raise TaskDescError(f"A template names the column '{self.output}', which would give the answers away.")

    def is_input(self, column: str) -> bool:
        """Return whether this is the input column."""
        return _name(column) == _name(self.input)

    def is_shown(self, column: str) -> bool:
        """Return whether a template names this column."""
        return variable_for(column) in map(variable_for, self.shown)

    def column_for(self, variable: str, header: Collection[str]) -> str:
        """Return the column that a template's variable names. `input` may name the input column, whatever its name."""
        found = [column for column in header if variable_for(column) == variable_for(variable)]
        if not found and variable == "input":
            found = list(filter(self.is_input, header))
        if not found:
            known = list(map(variable_for, header))
            raise TaskDescError(
                f"a template names the column '{variable}', which it lacks. Found: {', '.join(known[:12])}."
                f"{suggestion(variable, known)}"
            )
        if len(found) > 1:
            raise TaskDescError(f"'{found[0]}' and '{found[1]}' are both {{{{ {variable} }}}}. Rename one of them.")
        return found[0]

    def is_task(self, column: str) -> bool:
        """Return whether this is the column that names each row's task."""
        return self.task is not None and _name(column) == _name(self.task)

    def are_in(self, header: Iterable[object]) -> bool:
        """Return whether this header has both the input and the output."""
        cells = list(header)
        return _name(self.output) in map(_name, cells) and self._input_position(cells) is not None

    def header_rows(self, heads: Mapping[str, Sequence[Sequence[object]]]) -> dict[str, int]:
        """Return the header's index for each reading of a file's first rows that has one. Raise if none has."""
        found = {key: [index for index, row in enumerate(head) if self.are_in(row)] for key, head in heads.items()}
        if not any(found.values()):
            raise self._missing(max((row for head in heads.values() for row in head[:3]), key=len, default=[]), "it")
        return {key: indices[0] for key, indices in found.items() if indices}

    def positions(self, header: Sequence[object], where: str = "it") -> list[int]:
        """Return the positions of the input and the output in this header."""
        if not self.are_in(header):
            raise self._missing(header, where)
        names = list(map(_name, header))
        for column in filter(None, (self.input, self.output, self.task, *self.shown)):
            if names.count(_name(column)) > 1:
                raise TaskDescError(f"{where} has two columns named '{column}'. Rename one of them.")
        return [self._input_position(header) or 0, names.index(_name(self.output))]

    def context_positions(self, header: Sequence[object]) -> dict[str, int]:
        """Return the positions of the task's column, and of any other that says what is asked, by name."""
        names = set(_CONTEXT) - {_name(self.input), _name(self.output)}
        cells = [str(cell).strip() for cell in header]
        if self.task is not None and not any(map(self.is_task, cells)):
            found = ", ".join(cell[:40] for cell in cells[:12] if cell)
            raise TaskDescError(f"it has no column named '{self.task}'. Found: {found}.{suggestion(self.task, cells)}")
        return {cell: position for position, cell in enumerate(cells) if _name(cell) in names or self.is_task(cell)}

    def of_grid(self, rows: Iterator[tuple[str, Sequence[object]]]) -> Iterator[Row]:
        """Yield the rows under a grid's first, which is its header. Skip repeats of that, as joined files have."""
        header = next(rows)[1]
        layout = self._layout(header)
        for where, given in rows:
            cells = [*given, *[""] * (len(header) - len(given))]
            if any(_name(cells[at]) != _name(header[at]) for at in (layout.input, layout.output)):
                yield layout.row(where, cells)

    def of_records(self, records: Iterable[tuple[str, object]]) -> Iterator[Row]:
        """Yield a row for each record that is not empty. Each record comes with its place, such as "row 3"."""
        layouts = {}  # most files have one
        for where, record in records:
            if not record:
                continue
            if not isinstance(record, Mapping):
                raise TaskDescError(f"{where} is not an object with the keys '{self.input}' and '{self.output}'.")
            if self.is_chat(record):
                yield self._of_chat(where, record)
                continue
            keys, cells = tuple(record), list(record.values())
            if keys not in layouts:
                layouts[keys] = self._with_ideal(keys)._layout(keys, where)
            yield layouts[keys].row(where, cells)

    def is_chat(self, record: Mapping[str, object]) -> bool:
        """Return whether the record's input is a conversation."""
        return any(map(chats.is_chat, record.values())) and chats.is_chat(_cell(record, self.input, chats.QUESTIONS))

    def _of_chat(self, where: str, record: Mapping[str, object]) -> Row:
        answer = _cell(record, self.output, chats.ANSWERS)
        if answer is None and self.output not in _DEFAULT_NAMES:
            raise TaskDescError(f"{where} has nothing in '{self.output}'.{suggestion(self.output, record)}")
        question, answer, context = chats.pair_of(_cell(record, self.input, chats.QUESTIONS), answer, where)
        if self.task is not None:
            context[self.task] = _cell(record, self.task, ())
        taken = {_name(self.input), _name(self.output), *chats.QUESTIONS, *chats.ANSWERS}
        others = {str(key): cell for key, cell in record.items() if _name(key) not in taken}
        system = {"system": context["system"]} if context["system"] else {}
        return Row(where, question, answer, context, {self.input: question, **system, **others})

    def _input_position(self, header: Sequence[object]) -> int | None:
        """Where there is no input column, one that a template names stands in for it."""
        found = [at for at, cell in enumerate(header) if self.is_input(str(cell))]
        if not found and self.input in _DEFAULT_NAMES:
            found = [at for at, cell in enumerate(header) if self.is_shown(str(cell))]
        return found[0] if found else None

    def _layout(self, header: Sequence[object], where: str = "it") -> "_Layout":
        at_input, at_output = self.positions(header, where)
        named = {str(cell).strip(): at for at, cell in enumerate(header) if at != at_output and _name(cell)}
        return _Layout(at_input, at_output, self.context_positions(header), named)

    def _with_ideal(self, header: Sequence[object]) -> "Columns":
        """openai/evals calls the output `ideal`."""
        is_evals = self.output in _DEFAULT_NAMES and "ideal" in header and not self.are_in(header)
        return Columns(self.input, "ideal", self.task, self.shown) if is_evals else self

    def _missing(self, header: Sequence[object], where: str) -> TaskDescError:
        names = [str(cell).strip()[:40] for cell in header if str(cell).strip()]
        wanted = [self.output]
        if self._input_position(header) is None:
            wanted.insert(0, self.shown[0] if self.shown and self.input in _DEFAULT_NAMES else self.input)
        missing = [column for column in wanted if _name(column) not in map(_name, names)]
        found = f" Found: {', '.join(names[:12])}.{suggestion(missing[0], names)}" if names and missing else ""
        return TaskDescError(
            f"{where} has no column named {' or '.join(map(repr, missing))}.{found} Add a header, or name the columns "
            "with --input_column and --output_column."
        )


class _Layout(NamedTuple):
    """Where the columns stand in a row."""

    input: int
    output: int
    context: dict[str, int]
    others: dict[str, int]

    def row(self, where: str, cells: Sequence[object]) -> Row:
        context, others = ({name: cells[at] for name, at in part.items()} for part in (self.context, self.others))
        return Row(where, cells[self.input], cells[self.output], context, others)


@lru_cache(maxsize=4096)
def variable_for(column: str) -> str:
    """Return what a template calls a column: `Ticket body` is `ticket_body`."""
    return re.sub(r"\W+", "_", _name(column)).strip("_")


def _cell(record: Mapping[str, object], column: str, synonyms: Sequence[str]) -> Any:
    """Synonyms stand in for a default name only, and never for one that the user gave."""
    cells = {_name(key): cell for key, cell in record.items()}
    names = [_name(column), *(synonyms if column in _DEFAULT_NAMES else ())]
    return next((cells[name] for name in names if name in cells), None)


def numbered(noun: str, records: Iterable[object]) -> Iterator[tuple[str, Any]]:
    """Pair each record with its place, such as "row 3"."""
    return ((f"{noun} {number}", record) for number, record in enumerate(records, 1))


def check_rows(count: int) -> None:
    """Refuse a file with too many rows."""
    if count > MAX_ROWS:
        raise TaskDescError(f"it has more than {MAX_ROWS:,} rows, which is the limit. Use a sample of them.")


def check_size(size: int, limit: int = MAX_UNPACKED_BYTES) -> None:
    """Refuse a file with too many bytes."""
    if size > limit:
        raise TaskDescError(
            f"it holds at least {size / 1e6:,.1f} MB, and the limit is {limit // 10**6} MB. Use a sample."
        )


def _name(cell: object) -> str:
    return _normalised(str(cell).strip()[:_LONGEST_NAME])


@lru_cache(maxsize=4096)
def _normalised(name: str) -> str:
    text = unicodedata.normalize("NFKC", name)
    return re.sub(r"[\s_\-\ufeff\u200b]+", " ", text).strip().casefold()
