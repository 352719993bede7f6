"""Read a user's inputs and outputs as pairs, however they were saved. Every cell stays text."""

import gzip
import json
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from itertools import islice
from numbers import Number
from pathlib import Path
from typing import Any

from data_builders.errors import TaskDescError
from data_builders.files import Folder, as_text, read_text, tidy
from data_builders.pairs import Pair, distinct, transcript
from data_builders.terminal import notice
from data_builders.user_files import delimited, records, sheets, typed
from data_builders.user_files.columns import EARLIER, Columns, Row, numbered
from data_builders.user_files.descriptions import tell_of_placeholders
from data_builders.user_files.templates import Description, MessagesPrompt, variables_of

_JSON, _BINARY = (".json", ".jsonl", ".ndjson"), (".xlsx", ".xlsm", ".xls", ".parquet")
_ROW_NUMBER = re.compile(r"(.*[ _-])?(id|idx|index|uuid|guid|no\.?|nr|number)|row|line|#|unnamed: \d+", re.IGNORECASE)

# A file, a dataset's Hub id or folder, a DataFrame, a `Dataset`, or a list of records.
Source = Folder | Iterable[Any]


class NoAnswers(TaskDescError):
    """No row of a table has an output."""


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
    for_training: bool = False  # rows with no output are then left out, and not refused


def read_pairs(source: Source, descriptions: Collection[Description] = (), **options: Any) -> list[Pair]:
    """Read one task, and return a pair for each input. `options` are the keys of an audit's "Your data".

    The columns that the `descriptions` name in their templates are part of the input.
    """
    return read_tasks(source, None, descriptions, **options)[""]


def read_tasks(
    source: Source, task_column: str | None, descriptions: Collection[Description] = (), **options: Any
) -> dict[str, list[Pair]]:
    """Return each task's pairs, one for each input. Without a `task_column`, there is one task, named ""."""
    given = Options(**options)
    columns = Columns(
        given.input_column,
        given.output_column,
        task_column,
        variables_of(descriptions),
        for_training=given.for_training,
    )
    with naming(source):
        rows = read_rows(source, columns, given)
        shown: dict[str, str] = {}
        if columns.shown:
            has_plain_turns = any(each if isinstance(each, str) else not each.user for each in descriptions)
            rows, shown = _with_shown_columns(rows, columns, has_plain_turns)
        found = filled(rows, columns)
        by_task = _by_task(found, columns)
        _check_context(by_task)
    tasks = {task: distinct(_pair(row, columns, shown) for row in rows) for task, rows in by_task.items()}
    tell_of_placeholders(descriptions, ["input", *found[0].cells])
    if repeats := len(found) - sum(map(len, tasks.values())):
        notice(f"Rows that repeat an input: {repeats}. Each input counts once, and any of its outputs is right.")
    return _without_fixed_examples(tasks, descriptions)


def _without_fixed_examples(tasks: dict[str, list[Pair]], descriptions: Iterable[Description]) -> dict[str, list[Pair]]:
    """A prompt that shows a row with its answer would get that row right for nothing."""
    prompts = [each for each in dict.fromkeys(descriptions) if isinstance(each, MessagesPrompt)]
    kept = {
        task: [pair for pair in pairs if not any(each.gives_away(pair) for each in prompts)]
        for task, pairs in tasks.items()
    }
    if left_out := sum(map(len, tasks.values())) - sum(map(len, kept.values())):
        notice(f"Rows that a prompt shows as fixed examples: {left_out}. They are left out.")
    return kept


@contextmanager
def naming(source: Source) -> Iterator[None]:
    """Begin each error with the name of the file or dataset that it is about."""
    name = str(source) if isinstance(source, str | os.PathLike) else "The data"
    try:
        yield
    except TaskDescError as error:
        is_named = str(error).startswith(f"{Path(name).expanduser()} is not")
        raise TaskDescError(str(error) if is_named else f"{name}: {error}") from error


def looks_like_a_file(name: Folder) -> bool:
    """Tell a file's name, even if the file is missing, from a dataset's folder or Hub id."""
    path = Path(name).expanduser()
    return path.is_file() or (
        path.suffix.lower() in (".csv", ".tsv", ".txt", ".gz", *_JSON, *_BINARY) and not path.is_dir()
    )


def read_rows(source: Source, columns: Columns, options: Options) -> Iterator[Row]:
    """Read a source's rows, with their cells as they are."""
    if not isinstance(source, str | os.PathLike):
        return columns.of_records(numbered("row", typed.records_in_memory(source)))
    path = Path(source).expanduser()
    if path.is_file():
        return _from_file(path, columns, options.sheet, options.dataset_split, options.file_encoding)
    if looks_like_a_file(path):
        raise TaskDescError("there is no such file.")
    return _from_dataset(str(source), columns, options.dataset_config, options.dataset_split, options.dataset_revision)


def _from_file(
    path: Path, columns: Columns, sheet: str | None, split: str | None, encoding: str | None
) -> Iterator[Row]:
    columns.limits.check_size(path.stat().st_size, is_packed=True)
    with path.open("rb") as file:
        start = file.read(4)
    if start == b"PAR1":
        return columns.of_records(numbered("row", typed.parquet_records(path, columns)))
    if start == b"PK\x03\x04":
        columns.limits.check_size(sheets.unpacked_size(path))
        return sheets.read(path, columns, sheet)
    if start.startswith((b"\xd0\xcf\x11\xe0", b"%PDF")) or path.suffix.lower() in _BINARY:
        raise TaskDescError("it is damaged, encrypted or in another format. Save it as CSV, JSON, xlsx or Parquet.")
    is_zipped = start.startswith(b"\x1f\x8b")
    text = as_text(_unzipped(path, columns), path, encoding) if is_zipped else read_text(path, encoding)
    if path.name.lower().removesuffix(".gz").endswith(_JSON) or re.match(r'[\s\[]*\{\s*"', text):
        return records.read(text, columns, split)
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


def _from_dataset(name: str, columns: Columns, *which: str | None) -> Iterator[Row]:
    from data_builders.loading import stream_records

    stream = stream_records(name, *which)
    yield from columns.of_records(numbered("row", islice(stream, columns.limits.rows)))
    if next(stream, None):
        notice(f"Using the first {columns.limits.rows:,} rows of {name}.")


def _with_shown_columns(
    rows: Iterator[Row], columns: Columns, has_plain_turns: bool
) -> tuple[Iterator[Row], dict[str, str]]:
    """Return rows whose input is all that any prompt may show of them, and each variable's column."""
    read = list(rows)
    if not read:
        return iter(read), {}
    header = list(dict.fromkeys(column for row in read for column in row.cells))
    shown = {variable: columns.column_for(variable, header) for variable in columns.shown}
    unnamed_input = [column for column in filter(columns.is_input, header) if column not in shown.values()]
    labels = dict.fromkeys(unnamed_input, columns.input) | {column: variable for variable, column in shown.items()}

    def joined(row: Row) -> Row:
        texts = {label: cell_text(row.cells.get(column), row.where) for column, label in labels.items()}
        lines = [f"{label}: {text}" if len(labels) > 1 else text for label, text in texts.items() if text]
        context = {name: cell for name, cell in row.context.items() if name not in labels or columns.is_task(name)}
        turns = () if EARLIER in labels else row.earlier_turns
        return row._replace(input="\n".join(lines), context=context, earlier_turns=turns)

    if len(labels) > 1 and has_plain_turns:
        notice(
            f"Descriptions with no user template are sent every column that a template names: {', '.join(labels)}. "
            "To send less, give each a `user` of its own."
        )
    return map(joined, read), shown


def _pair(row: Row, columns: Columns, shown: Mapping[str, str]) -> Pair:
    """A template gets a list or an object as it is, and any other cell as text."""
    variables = {}
    for variable, column in shown.items():
        cell = row.cells.get(column)
        variables[variable] = cell if isinstance(cell, list | Mapping) else cell_text(cell, row.where)
    kept = {
        column: cell_text(cell, row.where)
        for column, cell in row.cells.items()
        if isinstance(cell, str | Number | date | None) and not columns.is_input(column) and column != EARLIER
    }
    return replace(Pair.of(row.input, row.output), variables=variables, cells=kept, earlier_turns=row.earlier_turns)


def filled(rows: Iterable[Row], columns: Columns, needs_input: bool = True) -> list[Row]:
    """Return the rows that are not empty, each with its input as text and its output as a list of alternatives.

    The input of a conversation is its transcript, so that two with the same last message stay apart.
    """
    found, unanswered, size = [], [], 0
    for where, given, wanted, context, cells, earlier in rows:
        if isinstance(given, list | Mapping):
            raise TaskDescError(f"{where} holds a {type(given).__name__} where text is expected.")
        text = laid_out(given, where)
        turns = [(laid_out(said, where), laid_out(reply, where)) for said, reply in earlier]
        outputs = [
            item for cell in (wanted if isinstance(wanted, list) else [wanted]) if (item := laid_out(cell, where))
        ]
        if outputs and (text or not needs_input):
            found.append(Row(where, transcript(turns) + text, outputs, context, cells, turns))
        elif not outputs and columns.for_training:
            unanswered += [where] * bool(text or any(context.values()))
        elif text or outputs:
            column = columns.output if text else "' or '".join(columns.shown) or columns.input
            others = [name for name, cell in context.items() if cell and not text]
            hint = f" If '{others[0]}' holds the question, pass --input_column {others[0]}." if others else ""
            raise TaskDescError(f"{where} has nothing in '{column}'. Fill it in, or delete the row.{hint}")
        size += len(text) + sum(map(len, outputs))
        columns.limits.check_rows(len(found))
        columns.limits.check_size(size)  # a workbook stores a repeated cell once
    reasons = "no answer, a tool's message, an image or a reply of weight 0"
    if not found:
        raise NoAnswers(f"each of its rows has {reasons}." if unanswered else "it has no rows of data.")
    if unanswered:
        notice(f"Rows that are left out, since they have {reasons}: {len(unanswered):,}. The first is {unanswered[0]}.")
    if listed := next((row for row in found if len(row.output) > 1), None):
        notice(
            f"'{columns.output}' holds lists, as at {listed.where}. Any one item of a list is right, and examples and "
            "training use the first. If a whole list is the answer, write it as text, or put it inside another list."
        )
    return found


def laid_out(cell: object, where: str) -> str:
    """Read a cell. The indent of whole lines is kept, since code needs it, but not the padding around a word."""
    text = cell_text(cell, where)
    indented = isinstance(cell, str) and re.match(r"(?:[ \t\r]*\n)*+(\t[ \t]*| {2,})\S.*\n", cell)
    return indented[1] + text if indented and text else text


def _by_task(rows: list[Row], columns: Columns) -> dict[str, list[Row]]:
    """Group the rows by task. The task's cell is then no longer part of their context."""
    if columns.task is None:
        return {"": rows}
    by_task = defaultdict(list)
    for row in rows:
        cell = next(cell for name, cell in row.context.items() if columns.is_task(name))
        if not (task := cell_text(cell, row.where)):
            raise TaskDescError(f"{row.where} has nothing in '{columns.task}'. Fill it in, or delete the row.")
        context = {name: cell for name, cell in row.context.items() if not columns.is_task(name)}
        by_task[task].append(row._replace(context=context))
    first_spelling: dict[str, str] = {}
    for task in by_task:
        if (first := first_spelling.setdefault(" ".join(task.casefold().split()), task)) != task:
            raise TaskDescError(f"the tasks '{first}' and '{task}' differ only in case or spacing. Spell them alike.")
    return by_task


def _check_context(by_task: Mapping[str, list[Row]]) -> None:
    """Only the input is sent to the model, so no other column may decide the output."""
    rows, by_input = [row for rows in by_task.values() for row in rows], defaultdict(list)
    for task, its_rows in by_task.items():
        for row in its_rows:
            by_input[task, row.input].append(row)
    disputed = [repeats for repeats in by_input.values() if len({frozenset(row.output) for row in repeats}) > 1]
    context = dict.fromkeys(name for row in rows for name, cell in row.context.items() if cell)
    others = dict.fromkeys(name for repeats in disputed for row in repeats for name in row.cells)
    for column in [name for name in context | others if not _numbers_the_rows(name, rows)]:
        for repeats in disputed:
            outputs = defaultdict(set)  # by this column's cell
            for row in repeats:
                cell = (row.cells | row.context).get(column)
                outputs["" if cell is None else tidy(str(cell))].update(row.output)
            if len({frozenset(accepted) for accepted in outputs.values()}) > 1:
                raise TaskDescError(
                    f"the output for {repeats[0].input[:60]!r} depends on '{column}', which the model would not see. "
                    "Name it in a prompt's template or, if any of those outputs is right, delete the column. If it "
                    f"names each row's task, use `taskdesc build pairs --task_column {column}`."
                )
    for column in context:
        notice(f"'{column}' is not sent to the model. To send it, name it in a prompt's template.")


def _numbers_the_rows(column: str, rows: list[Row]) -> bool:
    """Return whether this is a column of ids, which differs in every row and says nothing of what is asked."""
    return bool(_ROW_NUMBER.fullmatch(column)) and len({str(row.cells.get(column)) for row in rows}) == len(rows)


def cell_text(cell: object, where: str) -> str:
    """Return a cell as the text that its owner sees."""
    if isinstance(cell, sheets.Unclear):
        raise TaskDescError(cell.reason)
    if isinstance(cell, bytes):
        raise TaskDescError(f"{where} holds bytes where text is expected.")
    if isinstance(cell, list | Mapping):
        try:
            return tidy(records.as_json(cell))
        except RecursionError as error:
            raise TaskDescError(f"{where} is nested too deeply.") from error
    if cell is None or cell != cell:  # NaN
        return ""
    return json.dumps(cell) if isinstance(cell, bool) else tidy(str(cell))
