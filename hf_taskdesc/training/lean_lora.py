"""Run LoRA's layers in mixed precision with fewer copies, and keep less of them for the backward pass.

peft converts a layer's inputs to the adapter's float32, autocast converts them back for each product, and the update
is scaled and added at the layer's full width. Outside a training pass, the layers run their own code.
"""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from hf_taskdesc.models.adapters import without_adapter
from hf_taskdesc.predictors.exactness import GATED_ARCHITECTURES, is_as_reviewed

if TYPE_CHECKING:
    from peft.tuners.lora import Linear

# peft's layer → its base layer, and the checksum of its `forward`. They are named, since bitsandbytes may be missing.
_REPLACED = {
    "peft.tuners.lora.layer.Linear": ("torch.nn.modules.linear.Linear", 0x76CBCC19),
    "peft.tuners.lora.bnb.Linear4bit": ("bitsandbytes.nn.modules.Linear4bit", 0xC4CCC3BB),
}
_SPARSE = 0.2  # the most dropout whose places take less memory than a mask


@contextmanager
def lean_lora(model: PreTrainedModel, layers: Collection["Linear"]) -> Iterator[None]:
    """Give these plain LoRA layers of a model, and the blocks around them, a leaner forward pass."""
    base = without_adapter(model)
    blocks = base.model.layers if base.config.model_type in GATED_ARCHITECTURES else ()
    with ExitStack() as changes:
        for block in blocks:
            if block.self_attn.q_proj in layers:
                changes.enter_context(block.self_attn.register_forward_pre_hook(_convert_once, with_kwargs=True))
            # A checkpointed block keeps nothing anyway.
            if block.mlp.down_proj in layers and is_stock(block.mlp) and not model.is_activation_checkpointing:
                changes.enter_context(with_forward(block.mlp, _mlp_forward))
        for layer in layers:
            changes.enter_context(with_forward(layer, _lora_forward))
        yield


def replaces_known_code(layers: Collection["Linear"]) -> bool:
    """Return whether peft's own forward passes are still those that `_lora_forward` stands for."""
    kinds = set(map(type, layers))
    return all(is_as_reviewed("lean LoRA layers", kind, _REPLACED[_name_of(kind)][1]) for kind in kinds)


@contextmanager
def with_forward(module: torch.nn.Module, forward: Callable[..., torch.Tensor]) -> Iterator[None]:
    """Have this one module run `forward`, which is given the module first."""
    module.forward = partial(forward, module)
    try:
        yield
    finally:
        del module.forward


def is_stock(module: torch.nn.Module) -> bool:
    """Return whether a module runs just its class's `forward`, with no hook or replacement."""
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def is_plain_lora(layer: Any) -> bool:
    """Return whether this is a linear layer, whole or in 4 bits, with one update of the form B A and nothing else."""
    return (
        _name_of(type(layer)) in _REPLACED
        and _name_of(type(layer.base_layer)) == _REPLACED[_name_of(type(layer))][0]
        and type(layer.base_layer.weight).__name__ in ("Parameter", "Params4bit")
        and len(layer.lora_B) == 1
        and not (layer.lora_variant or any(layer.lora_bias.values()))
        and all(map(is_stock, [layer, layer.base_layer, *layer.lora_B.values()]))
    )


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _lora_forward(layer: "Linear", inputs: torch.Tensor, **options: Any) -> torch.Tensor:
    if options or not _is_training(layer, inputs):
        return type(layer).forward(layer, inputs, **options)
    tokens = _converted(inputs).flatten(0, -2)
    return _updated(layer, tokens, _reduced(layer, tokens)).unflatten(0, inputs.shape[:-1])


def _mlp_forward(mlp: Any, inputs: torch.Tensor) -> torch.Tensor:
    """Keep two of a gated layer's four wide tensors, from which the backward pass computes the others again."""
    if not _is_training(mlp.down_proj, inputs):
        return type(mlp).forward(mlp, inputs)

    def gated(gate: torch.Tensor, up: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = _converted(mlp.act_fn(gate) * up)
        return hidden, _reduced(mlp.down_proj, hidden)

    tokens = _converted(inputs).flatten(0, -2)
    hidden, reduced = checkpoint(gated, mlp.gate_proj(tokens), mlp.up_proj(tokens), use_reentrant=False)
    return _updated(mlp.down_proj, hidden, reduced).unflatten(0, inputs.shape[:-1])


def _convert_once(attention: torch.nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    """Let the queries, keys and values share one copy of their inputs."""
    states = kwargs.get("hidden_states")
    if states is not None and _is_training(attention.q_proj, states):
        kwargs = kwargs | {"hidden_states": _converted(states)}
    return args, kwargs


def _reduced(layer: "Linear", tokens: torch.Tensor) -> torch.Tensor:
    (name,) = layer.active_adapters
    dropout, reduce = layer.lora_dropout[name], layer.lora_A[name]
    if not (tokens.is_cpu and type(dropout) is torch.nn.Dropout and dropout.training and 0 < dropout.p <= _SPARSE):
        return reduce(dropout(tokens))
    # A CPU draws numbers slowly, so only the dropped places are drawn. So many draws hit each place with chance p.
    places = torch.randint(tokens.numel(), [round(-tokens.numel() * math.log1p(-dropout.p))])
    return reduce(tokens.flatten().index_fill(0, places, 0).view_as(tokens)) / (1 - dropout.p)


def _updated(layer: "Linear", tokens: torch.Tensor, reduced: torch.Tensor) -> torch.Tensor:
    """Return the base layer's outputs, with the update scaled and added inside its own product."""
    (name,) = layer.active_adapters
    outputs = layer.base_layer(tokens)
    add = outputs.addmm_ if type(layer.base_layer) is torch.nn.Linear else outputs.addmm  # bitsandbytes returns a view
    return add(reduced, _converted(layer.lora_B[name].weight).T, alpha=layer.scaling[name])


def _is_training(layer: Any, inputs: torch.Tensor) -> bool:
    """Return whether this pass trains the layer's one adapter under autocast."""
    is_active = layer.active_adapters == list(layer.lora_B) and len(layer.lora_B) == 1
    is_on = is_active and not (layer.disable_adapters or layer.merged)
    return is_on and layer.training and torch.is_autocast_enabled(inputs.device.type)


def _converted(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.get_autocast_dtype(tensor.device.type))
