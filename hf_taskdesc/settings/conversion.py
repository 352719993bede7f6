"""Convert each value to its key's type, and refuse one that does not suit it."""

import os
from collections.abc import Iterable
from dataclasses import Field, fields
from enum import Enum
from functools import cache
from typing import Annotated, Any

import pydantic

from data_builders.episodes import SPELLINGS
from data_builders.errors import TaskDescError, suggestion
from data_builders.support.plugins import is_plugin_name, name_of, resolve
from hf_taskdesc.settings.built_ins import PLUGIN_KEYS
from hf_taskdesc.settings.declaring import LIMITS_OF, Values

_TRAINING_LIMITS: dict[str, dict[str, Any]] = {
    **{key: {"ge": 0, "lt": 2**32} for key in ("seed", "data_seed")},
    **{key: {"ge": 0} for key in ("learning_rate", "weight_decay", "adam_epsilon", "max_grad_norm")},
    **{key: {"ge": 0, "lt": 1} for key in ("adam_beta1", "adam_beta2")},
    **{f"per_device_{stage}_batch_size": {"ge": 1} for stage in ("train", "eval")},
    "gradient_accumulation_steps": {"ge": 1},
    "num_train_epochs": {"gt": 0},
}


def takes_lists(field: Field[Any]) -> bool:
    """Return whether a list is one value of this key, and so no axis of a grid."""
    return "list[" in str(field.type)


def coerce(field: Field[Any], value: object) -> Any:
    """Convert a value to the field's type, in a form that JSON holds. Text from the command line is converted too."""
    adapter = _adapter(field)
    if isinstance(value, os.PathLike) or (field.name == "resume_from_checkpoint" and isinstance(value, bool)):
        value = str(value)
    elif value in ("true", "false") and "bool" in str(field.type):
        value = value == "true"
    elif field.name in PLUGIN_KEYS and value is not None:
        value = _plugin_name(field.name, value)
    problem = ""
    for form in [value, [value]] if takes_lists(field) else [value]:
        try:
            return _checked_choice(field, adapter.dump_python(adapter.validate_python(form), mode="json"))
        except pydantic.ValidationError as error:
            problem = problem or " or ".join(item["msg"].removeprefix("Input should be ") for item in error.errors())
    if field.name.endswith("_options"):  # it may hold a key, so the value is not quoted
        raise TaskDescError(f"'{field.name}' maps fields to values, as in '{{temperature: null}}'.")
    raise TaskDescError(f"'{field.name}' cannot be {value!r}: it should be {problem}.")


def values_for(groups: Iterable[Any], given: Values, earlier_defaults: Values | None = None) -> dict[str, Any]:
    """Return a checked value for every key of these settings classes, defaults included."""
    known = {field.name: field for group in groups for field in fields(group)}
    if unknown := [key for key in given if key not in known]:
        raise TaskDescError(f"Unknown option '{unknown[0]}'.{suggestion(unknown[0], known)}")
    chosen = {**(earlier_defaults or {}), **given}
    return {key: coerce(field, chosen.get(key, field.default)) for key, field in known.items()}


def plugin_names(**plugins: object) -> list[str]:
    """Return the names of the plug-ins that are given, skipping None. Each keyword is a recipe key."""
    return [_plugin_name(key, value) for key, value in plugins.items() if value is not None]


def _plugin_name(key: str, value: object) -> str:
    """Return a built-in's name, or that of something to import. In Python, the value may be the thing itself."""
    name = name_of(value, key) if callable(value) or hasattr(value, "predict") else str(value)
    if not isinstance(value, str) and not is_plugin_name(name):
        hint = " Pass the family's class, and its options as task_options." if key == "task_family" else ""
        raise TaskDescError(f"'{key}' takes a name, a class or a function, not this {type(value).__name__}.{hint}")
    name = SPELLINGS.get(name, name) if key == "scoring" else name
    if name not in PLUGIN_KEYS[key]:
        resolve(name, key, PLUGIN_KEYS[key])  # a mistake in it shows now, before any work
    return name


@cache
def _adapter(field: Field[Any]) -> pydantic.TypeAdapter[Any]:
    limits = LIMITS_OF.get(field) or _TRAINING_LIMITS.get(field.name, {})
    config = pydantic.ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False)
    kind = str | None if field.name == "parallelism_config" else field.type  # a Python object, which YAML cannot hold
    limited: Any = Annotated[kind, pydantic.Field(**limits)]
    return pydantic.TypeAdapter(limited, config=config)


def _checked_choice(field: Field[Any], value: object) -> Any:
    """Refuse a value that is none of its key's choices, since TrainingArguments' types accept any string."""
    for kind in getattr(field.type, "__args__", ()):
        if isinstance(kind, type) and issubclass(kind, Enum):
            choices = [member.value for member in kind]
            if field.name == "optim":
                choices.append("muon")
            if value not in choices:
                hint = suggestion(str(value), choices) or f" Choose from {', '.join(choices)}."
                raise TaskDescError(f"'{field.name}' cannot be {value!r}.{hint}")
    return value
