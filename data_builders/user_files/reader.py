"""Read a user's rows from a file, a folder, a Hub dataset or a table in memory. Every command reads them here."""

import os
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from data_builders.errors import TaskDescError, one_of
from data_builders.support.files import packaged
from data_builders.support.terminal import notice, progress_bar, status
from data_builders.user_files import folders, tables, typed
from data_builders.user_files.cells import cell_text
from data_builders.user_files.columns import Columns, Records, numbered
from data_builders.user_files.left_out import LeftOut, Unusable
from data_builders.user_files.pairs import Pair
from data_builders.user_files.rows import conversation_in, read_row

_MANY_ROWS = 50_000


def read_rows(source: tables.Source, columns: Columns, options: tables.Options, left_out: LeftOut) -> list[Pair]:
    """Return a source's rows."""
    return _usable(records_of(source, columns, options), columns, options, left_out)


def records_of(source: tables.Source, columns: Columns, options: tables.Options) -> Records:
    """Return a source's records. A dataset gives `dataset_split`, or else its test, validation or train split."""
    if not isinstance(source, str | os.PathLike):
        return numbered("row", typed.records_in_memory(source))
    if tables.looks_like_a_file(source):
        return tables.records_in(Path(packaged(source)).expanduser(), columns, options)
    splits = folders.splits_of(str(source), columns, options)
    split = options.dataset_split or next(known for known in (*folders.HELD_OUT, "train", *splits) if known in splits)
    split = split if split in splits else folders.split_named(split) or split
    return _first(splits[one_of(f"split of {source}", split, splits)](), columns.limits.rows, str(source))


def _first(records: Records, most: int, name: str) -> Records:
    yield from islice(rest := iter(records), most)
    if next(rest, None):
        notice(f"Using the first {most:,} rows of {name}.")


def read_splits(
    source: str, columns: Columns, options: tables.Options, left_out: LeftOut, validates: bool = False
) -> dict[str, list[Pair]]:
    """Return the rows of `train`, `test` and, if wanted, `validation`, as far as the source has them.

    A single table is `train`, and a single held-out split is `test`, whatever its name.
    """
    if tables.looks_like_a_file(source):
        return {"train": read_rows(source, columns, options, left_out)}
    splits, found = folders.splits_of(source, columns, options), {}

    def read(split: str) -> list[Pair]:
        status(f"Reading the split '{split}' of {source}.")
        return _usable(splits[split](), columns, options, left_out)

    trained = [split for kind in ("train", None) for split in splits if folders.split_named(split) == kind]
    if trained:
        found["train"] = read(trained[0])
    for split in (split for kind in folders.HELD_OUT for split in splits if folders.split_named(split) == kind):
        if "test" in found and not (validates and folders.split_named(split) == "validation"):
            continue
        try:
            found.setdefault("validation" if "test" in found else "test", read(split))
        except Unusable as fault:  # GLUE's `test` has no answers
            if not found:
                raise
            notice(f"Passing over the split '{split}' of {source}: {fault}")
    return found


def usable_rows(records: Records, columns: Columns, prefix: str | None, faults: LeftOut) -> list[Pair]:
    """Return the rows that can be used, and count the others."""
    rows, size = [], 0
    total = len(records) if isinstance(records, list) else 0
    with progress_bar("Reading rows", total, disable=total < _MANY_ROWS) as bar:
        for where, record in records:
            bar.update()
            try:
                if (cells := as_mapping(record, where, columns)) is not None:
                    rows.append(row := read_row(cells, where, columns, prefix))
                    size += len(row.input) + sum(map(len, row.outputs))
            except Unusable as fault:
                faults.add(fault, where)
            except RecursionError as error:
                raise TaskDescError(f"{where} is nested too deeply.") from error
            columns.limits.check_rows(len(rows))
            columns.limits.check_size(size)  # a workbook stores a repeated cell once
    _check_labels(rows, columns)
    return rows


def _usable(records: Records, columns: Columns, options: tables.Options, left_out: LeftOut) -> list[Pair]:
    """Return `usable_rows`, and refuse records that give none."""
    faults = LeftOut()
    if not (rows := usable_rows(records, columns, options.input_prefix, faults)):
        raise faults.as_error()
    left_out.merge(faults)
    if listed := next((row for row in rows if len(row.outputs) > 1), None):
        notice(
            f"'{columns.output}' holds lists, as at {listed.where}. Any one item of a list is right, and examples and "
            "training use the first. If a whole list is the answer, write it as text, or put it inside another list."
        )
    return rows


def _check_labels(rows: list[Pair], columns: Columns) -> None:
    """A `label` of 0 may mark a reply not to give. It is a class if it has other values too, or tells the reply."""
    if not columns.may_have_verdicts or columns.is_shown("label"):
        return
    labels = [str(row.cells.get("label")).strip() for row in rows]
    zeros = {row.outputs[0] for row, label in zip(rows, labels, strict=True) if label == "0"}
    if set(labels) == {"0", "1"} and len(zeros) > 1:
        raise TaskDescError(
            "its 'label' of 0 or 1 may be a class, or may say which replies are bad, as in KTO's data. If it is the "
            "latter, write it as false and true. Otherwise rename that column."
        )


def as_mapping(record: object, where: str, columns: Columns) -> Mapping[str, Any] | None:
    """Return a record's cells by column, or None if the record is blank."""
    if isinstance(record, list) and record and conversation_in(wrapped := {"messages": record}, columns):
        record = wrapped
    if not isinstance(record, Mapping):
        if record:
            message = f"{where} is not an object with the keys '{columns.input}' and '{columns.output}'."
            raise Unusable("are not objects", message)
        return None
    is_blank = all(cell is None or (isinstance(cell, str) and not cell_text(cell)) for cell in record.values())
    return None if is_blank else record
