"""`taskdesc train` and `taskdesc eval`. Bad settings are refused before torch is imported."""

from dataclasses import fields
from typing import Any

import pandas as pd

from data_builders.terminal import notice
from hf_taskdesc import runs
from hf_taskdesc.grid import Config, load_recipe
from hf_taskdesc.recipe import Recipe, output_folder
from hf_taskdesc.settings import DataSettings
from hf_taskdesc.unused import unused_settings


def run_train(config: Config = None, **overrides: Any) -> pd.DataFrame:
    """Train one model and score it, as `taskdesc train` does. Returns the rows of `results.jsonl`.

    `config` is a recipe's path or a mapping of its keys. Keyword arguments, such as `output_dir`, override it.
    """
    return _run_and_report(load_recipe(config, overrides | {"do_train": True}))


def run_eval(config: Config = None, **overrides: Any) -> pd.DataFrame:
    """Score `model_name_or_path` without training, as `taskdesc eval` does. Arguments as for `run_train`.

    Without a recipe, a run or checkpoint of ours is scored on the data that it was trained for.
    """
    if config is None and (training := runs.training_recipe(overrides.get("model_name_or_path"))):
        kept = {"seed", "data_seed", "task_prediction", "load_in_4bit", "load_in_8bit", "drop_examples"}
        kept |= {field.name for field in fields(DataSettings)} - ({"info_nats"} if training["widths"] else set())
        config = {key: training[key] for key in kept}
    return _run_and_report(load_recipe(config, overrides | {"do_train": False}))


def _run_and_report(recipe: Recipe) -> pd.DataFrame:
    from hf_taskdesc.studies.execution import execute

    folder = output_folder(recipe.values)
    for sentence in unused_settings(recipe.identity, recipe.values):
        notice(sentence)
    if not execute(recipe):
        return pd.DataFrame()
    from hf_taskdesc.reporting.report import draw_report

    draw_report(folder)
    return pd.DataFrame(runs.read_rows(folder / runs.RESULTS))
