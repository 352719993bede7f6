"""Tiny random models of the architectures that people fine-tune most, saved as their publishers save them."""

from pathlib import Path
from typing import NamedTuple

import torch
from helpers import byte_tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText


class Architecture(NamedTuple):
    kind: str
    text: dict | None = None
    vision: dict | None = None
    whole: dict | None = None


# Four layers, since peft shortens a list of twenty targets or more to their last names.
SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 4, "head_dim": 16}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128}
TWO = {"num_experts_per_tok": 2}
EXPERTS = TWO | {"num_experts": 4, "moe_intermediate_size": 64}
LATENT = {"kv_lora_rank": 64, "q_lora_rank": 64, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16}
ROUTED = TWO | {"n_routed_experts": 4, "moe_intermediate_size": 64, "n_group": 1, "topk_group": 1}
ROUTED |= {"first_k_dense_replace": 1, "n_shared_experts": 1}
LINEAR = {"layer_types": ["linear_attention", "full_attention"] * 2, "linear_num_key_heads": 2}
LINEAR |= {"linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 32, "mamba_d_state": 8, "mamba_chunk_size": 16}
WINDOWS = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"] * 2}
TOWER = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "num_heads": 2, "out_hidden_size": 64}
QWEN_TOWER |= {"num_position_embeddings": 16}
SECTIONS = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}}

ARCHITECTURES = {
    "llama": Architecture("dense"),
    "mistral": Architecture("dense"),
    "qwen2": Architecture("dense"),
    "qwen3": Architecture("dense"),
    "gemma2": Architecture("dense", WINDOWS),
    "phi3": Architecture("dense"),
    "gpt2": Architecture("dense"),
    "mixtral": Architecture("experts", TWO | {"num_local_experts": 4}),
    "qwen2_moe": Architecture("experts", EXPERTS | {"shared_expert_intermediate_size": 64}),
    "qwen3_moe": Architecture("experts", EXPERTS),
    "gpt_oss": Architecture("experts", TWO | WINDOWS | {"num_local_experts": 4}),
    "deepseek_v3": Architecture("experts", LATENT | ROUTED | {"num_key_value_heads": 4, "head_dim": 8}),
    "glm4_moe": Architecture("experts", ROUTED),
    "lfm2": Architecture("hybrid", {"layer_types": ["conv", "full_attention"] * 2, "block_auto_adjust_ff_dim": False}),
    "qwen3_next": Architecture("hybrid, experts", LINEAR | EXPERTS | {"shared_expert_intermediate_size": 64}),
    "granitemoehybrid": Architecture(
        "hybrid, experts",
        TWO
        | MAMBA
        | {"layer_types": ["mamba", "attention"] * 2, "num_local_experts": 4, "shared_intermediate_size": 64},
    ),
    "falcon_h1": Architecture("hybrid", MAMBA | {"mamba_d_ssm": 128}),
    "gemma3": Architecture("vision", WINDOWS, TOWER | {"image_size": 16, "patch_size": 4}, {"mm_tokens_per_image": 4}),
    "mistral3": Architecture("vision", None, TOWER | {"image_size": 16, "patch_size": 4, "head_dim": 32}),
    "qwen3_vl": Architecture("vision", SECTIONS, QWEN_TOWER | {"deepstack_visual_indexes": [0]}),
    "qwen3_5": Architecture("hybrid, vision", LINEAR, QWEN_TOWER),
    "llama4": Architecture(
        "experts, vision",
        {"num_local_experts": 4, "intermediate_size_mlp": 64},
        TOWER | {"image_size": 28, "vision_output_dim": 64, "projector_input_dim": 64, "projector_output_dim": 64},
    ),
}


def saved_model(name, folder, **sizes):
    """Save a model that reads bytes, and return its folder."""
    _, text, vision, whole = ARCHITECTURES[name]
    tokenizer = byte_tokenizer()
    tokens = {"vocab_size": len(tokenizer) + 6, "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    text = SIZES | tokens | {"pad_token_id": None} | (text or {}) | sizes
    torch.manual_seed(0)
    if vision:
        config = AutoConfig.for_model(name, text_config=text, vision_config=vision, **whole or {})
        AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
        Path(folder, "preprocessor_config.json").write_text("{}")
    else:
        AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **text)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
