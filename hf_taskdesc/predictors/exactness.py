"""Say where the fast paths of scoring and training give what a model's own code gives, and check that they do."""

import inspect
import math
import zlib
from collections.abc import Callable
from contextlib import suppress

import torch
from transformers import PreTrainedConfig, PreTrainedModel

from data_builders.errors import first_line
from data_builders.support.terminal import notice
from hf_taskdesc.models.adapters import without_adapter

# Their caches hold keys and values alone, and they follow `attention_mask` and `position_ids`.
# `tests/predictors/test_architectures.py` checks each one.
ARCHITECTURES = (
    *("gpt2", "gpt_neo", "gpt_neox", "gptj", "gpt_bigcode", "opt", "llama", "mistral", "mixtral", "phi", "phi3"),
    *("qwen2", "qwen3", "qwen3_moe", "gemma", "gemma2", "gemma3_text", "olmo2", "smollm3", "granite", "starcoder2"),
)
# Only attention mixes their tokens, and it goes through transformers' `AttentionInterface`.
# `tests/training/test_packing.py` checks each one.
PACKED_ARCHITECTURES = (
    *("gpt2", "gpt_neox", "gpt_bigcode", "opt", "llama", "mistral", "mixtral", "phi", "phi3", "qwen2", "qwen3"),
    *("qwen3_moe", "gemma", "gemma3_text", "olmo2", "smollm3", "granite", "starcoder2"),
)
# Their blocks have Llama's attention and gated layer, under Llama's names.
# `tests/training/test_lean_lora.py` checks each one.
GATED_ARCHITECTURES = ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma3_text", "olmo2", "smollm3", "granite")

_TRIAL_LENGTH = 16
# The most that two paths may differ by, as a share of the stock result's spread.
_TOLERANCE = {torch.float32: 0.002, torch.float16: 0.02, torch.bfloat16: 0.1, torch.int8: 0.25}


def agrees(name: str, fast: Callable[[], torch.Tensor], stock: torch.Tensor, dtype: torch.dtype) -> bool:
    """Return whether a fast path gives the stock path's result, but for rounding in `dtype`, and say so if not."""
    if not stock.isfinite().all():
        return _left(name, "the stock result of its trial is not finite.")
    if stock.is_cuda and dtype == torch.float32:
        dtype = torch.float16  # TF32 has as many digits
    try:
        found, wanted = (each.float() - each.float().mean(dim=-1, keepdim=True) for each in (fast(), stock))
        difference, spread = (found - wanted).norm(), wanted.norm()
        # GPT-2's logits lie near −100, where rounding them takes much of their spread.
        rounding = torch.finfo(dtype if dtype.is_floating_point else torch.bfloat16).eps * stock.float().norm()
        if difference <= _TOLERANCE.get(dtype, 0.002) * spread + rounding:
            return True
        reason = f"it differs by {difference / spread:.1%}."
    except Exception as error:  # a changed library may fail in any way
        reason = f"it fails: {first_line(error)}"
    return _left(name, reason)


def coarsest_dtype(model: PreTrainedModel, mixed: torch.dtype | None) -> torch.dtype:
    """Return the type whose rounding matters most in a model's passes. In 8 bits, it depends on the other rows too."""
    used = {model.dtype, mixed, *(getattr(layer, "compute_dtype", None) for layer in model.modules())}
    if getattr(model, "is_loaded_in_8bit", False):
        return torch.int8
    return next((each for each in (torch.bfloat16, torch.float16) if each in used), model.dtype)


def _left(name: str, reason: str) -> bool:
    notice(f"Taking the stock path, which is slower, in place of {name}, since {reason}")
    return False


def is_as_reviewed(name: str, layer: type[torch.nn.Module], checksum: int) -> bool:
    """Return whether the `forward` that a fast path replaces is as when that was written, and say so if not."""
    return source_checksum(layer.forward) == checksum or _left(name, f"{layer.__name__}.forward has changed.")


def source_checksum(function: object) -> int | None:
    """Return the CRC-32 of a function's source, or None if it has none of its own."""
    if inspect.isfunction(function) and not hasattr(function, "__wrapped__"):
        with suppress(OSError):
            return zlib.crc32(inspect.getsource(function).encode())
    return None


def trial_tokens(model: PreTrainedModel, rows: int) -> torch.Tensor:
    """Return some short rows of token ids, always the same, on which to compare two paths."""
    config = model.config.get_text_config()
    context = getattr(config, "max_position_embeddings", None) or math.inf
    length = int(min(_TRIAL_LENGTH, window_of(config), context if context > 0 else math.inf))
    return torch.randint(config.vocab_size, (rows, length), generator=torch.Generator().manual_seed(0))


def is_known_architecture(model: PreTrainedModel) -> bool:
    """Return whether the model is one of `ARCHITECTURES`, in transformers' own code."""
    base = without_adapter(model)
    return base.config.model_type in ARCHITECTURES and type(base).__module__.startswith("transformers.models.")


def has_known_cache(model: PreTrainedModel) -> bool:
    """Return whether the fast path is exact for this model, at least on one prompt at a time."""
    adapters = getattr(model, "peft_config", {}).values()
    # An activated LoRA looks for its invocation in the tokens of each pass.
    if any(adapter.peft_type != "LORA" or getattr(adapter, "alora_invocation_tokens", None) for adapter in adapters):
        return False
    base = without_adapter(model)
    return (
        is_known_architecture(model)
        and base.config._attn_implementation in ("eager", "sdpa")
        and not getattr(base.config, "output_router_logits", False)  # their loss takes the mask for that of one pass
        and not _rope_depends_on_length(base.config)
    )


def trains_packed(model: PreTrainedModel) -> bool:
    """Return whether rows within any sliding window give the same gradients when they are packed into one."""
    config = model.config
    return (
        config.model_type in PACKED_ARCHITECTURES
        and has_known_cache(model)
        and config._attn_implementation == "sdpa"
        and getattr(config, "is_causal", True)
        and not getattr(config, "use_bidirectional_attention", False)
    )


def window_of(config: PreTrainedConfig) -> float:
    """Return the most tokens that a padded batch may span. Padding counts towards a sliding window."""
    limits = ["sliding_window", "window_size"]
    if config.model_type == "gpt_neo":  # its own causal mask is no larger than its context
        limits.append("max_position_embeddings")
    return min(getattr(config.get_text_config(), name, None) or math.inf for name in limits)


def _rope_depends_on_length(config: PreTrainedConfig) -> bool:
    """Return whether RoPE depends on length, so that a batch's longest prompt would decide the others' positions."""
    parameters = str(getattr(config, "rope_parameters", ""))
    return "longrope" in parameters or "dynamic" in parameters
