"""`taskdesc train` and `taskdesc eval`. Bad settings are refused before torch is imported."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import pandas as pd

from data_builders import plugins
from data_builders.errors import TaskDescError
from data_builders.store.records import read_rows
from data_builders.store.secrets import has_hidden
from data_builders.terminal import notice
from hf_taskdesc import runs
from hf_taskdesc.config.built_ins import PLUGIN_KEYS
from hf_taskdesc.config.grid import DESCRIPTION_KEYS, Config, load_recipe
from hf_taskdesc.config.recipe import Recipe, confirmed_name, named_plugins, output_folder
from hf_taskdesc.config.settings import DataSettings
from hf_taskdesc.config.unused import unused_settings
from hf_taskdesc.config.validation import plugin_names
from hf_taskdesc.studies.trained_on import own_model

if TYPE_CHECKING:
    from transformers import TrainerCallback

    from hf_taskdesc.data.stored import InMemory


def run_train(
    config: Config = None,
    *,
    dataset: "InMemory | None" = None,
    callbacks: "Sequence[TrainerCallback] | None" = None,
    **overrides: Any,
) -> pd.DataFrame:
    """Train one model and score it, as `taskdesc train` does. Returns the rows of `results.jsonl`.

    Args:
        config: A recipe's path, or a mapping of its keys.
        dataset: Episodes in place of `dataset_name`: a mapping from `train`, `test` and perhaps `test_seen` to a
            DataFrame, a `Dataset` or a list.
        callbacks: As for `Trainer`.
        **overrides: Recipe keys, such as `output_dir`. `task_family`, `scoring` and `predictor` also take the class or
            the function itself.
    """
    if isinstance(callbacks, str) or not isinstance(callbacks or (), Sequence):
        raise TaskDescError("callbacks is a list of TrainerCallback objects, which only Python can pass.")
    recipe = load_recipe(config, with_dataset(overrides, dataset) | {"do_train": True})
    return _run_and_report(recipe, callbacks or ())


def run_eval(config: Config = None, *, dataset: "InMemory | None" = None, **overrides: Any) -> pd.DataFrame:
    """Score `model_name_or_path` or a `predictor`, as `taskdesc eval` does. Arguments as for `run_train`.

    A `dataset` that is one table is the split `test`. Without a recipe, a run or checkpoint of ours is scored on the
    data that it was trained for.
    """
    overrides = with_dataset(overrides, dataset)
    name = overrides.get("model_name_or_path")
    model = own_model(overrides) if config is None and isinstance(name, str | os.PathLike) else None
    if model and (record := runs.training_record(*model)):
        is_adapter = bool(runs.file_of_model(*model, "adapter_config.json"))
        config = _data_settings_of(Recipe.stored(record["settings"]), overrides, is_adapter)
    return _run_and_report(load_recipe(config, overrides | {"do_train": False}))


def with_dataset(overrides: dict[str, object], dataset: "InMemory | None") -> dict[str, Any]:
    """The overrides, with the `dataset_name` of a stored copy of any episodes in memory."""
    if dataset is None:
        return overrides
    if overrides.get("dataset_name") or isinstance(dataset, str | os.PathLike):
        raise TaskDescError("Give either dataset_name, a Hub id or a folder, or dataset, episodes in memory.")
    from hf_taskdesc.data.stored import store

    return overrides | {"dataset_name": str(store(dataset)), "dataset_config": "default", "dataset_revision": None}


def _data_settings_of(training: Recipe, overrides: Mapping[str, object], is_adapter: bool) -> dict[str, Any]:
    kept = {"seed", "data_seed", "task_prediction", "drop_examples", *(field.name for field in fields(DataSettings))}
    if is_adapter:  # it has learnt to make up for the rounding. Merged weights have not been rounded.
        kept |= {"load_in_4bit", "load_in_8bit"}
    kept -= {key for key in DESCRIPTION_KEYS if key not in training.changed}
    if training.names_its_level:
        kept.discard("info_nats")  # it follows from the name
    family = plugin_names(task_family=overrides.get("task_family"))
    if family and not confirmed_name(training["task_family"], family):
        kept -= {"task_options", "condition"}  # they are another family's
    settings = {key: training[key] for key in kept - overrides.keys()}
    for key in filter(lambda key: has_hidden(settings[key]), settings):
        raise TaskDescError(f"The run's {key} held a key, which was not stored. Pass --{key} again.")
    for key in kept.intersection(PLUGIN_KEYS) - overrides.keys():
        training.plugin(key)  # refuses code that only the stored run names
    return settings


def _run_and_report(recipe: Recipe, callbacks: "Sequence[TrainerCallback]" = ()) -> pd.DataFrame:
    from hf_taskdesc.studies.run.execution import execute

    folder = output_folder(recipe.values)
    for sentence in unused_settings(recipe.changed, recipe.values):
        notice(sentence)
    with plugins.in_use(named_plugins(recipe.values)):
        if not execute(recipe, callbacks=callbacks):
            return pd.DataFrame()
    from hf_taskdesc.reporting.report import draw_report

    draw_report(folder, named_plugins(recipe.values))
    return pd.DataFrame(read_rows(folder / runs.RESULTS))
