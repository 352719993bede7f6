"""Evaluate on episodes from a Trainer: a loss that is a mean over all tokens, and the accuracy of a finished run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from accelerate.utils import send_to_device
from torch.nn import functional
from torch.utils.data import DataLoader
from transformers import PreTrainedModel, Trainer
from transformers.trainer_utils import EvalLoopOutput

from data_builders.episodes import Episode
from hf_taskdesc.data.dataset import EpisodeTable, InMemory
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.prompts.encoding import Encoding
from hf_taskdesc.results.distributions import Reference
from hf_taskdesc.training.collate import Batch, at_every_position, summed_losses
from hf_taskdesc.training.rows import as_rows, read_conversations
from hf_taskdesc.training.validation import IGNORE, holds_episodes, query_metrics


class Evaluating(Trainer):
    """The part of `TaskDescTrainer` that evaluates. That class sets these attributes."""

    encoding: Encoding
    _uses_our_collator: bool
    _has_our_loss: bool
    _scoring: str | None
    _evaluated = torch.zeros(2, 2, dtype=torch.float64)  # [(sum, count of tokens), (answer, task label)]
    _references: Callable[[Sequence[Episode]], Mapping[str, Reference]]

    def evaluate(self, eval_dataset: InMemory | None = None, *args: Any, **kwargs: Any) -> dict[str, float]:
        return super().evaluate(self._as_episodes(as_rows(eval_dataset)), *args, **kwargs)

    def get_test_dataloader(self, test_dataset: EpisodeTable) -> DataLoader[Batch]:
        with self._keeping_every_row():
            return super().get_test_dataloader(self._as_episodes(as_rows(test_dataset)))

    def get_eval_dataloader(self, *args: Any, **kwargs: Any) -> DataLoader[Batch]:
        with self._keeping_every_row():
            return super().get_eval_dataloader(*args, **kwargs)

    def evaluation_loop(
        self,
        dataloader: DataLoader[Batch],
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        """Evaluate with a loss that is a mean over all tokens, and add `accuracy`.

        Trainer's loss is a mean of batches' means, which depends on the batch size and the number of ranks.
        """
        self._evaluated = torch.zeros_like(self._evaluated)
        output = super().evaluation_loop(dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        if self._has_our_loss:  # a subclass's may have other terms
            sums, counts = self._evaluated
            answer, task = (sums / counts.clamp(min=1)).tolist()
            output.metrics[f"{metric_key_prefix}_loss"] = answer + self.args.task_loss_weight * task
        by_tokens = output.metrics.get(f"{metric_key_prefix}_token_accuracy")
        if by_tokens is not None:
            measured = self._query_metrics(dataloader.dataset, by_tokens)
            output.metrics.update({f"{metric_key_prefix}_{key}": value for key, value in measured.items()})
        return output

    def prediction_step(
        self, model: PreTrainedModel, inputs: Batch, prediction_loss_only: bool, *_: object, **__: object
    ) -> tuple[torch.Tensor, torch.Tensor | None, torch.Tensor | None]:
        """Return token ids, since logits would be kept for the whole evaluation set, unless a function reduces them."""
        inputs = send_to_device(inputs, self.args.device)
        gives_logits = self.preprocess_logits_for_metrics is not None and not prediction_loss_only
        if gives_logits:
            inputs = at_every_position(inputs)
        # A compiled model would be compiled again for each shape of batch here.
        with torch.no_grad(), self.compute_loss_context_manager(), self._uncompiled():
            loss, outputs = self.compute_loss(model, inputs, return_outputs=True)
        by_row = torch.stack([summed_losses(outputs.logits, inputs), inputs["in_loss"].sum(dim=1)], dim=1)
        # Without the rows that were repeated to even out the ranks.
        self._evaluated = self._evaluated + self.accelerator.gather_for_metrics(by_row).sum(dim=0).cpu()
        if prediction_loss_only:
            return loss, None, None
        if gives_logits:
            # As for any causal model, the logits at one position predict the label at the next.
            labels = inputs["targets"].masked_fill(~inputs["in_loss"].any(dim=-1), IGNORE)
            return loss, functional.pad(outputs.logits, (0, 0, 0, 1)), functional.pad(labels, (1, 0), value=IGNORE)
        elsewhere = ~inputs["is_query"]
        predicted = outputs.logits.argmax(dim=-1)
        return loss, predicted.masked_fill(elsewhere, IGNORE), inputs["targets"].masked_fill(elsewhere, IGNORE)

    @contextmanager
    def _keeping_every_row(self) -> Iterator[None]:
        """Trainer would drop held-out rows too under `dataloader_drop_last`, and perhaps all of them."""
        wanted, self.args.dataloader_drop_last = self.args.dataloader_drop_last, False
        try:
            yield
        finally:
            self.args.dataloader_drop_last = wanted

    def _as_episodes(self, dataset: Any, in_parts: bool = False) -> Any:
        return read_conversations(dataset, self.encoding, in_parts) if self._uses_our_collator else dataset

    def _query_metrics(self, dataset: Any, by_tokens: float) -> dict[str, float]:
        # A user's own collator may read anything, which has no other measure.
        if not (self._uses_our_collator or holds_episodes(dataset)):
            return {"accuracy": by_tokens}
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:
            # Ranks that share out the weights cannot decode replies of different lengths.
            return {"accuracy": by_tokens} if str(self.args.metric_for_best_model).endswith("accuracy") else {}
        predictor = LocalPredictor(self.model, self.encoding, self.args.per_device_eval_batch_size, with_logprobs=False)
        with self._uncompiled():
            return query_metrics(predictor, dataset, self.args, self._scoring, self._references)

    def _uncompiled(self) -> AbstractContextManager[object]:
        return torch.compiler.set_stance("force_eager") if self.args.torch_compile else nullcontext()
