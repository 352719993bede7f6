"""Look-back heads: heads of a GPT-2's first layer that are fixed to attend one, two, … tokens back.

They are ordinary weights. The last head's width of the residual stream is reserved for position, which it holds as
points on circles that turn at several frequencies. A head's keys are those points, and its queries are the same points
turned back by its distance, so that they agree best at that earlier token.
"""

import numpy as np
import torch
from transformers import PreTrainedConfig, PreTrainedModel

from data_builders.errors import TaskDescError

CONFIG_KEY = "look_back_heads"
_RADIUS = 0.6  # of the circles
_SCORE_SCALE = 2.4  # of the keys and queries, for heads of 16 dimensions
_VALUE_SCALE, _OUTPUT_SCALE = 2.0, 1.5  # so that what the heads fetch is about as large as a token's own embedding
_MIN_HEAD_WIDTH = 8
_CANDIDATES = 2000


def heads_of(config: PreTrainedConfig) -> int:
    """How many look-back heads a model has."""
    return getattr(config, CONFIG_KEY, 0)


def _check_shape(config: PreTrainedConfig) -> None:
    """Refuse a GPT-2 that has no room for its look-back heads."""
    heads, head_width = heads_of(config), config.n_embd // config.n_head
    if config.n_head < max(heads, 2):
        raise TaskDescError(f"look_back_heads: {heads} needs n_head of at least {max(heads, 2)}, not {config.n_head}.")
    if head_width % 2 or head_width < _MIN_HEAD_WIDTH:
        raise TaskDescError(
            f"look_back_heads needs heads of an even width of at least {_MIN_HEAD_WIDTH}, to tell positions apart. "
            f"n_embd / n_head is {head_width}."
        )


@torch.no_grad()
def install(model: PreTrainedModel) -> None:
    """Write the heads into a new model's weights."""
    _check_shape(model.config)
    body, width = model.transformer, model.config.n_embd
    attention, head_width = body.h[0].attn, width // model.config.n_head
    reserved = slice(width - head_width, width)

    frequencies = _frequencies(head_width // 2, model.config.n_positions)
    angles = torch.arange(model.config.n_positions)[:, None] * frequencies
    body.wte.weight[:, reserved] = 0
    body.wpe.weight[:, reserved] = _RADIUS * torch.cat([angles.cos(), angles.sin()], dim=1)

    # A match scores the same at any width of head, and whether or not the model scales its scores.
    scale = _SCORE_SCALE * (4 / (head_width * attention.scaling)) ** 0.5
    queries, keys, values = attention.c_attn.weight.split(width, dim=1)
    for head in range(heads_of(model.config)):
        own = slice(head * head_width, (head + 1) * head_width)
        queries[:, own], keys[:, own] = 0, 0
        queries[reserved, own] = scale * _turn(-(head + 1) * frequencies)
        keys[reserved, own] = scale * torch.eye(head_width)
        values[:, own] *= _VALUE_SCALE
        values[reserved, own] = 0
        attention.c_proj.weight[own] *= _OUTPUT_SCALE
        attention.c_proj.weight[own, reserved] = 0


def fixed_parts(model: PreTrainedModel) -> list[tuple[torch.Tensor, slice]]:
    """The weights that make the heads, each with the part of its last dimension that training must leave alone."""
    body, width = model.transformer, model.config.n_embd
    block, head_width = body.h[0], width // model.config.n_head
    reserved, own_width = slice(width - head_width, width), heads_of(model.config) * head_width
    queries, keys = slice(0, own_width), slice(width, width + own_width)
    return [
        *((weight, reserved) for weight in (body.wte.weight, body.wpe.weight, block.ln_1.weight, block.ln_1.bias)),
        (block.attn.c_attn.weight, queries),
        (block.attn.c_attn.weight, keys),
        (block.attn.c_attn.bias, queries),  # a bias on the keys adds the same to every score
    ]


def _frequencies(count: int, positions: int) -> torch.Tensor:
    """Those of a fixed list of candidates under which two different positions look least alike.

    Evenly spaced ones would not do: they come back into step, and a head then also attends to a far token.
    """
    candidates = np.random.default_rng(0).uniform(0, np.pi, (_CANDIDATES, count))
    distances = np.arange(1, positions + 1)[:, None]
    best = min(candidates, key=lambda frequencies: np.cos(distances * frequencies).sum(axis=1).max())
    return torch.tensor(np.sort(best), dtype=torch.float32)


def _turn(angles: torch.Tensor) -> torch.Tensor:
    """The matrix that adds these angles to a row of cosines and then sines."""
    cos, sin = angles.cos().diag(), angles.sin().diag()
    return torch.cat([torch.cat([cos, sin], dim=1), torch.cat([-sin, cos], dim=1)])
