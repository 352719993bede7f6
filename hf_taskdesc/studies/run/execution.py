"""One run: claim a folder, train if asked to, score the model, and write the results."""

import gc
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Literal

import pandas as pd
from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback

from data_builders.errors import TaskDescError
from data_builders.terminal import status
from hf_taskdesc import runs
from hf_taskdesc.analysis.baselines import reference_scores
from hf_taskdesc.config.identity import without_secrets
from hf_taskdesc.config.recipe import Recipe, output_folder
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.models import memory
from hf_taskdesc.models.fingerprint import hub_commit
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.scoring.prediction import SCORING_VERSION
from hf_taskdesc.studies import inputs, journal, outputs, precision
from hf_taskdesc.studies.run import origin
from hf_taskdesc.studies.run.scoring import score, trained_predictor
from hf_taskdesc.studies.upgrade import doubts
from hf_taskdesc.studies.upgrade.rescore import rescore
from hf_taskdesc.training import checkpoints, hub
from hf_taskdesc.training.config import TaskDescConfig, config_from
from hf_taskdesc.training.fit import fit

Left = Literal["everything", "scoring", "nothing"]

_TRAINED = "is_trained"  # a key of `run.json`, from when the model is saved until the results are


def execute(
    recipe: Recipe, report: Callable[[float], object] = lambda _: None, callbacks: Sequence[TrainerCallback] = ()
) -> bool:
    """Bring the recipe's folder to a finished run. Returns whether this is the process that writes its files."""
    folder = output_folder(recipe.values)
    stored = runs.check_same_run(folder, recipe)
    args = config_from(recipe, precision.of_training(stored))
    is_main = args.process_index == 0
    with ExitStack() as stack:
        data = load_data(recipe)
        reference_scores(data.family, [data.example], None)  # a fault in them shows now, and not after training
        run_columns = _run_columns(recipe, data)
        repo = hub.create_repo(args) if is_main and args.do_train and args.push_to_hub else None
        if is_main:
            stack.enter_context(runs.claimed(folder))
        stack.enter_context(memory.explained())
        dtype = precision.of_scoring(recipe.values, stored, args.device)
        predictor = CheckedPredictor.of(precision.pinned(recipe.values, dtype), args.device, data)
        fingerprints = inputs.fingerprints(recipe, data, predictor) if is_main else {}
        # One rank reads the folder, so that all agree on what is left to do.
        begun = _begin(folder, recipe, args, fingerprints, dtype) if is_main else None
        left, checkpoint = broadcast_object_list([begun])[0]
        trains = left == "everything" and args.do_train
        if trains:
            journal.discard(folder)
            fit(recipe, args, data, checkpoint, report, callbacks)
            if is_main:
                runs.write_json(folder / runs.RUN, runs.read_json(folder / runs.RUN) | {_TRAINED: True})
            gc.collect()
        if left != "nothing":
            if args.do_train:
                predictor = trained_predictor(recipe, folder, args.device, data, dtype)
            predictions = score(predictor, recipe, args, data, (lambda _: None) if trains else report)
            if is_main:
                _finish(folder, recipe, data, predictions, run_columns, fingerprints)
        if repo:
            hub.upload_run(folder, repo, args)
    return is_main


def _begin(
    folder: Path, recipe: Recipe, args: TaskDescConfig, fingerprints: inputs.Fingerprints, scoring_dtype: str | None
) -> tuple[Left, Path | None]:
    """Write `run.json`. Returns what is left to do, and the checkpoint to go on from."""
    stored = runs.check_same_run(folder, recipe)
    if stored and (changed := inputs.changes(stored, fingerprints)):
        if (commit := stored.get("model_commit")) and commit != hub_commit(recipe.values):
            changed.append(f"to go on with the earlier one, pass --model_revision {commit}")
        raise runs.different("run", folder, changed)
    if stored and runs.is_finished(folder):
        rescore(folder)
        if runs.has_replies_to_retry(folder):
            return "scoring", None
        status(f"{folder} holds this run, finished.")
        return "nothing", None
    if stored and stored.get(_TRAINED) and str(recipe["resume_from_checkpoint"]).lower() in ("none", "true"):
        status(f"{folder} holds this run's trained model. Scoring it.")
        return "scoring", None

    checkpoint = checkpoints.choose_checkpoint(folder, recipe["resume_from_checkpoint"])
    if stored and checkpoint:
        if stored["world_size"] != args.world_size:
            raise runs.different("run", folder, [f"it began on {stored['world_size']} ranks, not {args.world_size}"])
        # The first release let one process spread a larger batch over every GPU. Such a run ends as it began.
        began_on = stored.get("n_gpu", len(stored["hardware"]["gpus"]))
        if args.world_size == 1 and args.n_gpu == 1 < began_on:
            args._n_gpu = began_on
    if checkpoint:
        status(f"Resuming from {checkpoint}.")
    record = {
        "run_id": recipe.run_id,
        "settings": without_secrets(recipe.values),
        **runs.provenance(),
        "world_size": args.world_size,
        "n_gpu": args.n_gpu,
        runs.MIXED_PRECISION: args.mixed_precision if args.do_train else None,
        runs.SCORING_DTYPE: scoring_dtype,
        # Predictions do not depend on the scorer, so one that fails may be mended until the run has finished.
        **fingerprints | {inputs.SCORER: None},
        "scoring_version": SCORING_VERSION,
        "model_commit": hub_commit(recipe.values),
        "resumed_from_step": checkpoint and checkpoints.step_of(checkpoint),
    }
    if stored and checkpoint:
        began_earlier = "scoring_version" not in stored
        faults = doubts.training_faults(recipe.values) if began_earlier else stored.get("training_warnings", [])
        record["training_warnings"] = faults
    runs.write_json(folder / runs.RUN, record)
    return "everything", checkpoint


def _run_columns(recipe: Recipe, data: Data) -> dict[str, object]:
    """The values of `columns.RUN`."""
    kind = "decoder" if recipe["model_type"] == "gpt2" else f"{recipe['model_type']} decoder"
    return {
        "run_id": recipe.run_id,
        "model": outputs.model_name(recipe.values) or f"{kind} {recipe['n_layer']}×{recipe['n_embd']}",
        "dataset": data.name,
        "family": data.family_name,
        "seed": recipe["seed"],
        "data_seed": recipe.data_seed,
        "task_prediction": recipe["task_prediction"],
        **origin.training_columns(recipe, data),
    }


def _finish(
    folder: Path,
    recipe: Recipe,
    data: Data,
    predictions: pd.DataFrame,
    run_columns: dict[str, object],
    fingerprints: inputs.Fingerprints,
) -> None:
    """Write the results, and complete the record. An earlier release's lacks the fingerprints, and may hold a key."""
    has_failed = predictions["status"] == "failed"
    if has_failed.all():
        raise TaskDescError(f"Every request failed, so there is nothing to score. The first: {predictions['raw'][0]}")
    record: runs.Record = runs.read_json(folder / runs.RUN) | fingerprints
    record |= {"settings": without_secrets(record["settings"])}
    record["warnings"] = outputs.scoring_warnings_of(data) + origin.overlap_warnings(data)
    runs.write_json(folder / runs.RUN, record)
    outputs.write_run(folder, recipe, data, predictions, run_columns)
    # Only now are the results that these two speak of in place.
    runs.write_json(folder / runs.RUN, {key: record[key] for key in record if key not in ("n_doubtful", _TRAINED)})
    if not has_failed.any():
        journal.discard(folder)
