"""Declare a setting, and fill a class of settings from flat values. The `*_parts` modules hold those classes.

To add a key, add a field to the part that it belongs to. Its default must do what was done without it, since a stored
run that lacks the key gets that default. If the key changes no result, list it in `identity.INCIDENTAL` too.
"""

from collections.abc import Mapping
from dataclasses import field, fields
from typing import Any, TypeVar

Values = Mapping[str, Any]  # flat settings, as a recipe or a record has them. Only this folder reads them by key.
Part = TypeVar("Part")
SCORING_OPTIONS_HELP = "For number, regex or a class of your own, as in '{tolerance: 0.01}'."
ROLE_HELP = "A plain description opens the first user message, or is the system message, as it is in a conversation."
PREFIX_HELP = "What precedes each input. By default 'Input: ' where a mere table gets descriptions, and else nothing."
LIMITS_OF: dict[object, dict[str, float]] = {}  # by field. HfArgumentParser would refuse them in its metadata.


def setting(default: Any, help: str, **limits: float) -> Any:
    """Make a dataclass field with help text and pydantic's numeric limits (`ge`, `gt`, `le`, `lt`)."""
    made = field(default=default, metadata={"help": help})
    LIMITS_OF[made] = limits
    return made


def part_of(kind: type[Part], values: Values) -> Part:
    """Fill one class of settings from flat values."""
    return kind(**{key: values[key] for key in keys_of(kind)})


def keys_of(kind: Any) -> list[str]:
    """List the keys of one class of settings."""
    return [each.name for each in fields(kind)]
