"""One run's settings."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, fields, replace
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from data_builders.errors import TaskDescError
from data_builders.synthetic.levels import blend, can_be_wrong, choose_level
from data_builders.synthetic.sampler import Sampler
from data_builders.synthetic.tasks import check_prime
from hf_taskdesc.identity import TRAINING_DEFAULTS, identity_of
from hf_taskdesc.settings import GROUPS, DataSettings, ModelSettings, PromptSettings
from hf_taskdesc.validation import Group, group_of


@dataclass(frozen=True)
class Recipe:
    """One run. `values` holds every key, defaults included."""

    values: dict[str, Any]
    given: frozenset[str] = frozenset()  # the keys that the user set, where that is known

    @classmethod
    def stored(cls, settings: Mapping[str, Any]) -> "Recipe":
        """From `run.json`, which lacks the keys that later releases added."""
        return cls(defaults() | dict(settings))

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def group(self, cls: type[Group]) -> Group:
        return group_of(cls, self.values)

    @cached_property
    def data(self) -> DataSettings:
        return self.group(DataSettings)

    @cached_property
    def model(self) -> ModelSettings:
        return self.group(ModelSettings)

    @cached_property
    def prompt(self) -> PromptSettings:
        return self.group(PromptSettings)

    @property
    def samples_synthetic(self) -> bool:
        return self.data.task_family == "synthetic" and not self.data.dataset_name

    @property
    def data_seed(self) -> int:
        return self["seed"] if self["data_seed"] is None else self["data_seed"]

    @property
    def eval_shots(self) -> list[int]:
        wanted = self.data.eval_shots
        return list(range(self.data.shots + 1)) if wanted == "all" else sorted(set(wanted or [self.data.shots]))

    @cached_property
    def sampler(self) -> Sampler:
        data = self.data
        check_prime(data.p)
        level = choose_level(data.p, data.info_nats, data.widths)
        return Sampler(data.p, level, data.shots, self.data_seed, data.split_by, data.distinct_inputs, self["control"])

    @cached_property
    def training_sampler(self) -> Sampler:
        """The sampler for training, where `mix_info_nats` and `description_dropout` blend several levels."""
        p, level, dropout = self.data.p, self.sampler.level, self["description_dropout"]
        if mixed := self["mix_info_nats"]:
            level = blend(p, [(choose_level(p, nats), 1 / len(mixed)) for nats in mixed])
        if dropout:
            level = blend(p, [(level, 1 - dropout), (choose_level(p), dropout)])
        return replace(self.sampler, level=level)

    @cached_property
    def probes(self) -> list[tuple[str, Sampler]]:
        """The run's test tasks and queries again, at other levels and under controls. Each has its name."""
        own, p = self.sampler, self.data.p
        levels = dict.fromkeys(choose_level(p, nats) for nats in self["eval_info_nats"] or ())
        controls = [name for name in dict.fromkeys(self["eval_controls"] or ()) if name != own.control]
        return [("other_level", replace(own, level=level)) for level in levels if level != own.level] + [
            (name, replace(own, control=name))
            for name in controls
            if name != "wrong_description" or can_be_wrong(p, own.level)
        ]

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that decide the outcome and differ from their defaults."""
        return identity_of(self.values, defaults())

    @cached_property
    def run_id(self) -> str:
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()[:10]


def output_folder(values: Mapping[str, Any]) -> Path:
    if not values.get("output_dir"):
        raise TaskDescError("Set output_dir, as in --output_dir outputs/my-run.")
    return Path(values["output_dir"]).expanduser()


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, str]:
    """Key → "key is 1 there and 2 here", for the settings that make two runs different."""
    old, new = (defaults() | identity_of(values, defaults()) for values in (stored, wanted))
    return {key: f"{key} is {old[key]!r} there and {new[key]!r} here" for key in new if old[key] != new[key]}


@cache
def defaults() -> dict[str, Any]:
    def default(field: Field[Any]) -> Any:
        value = field.default if field.default_factory is MISSING else field.default_factory()
        return value.value if isinstance(value, Enum) else value

    return {key: default(field) for key, field in known_fields().items()} | TRAINING_DEFAULTS


@cache
def known_fields() -> dict[str, Field[Any]]:
    from transformers import TrainingArguments

    return {field.name: field for cls in (TrainingArguments, *GROUPS) for field in fields(cls) if field.init}
