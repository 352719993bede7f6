"""Train as a recipe describes, and save the model and its learning curves."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from transformers import (
    EarlyStoppingCallback,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
    set_seed,
)

from data_builders.errors import TaskDescError
from data_builders.store.folder import STAGING, OutputFolder
from data_builders.store.records import MODEL_FILES, write_rows
from data_builders.support.terminal import status
from hf_taskdesc.data.run_data import Data, EpisodeStream
from hf_taskdesc.models.adapters import towers, without_adapter
from hf_taskdesc.models.loading import model_to_train
from hf_taskdesc.models.memory import is_sharded
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.settings.recipe import Recipe, defaults
from hf_taskdesc.store import published, runs
from hf_taskdesc.store.columns import divergences_among
from hf_taskdesc.training.checkpoints import SealCheckpoints
from hf_taskdesc.training.config import TaskDescConfig
from hf_taskdesc.training.fast import FastTrainer
from hf_taskdesc.training.signals import SaveOnSignal

_LOGGED = ("loss", "answer_loss", "task_loss", "anchor_loss", "n_shortened")
_MEASURED = ("loss", "accuracy", "token_accuracy")
_POINTS_IN_A_CURVE = 20  # at least, unless `logging_steps` is set
_FAILED_WRITE = re.compile(
    "No space left|File too large|quota exceeded|file write failed|unexpected pos|iostream error"
)


class _Progress(TrainerCallback):
    def __init__(self, report: Callable[[float], object]) -> None:
        self.report = report

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self.report(round(state.global_step / state.max_steps, 3))


def trainer_for(
    recipe: Recipe,
    args: TaskDescConfig,
    data: Data,
    callbacks: Sequence[TrainerCallback] = (),
    checkpoint: Path | None = None,
) -> FastTrainer:
    """Build a trainer with the recipe's model, and with its episodes as datasets."""
    set_seed(args.seed)
    model, encoding = model_to_train(recipe, data, args.device, checkpoint)
    # A prompt that does not fit should stop the run now, and not once it has been trained.
    for episode in itertools.chain(data.training_sample, data.test_episodes()):
        encoding.encode(episode, args.task_prediction)
    for episodes in data.tests.values():
        LocalPredictor(model, encoding, args.per_device_eval_batch_size).check(episodes)
    if args.task_prediction and not any(episode.task for episode in data.training_sample):
        raise TaskDescError("The episodes have no `task`, so task_prediction has no label to teach.")

    assert data.train is not None, "A recipe that trains has a training split."
    per_step, steps = args.train_batch_size * args.gradient_accumulation_steps * args.world_size, args.max_steps
    train_dataset: Any = data.train
    if not isinstance(data.train, Sequence):
        train_dataset = EpisodeStream(data.train, per_step, steps)
        if args.train_sampling_strategy == "random":  # they are drawn at random already
            args.train_sampling_strategy = "sequential"
    elif steps < 1:
        steps = math.ceil(len(data.train) * args.num_train_epochs / per_step)
    # With the default, a short run would have no curve.
    if args.logging_steps == defaults()["logging_steps"] and "logging_steps" not in recipe.given:
        args.logging_steps = min(args.logging_steps, math.ceil(steps / _POINTS_IN_A_CURVE))
    if patience := recipe.training.early_stopping_patience:
        callbacks = [*callbacks, EarlyStoppingCallback(patience)]
    return FastTrainer(
        model,
        args,
        train_dataset=train_dataset,
        eval_dataset=data.watched,
        processing_class=encoding.tokenizer,
        callbacks=callbacks,
        encoding=encoding,
        family=data.family,
        control=recipe.probes.control,
    )


def fit(
    recipe: Recipe,
    args: TaskDescConfig,
    data: Data,
    run_id: str,
    checkpoint: Path | None,
    report: Callable[[float], object],
    callbacks: Sequence[TrainerCallback] = (),
) -> int:
    """Train from the start or from a checkpoint, save the model and `curves.jsonl`, and return the last step."""
    if args.torch_compile:
        torch.compiler.reset()  # after eight models in one process, it would stop compiling
    trainer = trainer_for(recipe, args, data, callbacks, checkpoint=checkpoint)
    model = trainer.model
    if args.push_to_hub and args.should_save:
        trainer.record_files = published.record_files(Path(args.output_dir), published.hub_ids(recipe))
        trainer.has_public_words = published.has_public_words(recipe)
    trainer.add_callback(_Progress(report))
    # SealCheckpoints takes over the removal of old checkpoints.
    trainer.add_callback(SealCheckpoints(trainer.accelerator, recipe.training.save_total_limit))
    args.save_total_limit = None
    trainer.add_callback(on_signal := SaveOnSignal(trainer.accelerator))
    with _writing(args.output_dir):
        with on_signal.listening():
            trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else False)
        if not is_sharded() and not all(each.isfinite().all() for each in model.parameters() if each.requires_grad):
            raise TaskDescError("The last step left NaN weights: training has diverged. Lower the learning rate.")
        if args.load_best_model_at_end and args.should_save:
            best = trainer.state.best_global_step
            kept = f"of step {best:,}, which validated best" if best else "of the last step, since none was validated"
            status(f"Keeping the model {kept}.")
        model.config.use_cache = True  # Trainer turns it off, and the saved model is for inference
        if trainer.is_fsdp_enabled:  # checkpoints may be sharded, but Trainer would then save no model at all
            trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
        _save(trainer, recipe)
    if args.should_save:
        rows = _curves(trainer.state.log_history, data)
        write_rows(Path(args.output_dir, runs.CURVES), ({"run_id": run_id, **row} for row in rows))
    trainer.accelerator.wait_for_everyone()
    trainer.accelerator.free_memory()
    if trainer.is_deepspeed_enabled:
        _free_shards(trainer)
    return trainer.state.global_step


def _save(trainer: FastTrainer, recipe: Recipe) -> None:
    """Save the model through a staging folder, so that the record lists just the files that are ours."""
    folder = OutputFolder(Path(trainer.args.output_dir), "run")
    with folder.writing(MODEL_FILES, whole=True) if trainer.args.should_save else nullcontext():
        trainer.accelerator.wait_for_everyone()
        trainer.save_model(str(folder.path / STAGING), _internal_call=True)
        trainer.accelerator.wait_for_everyone()
        if trainer.args.should_save:
            (folder.path / STAGING / "README.md").unlink(missing_ok=True)  # peft's. Ours comes with the results.
            if towers(without_adapter(trainer.model)):
                locate(recipe.model).copy_processor(folder.path / STAGING)


def _free_shards(trainer: FastTrainer) -> None:
    """Free the model and its optimiser, which DeepSpeed's hooks keep alive, since scoring needs their memory."""
    for weight in trainer.model.parameters():
        weight.data, weight.ds_tensor = weight.data.new_empty(0), None
    vars(trainer.deepspeed.optimizer).clear()


@contextmanager
def _writing(folder: str) -> Iterator[None]:
    """torch, safetensors and tokenizers each have their own exception for a full disk."""
    try:
        yield
    except Exception as error:
        if not _FAILED_WRITE.search(f"{error} {error.__context__}"):
            raise
        raise TaskDescError(
            f"Cannot write to {folder}: its disk is full, or over a limit. Make room, and run the same command again."
        ) from error


def _curves(history: list[dict[str, float]], data: Data) -> list[dict[str, Any]]:
    rows = []
    for entry in history:
        if logged := {key: entry[key] for key in _LOGGED if key in entry}:
            rows.append({"step": entry["step"], "split": "train", **logged})
        for split in data.watched:
            prefix = f"eval_{split}_"
            logs = {key.removeprefix(prefix): value for key, value in entry.items() if key.startswith(prefix)}
            wanted = [*_MEASURED, *divergences_among(logs)]
            measured = {key: logs[key] for key in wanted if math.isfinite(logs.get(key, math.nan))}
            if "loss" in measured:
                rows.append({"step": entry["step"], "split": split, **measured})
    return rows
