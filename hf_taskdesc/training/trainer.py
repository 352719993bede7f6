"""A Trainer for episodes: the answer loss, the task-prediction loss, and query accuracy while training."""

import json
import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional
from torch.utils.data import SequentialSampler
from transformers.trainer_utils import get_last_checkpoint

from data_builders.errors import TaskDescError
from hf_taskdesc.data import EpisodeStream
from hf_taskdesc.encoding.base import Encoding
from hf_taskdesc.encoding.choose import encoding_for
from hf_taskdesc.models.memory import keep_freed_memory
from hf_taskdesc.models.pretrained import takes_logits_to_keep
from hf_taskdesc.models.shortcut import has_shortcut, scored_logits
from hf_taskdesc.settings import PromptSettings
from hf_taskdesc.training.collate import collate
from hf_taskdesc.training.config import TaskDescConfig
from hf_taskdesc.training.lean import LeanTrainer
from hf_taskdesc.training.muon import build_muon
from hf_taskdesc.training.validation import IGNORE, holds_episodes, query_accuracy, token_accuracy

_UNLOGGED = "unlogged_losses.json"  # in a checkpoint: the sums since the last log
_GPU_CHECK_STEPS = 100  # looking at the loss makes a GPU wait


class TaskDescTrainer(LeanTrainer):
    """Takes `Trainer`'s arguments. The datasets hold episodes, and `processing_class` is the tokenizer.

    It logs `answer_loss` and `task_loss` beside `loss`, and evaluation adds `accuracy`, measured as in a finished
    run, and `token_accuracy`: the share of queries whose answer is the likeliest token at each of its positions.
    """

    loss_is_scaled_for_ga = True
    _shortcut = False

    def __init__(
        self,
        model: Any = None,
        args: TaskDescConfig | None = None,
        *,
        processing_class: Any,
        encoding: Encoding | None = None,
        **kwargs: Any,
    ) -> None:
        args = args or TaskDescConfig()
        if not isinstance(args, TaskDescConfig):
            raise TaskDescError(f"TaskDescTrainer takes a TaskDescConfig as args, not {type(args).__name__}.")
        if isinstance(model, str) or (model is None and not kwargs.get("model_init")):
            raise TaskDescError("TaskDescTrainer takes a loaded model, or a model_init that returns one.")
        kwargs.setdefault("compute_metrics", token_accuracy)
        super().__init__(model, args, processing_class=processing_class, **kwargs)
        self.encoding = encoding or encoding_for(processing_class, self.model.config, PromptSettings())
        self.encoding.is_trained_on = True
        if "data_collator" not in kwargs:
            options = {"task_label": args.task_prediction, "all_tokens": args.loss_on_all_tokens}
            self.data_collator = partial(collate, encoding=self.encoding, **options)
        self._takes_positions = takes_logits_to_keep(self.model)
        # Sums since the last log: answer loss, task loss, prompts that lost examples, and the whole loss.
        self._logged, self._logged_steps = torch.zeros(4, device=args.device), 0
        self._evaluated = torch.zeros(4, dtype=torch.float64)  # the two losses' sums, and their counts of tokens

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if self.args.device.type == "cpu":
            keep_freed_memory()
        options = ("activation_checkpointing", "neftune_noise_alpha", "bf16", "fp16", "torch_compile")
        is_plain = not self.model_init and not any(getattr(self.args, option) for option in options)
        self._shortcut = is_plain and has_shortcut(self.model)
        self._restore_unlogged(resume_from_checkpoint)
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> tuple[list[Any], Any]:
        """Each loss is a mean over its own tokens, so each needs its own count over all micro-batches and ranks."""
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        counts = torch.zeros(2, dtype=torch.long, device=device)
        for batch in batches:
            counts += batch["in_loss"].sum(dim=(0, 1)).to(device)
            if "dropped_examples" in batch:
                self._logged[2] += batch["dropped_examples"].count_nonzero().to(device)
        self._logged_steps += bool(batches)
        return batches, self.accelerator.reduce(counts, "sum") if self.accelerator.num_processes > 1 else counts

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> torch.Tensor:
        loss = super().training_step(model, inputs, num_items_in_batch)
        self._logged[3] += loss  # Trainer's own sum is lost on resuming
        return loss

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self._shortcut and model is self.model and not return_outputs:
            logits = scored_logits(model, inputs["input_ids"], inputs["positions"])
        else:
            outputs = self._forward(model, inputs)
            logits = outputs.logits
        sums, in_loss = _summed_losses(logits, inputs).sum(dim=0), inputs["in_loss"].flatten(0, 1)
        if num_items_in_batch is None:
            parts = sums / in_loss.sum(dim=0).clamp(min=1)
        else:
            # Gradients are averaged over ranks, while these parts should add up.
            parts = sums / num_items_in_batch.clamp(min=1) * self.accelerator.num_processes
            self._logged[:2] += parts.detach()
        loss = parts[0] + self.args.task_loss_weight * parts[1]
        if loss.is_cpu or self.state.global_step % _GPU_CHECK_STEPS == 0:
            self._check_finite(loss.item(), self.state.global_step + 1)
        return (loss, outputs) if return_outputs else loss

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Trainer's loss is a mean of batches' means, which depends on the batch size and the number of ranks."""
        self._evaluated.zero_()
        output = super().evaluation_loop(dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        if type(self).compute_loss is TaskDescTrainer.compute_loss:  # a subclass's loss may have other terms
            answer, task = (self._evaluated[:2] / self._evaluated[2:].clamp(min=1)).tolist()
            output.metrics[f"{metric_key_prefix}_loss"] = answer + self.args.task_loss_weight * task
        by_tokens = output.metrics.get(f"{metric_key_prefix}_token_accuracy")
        if by_tokens is not None and (accuracy := self._accuracy(dataloader.dataset, by_tokens)) is not None:
            output.metrics[f"{metric_key_prefix}_accuracy"] = accuracy
        return output

    def _accuracy(self, dataset: Any, by_tokens: float) -> float | None:
        if not holds_episodes(dataset):  # a user's own collator may read anything, which has no other measure
            return by_tokens
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:
            # Ranks that share out the weights cannot decode replies of different lengths.
            return by_tokens if self.args.metric_for_best_model in ("accuracy", "eval_accuracy") else None
        with self._uncompiled():
            return query_accuracy(self.model, self.encoding, dataset, self.args)

    def prediction_step(
        self, model: Any, inputs: dict[str, Any], prediction_loss_only: bool, *_: Any, **__: Any
    ) -> Any:
        """Token ids in place of logits, which would otherwise be kept for the whole evaluation set."""
        inputs = self._prepare_inputs(inputs)
        # A compiled model would be compiled again for each shape of batch here.
        with torch.no_grad(), self.compute_loss_context_manager(), self._uncompiled():
            loss, outputs = self.compute_loss(model, inputs, return_outputs=True)
        by_row = torch.cat([_summed_losses(outputs.logits, inputs), inputs["in_loss"].sum(dim=1)], dim=1)
        self._evaluated += self.accelerator.gather_for_metrics(by_row).sum(dim=0).cpu()  # without repeated rows
        if prediction_loss_only:
            return loss, None, None
        token_ids = outputs.logits.argmax(dim=-1), inputs["targets"]
        return loss, *(each.masked_fill(~inputs["is_query"], IGNORE) for each in token_ids)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs or "train_loss" in logs:  # the second is the summary at the end
            answer, task, shortened, loss = self.accelerator.reduce(self._logged, "mean").tolist()
            answer, task, loss = (total / max(self._logged_steps, 1) for total in (answer, task, loss))
            self._logged.zero_()
            self._logged_steps = 0
            self._check_finite(answer + task, self.state.global_step)
            if shortened:
                logs["n_shortened"] = round(shortened * self.accelerator.num_processes)
            if "loss" in logs:
                logs |= {"loss": loss, "answer_loss": answer} | (
                    {"task_loss": task} if self.args.task_prediction else {}
                )
        super().log(logs, start_time)

    def _forward(self, model: Any, inputs: dict[str, Any]) -> Any:
        """With logits at the scored positions only."""
        input_ids, positions = inputs["input_ids"], inputs["positions"]
        if self._takes_positions:
            return model(input_ids=input_ids, logits_to_keep=positions, use_cache=False)
        outputs = model(input_ids=input_ids, use_cache=False)
        outputs["logits"] = outputs.logits.take_along_dim(positions[..., None], dim=1)
        return outputs

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        super()._save_checkpoint(model, trial)
        sums = self.accelerator.reduce(self._logged, "mean").tolist()
        if self.args.should_save:
            folder = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
            (folder / _UNLOGGED).write_text(json.dumps({"sums": sums, "steps": self._logged_steps}))

    def _restore_unlogged(self, checkpoint: Any) -> None:
        """So that the first loss logged after resuming is that of an unbroken run."""
        if checkpoint is True and Path(self.args.output_dir).is_dir():
            checkpoint = get_last_checkpoint(self.args.output_dir)
        if checkpoint and (path := Path(str(checkpoint), _UNLOGGED)).exists():
            stored = json.loads(path.read_text())
            self._logged, self._logged_steps = torch.tensor(stored["sums"], device=self.args.device), stored["steps"]

    def _uncompiled(self) -> Any:
        return torch.compiler.set_stance("force_eager") if self.args.torch_compile else nullcontext()

    def _check_finite(self, loss: float, step: int) -> None:
        if not math.isfinite(loss):
            raise TaskDescError(
                f"The loss is {'NaN' if math.isnan(loss) else 'infinite'} at step {step}: training has diverged. "
                "Lower the learning rate, add warmup_steps or max_grad_norm, or use bf16 for fp16."
            )

    def create_optimizer(self, model: Any = None) -> Any:
        if self.args.optim == "muon" and getattr(self, "optimizer", None) is None:
            if self.is_fsdp_enabled or self.is_deepspeed_enabled:
                raise TaskDescError("Muon needs whole matrices, so it does not work with FSDP or DeepSpeed.")
            self.optimizer = build_muon(self.model, self.args, self.get_decay_parameter_names(self.model))
        return super().create_optimizer(model)

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # Resumed from its last step in the middle of an epoch, Trainer would take one step more.
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*args, **kwargs)

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        if isinstance(self.train_dataset, EpisodeStream):
            return SequentialSampler(self.train_dataset)
        return super()._get_train_sampler(train_dataset)


def _summed_losses(logits: torch.Tensor, inputs: dict[str, Any]) -> torch.Tensor:
    """[row, 2]: the sums of the answers' and of the task label's cross-entropy."""
    losses = functional.cross_entropy(logits.float().flatten(0, 1), inputs["targets"].flatten(), reduction="none")
    return (losses.view_as(inputs["targets"])[..., None] * inputs["in_loss"]).sum(dim=1)
