"""Keeping a model's look-back heads as they are, under any optimiser."""

from functools import partial

import torch
from torch.utils.hooks import RemovableHandle
from transformers import PreTrainedModel, TrainerCallback

from data_builders.errors import TaskDescError
from hf_taskdesc.models import look_back
from hf_taskdesc.models.memory import is_sharded
from hf_taskdesc.models.pretrained import without_adapter


class FreezeLookBack(TrainerCallback):
    """The heads are only parts of their tensors, so `requires_grad` cannot freeze them.

    Their gradients are dropped before clipping, and their values are put back after each step's weight decay.
    """

    def __init__(self) -> None:
        self._kept: list[tuple[torch.Tensor, slice, torch.Tensor]] = []
        self._hooks: list[RemovableHandle] = []

    def on_train_begin(self, *_: object, model: PreTrainedModel, **__: object) -> None:
        self.on_train_end()  # of a training that was interrupted
        if not look_back.heads_of(getattr(model, "config", None)):
            return
        if is_sharded():
            raise TaskDescError("look_back_heads need whole tensors, so they do not work with FSDP or DeepSpeed.")
        for weight, part in look_back.fixed_parts(without_adapter(model)):
            if weight.requires_grad:
                self._kept.append((weight, part, weight.detach()[..., part].clone()))
                self._hooks.append(weight.register_hook(partial(_without, part)))

    @torch.no_grad()
    def on_optimizer_step(self, *_: object, **__: object) -> None:
        for weight, part, values in self._kept:
            weight[..., part] = values

    def on_train_end(self, *_: object, **__: object) -> None:
        for hook in self._hooks:
            hook.remove()
        self._kept, self._hooks = [], []


def _without(part: slice, gradient: torch.Tensor) -> torch.Tensor:
    gradient = gradient.clone()
    gradient[..., part] = 0
    return gradient
