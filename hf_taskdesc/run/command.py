"""Run `taskdesc train` and `taskdesc eval`. Bad settings are refused before torch is imported."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from data_builders.errors import TaskDescError
from data_builders.store.records import read_rows
from data_builders.store.secrets import PRIVATE, has_hidden
from data_builders.support import plugins
from data_builders.support.terminal import notice
from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.settings.built_ins import PLUGIN_KEYS
from hf_taskdesc.settings.conversion import plugin_names
from hf_taskdesc.settings.declaring import keys_of
from hf_taskdesc.settings.grid import DESCRIPTION_KEYS, Config, load_recipe
from hf_taskdesc.settings.recipe import Recipe, confirmed_name, output_folder
from hf_taskdesc.settings.run_parts import DataSettings
from hf_taskdesc.settings.unused import run_rules, unused_settings
from hf_taskdesc.store import runs
from hf_taskdesc.store.trained_prompt import read_prompt, tell_of_missing_prompt

if TYPE_CHECKING:
    from transformers import TrainerCallback

    from hf_taskdesc.data.dataset import InMemory

# All of a new file is scored, and what chose a part or a level of the training data says nothing of it.
_FOR_NEW_ROWS = {"test_share": 1} | dict.fromkeys(
    ("sheet", "dataset_config", "dataset_revision", "descriptions", "condition")
)


def run_train(
    config: Config = None,
    *,
    dataset: "InMemory | None" = None,
    callbacks: "Sequence[TrainerCallback] | None" = None,
    dry_run: bool = False,
    **overrides: Any,
) -> pd.DataFrame:
    """Train one model and score it, as `taskdesc train` does. Returns the rows of `results.jsonl`.

    Args:
        config: A recipe's path, or a mapping of its keys.
        dataset: Episodes in place of `dataset_name`: a mapping from `train`, `test` and perhaps `test_seen` to a
            DataFrame, a `Dataset` or a list.
        callbacks: As for `Trainer`.
        dry_run: Write nothing. Print one training example with its loss marked, and return the counts.
        **overrides: Recipe keys, such as `output_dir`. `task_family`, `scoring` and `predictor` also take the class or
            the function itself.
    """
    if isinstance(callbacks, str) or not isinstance(callbacks or (), Sequence):
        raise TaskDescError("callbacks is a list of TrainerCallback objects, which only Python can pass.")
    if overrides.get("do_train") in (False, "false"):
        raise TaskDescError("To score a model without training it, use `taskdesc eval`.")
    recipe = load_recipe(config, with_dataset(overrides, dataset) | {"do_train": True})
    if dry_run:
        from hf_taskdesc.run.dry_run import show_example

        return show_example(recipe)
    return _run_and_report(recipe, callbacks or ())


def run_eval(
    config: Config = None, *, dataset: "InMemory | None" = None, dry_run: bool = False, **overrides: Any
) -> pd.DataFrame:
    """Score `model_name_or_path` or a `predictor`, as `taskdesc eval` does. It takes `run_train`'s arguments.

    A `dataset` that is one table is the split `test`. Without a recipe, a run or checkpoint of ours is scored on the
    data that it was trained for, or on all rows of a new file, with the prompt that it was trained with.
    `dry_run` asks and writes nothing. It prints one prompt, and returns the counts.
    """
    overrides = with_dataset(overrides, dataset)
    name, inherited = overrides.get("model_name_or_path"), {}
    is_served = overrides.get("endpoint") or plugins.is_plugin_name(overrides.get("predictor"))
    if config is None and isinstance(name, str | os.PathLike) and (not is_served or Path(name).expanduser().is_dir()):
        model = str(name), overrides.get("model_revision")
        if record := runs.training_record(*model):
            is_adapter = bool(runs.file_of_model(*model, "adapter_config.json"))
            training = Recipe.stored(record["settings"])
            config = inherited = _data_settings_of(training, overrides, is_adapter)
            if _gives_new_rows(training, overrides):
                inherited |= _FOR_NEW_ROWS | read_prompt(*model, training)
                if "descriptions" not in overrides:
                    tell_of_missing_prompt(training)
            elif not overrides.keys() & set(DESCRIPTION_KEYS) and training.drops_prompt:
                inherited["condition"] = BASELINE
    recipe = load_recipe(config, overrides | {"do_train": False})
    if dry_run:
        from hf_taskdesc.run.dry_run import show_prompt

        return show_prompt(recipe)
    return _run_and_report(recipe, inherited=inherited)


def with_dataset(overrides: dict[str, object], dataset: "InMemory | None") -> dict[str, Any]:
    """Store any episodes that are given in memory, and return the overrides with that copy as `dataset_name`."""
    if dataset is None:
        return overrides
    if overrides.get("dataset_name") or isinstance(dataset, str | os.PathLike):
        raise TaskDescError("Give either dataset_name, a Hub id or a folder, or dataset, episodes in memory.")
    from hf_taskdesc.data.dataset import store

    return overrides | {"dataset_name": str(store(dataset)), "dataset_config": "default", "dataset_revision": None}


def _gives_new_rows(training: Recipe, overrides: Mapping[str, Any]) -> bool:
    name = overrides.get("dataset_name")
    if not isinstance(name, str | os.PathLike) or not training.data.dataset_name:
        return False
    from data_builders.publishing.loading import holds_own_rows

    is_same = Path(name).expanduser().resolve() == Path(training.data.dataset_name).expanduser().resolve()
    return not is_same and holds_own_rows(str(name), overrides.get("dataset_config"), overrides.get("dataset_revision"))


def _data_settings_of(training: Recipe, overrides: Mapping[str, object], is_adapter: bool) -> dict[str, Any]:
    kept = {"seed", "data_seed", "task_prediction", "drop_examples", "metric", *keys_of(DataSettings)}
    if is_adapter:  # it has learnt to make up for the rounding. Merged weights have not been rounded.
        kept |= {"load_in_4bit", "load_in_8bit"}
    kept -= {key for key in DESCRIPTION_KEYS if key not in training.changed}
    if training.data.widths or training.data.condition:
        kept.discard("info_nats")  # it follows from the name
    family = plugin_names(task_family=overrides.get("task_family"))
    if family and training.data.task_family != PRIVATE and not confirmed_name(training.data.task_family, family):
        kept -= {"task_options", "condition"}  # they are another family's
    settings = {key: training.flat[key] for key in kept - overrides.keys()}
    if private := " and ".join(f"--{key}" for key in sorted(settings) if settings[key] == PRIVATE):
        advice = f"Pass {private}. Any of them but the data may be null."
        raise TaskDescError(f"The model was uploaded without its private settings. {advice}")
    for key in filter(lambda key: has_hidden(settings[key]), settings):
        raise TaskDescError(f"The run's {key} held a key, which was not stored. Pass --{key} again.")
    for key in kept.intersection(PLUGIN_KEYS) - overrides.keys():
        training.check_confirmed(key)
    return settings


def _run_and_report(
    recipe: Recipe, callbacks: "Sequence[TrainerCallback]" = (), inherited: Collection[str] = ()
) -> pd.DataFrame:
    """The `inherited` keys come from a stored run and not from the user, who need not hear that they do nothing."""
    from hf_taskdesc.run.execution import execute

    folder = output_folder(recipe.training.output_dir)
    for sentence in unused_settings([key for key in recipe.changed if key not in inherited], run_rules(recipe)):
        notice(sentence)
    with plugins.in_use(recipe.plugins):
        if not execute(recipe, callbacks=callbacks):
            return pd.DataFrame()
    from hf_taskdesc.run.report.page import draw_report

    draw_report(folder, recipe.plugins, recipe_metric=recipe.report.metric)
    return pd.DataFrame(read_rows(folder / runs.RESULTS))
