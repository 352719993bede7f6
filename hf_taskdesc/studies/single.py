"""One run: claim a folder, train if asked to, score the model, and write the results."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd
from accelerate.utils import broadcast_object_list

from data_builders.errors import TaskDescError
from data_builders.files import Folder
from data_builders.terminal import notice
from hf_taskdesc import runs
from hf_taskdesc.data import Data, load_data
from hf_taskdesc.evaluation.predictions import write_predictions
from hf_taskdesc.evaluation.results import summarise
from hf_taskdesc.grid import Config, load_recipe
from hf_taskdesc.models import memory
from hf_taskdesc.recipe import Recipe, output_folder
from hf_taskdesc.reporting.model_card import write_model_card
from hf_taskdesc.settings import DataSettings
from hf_taskdesc.studies.scoring import score
from hf_taskdesc.training import checkpoints, hub
from hf_taskdesc.training.config import TaskDescConfig, config_from
from hf_taskdesc.training.fit import fit


def run_train(config: Config = None, **overrides: Any) -> pd.DataFrame:
    """Train one model and score it, as `taskdesc train` does. Returns the rows of `results.jsonl`.

    `config` is a recipe's path or a mapping of its keys. Keyword arguments, such as `output_dir`, override it.
    """
    return _run_and_report(load_recipe(config, overrides | {"do_train": True}))


def run_eval(config: Config = None, **overrides: Any) -> pd.DataFrame:
    """Score `model_name_or_path` without training, as `taskdesc eval` does. Arguments as for `run_train`.

    Without a recipe, a run or checkpoint of ours is scored on the data that it was trained for.
    """
    if config is None and (theirs := _training_recipe(overrides.get("model_name_or_path"))):
        kept = {"seed", "data_seed", "task_prediction", "load_in_4bit", "load_in_8bit", "drop_examples"}
        kept |= {field.name for field in fields(DataSettings)} - ({"info_nats"} if theirs["widths"] else set())
        config = {key: theirs[key] for key in kept}
    return _run_and_report(load_recipe(config, overrides | {"do_train": False}))


def execute(recipe: Recipe, report: Callable[[float], object] = lambda _: None) -> bool:
    """Bring the recipe's folder to a finished run. Returns whether this is the process that writes its files."""
    folder, args = output_folder(recipe.values), config_from(recipe)
    is_main = args.process_index == 0
    runs.check_same_run(folder, recipe)
    with ExitStack() as stack:
        data = load_data(recipe)
        trained_on = _trained_on(recipe, data)
        repo = hub.create_repo(args) if is_main and args.do_train and args.push_to_hub else None
        if is_main:
            stack.enter_context(runs.claimed(folder))
        stack.enter_context(memory.explained())
        # One rank reads the folder, so that all agree on what is left to do.
        finished, checkpoint = broadcast_object_list([_begin(folder, recipe, args, data) if is_main else None])[0]
        if not finished:
            if args.do_train:
                fit(recipe, args, data, checkpoint, report)
            predictions = score(recipe, args, data, (lambda _: None) if args.do_train else report)
            if is_main:
                _write_results(folder, recipe, data, predictions, trained_on)
        if repo:
            hub.upload_run(folder, repo, args)
    return is_main


def _run_and_report(recipe: Recipe) -> pd.DataFrame:
    folder = output_folder(recipe.values)
    if not execute(recipe):
        return pd.DataFrame()
    from hf_taskdesc.reporting.report import write_report  # which a sweep's workers never need

    write_report(folder)
    return pd.DataFrame(runs.read_rows(folder / runs.RESULTS))


def _begin(folder: Path, recipe: Recipe, args: TaskDescConfig, data: Data) -> tuple[bool, Path | None]:
    """Write `run.json`. Returns whether the run is finished already, and the checkpoint to go on from."""
    stored = runs.check_same_run(folder, recipe)
    if stored and stored["data_fingerprint"] != data.fingerprint:
        raise runs.different("run", folder, ["the data has changed"])
    if stored and runs.is_finished(folder) and not runs.has_failed_requests(folder):
        notice(f"{folder} holds this run, finished.")
        return True, None

    checkpoint = checkpoints.choose_checkpoint(folder, recipe["resume_from_checkpoint"])
    if stored and checkpoint and stored["world_size"] != args.world_size:
        raise runs.different("run", folder, [f"it began on {stored['world_size']} ranks, not {args.world_size}"])
    if checkpoint:
        notice(f"Resuming from {checkpoint}.")
    record = {
        "run_id": recipe.run_id,
        "settings": recipe.values,
        **runs.provenance(),
        "world_size": args.world_size,
        "data_fingerprint": data.fingerprint,
        "resumed_from_step": checkpoint and checkpoints.step_of(checkpoint),
    }
    runs.write_json(folder / runs.RUN, record)
    return False, checkpoint


def _training_recipe(name: Folder | None) -> Recipe | None:
    """How a model was trained, if it is a run or a checkpoint of ours."""
    stored = runs.record_of_model(Path(name).expanduser()) if isinstance(name, str | os.PathLike) else None
    return Recipe.stored(stored["settings"]) if stored and stored["settings"].get("do_train") else None


def _trained_on(recipe: Recipe, data: Data) -> dict[str, Any]:
    """The results' columns on training. Refuses a split under which training tasks would be scored as unseen."""
    name = recipe.model.model_name_or_path
    theirs = None if recipe["endpoint"] else _training_recipe(name)
    sources = [(each.data.dataset_name or each.data.task_family) for each in (theirs or recipe, recipe)]
    if sources[0] != sources[1]:
        notice(f"{name} was trained on {sources[0]}, so the test tasks of {sources[1]} may not be new to it.")
    elif theirs and not recipe.data.dataset_name:
        for key, was, now in (
            ("p", theirs["p"], recipe["p"]),
            ("data_seed", theirs.data_seed, recipe.data_seed),
            ("split_by", theirs["split_by"], recipe["split_by"]),
        ):
            if was != now:
                raise TaskDescError(
                    f"{name} was trained with {key} = {was}, not {now}, so its training tasks would be scored as "
                    f"unseen. Pass --{key} {was}."
                )
    if recipe["do_train"]:
        return {
            "train_shots": recipe.data.shots,
            "train_info_nats": None if recipe["mix_info_nats"] else data.info_nats,
        }
    if theirs:
        nats = theirs["info_nats"] if theirs.samples_synthetic and not theirs["mix_info_nats"] else None
        return {"train_shots": theirs.data.shots, "train_info_nats": nats}
    return {"train_shots": None, "train_info_nats": None}


def _write_results(
    folder: Path, recipe: Recipe, data: Data, predictions: pd.DataFrame, trained_on: dict[str, Any]
) -> None:
    if (predictions["status"] == "failed").all():
        raise TaskDescError(f"Every request failed, so there is nothing to score. The first: {predictions['raw'][0]}")
    write_predictions(folder / runs.PREDICTIONS, predictions)
    run = {
        "run_id": recipe.run_id,
        "model": recipe.model.model_name_or_path or f"decoder {recipe['n_layer']}×{recipe['n_embd']}",
        "dataset": data.name,
        "seed": recipe["seed"],
        "task_prediction": recipe["task_prediction"],
    }
    rows = [run | trained_on | row for row in summarise(predictions)]
    if recipe["do_train"]:
        write_model_card(folder, recipe, data, rows)
    runs.write_rows(folder / runs.RESULTS, rows)
