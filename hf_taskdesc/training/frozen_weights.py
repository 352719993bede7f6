"""Hold frozen float32 weights in bfloat16 while an adapter trains, where that loses nothing.

Autocast would convert each of them at every pass, and keep the copy beside it until the backward pass. A model that
was published in bfloat16 has no further digits, so the results are the same, and so are the weights afterwards.
"""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch.nn import functional
from transformers import PreTrainedModel

from hf_taskdesc.training.lean_lora import is_plain_lora, is_stock, with_forward

Layer = torch.nn.Linear | torch.nn.Embedding


def narrowable_layers(model: PreTrainedModel) -> list[Layer]:
    """Return the linear layers and embeddings whose weight bfloat16 holds exactly, and that nothing else reads."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    layers, read_elsewhere = [], set[torch.Tensor]()
    for module in model.modules():
        if type(module) in _FORWARDS and is_stock(module):
            layers.append(module)
        else:  # DoRA, for one, computes with its base layer's weight
            is_other_adapter = isinstance(module, BaseTunerLayer) and not is_plain_lora(module)
            read_elsewhere.update(module.parameters(recurse=is_other_adapter))
    return [layer for layer in layers if layer.weight not in read_elsewhere and _is_narrowable(layer.weight)]


@contextmanager
def in_bfloat16(layers: list[Layer]) -> Iterator[None]:
    """Hold these layers' weights in bfloat16. Their outputs keep their values and their type."""
    with ExitStack() as changes:
        for layer in layers:
            changes.callback(_convert, layer.weight, torch.float32)
            _convert(layer.weight, torch.bfloat16)
            changes.enter_context(with_forward(layer, _FORWARDS[type(layer)]))
        _release_freed_memory()
        yield
        _release_freed_memory()


def _is_narrowable(weight: torch.Tensor) -> bool:
    is_frozen = type(weight) is torch.nn.Parameter and not weight.requires_grad
    return is_frozen and weight.dtype == torch.float32 and torch.equal(weight.bfloat16(), weight)


def _convert(weight: torch.Tensor, dtype: torch.dtype) -> None:
    weight.data = weight.data.to(dtype)


def _release_freed_memory() -> None:
    """Weights are loaded by other threads, whose freed memory glibc would neither hand back nor use for this one."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _linear(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    is_mixed = torch.is_autocast_enabled(inputs.device.type)  # it is not when a callback calls `generate`
    return functional.linear(inputs, layer.weight if is_mixed else layer.weight.float(), layer.bias)


def _embedding(layer: torch.nn.Embedding, input_ids: torch.Tensor) -> torch.Tensor:
    return torch.nn.Embedding.forward(layer, input_ids).float()


_FORWARDS: dict[type, Callable[..., torch.Tensor]] = {torch.nn.Linear: _linear, torch.nn.Embedding: _embedding}
