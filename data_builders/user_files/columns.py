"""Find the input and output columns of a grid or of records, whatever their case and spacing."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from data_builders.errors import TaskDescError, suggestion
from data_builders.user_files import chats


class Limits(NamedTuple):
    """How large a table may be."""

    rows: int
    packed_bytes: int
    unpacked_bytes: int

    def check_rows(self, count: int) -> None:
        """Refuse a file with too many rows."""
        if count > self.rows:
            raise TaskDescError(f"it has more than {self.rows:,} rows, which is the limit. Use a sample of them.")

    def check_size(self, size: int, is_packed: bool = False) -> None:
        """Refuse a file with too many bytes."""
        if size > (limit := self.packed_bytes if is_packed else self.unpacked_bytes):
            raise TaskDescError(
                f"it holds at least {size / 1e6:,.1f} MB, and the limit is {limit // 10**6:,} MB. Use a sample."
            )


LIMITS, TRAINING_LIMITS = Limits(100_000, 20_000_000, 200_000_000), Limits(2_000_000, 2 * 10**9, 2 * 10**9)

# What well-known datasets call their input and their output.
_USUAL_NAMES = (
    *(("input", "ideal"), ("input", "response"), ("context", "response")),
    *product(("prompt", "question", "query"), ("completion", "answer", "response", "output")),
    *product(("text", "sentence"), ("label", "category")),
)
_DEFAULT_NAMES = ("input", "output")
_LONGEST_NAME = 500
EARLIER = "earlier messages"  # a conversation's, as a column that a template may name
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
    earlier_turns: Sequence[tuple[str, str]] = ()  # of a conversation


@dataclass(frozen=True)
class Columns:
    """The names of the columns to read. A task's cell is read with the context.

    `shown` are the variables of the user's templates. With any, the file needs no input column.
    """

    input: str
    output: str
    task: str | None = None
    shown: tuple[str, ...] = ()
    limits: Limits = LIMITS
    for_training: bool = False  # a conversation that cannot be used is then a row with no output, and no error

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
        """Return whether this header has both the input and the output, under their own or their usual names."""
        return bool(self._readings(list(header)))

    def header_rows(self, heads: Mapping[str, Sequence[Sequence[object]]]) -> dict[str, int]:
        """Return the header's index for each reading of a file's first rows that has one. Raise if none has."""
        found = {key: [index for index, row in enumerate(head) if self.are_in(row)] for key, head in heads.items()}
        if not any(found.values()):
            raise self._missing(max((row for head in heads.values() for row in head[:3]), key=len, default=[]), "it")
        return {key: indices[0] for key, indices in found.items() if indices}

    def positions(self, header: Sequence[object], where: str = "it") -> list[int]:
        """Return the positions of the input and the output in this header."""
        own, names = self._reading(header, where), list(map(_name, header))
        for column in filter(None, (own.input, own.output, self.task, *self.shown)):
            if names.count(_name(column)) > 1:
                raise TaskDescError(f"{where} has two columns named '{column}'. Rename one of them.")
        return [own._input_position(header) or 0, names.index(_name(own.output))]

    def context_positions(self, header: Sequence[object]) -> dict[str, int]:
        """Return the positions of the task's column, and of any other that says what is asked, by name."""
        own = self._reading(header, "it")
        names = set(_CONTEXT) - {_name(own.input), _name(own.output)}
        cells = [str(cell).strip() for cell in header]
        if self.task is not None and not any(map(self.is_task, cells)):
            found = ", ".join(cell[:40] for cell in cells[:12] if cell)
            raise TaskDescError(f"it has no column named '{self.task}'. Found: {found}.{suggestion(self.task, cells)}")
        return {cell: position for position, cell in enumerate(cells) if _name(cell) in names or self.is_task(cell)}

    def of_grid(self, rows: Iterator[tuple[str, Sequence[object]]], may_repeat: bool = True) -> Iterator[Row]:
        """Yield the rows under a grid's first, which is its header. Joined files `may_repeat` that."""
        header = next(rows)[1]
        layout = self._layout(header)
        for where, given in rows:
            cells = [*given, *[""] * (len(header) - len(given))]
            if not may_repeat or any(_name(cells[at]) != _name(header[at]) for at in (layout.input, layout.output)):
                yield layout.row(where, cells)

    def of_records(self, records: Iterable[tuple[str, object]]) -> Iterator[Row]:
        """Yield a row for each record that is not empty. Each record comes with its place, such as "row 3"."""
        layouts = {}  # most files have one
        for where, record in records:
            if not record:
                continue
            if not isinstance(record, Mapping):
                raise TaskDescError(f"{where} is not an object with the keys '{self.input}' and '{self.output}'.")
            record = self._with_nested(record, where)
            if self.is_chat(record):
                yield self._of_chat(where, record)
                continue
            keys, cells = tuple(record), list(record.values())
            if keys not in layouts:
                layouts[keys] = self._layout(keys, where)
            yield layouts[keys].row(where, cells)

    def is_chat(self, record: Mapping[str, object]) -> bool:
        """Return whether the record's input is a conversation."""
        return any(map(chats.is_chat, record.values())) and chats.is_chat(_cell(record, self.input, chats.QUESTIONS))

    def _of_chat(self, where: str, record: Mapping[str, object]) -> Row:
        answer = _cell(record, self.output, chats.ANSWERS)
        if answer is None and self.output not in _DEFAULT_NAMES:
            raise TaskDescError(f"{where} has nothing in '{self.output}'.{suggestion(self.output, record)}")
        try:
            chat = chats.read(_cell(record, self.input, chats.QUESTIONS), answer, where, self.for_training)
        except TaskDescError:
            if not self.for_training:
                raise
            chat = chats.Chat("", [], "?", None)
        context = {"system": chat.system}
        if self.task is not None:
            context[self.task] = _cell(record, self.task, ())
        taken = {_name(self.input), _name(self.output), *chats.QUESTIONS, *chats.ANSWERS}
        others = {str(key): cell for key, cell in record.items() if _name(key) not in taken}
        parts = {"system": chat.system, EARLIER: "\n".join(text for turn in chat.earlier_turns for text in turn)}
        cells = {self.input: chat.question, **{name: text for name, text in parts.items() if text}, **others}
        return Row(where, chat.question, chat.answer, context, cells, chat.earlier_turns)

    def _with_nested(self, record: Mapping[str, Any], where: str) -> Mapping[str, Any]:
        """Add the cells that a dotted name such as `instances.0.input` leads to."""
        for column in (self.input, self.output):
            if "." in column and column not in record and column.partition(".")[0] in record:
                cell: Any = record
                try:
                    for step in column.split("."):
                        if isinstance(cell, list) and not step.isdecimal():
                            (cell,) = cell
                        cell = cell[int(step) if isinstance(cell, list) else step]
                except (LookupError, TypeError, ValueError) as error:
                    advice = "In a list of several, give the item's number, as in instances.0.input."
                    raise TaskDescError(f"{where} has no single '{column}'. {advice}") from error
                record = {**record, column: cell}
        return record

    def _readings(self, header: Sequence[object]) -> list["Columns"]:
        """List the ways to find both columns. The usual names stand in for default ones only."""
        names = set(map(_name, header))
        has_input = self._input_position(header) is not None
        if has_input and _name(self.output) in names:
            return [self]
        if self.output not in _DEFAULT_NAMES or not (has_input or self.input in _DEFAULT_NAMES):
            return []
        if has_input and self.input in _DEFAULT_NAMES and not self.shown:
            pairs = [pair for pair in _USUAL_NAMES if pair[0] == self.input and pair[1] in names]
        elif has_input:
            pairs = [(self.input, output) for _, output in _USUAL_NAMES if output in names]
        else:
            pairs = [pair for pair in _USUAL_NAMES if names.issuperset(pair)]
        if self.for_training and len(pairs) > 1:  # a context then goes before the input
            pairs = [pair for pair in pairs if pair[0] != "context"]
        if not pairs and self.for_training and "instruction" in names:  # it is then all that is said
            pairs = [("instruction", output) for output in ("output", "response") if output in names]
        return [replace(self, input=given, output=output) for given, output in dict.fromkeys(pairs)]

    def _reading(self, header: Sequence[object], where: str) -> "Columns":
        found = self._readings(header)
        if not found:
            raise self._missing(header, where)
        if len(found) > 1:
            ways = " or ".join(f"'{each.input}' with '{each.output}'" for each in found)
            raise TaskDescError(f"{where} could be read as {ways}. Choose with --input_column and --output_column.")
        return found[0]

    def _input_position(self, header: Sequence[object]) -> int | None:
        """Where there is no input column, one that a template names stands in for it."""
        found = [at for at, cell in enumerate(header) if self.is_input(str(cell))]
        if not found and self.input in _DEFAULT_NAMES:
            found = [at for at, cell in enumerate(header) if self.is_shown(str(cell))]
        return found[0] if found else None

    def _layout(self, header: Sequence[object], where: str = "it") -> "_Layout":
        at_input, at_output = self.positions(header, where)
        named = {str(cell).strip(): at for at, cell in enumerate(header) if at != at_output and _name(cell)}
        if not (self.is_input(name := str(header[at_input]).strip()) or self.is_shown(name)):  # it has a usual name
            named[self.input] = named[name] if _name(name) == "instruction" else named.pop(name)
        return _Layout(at_input, at_output, self.context_positions(header), named)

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


def _name(cell: object) -> str:
    return _normalised(str(cell).strip()[:_LONGEST_NAME])


@lru_cache(maxsize=4096)
def _normalised(name: str) -> str:
    text = unicodedata.normalize("NFKC", name)
    return re.sub(r"[\s_\-\ufeff\u200b]+", " ", text).strip().casefold()
