"""Say where `decoding.py` and training's shortcuts are known to give what a model's own code gives."""

import math

from transformers import GenerationConfig, PreTrainedConfig, PreTrainedModel

from hf_taskdesc.models.adapters import without_adapter
from hf_taskdesc.models.pretrained import LOGIT_SETTINGS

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


def trains_packed(model: PreTrainedModel, length: int) -> bool:
    """Return whether rows of up to this many tokens give the same gradients when they are packed into one."""
    config = model.config
    return (
        config.model_type in PACKED_ARCHITECTURES
        and has_known_cache(model)
        and config._attn_implementation == "sdpa"
        and length <= window_of(config)
        and getattr(config, "is_causal", True)
        and not getattr(config, "use_bidirectional_attention", False)
    )


def window_of(config: PreTrainedConfig) -> float:
    """Return the most tokens that a padded batch may span. Padding counts towards a sliding window."""
    limits = ["sliding_window", "window_size"]
    if config.model_type == "gpt_neo":  # its own causal mask is no larger than its context
        limits.append("max_position_embeddings")
    return min(getattr(config.get_text_config(), name, None) or math.inf for name in limits)


def alters_logits(generation_config: GenerationConfig) -> bool:
    """Return whether `generate` would do more than take the likeliest token, as it does under a repetition penalty."""
    return any(getattr(generation_config, name, None) not in (None, idle) for name, idle in LOGIT_SETTINGS.items())


def _rope_depends_on_length(config: PreTrainedConfig) -> bool:
    """Return whether RoPE depends on length, so that a batch's longest prompt would decide the others' positions."""
    parameters = str(getattr(config, "rope_parameters", ""))
    return "longrope" in parameters or "dynamic" in parameters
