"""Turn a user's rows into the inputs that descriptions are tried on. A template decides which columns make an input."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import date
from numbers import Number
from typing import Any

from data_builders.errors import TaskDescError
from data_builders.messages import last_of, paragraphs
from data_builders.support.terminal import notice
from data_builders.user_files.cells import cell_text, input_text
from data_builders.user_files.columns import EARLIER, LIMITS, Columns, Limits, variable_for
from data_builders.user_files.descriptions import tell_of_placeholders
from data_builders.user_files.left_out import LeftOut, Unusable
from data_builders.user_files.pairs import Pair, without_twins
from data_builders.user_files.reader import read_rows
from data_builders.user_files.rows import INSTRUCTION, SYSTEM
from data_builders.user_files.sameness import gist
from data_builders.user_files.tables import Options, Source, name_of, naming
from data_builders.user_files.templates import Description, MessagesPrompt, variables_of

_ROW_NUMBER = re.compile(r"(.*[ _-])?(id|idx|index|uuid|guid|no\.?|nr|number)|row|line|#|unnamed: \d+", re.IGNORECASE)
# Columns of these names say what is asked, so a row's input may not mean the same without them.
_CONTEXT = (
    *("task", "task_name", *INSTRUCTION, *SYSTEM),
    *("prompt", "context", "question", "language", "lang", "target_language"),
)


def columns_for(
    options: Options, descriptions: Iterable[Description], task: str | None = None, limits: Limits = LIMITS
) -> Columns:
    """Return the columns to read, with those that the descriptions name in their templates."""
    return Columns(options.input_column, options.output_column, task, variables_of(descriptions), limits)


def read_pairs(
    source: Source, descriptions: Collection[Description] = (), left_out: LeftOut | None = None, **options: Any
) -> list[Pair]:
    """Read one task, and return a pair for each input. `options` are the keys of an audit's "Your data"."""
    return read_tasks(source, None, descriptions, left_out or LeftOut(), **options)[name_of(source)]


def read_tasks(
    source: Source, task_column: str | None, descriptions: Collection[Description], left_out: LeftOut, **options: Any
) -> dict[str, list[Pair]]:
    """Return each task's pairs, one for each input. Without a `task_column`, the one task has the source's name."""
    given = Options(**options)
    columns = columns_for(given, descriptions, task_column)
    with naming(source):
        rows = as_shown(read_rows(source, columns, given, left_out), columns, descriptions, left_out)
        tasks = {name_of(source): rows} if task_column is None else _by_task(rows, columns, left_out)
        by_task = {
            task: without_instructions(its, has_varying_instructions(its, columns)) for task, its in tasks.items()
        }
        _check_context(by_task, columns)
    repeat = "repeat an input, which counts once and has any of its outputs as a right answer"
    return {
        task: [_with_text_cells(pair, columns) for pair in without_twins(its, left_out, repeat)]
        for task, its in by_task.items()
    }


def has_varying_instructions(rows: Iterable[Pair], columns: Columns) -> bool:
    """Return whether the instructions say what is asked, as Dolly's do, and no template sends them."""
    return not columns.shown and len({gist(row.instruction) for row in rows if row.role == "user"}) > 1


def without_instructions(rows: list[Pair], varies: bool) -> list[Pair]:
    """Return rows for a description to take their instruction's place in.

    An instruction joins the input where it says what is asked: if there is no input, or if it `varies`.
    """
    found = []
    for row in rows:
        if row.instruction and (not row.input or (varies and row.role == "user")):
            row = row.with_query(paragraphs(row.instruction, row.query))
        found.append(replace(row, instruction="") if row.instruction else row)
    return found


def as_shown(
    rows: list[Pair], columns: Columns, descriptions: Collection[Description], left_out: LeftOut
) -> list[Pair]:
    """Return rows whose input is all that any template shows of them, without those that a prompt gives away."""
    tell_of_placeholders(descriptions, ["input", *rows[0].cells])
    if not columns.shown:
        return rows
    header = list(dict.fromkeys(column for row in rows for column in row.cells))
    shown = {variable: columns.column_for(variable, header) for variable in columns.shown}
    unnamed_input = [column for column in filter(columns.is_input, header) if column not in shown.values()]
    labels = dict.fromkeys(unnamed_input, columns.input) | {column: variable for variable, column in shown.items()}
    if len(labels) > 1 and any(each if isinstance(each, str) else not each.user for each in descriptions):
        notice(
            f"Descriptions with no user template are sent every column that a template names: {', '.join(labels)}. "
            "To send less, give each a `user` of its own."
        )
    prompts, kept = [each for each in dict.fromkeys(descriptions) if isinstance(each, MessagesPrompt)], []
    for row in (_with_columns(row, labels, shown) for row in rows):
        if not row.input:
            left_out.add(Unusable("have nothing in the columns that the prompts name"), row.where)
        elif any(each.gives_away(row) for each in prompts):
            left_out.add(Unusable("are a prompt's fixed examples"), row.where)
        else:
            kept.append(row)
    if not kept:
        raise left_out.as_error()
    return kept


def _with_columns(row: Pair, labels: Mapping[str, str], shown: Mapping[str, str]) -> Pair:
    """A template gets a list or an object as it is, and any other cell as text."""
    texts = {label: input_text(row.cells.get(column)) for column, label in labels.items()}
    lines = [f"{label}: {text}" if len(labels) > 1 else text for label, text in texts.items() if text]
    if EARLIER in labels:  # the template shows them, so they are not sent as well
        row = row.with_messages(row.conversation[last_of("user", row.conversation) :], row.outputs[1:])
    cells = {variable: row.cells.get(column) for variable, column in shown.items()}
    variables = {name: cell if isinstance(cell, list | Mapping) else input_text(cell) for name, cell in cells.items()}
    return replace(row.with_query("\n".join(lines)), variables=variables)


def _with_text_cells(pair: Pair, columns: Columns) -> Pair:
    """Keep the cells that a report can group by."""
    kept = {
        column: cell_text(cell)
        for column, cell in pair.cells.items()
        if isinstance(cell, str | Number | date | None) and not columns.is_input(column) and column != EARLIER
    }
    return replace(pair, cells=kept)


def _by_task(rows: list[Pair], columns: Columns, left_out: LeftOut) -> dict[str, list[Pair]]:
    by_task = defaultdict(list)
    for row in rows:
        if task := cell_text(next(cell for name, cell in row.cells.items() if columns.is_task(name))):
            by_task[task].append(row)
        else:
            left_out.add(Unusable(f"have nothing in '{columns.task}'"), row.where)
    if not by_task:
        raise left_out.as_error()
    first_spelling: dict[str, str] = {}
    for task in by_task:
        if (first := first_spelling.setdefault(" ".join(task.casefold().split()), task)) != task:
            raise TaskDescError(f"the tasks '{first}' and '{task}' differ only in case or spacing. Spell them alike.")
    return by_task


def _check_context(by_task: Mapping[str, list[Pair]], columns: Columns) -> None:
    """Only the input is sent to the model, so no other column may decide the output."""
    rows, by_input = [row for rows in by_task.values() for row in rows], defaultdict(list)
    for task, its_rows in by_task.items():
        for row in its_rows:
            if "rejected" not in map(variable_for, row.cells):  # a prompt may have several pairs of replies
                by_input[task, row.asked].append(row)
    disputed = [repeats for repeats in by_input.values() if len({frozenset(row.outputs) for row in repeats}) > 1]
    for column in dict.fromkeys(name for repeats in disputed for row in repeats for name in row.cells):
        for repeats in () if columns.is_input(column) or _numbers_the_rows(column, rows) else disputed:
            outputs = defaultdict(set)  # by this column's cell
            for row in repeats:
                outputs[str(row.cells.get(column) or "").strip()].update(row.outputs)
            if len({frozenset(accepted) for accepted in outputs.values()}) > 1:
                raise TaskDescError(
                    f"the output for {repeats[0].input[:60]!r} depends on '{column}', which the model would not see. "
                    "Name it in a prompt's template or, if any of those outputs is right, delete the column. If it "
                    f"names each row's task, use `taskdesc build pairs --task_column {column}`."
                )
    unsent = (
        name
        for row in rows
        for name, cell in row.cells.items()
        if variable_for(name) in _CONTEXT and cell and str(cell).strip() not in row.input
    )
    for column in dict.fromkeys(unsent):
        if not (columns.is_task(column) or columns.is_shown(column) or columns.is_input(column)):
            notice(f"'{column}' is not sent to the model. To send it, name it in a prompt's template.")


def _numbers_the_rows(column: str, rows: list[Pair]) -> bool:
    """Return whether this is a column of ids, which differs in every row and says nothing of what is asked."""
    return bool(_ROW_NUMBER.fullmatch(column)) and len({str(row.cells.get(column)) for row in rows}) == len(rows)
