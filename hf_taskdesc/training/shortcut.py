"""A GPT-2's logits at some positions, for training on a CPU: the same numbers as its own forward pass, with less work.

The last block computes keys and values everywhere, but all else only where it is scored.
"""

import torch
from torch.nn import functional
from transformers import PreTrainedModel

_VECTOR = 32  # torch's softmax in bfloat16 is up to eight times slower on rows that are no multiple of this


def has_shortcut(model: PreTrainedModel) -> bool:
    """Whether this is a plain GPT-2, with nothing added that the shortcut would pass by."""
    if type(model).__name__ != "GPT2LMHeadModel" or model.device.type != "cpu" or model.is_activation_checkpointing:
        return False
    config, modules = model.config, list(model.modules())
    stock = all(type(module).__module__.startswith(("torch.nn", "transformers.")) for module in modules)
    dropout = any(module.p for module in modules if isinstance(module, torch.nn.Dropout))
    hooked = any(module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module) for module in modules)
    return stock and not (dropout or hooked or config.reorder_and_upcast_attn)


def scored_logits(model: PreTrainedModel, input_ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """[row, token] and [row, scored] → [row, scored, vocabulary]"""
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
