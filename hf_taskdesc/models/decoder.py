"""A decoder trained from scratch: a stock GPT-2 with a tiny vocabulary."""

from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel
from transformers.activations import ACT2CLS

from data_builders.errors import TaskDescError, suggestion
from hf_taskdesc.encoding.base import MARK
from hf_taskdesc.encoding.tokens import DESCRIPTION_LENGTH, EQUATION_LENGTHS
from hf_taskdesc.settings import DecoderSettings

EMBEDDING_STD = 0.3


def decoder_config(settings: DecoderSettings, tokenizer: Any, n_positions: int) -> Any:
    if (activation := settings.activation_function) not in ACT2CLS:
        raise TaskDescError(f"Unknown activation_function '{activation}'.{suggestion(activation, ACT2CLS)}")
    return GPT2Config(
        vocab_size=len(tokenizer),
        n_positions=n_positions,
        n_layer=settings.n_layer,
        n_embd=settings.n_embd,
        n_head=settings.n_head,
        n_inner=settings.n_inner,
        embd_pdrop=settings.dropout,
        attn_pdrop=settings.dropout,
        resid_pdrop=settings.dropout,
        activation_function=activation,
        tie_word_embeddings=settings.tie_word_embeddings,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )


def build_decoder(settings: DecoderSettings, tokenizer: Any, n_positions: int) -> Any:
    model = GPT2LMHeadModel(decoder_config(settings, tokenizer, n_positions))
    if settings.init == "fan_in":
        for name, weight in model.named_parameters():
            if name.endswith(("wte.weight", "wpe.weight")):
                torch.nn.init.normal_(weight, std=EMBEDDING_STD)
            elif weight.ndim == 2:
                # GPT-2's Conv1D stores [in, out]; the head is a Linear, with [out, in].
                fan_in = weight.shape[1 if name.startswith("lm_head") else 0]
                torch.nn.init.normal_(weight, std=(3 * fan_in) ** -0.5)
    if settings.position_init == "factored":
        positions, slots = (
            model.transformer.wpe.weight.data[DESCRIPTION_LENGTH:],
            EQUATION_LENGTHS[tokenizer.init_kwargs[MARK]],
        )
        _factor(positions[: len(positions) // slots * slots].view(-1, slots, settings.n_embd))
    return model


def _factor(positions: torch.Tensor) -> None:
    """[equation, slot, width], in place. The slow part of learning is tying r to its x and y, which this shortens."""
    equations, slots, width = positions.shape
    positions.copy_((torch.randn(equations, 1, width) + torch.randn(slots, width)) * positions.std() / 2**0.5)
