"""Run a model on a packed row, and keep its attention on a fused kernel.

Only attention looks at other tokens, so only it is given the rows again. It then costs no more than for the padded
batch, whereas a mask over the packed row would cost the square of that row's length.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig, PreTrainedModel
from transformers.integrations.sdpa_attention import repeat_kv, sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.utils import ModelOutput

from hf_taskdesc.training.collate import Batch
from hf_taskdesc.training.packing import Pack

_NAME = "taskdesc_packed"  # in transformers' registries
_NO_MASK = (1, 1, 1, 1)  # given four dimensions, transformers builds no mask
_SHORT_ROW = 512  # tokens. The attention weights of a longer row take too much memory to keep.


@contextmanager
def packed_attention(config: PreTrainedConfig) -> Iterator[None]:
    """Let a model take packed rows too. This must span the backward pass, where checkpointed layers run again."""
    before, config._attn_implementation = config._attn_implementation, _NAME
    try:
        yield
    finally:
        config._attn_implementation = before


def lacks_flash(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether this is a GPU on which torch's one fused kernel for grouped queries cannot run."""
    return device.type == "cuda" and (dtype == torch.float32 or torch.cuda.get_device_capability(device) < (8, 0))


@contextmanager
def repeated_keys() -> Iterator[None]:
    """Give each query head its own keys, so that torch takes another fused kernel and keeps no attention weights."""

    def attend(
        module: Any, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, *more: Any, **options: Any
    ) -> Any:
        key, value = (repeat_kv(each, query.shape[1] // each.shape[1]) for each in (key, value))
        ungrouped = SimpleNamespace(is_causal=getattr(module, "is_causal", True))
        return sdpa_attention_forward(ungrouped, query, key, value, *more, **options)

    ALL_ATTENTION_FUNCTIONS["sdpa"] = attend
    try:
        yield
    finally:
        del ALL_ATTENTION_FUNCTIONS["sdpa"]


def takes_packs(config: PreTrainedConfig) -> bool:
    """Return whether the model is inside `packed_attention`."""
    return config._attn_implementation == _NAME


def packed_outputs(model: PreTrainedModel, row: Batch, pack: Pack) -> ModelOutput:
    """Run the model on a packed row, and return its outputs with logits at the scored positions only."""
    return model(
        input_ids=row["input_ids"],
        position_ids=row["position_ids"],
        attention_mask=row["input_ids"].new_ones(_NO_MASK),
        logits_to_keep=row["positions"][0],
        use_cache=False,
        pack=pack,
    )


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    pack: Pack | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Attend within each row: [1, head, packed token, width] → [1, packed token, head, width]."""
    sdpa = ALL_ATTENTION_FUNCTIONS["sdpa"]
    if pack is None:
        if attention_mask is not None and attention_mask.shape == _NO_MASK and query.shape[2] > 1:
            raise RuntimeError("The model did not pass the pack on to its attention, which would read across rows.")
        return sdpa(module, query, key, value, attention_mask, **options)
    # RoPE leaves queries and keys in float32, and autocast would convert them only once they have been copied.
    query, key, value = (states[0].transpose(0, 1).to(value.dtype) for states in (query, key, value))
    if query.is_cpu and max(pack.lengths) <= _SHORT_ROW and not options.get("dropout"):
        return _row_by_row(query, key, value, pack, options["scaling"])[None], None
    rows = (states.index_select(0, pack.places.flatten()) for states in (query, key, value))
    rows = (states.unflatten(0, pack.places.shape).transpose(1, 2) for states in rows)
    attended, _ = sdpa(module, *rows, None, **options)
    return attended.flatten(0, 1).index_select(0, pack.sources)[None], None


def _row_by_row(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, pack: Pack, scaling: float
) -> torch.Tensor:
    """Attend with plain products, which a CPU does faster than torch's fused kernel. All are [token, head, width]."""
    key_heads, longest = key.shape[1], max(pack.lengths)
    future = query.new_full((longest, longest), -torch.inf).triu(1)
    places = torch.cat([row[:length] for row, length in zip(pack.places, pack.lengths, strict=True)])
    by_row = zip(
        (query * scaling).split(pack.own_lengths),
        key.index_select(0, places).split(pack.lengths),
        value.index_select(0, places).split(pack.lengths),
        strict=True,
    )
    attended = []
    for queries, keys, values in by_row:
        own, length = len(queries), len(keys)
        if not own:  # an earlier row holds all of this one
            continue
        # The heads that share a key head are stacked, so that keys and values need no copies.
        scores = queries.transpose(0, 1).reshape(key_heads, -1, queries.shape[-1]) @ keys.permute(1, 2, 0)
        scores = scores.view(-1, own, length) + future[length - own : length, :length]
        mixed = scores.softmax(dim=-1).view(key_heads, -1, length) @ values.transpose(0, 1)
        attended.append(mixed.view(-1, own, values.shape[-1]).transpose(0, 1))
    return torch.cat(attended)


AttentionInterface.register(_NAME, _attend)
AttentionMaskInterface.register(_NAME, sdpa_mask)
