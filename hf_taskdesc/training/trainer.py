"""A Trainer for episodes: the answer loss, the task-prediction loss, and query accuracy while training."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.utils.data import SequentialSampler
from transformers import Trainer

from data_builders.errors import TaskDescError
from hf_taskdesc.data import EpisodeStream
from hf_taskdesc.encoding.base import Encoding
from hf_taskdesc.encoding.choose import encoding_for
from hf_taskdesc.encoding.wording import Role
from hf_taskdesc.evaluation.query_accuracy.query_accuracy import QueryAccuracy
from hf_taskdesc.settings import PromptSettings
from hf_taskdesc.training.config import TaskDescConfig
from hf_taskdesc.training.muon import build_muon

IGNORE = -100


class TaskDescTrainer(Trainer):
    """Takes `Trainer`'s arguments. The datasets hold episodes, and `processing_class` is the tokenizer.

    It logs `answer_loss` and `task_loss` beside `loss`, and evaluation adds `accuracy`: the share of queries
    whose answer is the likeliest token at each of its positions.
    """

    loss_is_scaled_for_ga = True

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
        kwargs.setdefault("data_collator", partial(self.encoding.collate, task_label=args.task_prediction))
        kwargs.setdefault("compute_metrics", self._query_accuracy)
        super().__init__(model, args, processing_class=processing_class, **kwargs)
        # Sums since the last log: answer loss, task loss, steps, and prompts that lost examples.
        self._logged = torch.zeros(4, device=args.device)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> tuple[list[Any], Any]:
        """Each loss is a mean over its own tokens, so each needs its own count over all micro-batches and ranks."""
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        counts = torch.zeros(2, dtype=torch.long, device=device)
        for batch in batches:
            counts += self._targets(batch["roles"]).sum(dim=(1, 2)).to(device)
            if "dropped_examples" in batch:
                self._logged[3] += batch["dropped_examples"].count_nonzero().to(device)
        self._logged[2] += bool(batches)
        return batches, self.accelerator.reduce(counts, "sum")

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        targets = self._targets(inputs["roles"])
        scored = targets.any(dim=0)
        outputs = model(input_ids=inputs["input_ids"][:, :-1], logits_to_keep=scored, use_cache=False)
        losses = functional.cross_entropy(outputs.logits.float(), inputs["input_ids"][:, 1:][scored], reduction="none")
        sums = (losses * targets[:, scored]).sum(dim=1)
        if num_items_in_batch is None:
            parts = sums / targets.sum(dim=(1, 2)).clamp(min=1)
        else:
            # Gradients are averaged over ranks, while these parts should add up.
            parts = sums / num_items_in_batch.clamp(min=1) * self.accelerator.num_processes
            self._logged[:2] += parts.detach()
        loss = parts[0] + self.args.task_loss_weight * parts[1]
        if not loss.isfinite():
            raise TaskDescError(
                f"The loss is {'NaN' if loss.isnan() else 'infinite'} at step {self.state.global_step + 1}: training "
                "has diverged. Lower the learning rate, add warmup_steps or max_grad_norm, or use bf16 for fp16."
            )
        return (loss, outputs) if return_outputs else loss

    def prediction_step(self, model: Any, inputs: dict[str, Any], prediction_loss_only: bool, **_: Any) -> Any:
        """Token ids in place of logits, which would otherwise be kept for the whole evaluation set."""
        inputs = self._prepare_inputs(inputs)
        with torch.no_grad(), self.compute_loss_context_manager():
            loss, outputs = self.compute_loss(model, inputs, return_outputs=True)
        if prediction_loss_only:
            return loss, None, None
        expected = inputs["input_ids"][:, 1:]
        predicted = expected.masked_scatter(self._targets(inputs["roles"]).any(dim=0), outputs.logits.argmax(dim=-1))
        elsewhere = inputs["roles"][:, 1:] != Role.ANSWER
        return loss, predicted.masked_fill(elsewhere, IGNORE), expected.masked_fill(elsewhere, IGNORE)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs or "train_loss" in logs:  # the second is the summary at the end
            answer, task, steps, shortened = self.accelerator.reduce(self._logged, "sum").tolist()
            self._logged.zero_()
            if shortened:
                logs["n_shortened"] = shortened
            if "loss" in logs:
                logs |= {"answer_loss": answer / steps} | (
                    {"task_loss": task / steps} if self.args.task_prediction else {}
                )
        super().log(logs, start_time)

    def create_optimizer(self, model: Any = None) -> Any:
        if self.args.optim == "muon" and getattr(self, "optimizer", None) is None:
            if self.is_fsdp_enabled or self.is_deepspeed_enabled:
                raise TaskDescError("Muon needs whole matrices, so it does not work with FSDP or DeepSpeed.")
            self.optimizer = build_muon(self.model, self.args, self.get_decay_parameter_names(self.model))
        return super().create_optimizer(model)

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        if isinstance(self.train_dataset, EpisodeStream):
            return SequentialSampler(self.train_dataset)
        return super()._get_train_sampler(train_dataset)

    def _targets(self, roles: torch.Tensor) -> torch.Tensor:
        """[answer loss or task loss, episode, position] → whether that position's next token counts."""
        roles = roles[:, 1:]
        if self.args.loss_on_all_tokens:
            answers = (roles != Role.PAD) & (roles != Role.LABEL)
        else:
            answers = (roles == Role.EXAMPLE_ANSWER) | (roles == Role.ANSWER)
        return torch.stack([answers, roles == Role.LABEL])

    def _query_accuracy(self, evaluation: Any) -> dict[str, float]:
        predictions, references = (
            [" ".join(map(str, row[row != IGNORE])) for row in token_ids]
            for token_ids in (evaluation.predictions, evaluation.label_ids)
        )
        return QueryAccuracy(keep_in_memory=True).compute(predictions=predictions, references=references)
