"""One run: claim a folder, train if asked to, score the model, and write the results."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
from accelerate.utils import broadcast_object_list

from data_builders.episodes import with_shots
from data_builders.errors import TaskDescError
from data_builders.terminal import notice, progress_bar
from hf_taskdesc import runs
from hf_taskdesc.data import Data, load_data
from hf_taskdesc.evaluation import predictions as tables
from hf_taskdesc.evaluation.loading import load_model
from hf_taskdesc.evaluation.local import LocalPredictor
from hf_taskdesc.evaluation.results import summarise
from hf_taskdesc.recipe import Config, Recipe, load_recipe, output_folder
from hf_taskdesc.reporting.model_card import write_model_card
from hf_taskdesc.reporting.report import write_report
from hf_taskdesc.training import checkpoints
from hf_taskdesc.training.config import TaskDescConfig, config_from
from hf_taskdesc.training.fit import fit


def run_train(config: Config = None, **overrides: Any) -> pd.DataFrame:
    """Train one model and score it, as `taskdesc train` does. Returns the rows of `results.jsonl`.

    `config` is a recipe's path or a mapping of its keys. Keyword arguments, such as `output_dir`, override it.
    """
    return _run_and_report(load_recipe(config, overrides | {"do_train": True}))


def run_eval(config: Config = None, **overrides: Any) -> pd.DataFrame:
    """Score `model_name_or_path` without training, as `taskdesc eval` does. Arguments as for `run_train`."""
    return _run_and_report(load_recipe(config, overrides | {"do_train": False}))


def execute(recipe: Recipe, report: Callable[[float], object] = lambda _: None) -> bool:
    """Bring the recipe's folder to a finished run. Returns whether this is the process that writes its files."""
    folder, args = output_folder(recipe.values), config_from(recipe)
    is_main = args.process_index == 0
    runs.check_same_run(folder, recipe)
    with ExitStack() as stack:
        data = load_data(recipe)
        trained_on = _training_record(recipe, data)
        if is_main:
            stack.enter_context(runs.claimed(folder))
        # One rank reads the folder, so that all agree on what is left to do.
        finished, checkpoint = broadcast_object_list([_begin(folder, recipe, args, data) if is_main else None])[0]
        if finished:
            return is_main
        if args.do_train:
            fit(recipe, args, data, checkpoint, report)
        predictions = _predict(recipe, args, data, report)
        if is_main:
            tables.write_predictions(folder / runs.PREDICTIONS, predictions)
            rows = [_run_columns(recipe, data, row, trained_on) | row for row in summarise(predictions)]
            if args.do_train:
                write_model_card(folder, recipe, rows)
            runs.write_rows(folder / runs.RESULTS, rows)
    return is_main


def _run_and_report(recipe: Recipe) -> pd.DataFrame:
    folder = output_folder(recipe.values)
    if not execute(recipe):
        return pd.DataFrame()
    write_report(folder)
    return pd.DataFrame(runs.read_rows(folder / runs.RESULTS))


def _begin(folder: Path, recipe: Recipe, args: TaskDescConfig, data: Data) -> tuple[bool, Path | None]:
    """Write `run.json`. Returns whether the run is finished already, and the checkpoint to go on from."""
    stored = runs.check_same_run(folder, recipe)
    if stored and stored["data_fingerprint"] != data.fingerprint:
        raise runs.different("run", folder, ["the data has changed"])
    if stored and runs.is_finished(folder):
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


def _predict(recipe: Recipe, args: TaskDescConfig, data: Data, report: Callable[[float], object]) -> pd.DataFrame:
    # A trained model is read back from its folder, so that the results describe what was saved.
    name = args.output_dir if args.do_train else recipe.model.model_name_or_path
    predictor = LocalPredictor(*load_model(recipe, name, args.device), args.per_device_eval_batch_size)
    parts, scored = [], 0
    total = sum(map(len, data.tests.values())) * len(recipe.eval_shots)
    with progress_bar("Scoring", total, disable=args.disable_tqdm or args.process_index > 0) as bar:

        def advance(done: int) -> None:
            nonlocal scored
            scored += done
            bar.update(done)
            report(1.0 if args.do_train else scored / total)

        for split, whole in data.tests.items():
            for shots in recipe.eval_shots:
                episodes = [with_shots(episode, shots) for episode in whole]
                # The label was trained at one place only: after the last answer of a full prompt.
                task_label = args.task_prediction and shots == recipe.data.shots
                predictions = tables.predict_on_all_ranks(predictor, episodes, task_label, advance, args)
                table = tables.prediction_table(episodes, predictions, split=split, shots=shots)
                parts.append(table.assign(**tables.reference_columns(episodes, data.training_tasks)))
    return pd.concat(parts, ignore_index=True)


def _training_record(recipe: Recipe, data: Data) -> dict[str, Any]:
    """What the starting model was trained on, if it is a run or checkpoint of ours on the synthetic task."""
    name = recipe.model.model_name_or_path
    stored = name and runs.record_of_model(Path(name))
    if not stored or not stored["settings"]["do_train"]:
        return {}
    theirs = Recipe.stored(stored["settings"])
    for key, was, now in (
        ("p", theirs["p"], recipe["p"]),
        ("data_seed", theirs.data_seed, recipe.data_seed),
        ("split_by", theirs["split_by"], recipe["split_by"]),
    ):
        if was != now:
            raise TaskDescError(
                f"{name} was trained with {key} = {was}, not {now}, so its training tasks would be scored as unseen. "
                f"Pass --{key} {was}."
            )
    return {"train_shots": theirs["shots"], "train_info_nats": theirs["info_nats"]}


def _run_columns(recipe: Recipe, data: Data, row: dict[str, Any], trained_on: dict[str, Any]) -> dict[str, Any]:
    model = recipe.model
    if recipe["do_train"]:
        trained_on = {"train_shots": recipe.data.shots, "train_info_nats": row["info_nats"]}
    return {
        "run_id": recipe.run_id,
        "model": model.model_name_or_path or f"decoder {model.n_layer}×{model.n_embd}",
        "dataset": data.name,
        "seed": recipe["seed"],
        "task_prediction": recipe["task_prediction"],
        "train_shots": None,
        "train_info_nats": None,
        **trained_on,
    }
