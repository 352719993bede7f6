"""`taskdesc train` and `taskdesc eval`. Bad settings are refused before torch is imported."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import pandas as pd

from data_builders import plugins
from data_builders.errors import TaskDescError
from data_builders.terminal import notice
from hf_taskdesc import runs
from hf_taskdesc.config.built_ins import PLUGIN_KEYS
from hf_taskdesc.config.grid import Config, load_recipe
from hf_taskdesc.config.recipe import Recipe, confirmed_name, named_plugins, output_folder
from hf_taskdesc.config.settings import DataSettings
from hf_taskdesc.config.unused import unused_settings
from hf_taskdesc.config.validation import plugin_names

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
    if config is None and (training := runs.training_recipe(overrides.get("model_name_or_path"))):
        config = _data_settings_of(training, overrides)
    return _run_and_report(load_recipe(config, overrides | {"do_train": False}))


def with_dataset(overrides: dict[str, object], dataset: "InMemory | None") -> dict[str, Any]:
    """The overrides, with the `dataset_name` of a stored copy of any episodes in memory."""
    if dataset is None:
        return overrides
    if overrides.get("dataset_name") or isinstance(dataset, str | os.PathLike):
        raise TaskDescError("Give either dataset_name, a Hub id or a folder, or dataset, episodes in memory.")
    from hf_taskdesc.data.stored import store

    return overrides | {"dataset_name": str(store(dataset)), "dataset_config": "default", "dataset_revision": None}


def _data_settings_of(training: Recipe, overrides: Mapping[str, object]) -> dict[str, Any]:
    kept = {"seed", "data_seed", "task_prediction", "load_in_4bit", "load_in_8bit", "drop_examples"}
    kept |= {field.name for field in fields(DataSettings)}
    if training.names_its_level:
        kept.remove("info_nats")  # it follows from the name
    family = plugin_names(task_family=overrides.get("task_family"))
    if family and not confirmed_name(training["task_family"], family):
        kept -= {"task_options", "condition"}  # they are another family's
    settings = {key: training[key] for key in kept - overrides.keys() if key in training.identity or key == "source"}
    for key in kept.intersection(PLUGIN_KEYS) - overrides.keys():
        training.plugin(key)  # refuses code that only the stored run names
    return settings


def _run_and_report(recipe: Recipe, callbacks: "Sequence[TrainerCallback]" = ()) -> pd.DataFrame:
    from hf_taskdesc.studies.run.execution import execute

    folder = output_folder(recipe.values)
    for sentence in unused_settings(recipe.identity, recipe.values):
        notice(sentence)
    with plugins.in_use(named_plugins(recipe.values)):
        if not execute(recipe, callbacks=callbacks):
            return pd.DataFrame()
    from hf_taskdesc.reporting.report import draw_report

    draw_report(folder, named_plugins(recipe.values))
    return pd.DataFrame(runs.read_rows(folder / runs.RESULTS))
