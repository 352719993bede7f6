"""One run's settings."""

import copy
import hashlib
import json
from collections.abc import Collection
from dataclasses import MISSING, Field, dataclass, fields
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from data_builders.errors import TaskDescError
from data_builders.family import TaskFamily
from data_builders.plugins import is_in_memory, is_plugin_name, short_name
from hf_taskdesc.config.built_ins import FAMILY_KEYS, PLUGIN_KEYS
from hf_taskdesc.config.families import make_family
from hf_taskdesc.config.identity import changed_from, identity_of
from hf_taskdesc.config.settings import GROUPS, DataSettings, ModelSettings, PromptSettings, Values
from hf_taskdesc.config.validation import Group, group_of

_OUR_TRAINING_DEFAULTS = {"do_train": True, "save_total_limit": 2}  # where they differ from TrainingArguments'


@dataclass(frozen=True)
class Recipe:
    """One run. `values` holds every key, defaults included."""

    values: dict[str, Any]
    given: frozenset[str] = frozenset()  # the keys that the user set, where that is known
    unconfirmed: frozenset[str] = frozenset()  # the keys whose code only a stored folder has named
    earlier_defaults: Values | None = None  # those that its folder began with

    @classmethod
    def stored(cls, settings: Values, named: Collection[str] = ()) -> "Recipe":
        """From a record's settings. Of the plug-ins that it names, only those that the user has `named` too may run."""
        values, unconfirmed = defaults() | dict(settings), set()
        for key in PLUGIN_KEYS:
            if not isinstance(values[key], str | None):  # a list would be taken for an axis, and imported
                raise TaskDescError(f"The stored run is damaged: its {key} is {values[key]!r}, and no name.")
            if is_plugin_name(values[key]):
                if name := confirmed_name(values[key], named):
                    values[key] = name
                else:
                    unconfirmed.add(key)
        return cls(values, unconfirmed=frozenset(unconfirmed))

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def group(self, cls: type[Group]) -> Group:
        """The values of one class of settings."""
        return group_of(cls, self.values)

    def plugin(self, key: str) -> Any:
        """The value of a key that may name code, provided that it is safe to import."""
        if key in self.unconfirmed:
            how = f"pass it as {key}" if is_in_memory(self[key]) else f"pass --{key} {self[key]}"
            raise TaskDescError(
                f"The stored run uses the {key} {self[key]}. Code is never run on a folder's word alone, so if you "
                f"trust it, {how}."
            )
        return self[key]

    @cached_property
    def data(self) -> DataSettings:
        """The data settings."""
        return self.group(DataSettings)

    @cached_property
    def model(self) -> ModelSettings:
        """The model settings."""
        return self.group(ModelSettings)

    @cached_property
    def prompt(self) -> PromptSettings:
        """The prompt settings."""
        return self.group(PromptSettings)

    @property
    def family_options(self) -> dict[str, Any]:
        """What the family is constructed with, apart from the seed."""
        keys = FAMILY_KEYS.get(self["task_family"], {})
        return {option: self[key] for option, key in keys.items()} | (self["task_options"] or {})

    @cached_property
    def family(self) -> TaskFamily:
        """The one that `task_family` names."""
        return make_family(self.plugin("task_family"), self.family_options, self.data_seed)

    @property
    def data_seed(self) -> int:
        """What decides the splits and the episodes."""
        return self["seed"] if self["data_seed"] is None else self["data_seed"]

    @property
    def eval_shots(self) -> list[int]:
        """The shot counts to score, in rising order."""
        wanted = self.data.eval_shots
        return list(range(self.data.shots + 1)) if wanted == "all" else sorted(set(wanted or [self.data.shots]))

    @property
    def names_its_level(self) -> bool:
        """Whether the level is given otherwise than by its information."""
        return bool(self["widths"] or self["condition"])

    @property
    def mixes_levels(self) -> bool:
        """Whether training sees several levels, so that the model has none of its own."""
        return bool(self["mix_info_nats"] or self["mix_conditions"])

    @property
    def defaults(self) -> dict[str, Any]:
        """Those that the run goes on under."""
        return defaults() | dict(self.earlier_defaults or {})

    @property
    def changed(self) -> dict[str, Any]:
        """The settings that decide the outcome and differ from their defaults."""
        return changed_from(self.defaults, self.values)

    @cached_property
    def digest(self) -> str:
        """Of all settings that decide the outcome. It is a new run's id."""
        identity = json.loads(json.dumps(identity_of(self.values)), parse_int=float)  # so that 0 is 0.0
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]


def output_folder(values: Values) -> Path:
    """`output_dir`, which must be set."""
    if not values.get("output_dir"):
        raise TaskDescError("Set output_dir, as in --output_dir outputs/my-run.")
    return Path(values["output_dir"]).expanduser()


def named_plugins(values: Values) -> list[str]:
    """The users' code that these settings name."""
    return [values[key] for key in PLUGIN_KEYS if is_plugin_name(values.get(key))]


def confirmed_name(stored: str, named: Collection[str]) -> str | None:
    """The user's name for a plug-in that a folder names. Its file may have moved, or be named from elsewhere."""
    if stored in named:
        return stored
    return next((name for name in named if short_name(name) == short_name(stored)), None)


@cache
def defaults() -> dict[str, Any]:
    """Every recipe key's default."""

    def default(field: Field[Any]) -> Any:
        value = field.default if field.default_factory is MISSING else field.default_factory()
        return value.value if isinstance(value, Enum) else value

    return {key: default(field) for key, field in known_fields().items()} | _OUR_TRAINING_DEFAULTS


@cache
def known_fields() -> dict[str, Field[Any]]:
    """Every recipe key's field. The first call imports transformers."""
    from transformers import TrainingArguments

    # Copies with the declared types, since an HfArgumentParser anywhere in the process narrows the fields' own.
    training = {field.name: copy.copy(field) for field in fields(TrainingArguments) if field.init}
    for name, field in training.items():
        field.type = TrainingArguments.__annotations__[name]
    return training | {field.name: field for group in GROUPS for field in fields(group) if field.init}
