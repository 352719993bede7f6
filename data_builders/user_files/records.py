"""Read JSON: lines of records, a list of them, or an object that holds the records or columns. Numbers stay text."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from data_builders.errors import TaskDescError, one_of
from data_builders.user_files.cells import Number
from data_builders.user_files.chats import is_chat
from data_builders.user_files.columns import LIMITS, TRAINING_LIMITS, Columns, Limits, Records, numbered

_NEXT_VALUE = re.compile(r"[^\s,\ufeff]")


def read(text: str, columns: Columns, split: str | None) -> Records:
    """Return the records of a JSON or JSON Lines text. `split` chooses among several lists of records in one object."""
    values = _values(text, None if split else columns.input, columns.limits)
    if len(values) > 1:
        columns.limits.check_rows(sum(bool(record) for _, record in values))
        return values
    records = _records(values[0][1], columns, split) if values else []
    columns.limits.check_rows(sum(map(bool, records)))
    return numbered("record", records)


def one_value(text: str) -> Any:
    """Return the one JSON value that the text holds, or None if it holds any other number of values."""
    values = _values(text, None, LIMITS)
    return values[0][1] if len(values) == 1 else None


def _values(text: str, counted_key: str | None, limits: Limits) -> list[tuple[str, Any]]:
    """Return each top-level value with its line. Parsing stops once far too many objects have had `counted_key`."""
    counted = itertools.count(1)

    def unique(items: list[tuple[str, object]]) -> dict[str, Any]:
        record = dict(items)
        if len(record) < len(items):
            ((key, _),) = Counter(key for key, _ in items).most_common(1)
            raise TaskDescError(f"the value at line {line} has the key '{key}' twice.")
        if counted_key in record and (number := next(counted)) > 2 * limits.rows:
            limits.check_rows(number)
        return record

    decoder = json.JSONDecoder(
        parse_int=Number, parse_float=Number, parse_constant=lambda _: None, object_pairs_hook=unique, strict=False
    )
    values: list[tuple[str, Any]] = []
    start, end, line = 0, 0, 1
    while (following := _NEXT_VALUE.search(text, end)) and len(values) <= 2 * limits.rows:  # enough to be refused
        start, line = following.start(), line + text.count("\n", start, following.start())
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise TaskDescError(f"line {error.lineno}, column {error.colno} is not valid JSON: {error.msg}.") from error
        except RecursionError as error:
            raise TaskDescError(f"the value at line {line} is nested too deeply.") from error
        values.append((f"line {line}", value))
    return values


def _from_columns(table: dict[str, Any], columns: Columns) -> list[dict[str, Any]]:
    """Turn columns into records.

    Each column is a list, or maps the rows' keys to cells as in pandas. If it is neither, the table is one record.
    """
    inputs, outputs = (list(table.values())[position] for position in columns.positions(list(table)))
    if not isinstance(inputs, list | dict):
        return [table]
    keyed = {name: dict(enumerate(cells)) if isinstance(cells, list) else cells for name, cells in table.items()}
    keys = [list(range(len(cells))) if isinstance(cells, list) else cells for cells in (inputs, outputs)]
    if not isinstance(outputs, list | dict) or set(keys[0]) != set(keys[1]):
        kind = "lists of the same length" if isinstance(inputs, list) else "objects with the same keys"
        raise TaskDescError(f"'{columns.input}' and '{columns.output}' are not {kind}.")
    columns.limits.check_rows(len(inputs))
    return [{name: cells.get(key) for name, cells in keyed.items() if isinstance(cells, dict)} for key in keys[0]]


def _records(value: object, columns: Columns, split: str | None) -> Sequence[Any]:
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    if any(is_chat(value[key]) for key in columns.conversation_keys(value)):
        return [value]
    if columns.has_both(value):
        return _from_columns(value, columns)

    parts = {key: list(part.values()) if isinstance(part, dict) else part for key, part in value.items()}
    lists = {key: part for key, part in parts.items() if isinstance(part, list) and part and isinstance(part[0], dict)}
    if len(lists) > 1 and not split:
        apart = "Save them as train.json and test.json in one folder, and give that folder."
        advice = apart if columns.limits == TRAINING_LIMITS else "Choose one with --dataset_split."
        raise TaskDescError(f"it has several lists of records ({', '.join(lists)}). {advice}")
    if lists:
        return lists[one_of("list of records", split or next(iter(lists)), lists)]
    return list(value.values()) if all(isinstance(part, dict) for part in value.values()) else [value]
