"""The trainer that recipes use: `TaskDescTrainer`'s updates, sooner. It matters for small decoders on a CPU.

It overrides private methods of `Trainer`. `tests/test_fast_path.py` fails if one is no longer called.
"""

import ctypes
import platform
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from transformers import PreTrainedModel, Trainer
from transformers.modeling_outputs import CausalLMOutput
from transformers.trainer_utils import TrainOutput
from transformers.utils import ModelOutput

from hf_taskdesc.training.collate import Batch
from hf_taskdesc.training.shortcut import has_shortcut, scored_logits
from hf_taskdesc.training.trainer import TaskDescTrainer

_PLAIN_OPTIMISERS = ("muon", "adamw_torch", "adamw_torch_fused")
_NEED_FORWARD = ("activation_checkpointing", "neftune_noise_alpha", "fp16")
_SMALL_MODEL = 2_000_000  # weights
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # options of glibc's mallopt


def keep_freed_memory() -> None:
    """glibc hands a step's tensors back to the system, and faulting them in again takes a fifth of a small step.

    Keeping them can double a run's peak memory, so it is for small models alone.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_M_TRIM_THRESHOLD, 1 << 28), (_M_MMAP_THRESHOLD, 1 << 25)):
            ctypes.CDLL(None).mallopt(option, size)


class _LeanSteps(Trainer):
    """Trainer walks over all of a model's modules several times a step, which takes a tenth of a small model's.

    These make the same updates without that, and fall back to Trainer's code wherever it has more to do.
    """

    def training_step(
        self, model: PreTrainedModel, inputs: Batch, num_items_in_batch: torch.Tensor | None = None
    ) -> torch.Tensor:
        if not (self._is_plain and self.model.training):
            return super().training_step(model, inputs, num_items_in_batch)
        loss = self.compute_loss(model, self._prepare_inputs(inputs), num_items_in_batch=num_items_in_batch)
        self.accelerator.backward(loss)
        return loss.detach()

    def floating_point_ops(self, inputs: Batch) -> int:
        return 6 * inputs["input_ids"].numel() * self._parameter_count

    def _clip_grad_norm(self, model: PreTrainedModel) -> torch.Tensor:
        if not self._is_plain:
            return super()._clip_grad_norm(model)
        return torch.nn.utils.clip_grad_norm_(self._weights, self.args.max_grad_norm)

    def _get_grad_norm(self, model: PreTrainedModel, grad_norm: torch.Tensor | None = None) -> torch.Tensor | None:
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


class FastTrainer(TaskDescTrainer, _LeanSteps):
    """With lean steps, GPT-2's shortcut and glibc's allocator setting. It trains one model, once."""

    _has_shortcut = False

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        if self.args.device.type == "cpu" and self.model.num_parameters() <= _SMALL_MODEL:
            keep_freed_memory()
        self._has_shortcut = has_shortcut(self.model) and not any(getattr(self.args, key) for key in _NEED_FORWARD)
        self.model.eval()  # the first step is then Trainer's own, which puts every module into training mode
        return super().train(*args, **kwargs)

    def scored_outputs(self, model: PreTrainedModel, inputs: Batch) -> ModelOutput:
        # Across ranks, the wrapper's own forward pass has to run.
        if not (self._has_shortcut and self.args.world_size == 1 and model.training):
            return super().scored_outputs(model, inputs)
        with self.accelerator.autocast():
            return CausalLMOutput(logits=self._shortcut(self.model, inputs["input_ids"], inputs["positions"]))

    @cached_property
    def _shortcut(self) -> Callable[..., torch.Tensor]:
        if not self.args.torch_compile:
            return scored_logits
        return torch.compile(scored_logits, backend=self.args.torch_compile_backend, mode=self.args.torch_compile_mode)
