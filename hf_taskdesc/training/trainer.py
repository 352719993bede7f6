"""A Trainer for episodes: the answer loss, the task-prediction loss, and query accuracy while training."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.utils.data import SequentialSampler

from data_builders.errors import TaskDescError
from hf_taskdesc.data import EpisodeStream
from hf_taskdesc.encoding.base import Encoding
from hf_taskdesc.encoding.choose import encoding_for
from hf_taskdesc.models.memory import keep_freed_memory
from hf_taskdesc.models.shortcut import has_shortcut, scored_logits
from hf_taskdesc.settings import PromptSettings
from hf_taskdesc.training.collate import collate
from hf_taskdesc.training.config import TaskDescConfig
from hf_taskdesc.training.lean import LeanTrainer
from hf_taskdesc.training.muon import build_muon

IGNORE = -100
_GPU_CHECK_STEPS = 100  # looking at the loss makes a GPU wait


class TaskDescTrainer(LeanTrainer):
    """Takes `Trainer`'s arguments. The datasets hold episodes, and `processing_class` is the tokenizer.

    It logs `answer_loss` and `task_loss` beside `loss`, and evaluation adds `accuracy`: the share of queries
    whose answer is the likeliest token at each of its positions.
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
        self.encoding = encoding or encoding_for(processing_class, model.config, PromptSettings())
        options = {"task_label": args.task_prediction, "all_tokens": args.loss_on_all_tokens}
        kwargs.setdefault("data_collator", partial(collate, encoding=self.encoding, **options))
        kwargs.setdefault("compute_metrics", self._query_accuracy)
        super().__init__(model, args, processing_class=processing_class, **kwargs)
        # Sums since the last log: answer loss, task loss, and prompts that lost examples.
        self._logged, self._logged_steps = torch.zeros(3, device=args.device), 0

    def train(self, *args: Any, **kwargs: Any) -> Any:
        if self.args.device.type == "cpu":
            keep_freed_memory()
        options = ("activation_checkpointing", "neftune_noise_alpha", "bf16", "fp16", "torch_compile")
        self._shortcut = not any(getattr(self.args, option) for option in options) and has_shortcut(self.model)
        return super().train(*args, **kwargs)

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

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self._shortcut and model is self.model and not return_outputs:
            logits = scored_logits(model, inputs["input_ids"], inputs["positions"])
        else:
            outputs = model(input_ids=inputs["input_ids"], logits_to_keep=inputs["positions"], use_cache=False)
            logits = outputs.logits
        logits, in_loss = logits.float().flatten(0, 1), inputs["in_loss"].flatten(0, 1)
        losses = functional.cross_entropy(logits, inputs["targets"].flatten(), reduction="none")
        sums = (losses[:, None] * in_loss).sum(dim=0)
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

    def prediction_step(self, model: Any, inputs: dict[str, Any], prediction_loss_only: bool, **_: Any) -> Any:
        """Token ids in place of logits, which would otherwise be kept for the whole evaluation set."""
        inputs = self._prepare_inputs(inputs)
        # A compiled model would be compiled again for each shape of batch here.
        with torch.no_grad(), self.compute_loss_context_manager(), self._uncompiled():
            loss, outputs = self.compute_loss(model, inputs, return_outputs=True)
        if prediction_loss_only:
            return loss, None, None
        token_ids = outputs.logits.argmax(dim=-1), inputs["targets"]
        return loss, *(each.masked_fill(~inputs["is_query"], IGNORE) for each in token_ids)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs or "train_loss" in logs:  # the second is the summary at the end
            *sums, shortened = self.accelerator.reduce(self._logged, "mean").tolist()
            answer, task = (total / max(self._logged_steps, 1) for total in sums)
            self._logged.zero_()
            self._logged_steps = 0
            self._check_finite(answer + task, self.state.global_step)
            if shortened:
                logs["n_shortened"] = round(shortened * self.accelerator.num_processes)
            if "loss" in logs:
                logs |= {"answer_loss": answer} | ({"task_loss": task} if self.args.task_prediction else {})
        super().log(logs, start_time)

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

    def _query_accuracy(self, evaluation: Any) -> dict[str, float]:
        from hf_taskdesc.evaluation.query_accuracy.query_accuracy import QueryAccuracy  # `evaluate` is slow to import

        predictions, references = (
            [" ".join(map(str, row[row != IGNORE])) for row in token_ids]
            for token_ids in (evaluation.predictions, evaluation.label_ids)
        )
        return QueryAccuracy(keep_in_memory=True).compute(predictions=predictions, references=references)
