"""One run: claim a folder, train if asked to, score the model, and write the results."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from accelerate.utils import broadcast_object_list

from data_builders.errors import TaskDescError
from data_builders.terminal import notice
from hf_taskdesc import runs
from hf_taskdesc.data import Data, load_data
from hf_taskdesc.evaluation.labels import warnings_by_task
from hf_taskdesc.evaluation.predictor import SCORING_VERSION
from hf_taskdesc.identity import without_secrets
from hf_taskdesc.models import memory
from hf_taskdesc.recipe import Recipe, output_folder
from hf_taskdesc.studies import doubts, inputs, outputs
from hf_taskdesc.studies.rescore import rescore
from hf_taskdesc.studies.scoring import score
from hf_taskdesc.training import checkpoints, hub
from hf_taskdesc.training.config import TaskDescConfig, config_from
from hf_taskdesc.training.fit import fit

Left = Literal["everything", "scoring", "nothing"]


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
        fingerprints = inputs.fingerprints(recipe, data) if is_main else {}
        # One rank reads the folder, so that all agree on what is left to do.
        begun = _begin(folder, recipe, args, fingerprints) if is_main else None
        left, checkpoint = broadcast_object_list([begun])[0]
        trains = left == "everything" and args.do_train
        if trains:
            fit(recipe, args, data, checkpoint, report)
        if left != "nothing":
            predictions = score(recipe, args, data, (lambda _: None) if trains else report)
            if is_main:
                _write_results(folder, recipe, data, predictions, trained_on)
                _complete_record(folder, data, fingerprints)
        if repo:
            hub.upload_run(folder, repo, args)
    return is_main


def _begin(
    folder: Path, recipe: Recipe, args: TaskDescConfig, fingerprints: dict[str, str | None]
) -> tuple[Left, Path | None]:
    """Write `run.json`. Returns what is left to do, and the checkpoint to go on from."""
    stored = runs.check_same_run(folder, recipe)
    if stored and (changed := inputs.changes(stored, fingerprints)):
        if (commit := stored.get("model_commit")) and commit != inputs.hub_commit(recipe.values):
            changed.append(f"to go on with the earlier one, pass --model_revision {commit}")
        raise runs.different("run", folder, changed)
    if stored and runs.is_finished(folder):
        rescore(folder)
        if runs.has_replies_to_retry(folder):
            return "scoring", None
        notice(f"{folder} holds this run, finished.")
        return "nothing", None

    checkpoint = checkpoints.choose_checkpoint(folder, recipe["resume_from_checkpoint"])
    if stored and checkpoint:
        if stored["world_size"] != args.world_size:
            raise runs.different("run", folder, [f"it began on {stored['world_size']} ranks, not {args.world_size}"])
        # The first release let one process spread a larger batch over every GPU. Such a run ends as it began.
        began_on = stored.get("n_gpu", len(stored["hardware"]["gpus"]))
        if args.world_size == 1 and args.n_gpu == 1 < began_on:
            args._n_gpu = began_on
    if checkpoint:
        notice(f"Resuming from {checkpoint}.")
    record = {
        "run_id": recipe.run_id,
        "settings": without_secrets(recipe.values),
        **runs.provenance(),
        "world_size": args.world_size,
        "n_gpu": args.n_gpu,
        **fingerprints,
        "scoring_version": SCORING_VERSION,
        "model_commit": inputs.hub_commit(recipe.values),
        "resumed_from_step": checkpoint and checkpoints.step_of(checkpoint),
    }
    if stored and checkpoint:
        began_earlier = "scoring_version" not in stored
        faults = doubts.training_faults(recipe.values) if began_earlier else stored.get("training_warnings", [])
        record["training_warnings"] = faults
    runs.write_json(folder / runs.RUN, record)
    return "everything", checkpoint


def _trained_on(recipe: Recipe, data: Data) -> dict[str, Any]:
    """The results' columns on training. Refuses a split under which training tasks would be scored as unseen."""
    name = recipe.model.model_name_or_path
    theirs = None if recipe["endpoint"] else runs.training_recipe(name)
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
    run = {
        "run_id": recipe.run_id,
        "model": recipe.model.model_name_or_path or f"decoder {recipe['n_layer']}×{recipe['n_embd']}",
        "dataset": data.name,
        "seed": recipe["seed"],
        "data_seed": recipe.data_seed,
        "task_prediction": recipe["task_prediction"],
    }
    outputs.write_run(folder, recipe, data, predictions, run | trained_on)


def _complete_record(folder: Path, data: Data, fingerprints: dict[str, str | None]) -> None:
    """Once the results are written. An earlier release's record lacks the fingerprints, and may hold a key."""
    record: dict[str, Any] = runs.read_json(folder / runs.RUN) | fingerprints
    record["warnings"] = warnings_by_task(episode for split in data.tests.values() for episode in split)
    record.pop("n_doubtful", None)
    runs.write_json(folder / runs.RUN, record | {"settings": without_secrets(record["settings"])})
