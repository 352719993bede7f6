"""Parse a run's settings into typed parts, and give each recipe key's field and default."""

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
from data_builders.family import Level, TaskFamily
from data_builders.store.migration import ADAPTER_RATE
from data_builders.support.plugins import is_in_memory, is_plugin_name, short_name
from hf_taskdesc.settings.built_ins import FAMILY_KEYS, PLUGIN_KEYS, SPLIT_KEYS
from hf_taskdesc.settings.declaring import Values, part_of
from hf_taskdesc.settings.families import Designs, designs_for, make_family, own_level
from hf_taskdesc.settings.identity import Parsed, identity_of
from hf_taskdesc.settings.predictor_parts import ModelSettings, PredictorSettings, PromptSettings
from hf_taskdesc.settings.run_parts import (
    GROUPS,
    AdapterSettings,
    DataSettings,
    DecoderSettings,
    ProbeSettings,
    ReportSettings,
    TrainingSettings,
)

_OUR_TRAINING_DEFAULTS = {"do_train": True, "save_total_limit": 2}  # where they differ from TrainingArguments'
_ADAPTER_RATE = 3e-4  # Trainer's default of 5e-5 suits all weights, and leaves an adapter undertrained


@dataclass(frozen=True)
class Recipe(Parsed):
    """The settings of one run."""

    data: DataSettings
    probes: ProbeSettings
    predictor: PredictorSettings
    adapter: AdapterSettings
    decoder: DecoderSettings
    training: TrainingSettings
    report: ReportSettings
    given: frozenset[str]  # the keys that the user set, where that is known
    unconfirmed: frozenset[str]  # the keys whose code only a stored folder has named

    @classmethod
    def parse(
        cls,
        values: Values,
        earlier_defaults: Values | None = None,
        given: Collection[str] = (),
        unconfirmed: Collection[str] = (),
    ) -> "Recipe":
        """Parse checked values. A key that they lack gets the default that its folder began with, or else today's."""
        own_defaults = defaults() | dict(earlier_defaults or {})
        values = own_defaults | dict(values)
        return cls(
            flat=values,
            defaults=own_defaults,
            data=part_of(DataSettings, values),
            probes=part_of(ProbeSettings, values),
            predictor=PredictorSettings.of(values),
            adapter=part_of(AdapterSettings, values),
            decoder=part_of(DecoderSettings, values),
            training=part_of(TrainingSettings, values),
            report=part_of(ReportSettings, values),
            given=frozenset(given),
            unconfirmed=frozenset(unconfirmed),
        )

    @classmethod
    def stored(cls, settings: Values, named: Collection[str] = ()) -> "Recipe":
        """Parse a record's settings. Of the plug-ins in them, only those that the user has `named` too may run."""
        values, unconfirmed = defaults() | dict(settings), set()
        for key in PLUGIN_KEYS:
            if not isinstance(values[key], str | None):  # a list would be taken for an axis, and imported
                raise TaskDescError(f"The stored run is damaged: its {key} is {values[key]!r}, and no name.")
            if is_plugin_name(values[key]):
                if name := confirmed_name(values[key], named):
                    values[key] = name
                else:
                    unconfirmed.add(key)
        return cls.parse(values, unconfirmed=unconfirmed)

    @property
    def model(self) -> ModelSettings:
        """The pretrained model's settings."""
        return self.predictor.model

    @property
    def prompt(self) -> PromptSettings:
        """The prompts' settings."""
        return self.predictor.prompt

    @cached_property
    def has_own_data(self) -> bool:
        """Whether `dataset_name` is a user's fine-tuning data, and not a dataset of episodes."""
        if not (name := self.data.dataset_name):
            return False
        from data_builders.publishing.loading import holds_own_rows

        return holds_own_rows(name, self.data.dataset_config, self.data.dataset_revision)

    @property
    def drops_prompt(self) -> bool:
        """Whether the model trains on a user's rows, and never sees their description."""
        return self.training.do_train and self.probes.description_dropout == 1 and self.has_own_data

    @property
    def implied(self) -> dict[str, Any]:
        """The defaults that follow from the recipe's other keys."""
        training, implied = self.training, dict[str, Any]()
        if training.do_train and self.adapter.use_peft:
            implied["learning_rate"] = self.flat.get(ADAPTER_RATE, _ADAPTER_RATE)
        if training.choosing_keys:  # each validation gets a checkpoint, since any may be the best
            steps, strategy = self.flat["eval_steps"], training.eval_strategy
            strategy = strategy if strategy != "no" else "steps" if steps else "epoch"
            implied |= {"eval_strategy": strategy, "save_strategy": strategy}
            if strategy == "steps":
                implied["save_steps"] = steps or self.flat["logging_steps"]
            if training.early_stopping_patience:
                implied["load_best_model_at_end"] = True
        return implied

    def has_default(self, key: str) -> bool:
        """Return whether a key has its default, which may follow from the other keys."""
        return self.flat[key] == self.implied.get(key, self.defaults[key])

    def check_confirmed(self, key: str) -> None:
        """Refuse to import code that only a stored folder has named under this key."""
        if key in self.unconfirmed:
            name = self.flat[key]
            how = f"pass it as {key}" if is_in_memory(name) else f"pass --{key} {name}"
            raise TaskDescError(
                f"The stored run uses the {key} {name}. Code is never run on a folder's word alone, so if you "
                f"trust it, {how}."
            )

    @property
    def trusted_family(self) -> str:
        """The family's name, once it is known to be safe to import."""
        self.check_confirmed("task_family")
        return self.data.task_family

    @property
    def trusted_scoring(self) -> str | None:
        """The scorer's name, once it is known to be safe to import."""
        self.check_confirmed("scoring")
        return self.data.scoring

    @property
    def takes_task_options(self) -> bool:
        """Whether the family is configured by `task_options`, and not by recipe keys of its own."""
        return self.data.task_family not in FAMILY_KEYS

    @property
    def family_options(self) -> dict[str, Any]:
        """The options that the family is constructed with, apart from the seed."""
        keys = FAMILY_KEYS.get(self.data.task_family, {})
        options = {option: self.flat[key] for option, key in keys.items() if self.flat[key] is not None}
        return options | (self.data.task_options or {})

    @cached_property
    def family(self) -> TaskFamily:
        """The family that `task_family` names."""
        return make_family(self.trusted_family, self.family_options, self.data_seed, self.data.source)

    def designs(self, family: TaskFamily, level: Level | None = None) -> Designs:
        """Say what the run asks of a family, at this level or else at the run's own."""
        return designs_for(self.data, self.probes, level or own_level(self.data, family), family.level, family.levels)

    @property
    def data_seed(self) -> int:
        """The seed of the splits and the episodes."""
        return self.training.seed if self.training.data_seed is None else self.training.data_seed

    @property
    def split_settings(self) -> dict[str, object]:
        """The settings that decide which of the family's tasks are for training."""
        keys = SPLIT_KEYS.get(self.data.task_family, ())
        return {**{key: self.flat[key] for key in keys}, "data_seed": self.data_seed}

    @property
    def eval_shots(self) -> list[int]:
        """The numbers of examples to score with, in rising order."""
        wanted = self.data.eval_shots
        return list(range(self.data.shots + 1)) if wanted == "all" else sorted(set(wanted or [self.data.shots]))

    @cached_property
    def digest(self) -> str:
        """A hash of all settings that decide the outcome. It is a new run's id."""
        identity = json.loads(json.dumps(identity_of(self.flat)), parse_int=float)  # so that 0 is 0.0
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]


def output_folder(output_dir: str | None) -> Path:
    """Turn `output_dir`, which must be set, into a path."""
    if not output_dir:
        raise TaskDescError("Set output_dir, as in --output_dir outputs/my-run.")
    return Path(output_dir).expanduser()


def confirmed_name(stored: str, named: Collection[str]) -> str | None:
    """Return the user's name for a plug-in that a folder names, or None. Its file may be at another path now."""
    if stored in named:
        return stored
    return next((name for name in named if short_name(name) == short_name(stored)), None)


@cache
def defaults() -> dict[str, Any]:
    """Return every recipe key's default."""

    def default(field: Field[Any]) -> Any:
        value = field.default if field.default_factory is MISSING else field.default_factory()
        return value.value if isinstance(value, Enum) else value

    return {key: default(field) for key, field in known_fields().items()} | _OUR_TRAINING_DEFAULTS


@cache
def known_fields() -> dict[str, Field[Any]]:
    """Return every recipe key's field. The first call imports transformers."""
    from transformers import TrainingArguments

    # Copies with the declared types, since an HfArgumentParser anywhere in the process narrows the fields' own.
    training = {field.name: copy.copy(field) for field in fields(TrainingArguments) if field.init}
    for name, field in training.items():
        field.type = TrainingArguments.__annotations__[name]
    return training | {field.name: field for group in GROUPS for field in fields(group) if field.init}
