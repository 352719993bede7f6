"""Read one cell as the text that its owner sees, or as the JSON value that it holds."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from data_builders.errors import TaskDescError
from data_builders.support.files import without_noise
from data_builders.user_files.left_out import Unusable
from data_builders.user_files.sheets import Unclear

# Code needs its indent. A single space before a word, or spaces on both sides of one line, are only padding.
_INDENT = re.compile(r"(?:[ \t]*\n)*+(\t[ \t]*| {2,})(?=\S(?:.*\n|.*\S\Z|\Z))")


class Number(str):
    """A number as it was written, so that 1.10 stays 1.10."""

    __slots__ = ()


def as_json(value: object) -> str:
    """Return an object or a list as one line of JSON, with each `Number` as it was written."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_json(str(key))}: {as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_json, value)) + "]"
    return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False, default=str)


def cell_text(cell: object) -> str:
    """Return a cell's text, without the space around it."""
    return _written(cell).replace("\xa0", " ").strip()


def input_text(cell: object) -> str:
    """Return a cell's text with its indent."""
    return output_text(cell).replace("\xa0", " ")


def output_text(cell: object) -> str:
    """Return a cell's text with its indent and its no-break spaces, which a model must learn to write."""
    text = _written(cell)
    return indent[1] + text.strip() if (indent := _INDENT.match(text)) else text.strip()


def as_value(cell: object) -> Any:
    """Return a cell's list or object, with numbers as numbers. A CSV file holds such a value as JSON."""
    if isinstance(cell, str) and cell.lstrip()[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            return json.loads(cell, strict=False)
    return _with_numbers(cell)


def _with_numbers(value: object) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_numbers, value))
    return json.loads(value) if isinstance(value, Number) else value


def _written(cell: object) -> str:
    if isinstance(cell, Unclear):
        raise TaskDescError(cell.reason)
    if isinstance(cell, bytes):
        raise Unusable("hold bytes where text is expected")
    if isinstance(cell, list | Mapping):
        return without_noise(as_json(cell))
    if cell is None or cell != cell:  # NaN
        return ""
    return json.dumps(cell) if isinstance(cell, bool) else without_noise(str(cell))
