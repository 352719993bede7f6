"""Carry out one run: claim a folder, train if asked to, score the model, and write the results."""

import gc
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd
from accelerate.utils import broadcast_object_list
from transformers import TrainerCallback

from data_builders.errors import TaskDescError
from data_builders.family import Level
from data_builders.store.folder import TRAINED_ON, OutputFolder, changed_inputs
from data_builders.store.migration import check_may_go_on
from data_builders.store.records import Record
from data_builders.support.plugins import short_name
from data_builders.support.terminal import status
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.own_data import OwnData
from hf_taskdesc.data.dataset import StoredDataset
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.models import memory
from hf_taskdesc.models.fingerprint import check_weights, hub_commit
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.results.distributions import references_of
from hf_taskdesc.run import held_out, upload
from hf_taskdesc.run.fitting import load_fitting_data, tested_as_trained
from hf_taskdesc.run.model_card import prompt_form
from hf_taskdesc.run.results import scoring_warnings_of, write_run
from hf_taskdesc.run.scoring import dtype_of_run, precision_here, score, trained_predictor
from hf_taskdesc.run.untuned import Untuned
from hf_taskdesc.settings.families import own_level
from hf_taskdesc.settings.identity import differences
from hf_taskdesc.settings.recipe import Recipe, output_folder
from hf_taskdesc.store import journal, runs
from hf_taskdesc.store.fingerprints import SCORER, run_fingerprints
from hf_taskdesc.store.trained_on import TrainedOn
from hf_taskdesc.store.trained_prompt import read_prompt, write_prompt
from hf_taskdesc.training import checkpoints
from hf_taskdesc.training.config import TaskDescConfig, config_from
from hf_taskdesc.training.fit import fit

_TRAINED = "is_trained"  # a key of the record, which is true from when the model is saved until the results are


@dataclass(frozen=True)
class _Work:
    """The work that is left to do in a run's folder."""

    left: Literal["everything", "scoring", "nothing"]
    run_id: str
    left_out: list[str]
    checkpoint: Path | None = None


def execute(
    recipe: Recipe,
    report: Callable[[float], object] = lambda _: None,
    callbacks: Sequence[TrainerCallback] = (),
    agree: Callable[[Record], Record] | None = None,
    check_inputs: Callable[[], object] = lambda: None,
) -> bool:
    """Bring the recipe's folder to a finished run. Returns whether this is the process that writes its files.

    In a sweep, `agree` is given the precision that this machine would choose, and returns the one to use.
    `check_inputs` is called once the data has been read, and before anything is stored.
    """
    folder = OutputFolder(output_folder(recipe.training.output_dir), "run")
    stored = _stored_run(folder, recipe)
    began_in = stored or (agree(precision_here(recipe)) if agree else {})
    args = config_from(recipe, began_in.get(runs.MIXED_PRECISION))
    is_main = args.process_index == 0
    with ExitStack() as stack:
        data = load_fitting_data(recipe)
        references_of(data.family, [data.example], None)  # a fault in them shows now, and not after training
        earlier = _earlier_training(recipe)
        repo = upload.create_repo(recipe, args) if is_main and args.push_to_hub else None
        if is_main:
            stack.enter_context(folder.claimed())
        stack.enter_context(memory.explained())
        dtype = dtype_of_run(recipe, began_in, args.device)
        predictor = CheckedPredictor.of(recipe.predictor.in_dtype(dtype), args.device, data)
        fingerprints = run_fingerprints(recipe, data, predictor) if is_main else {}
        check_inputs()
        # One rank reads the folder, so that all agree on what is left to do.
        begun = _begin(folder, recipe, args, data, {**fingerprints, runs.SCORING_DTYPE: dtype}) if is_main else None
        work: _Work = broadcast_object_list([begun])[0]
        data, warnings = held_out.without_rows(data, work.left_out)
        run = {"run_id": work.run_id, **_run_columns(recipe, data, earlier)}
        data = tested_as_trained(data, recipe)
        trains = work.left == "everything" and args.do_train
        if trains:
            journal.discard(folder.path)
            last_step = fit(recipe, args, data, work.run_id, work.checkpoint, report, callbacks)
            if is_main:
                folder.update(**{_TRAINED: True, runs.LAST_STEP: last_step})
            gc.collect()
        if work.left != "nothing":
            if args.do_train:
                predictor = trained_predictor(recipe, folder.path, args.device, data, dtype)
            untuned = Untuned.of(recipe, args, data, dtype)
            scored = score(predictor, untuned, recipe, args, data, (lambda _: None) if trains else report)
            if is_main:
                _check_answered(scored.predictions)
                warnings = [*data.warnings, *warnings, *held_out.unseen_warnings(data), *scoring_warnings_of(data)]
                form = prompt_form(folder.path, recipe, data.example)
                folder.update(**fingerprints, warnings=warnings, prompt_form=form)
                write_run(folder, recipe, data, scored, run)
                settings = folder.read()["settings"] | {"compare_with_base": recipe.report.compare_with_base}
                folder.update(**{_TRAINED: False}, settings=settings)
                if not runs.has_replies_to_retry(folder.path):
                    journal.discard(folder.path)
        if repo:
            upload.upload_run(folder, repo, recipe, args, data)
    return is_main


def _stored_run(folder: OutputFolder, recipe: Recipe) -> Record | None:
    """Return the folder's record if it holds this run, or None if it is free. Refuse any other folder."""
    if not (stored := folder.stored()):
        return None
    # That revision names the very weights that the run began with.
    is_pinned = stored.get("model_commit") and recipe.model.model_revision == stored["model_commit"]
    if changed := differences(stored["settings"], recipe.flat, ["model_revision"] if is_pinned else []):
        raise folder.different(changed)
    return stored


def _begin(folder: OutputFolder, recipe: Recipe, args: TaskDescConfig, data: Data, rests_on: Record) -> _Work:
    """Write the record, and say what is left to do. `rests_on` has the fingerprints and the precision of scoring."""
    stored = _stored_run(folder, recipe)
    if not stored:
        stored = _start_record(folder, recipe, data)
    elif changed := changed_inputs(stored, rests_on):
        if (commit := stored.get("model_commit")) and commit != hub_commit(recipe.predictor):
            changed.append(f"to go on with the earlier one, pass --model_revision {commit}")
        raise folder.different(changed)
    run_id, left_out = stored["run_id"], stored["left_out"]
    lacks_base = recipe.report.compare_with_base and stored["settings"].get("compare_with_base") is False
    if runs.is_finished(folder.path) and not (runs.has_replies_to_retry(folder.path) or lacks_base):
        check_weights(folder.path)
        status(f"{folder.path} holds this run, finished.")
        return _Work("nothing", run_id, left_out)
    check_may_go_on(stored, folder.path)
    if runs.is_finished(folder.path):
        return _Work("scoring", run_id, left_out)
    if recipe.training.do_train and not (folder.path / TRAINED_ON).exists():  # it was killed just after its record
        write_prompt(folder.path, recipe, data)
        (TrainedOn.of_model(recipe.predictor) | TrainedOn.of_data(data)).write(folder.path)
    if stored.get(_TRAINED) and str(recipe.training.resume_from_checkpoint).lower() in ("none", "true"):
        status(f"{folder.path} holds this run's trained model. Scoring it.")
        return _Work("scoring", run_id, left_out)

    if checkpoint := checkpoints.choose_checkpoint(folder.path, recipe.training.resume_from_checkpoint):
        if stored["world_size"] != args.world_size:
            raise folder.different([f"it began on {stored['world_size']} ranks, not {args.world_size}"])
        status(f"Resuming from {checkpoint}.")
    attempt = {
        "settings": recipe.flat,
        **runs.provenance(),
        "world_size": args.world_size,
        runs.MIXED_PRECISION: args.mixed_precision if args.do_train else None,
        # Predictions do not depend on the scorer, so one that fails may be mended until the run has finished.
        **rests_on | {SCORER: None},
        "model_commit": hub_commit(recipe.predictor),
        "resumed_from_step": checkpoint and checkpoints.step_of(checkpoint),
    }
    folder.update(**stored | attempt)
    return _Work("everything", run_id, left_out, checkpoint)


def _start_record(folder: OutputFolder, recipe: Recipe, data: Data) -> Record:
    """Make sure that the test episodes are held out, and write down the parts of the record that never change."""
    trained = TrainedOn.of_model(recipe.predictor)
    held_out.check_unseen_tasks(data, trained, str(recipe.model.model_name_or_path))
    if recipe.training.do_train:
        held_out.check_own_split(data)
        trained |= TrainedOn.of_data(data)
    left_out = held_out.rows_to_leave_out(data, trained)
    folder.update(run_id=recipe.digest, left_out=left_out, **recipe.for_record)
    if recipe.training.do_train:
        write_prompt(folder.path, recipe, data)
        trained.write(folder.path)
    return folder.read()


def _earlier_training(recipe: Recipe) -> Recipe | None:
    """Return the recipe that we trained the model with, if any. Refuse a split that calls its tasks unseen."""
    name, revision = str(recipe.model.model_name_or_path), recipe.model.model_revision
    if not (record := recipe.predictor.is_local and runs.training_record(name, revision)):
        return None
    earlier = Recipe.stored(record["settings"])
    held_out.check_same_split(earlier, recipe)
    return earlier


def _check_answered(predictions: pd.DataFrame) -> None:
    if (predictions["status"] == "failed").all():
        raise TaskDescError(f"Every request failed, so there is nothing to score. The first: {predictions['raw'][0]}")


def _run_columns(recipe: Recipe, data: Data, earlier: Recipe | None) -> dict[str, object]:
    """Return the values of `columns.RUN`, apart from the run id."""
    kind = "decoder" if recipe.decoder.model_type == "gpt2" else f"{recipe.decoder.model_type} decoder"
    training = recipe if recipe.training.do_train else earlier
    level = _trained_level(training, recipe, data) if training and not training.probes.mixes_levels else None
    return {
        "model": recipe.predictor.name or f"{kind} {recipe.decoder.n_layer}×{recipe.decoder.n_embd}",
        "dataset": data.name,
        "family": data.family_name,
        "scoring": ", ".join(sorted({short_name(episode.scoring) for episode in data.test_episodes()})),
        "seed": recipe.training.seed,
        "data_seed": recipe.data_seed,
        "task_prediction": recipe.training.task_prediction,
        "train_shots": training and training.data.shots,
        "train_dropout": training and training.probes.description_dropout,
        "train_anchor": training and training.training.anchor_weight,
        "train_condition": level and level.name,
        "train_info_nats": level and level.nats and round(level.nats, 4),
    }


def _trained_level(training: Recipe, recipe: Recipe, data: Data) -> Level | None:
    """Return the level that the model was trained at, if it is one of this data's."""
    if training is recipe:
        return Level(data.example.condition, data.info_nats)
    if held_out.source_of(training) != held_out.source_of(recipe):
        return Level(data.example.condition) if _is_asked_as_trained(training, recipe, data) else None
    try:
        if training.data.dataset_name and not training.has_own_data:
            dataset = StoredDataset(training.data)
            name = dataset.own_level().name
            return Level(name, dataset.nats_in(name))
        return own_level(training.data, data.family)
    except TaskDescError:  # the levels may have changed since
        return None


def _is_asked_as_trained(training: Recipe, recipe: Recipe, data: Data) -> bool:
    """Return whether a user's new rows have the prompt that the model was trained with."""
    if not isinstance(data.family, OwnData):
        return False
    prompt = read_prompt(str(recipe.model.model_name_or_path), recipe.model.model_revision, training)
    if "descriptions" not in prompt:
        return bool(prompt) and data.example.condition == BASELINE
    return (prompt["descriptions"], prompt.get("condition")) == (recipe.data.descriptions, recipe.data.condition)
