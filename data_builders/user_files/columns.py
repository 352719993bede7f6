"""Find the input and output columns of a grid or of records, whatever their case and spacing."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from typing import Any, ClassVar, NamedTuple, TypeAlias

from data_builders.errors import TaskDescError, suggestion
from data_builders.user_files.left_out import Unusable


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

# A record's place, such as "row 3", and its cells by column.
Records: TypeAlias = Iterable[tuple[str, Any]]

# What well-known datasets call their input and their output.
_USUAL_NAMES = (
    *product(("input",), ("ideal", "response", "chosen")),
    *product(("prompt", "question", "query"), ("completion", "answer", "response", "output", "chosen")),
    *product(("text", "sentence"), ("label", "labels", "category")),
    ("query", "answers"),
)
# These are tried only where none of those is found. Beside another input, a context goes before that.
_RARER_NAMES = (
    [("context", "response"), ("problem", "solution")],
    list(product(("instruction",), ("output", "response", "chosen"))),
    list(product(("text", "sentence", "problem"), ("output",))),
)
CONVERSATIONS = ("messages", "conversations", "conversation")
ANSWERS = ("chosen", "ideal", "completion")  # to a conversation, in place of any last reply that it has
_LOOSE_ANSWERS = ("response", "answer")  # beside a whole conversation, these may be no more than a summary
_DEFAULT_NAMES = ("input", "output")
_LONGEST_NAME = 500
EARLIER = "earlier messages"  # a conversation's, as a column that a template may name
HEADER_WITHIN = 30  # rows, since a title and notes may come first


class Shape(NamedTuple):
    """The keys under which a record has its parts."""

    input: str | None  # preference data may have all of it under `chosen`
    output: str | None  # a conversation may end in its answer
    is_conversation: bool
    others: dict[str, str]  # by their names as variables
    names: dict[str, str]  # what a template may show, by the name that the user knows

    @property
    def is_prompt(self) -> bool:
        """Whether the file calls its input a prompt."""
        return _name(self.input) == "prompt"

    @property
    def may_have_verdict(self) -> bool:
        """Whether a `label` may say if the reply is good, as in KTO's data."""
        return self.is_conversation or self.is_prompt or _name(self.output) == "completion"

    @property
    def is_output_loose(self) -> bool:
        """Whether a conversation's own last reply comes before the output."""
        return _name(self.output) in _LOOSE_ANSWERS


@dataclass(frozen=True)
class Columns:
    """The names of the columns to read.

    `shown` are the variables of the user's templates. With any, the file needs no input column.
    """

    keeps_every_column: ClassVar[bool] = False  # even those that cannot be a part of a prompt

    input: str
    output: str
    task: str | None = None
    shown: tuple[str, ...] = ()
    limits: Limits = LIMITS
    _shapes: dict[object, "Shape | Unusable"] = field(default_factory=dict, compare=False)  # most files have one

    def __post_init__(self) -> None:
        if _name(self.input) == _name(self.output):
            raise TaskDescError(f"input_column and output_column are both '{self.input}'.")
        if self.task is not None and _name(self.task) in (_name(self.input), _name(self.output)):
            raise TaskDescError(f"task_column is '{self.task}', which holds the inputs or the outputs.")
        if variable_for(self.output) in map(variable_for, self.shown):
            raise TaskDescError(f"A template names the column '{self.output}', which would give the answers away.")

    @property
    def may_have_verdicts(self) -> bool:
        """Whether any record so far `may_have_verdict`."""
        return any(isinstance(shape, Shape) and shape.may_have_verdict for shape in self._shapes.values())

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

    def has_both(self, header: Iterable[object]) -> bool:
        """Return whether this header has both the input and the output, under their own or their usual names."""
        return bool(self._readings(list(header)))

    def are_in(self, header: Collection[object]) -> bool:
        """Return whether this header has both columns, or a conversation."""
        return self.has_both(header) or any(_name(cell) in CONVERSATIONS for cell in header)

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

    def of_grid(self, rows: Iterator[tuple[str, Sequence[object]]], may_repeat: bool = True) -> Records:
        """Yield the records under a grid's first row, which is its header. Joined files `may_repeat` that."""
        header = next(rows)[1]
        named = {str(cell).strip(): at for at, cell in enumerate(header) if _name(cell)}
        used = self.positions(header) if self.has_both(header) else list(named.values())
        for where, given in rows:
            cells = [*given, *[""] * (len(header) - len(given))]
            if not may_repeat or any(_name(cells[at]) != _name(header[at]) for at in used):
                yield where, {name: cells[at] for name, at in named.items()}

    def conversation_keys(self, keys: Iterable[str]) -> list[str]:
        """Return the keys that may hold a record's conversation, with the likeliest first."""
        names = [_name(self.input), *((*CONVERSATIONS, "prompt") if self.input in _DEFAULT_NAMES else ())]
        by_name = {_name(key): key for key in keys}
        return [by_name[name] for name in names if name in by_name]

    def shape_of(self, keys: tuple[str, ...], conversation: str | None, where: str) -> Shape:
        """Return the shape of a record that has these keys, and messages under the key `conversation`."""
        if (keys, conversation) not in self._shapes:
            try:
                self._shapes[keys, conversation] = self._shape(keys, conversation, where)
            except Unusable as fault:
                self._shapes[keys, conversation] = fault
        if isinstance(found := self._shapes[keys, conversation], Unusable):
            raise found.with_traceback(None)
        return found

    def _shape(self, keys: tuple[str, ...], given: str | None, where: str) -> Shape:
        by_name = {_name(key): key for key in keys}
        is_conversation = given is not None
        if not (is_conversation or self.has_both(keys)):  # its conversation is empty, or is all in `chosen`
            given = next((by_name[name] for name in CONVERSATIONS if name in by_name), None)
            is_conversation = self.input in _DEFAULT_NAMES and (given is not None or "chosen" in by_name)
        if is_conversation:
            usual = (*ANSWERS, *_LOOSE_ANSWERS) if self.output in _DEFAULT_NAMES else ()
            output = next((by_name[name] for name in (_name(self.output), *usual) if name in by_name), None)
            if output is None and not usual:
                raise self._missing(keys, where, [self.output])
        else:
            given, output = (keys[at] for at in self.positions(keys, where))
        if self.task is not None and not any(map(self.is_task, keys)):
            raise self._missing(keys, where, [self.task])
        names = {str(key).strip(): key for key in keys if (not is_conversation if key == given else key != output)}
        if not (is_conversation or self.is_input(name := str(given).strip()) or self.is_shown(name)):  # a usual name
            names[self.input] = names[name] if _name(name) == "instruction" else names.pop(name)
        others = {variable_for(key): key for key in keys if key not in (given, output) and not self.is_task(key)}
        return Shape(given, output, is_conversation, others, names)

    def with_nested(self, record: Mapping[str, Any], where: str) -> Mapping[str, Any]:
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
                    reason = f"have no single '{column}'"
                    raise Unusable(reason, f"{where} has no single '{column}'. {advice}") from error
                record = {**record, column: cell}
        return record

    def _readings(self, header: Sequence[object]) -> list["Columns"]:
        """List the ways to find both columns. The usual names stand in for default ones only."""
        names = set(map(_name, header))
        has_input = self._input_position(header) is not None
        if has_input and _name(self.output) in names:
            return [self]
        if not (has_input or self.input in _DEFAULT_NAMES) or (has_input and self.output not in _DEFAULT_NAMES):
            return []
        for usual in (_USUAL_NAMES, *_RARER_NAMES):
            if self.output not in _DEFAULT_NAMES:
                pairs = [(given, self.output) for given, _ in usual if len(names & {given, _name(self.output)}) == 2]
            elif has_input and self.input in _DEFAULT_NAMES and not self.shown:
                pairs = [pair for pair in usual if pair[0] == self.input and pair[1] in names]
            elif has_input:
                pairs = [(self.input, output) for _, output in usual if output in names]
            else:
                pairs = [pair for pair in usual if names.issuperset(pair)]
            if pairs := [pair for pair in pairs if pair[1] == "chosen" or "rejected" not in names] or pairs:
                break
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
        if not found and self.input in _DEFAULT_NAMES and "input" not in self.shown:
            found = [at for at, cell in enumerate(header) if self.is_shown(str(cell))]
        return found[0] if found else None

    def _missing(self, header: Sequence[object], where: str, wanted: Sequence[str] = ()) -> Unusable:
        names = [str(cell).strip()[:40] for cell in header if str(cell).strip()]
        if not wanted and [name for name in map(_name, names) if name != "id"] == ["text"]:
            return Unusable(
                "are plain text",
                "it has only the column 'text'. Plain text, which has no prompt and no answer, cannot be trained on "
                "or scored here. Split each text into 'prompt' and 'completion', or into 'messages'.",
            )
        advice = "" if wanted else " Add a header, or name the columns with --input_column and --output_column."
        if not wanted:
            given = self.shown[0] if self.shown and self.input in _DEFAULT_NAMES else self.input
            wanted = [given, self.output] if self._input_position(header) is None else [self.output]
        missing = [column for column in wanted if _name(column) not in map(_name, names)]
        found = f" Found: {', '.join(names[:12])}.{suggestion(missing[0], names)}" if names and missing else ""
        lacking = f"no column named {' or '.join(map(repr, missing))}"
        return Unusable(f"have {lacking}", f"{where} has {lacking}.{found}{advice}")


@lru_cache(maxsize=4096)
def variable_for(column: str) -> str:
    """Return what a template calls a column: `Ticket body` is `ticket_body`."""
    return re.sub(r"\W+", "_", _name(column)).strip("_")


def numbered(noun: str, records: Iterable[object]) -> Iterator[tuple[str, Any]]:
    """Pair each record with its place, such as "row 3"."""
    return ((f"{noun} {number}", record) for number, record in enumerate(records, 1))


def _name(cell: object) -> str:
    return _normalised(str(cell).strip()[:_LONGEST_NAME])


@lru_cache(maxsize=4096)
def _normalised(name: str) -> str:
    text = unicodedata.normalize("NFKC", name)
    return re.sub(r"[\s_\-\ufeff\u200b]+", " ", text).strip().casefold()
