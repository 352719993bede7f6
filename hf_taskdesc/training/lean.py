"""Trainer walks over all of a model's modules several times a step, which takes a tenth of a small model's step."""

from functools import cached_property
from typing import Any

import torch
from transformers import Trainer

_PLAIN_OPTIMISERS = ("muon", "adamw_torch", "adamw_torch_fused")


class LeanTrainer(Trainer):
    """The same updates as Trainer's. It falls back to Trainer's code wherever that has more to do."""

    def training_step(self, model: Any, inputs: dict[str, Any], num_items_in_batch: Any = None) -> torch.Tensor:
        if not (self._is_plain and self.loss_is_scaled_for_ga and self.model.training):
            return super().training_step(model, inputs, num_items_in_batch)
        loss = self.compute_loss(model, self._prepare_inputs(inputs), num_items_in_batch=num_items_in_batch)
        self.accelerator.backward(loss)
        return loss.detach()

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self.model.eval()  # the first step is then Trainer's own, which puts every module into training mode
        for name in ("_weights", "_parameter_count"):
            self.__dict__.pop(name, None)
        return super().train(*args, **kwargs)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        return 6 * inputs["input_ids"].numel() * self._parameter_count

    def _clip_grad_norm(self, model: Any) -> Any:
        if not self._is_plain:
            return super()._clip_grad_norm(model)
        return torch.nn.utils.clip_grad_norm_(self._weights, self.args.max_grad_norm)

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> Any:
        """Without clipping, the norm is only for the log."""
        if self._is_plain and self.state.logging_steps and (self.state.global_step + 1) % self.state.logging_steps:
            return grad_norm
        return super()._get_grad_norm(model, grad_norm)

    @cached_property
    def _is_plain(self) -> bool:
        args, sharded = self.args, self.is_fsdp_enabled or self.is_deepspeed_enabled
        special = args.fp16 or args.n_gpu > 1 or args.torch_empty_cache_steps or self.accelerator.parallelism_config
        return args.optim in _PLAIN_OPTIMISERS and not (sharded or special or self.accelerator.scaler)

    @cached_property
    def _weights(self) -> list[torch.Tensor]:
        return [weight for weight in self.model.parameters() if weight.requires_grad]

    @cached_property
    def _parameter_count(self) -> int:
        return self.model.num_parameters(exclude_embeddings=True)
