"""Make a small decoder's updates sooner on a CPU, in the trainer that recipes use."""

import ctypes
import platform
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput
from transformers.trainer_utils import TrainOutput
from transformers.utils import ModelOutput

from hf_taskdesc.training.collate import Batch
from hf_taskdesc.training.trainer import TaskDescTrainer

_NEED_FORWARD = ("activation_checkpointing", "neftune_noise_alpha", "fp16", "debug")
_SMALL_MODEL = 2_000_000  # weights
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # options of glibc's mallopt

_VECTOR = 32  # torch's softmax in bfloat16 is up to eight times slower on rows that are no multiple of this


def keep_freed_memory() -> None:
    """Stop glibc from handing a step's tensors back to the system. Faulting them in takes a fifth of a small step.

    Keeping them can double a run's peak memory, so it is for small models alone.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in ((_M_TRIM_THRESHOLD, 1 << 28), (_M_MMAP_THRESHOLD, 1 << 25)):
            ctypes.CDLL(None).mallopt(option, size)


class FastTrainer(TaskDescTrainer):
    """A trainer with GPT-2's shortcut and glibc's allocator setting. It trains one model, once."""

    _suits_shortcut = False

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        if self.args.device.type == "cpu" and self.model.num_parameters() <= _SMALL_MODEL:
            keep_freed_memory()
        self._suits_shortcut = has_shortcut(self.model) and not any(getattr(self.args, key) for key in _NEED_FORWARD)
        return super().train(*args, **kwargs)

    def scored_outputs(self, model: PreTrainedModel, inputs: Batch) -> ModelOutput:
        # Across ranks, the wrapper's own forward pass has to run.
        if not (self._suits_shortcut and self.args.world_size == 1 and self._shortcut_agrees):
            return super().scored_outputs(model, inputs)
        with self.accelerator.autocast():
            return CausalLMOutput(logits=self._shortcut(self.model, inputs["input_ids"], inputs["positions"]))

    @cached_property
    def _shortcut_agrees(self) -> bool:
        return self.fast_paths.agrees(
            "GPT-2's shortcut", lambda model, rows: scored_logits(model, rows["input_ids"], rows["positions"])
        )

    @cached_property
    def _shortcut(self) -> Callable[..., torch.Tensor]:
        if not self.args.torch_compile:
            return scored_logits
        return torch.compile(scored_logits, backend=self.args.torch_compile_backend, mode=self.args.torch_compile_mode)


def has_shortcut(model: PreTrainedModel) -> bool:
    """Return whether this is a plain GPT-2 on a CPU, with nothing added that `scored_logits` would pass by."""
    if type(model).__name__ != "GPT2LMHeadModel" or model.device.type != "cpu" or model.is_activation_checkpointing:
        return False
    config, modules = model.config, list(model.modules())
    stock = all(type(module).__module__.startswith(("torch.nn", "transformers.")) for module in modules)
    dropout = any(module.p for module in modules if isinstance(module, torch.nn.Dropout))
    hooked = any(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module) for module in modules)
    return stock and not (dropout or hooked or config.reorder_and_upcast_attn)


def scored_logits(model: PreTrainedModel, input_ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Compute a GPT-2's logits at some positions: [row, token] and [row, scored] → [row, scored, vocabulary].

    They equal those of its own forward pass. The last block computes keys and values everywhere, but all else only
    where it is scored.
    """
    body, (rows, length), width = model.transformer, input_ids.shape, model.config.n_embd

    def heads(states: torch.Tensor, bias: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        return (
            torch.addmm(bias, states, weight).view(rows, len(states) // rows, model.config.n_head, -1).transpose(1, 2)
        )

    hidden = (body.wte(input_ids) + body.wpe.weight[:length]).view(-1, width)
    # Left to itself, autocast would convert the same states once for each product.
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else hidden.dtype
    padding = -length % _VECTOR if dtype == torch.bfloat16 else 0  # further keys, which lie in every token's future
    mask = torch.full((length, length + padding), -torch.inf, dtype=dtype).triu(1)
    for block in body.h:
        normed, attention = block.ln_1(hidden).to(dtype), block.attn
        on_queries, *others = zip(
            attention.c_attn.bias.split(width), attention.c_attn.weight.split(width, 1), strict=True
        )
        keys, values = (functional.pad(heads(normed, *each), (0, 0, 0, padding)) for each in others)
        if block is body.h[-1]:
            kept = (positions + length * torch.arange(rows)[:, None]).flatten()
            hidden, normed, mask = hidden.index_select(0, kept), normed.index_select(0, kept), mask[positions][:, None]
        scores = heads(normed, *on_queries).mul(attention.scaling) @ keys.mT
        scores += mask
        hidden = hidden + attention.c_proj((scores.softmax(dim=-1) @ values).transpose(1, 2).reshape(-1, width))
        hidden = hidden + block.mlp(block.ln_2(hidden))
    return model.lm_head(body.ln_f(hidden)).unflatten(0, (rows, -1))
