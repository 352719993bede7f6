"""Look-back heads: heads of a GPT-2's first layer that are fixed to attend to earlier tokens, by position alone.

They are ordinary weights. The last head's width of the residual stream is reserved for position, which it holds as
points on circles that turn at several frequencies. A head's keys are those points, and its queries are the points of
the token that it looks for.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
import torch
from transformers import PreTrainedConfig, PreTrainedModel

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from hf_taskdesc.prompts.base import Encoded, Encoding
from hf_taskdesc.prompts.wording import Role

CONFIG_KEY = "look_back_heads"
_LAYOUT_KEY = "look_back_layout"
_RADIUS = 0.6  # of the circles
_SCORE_SCALE = 2.4  # of the keys and queries, for heads of 16 dimensions
_VALUE_SCALE, _OUTPUT_SCALE = 2.0, 1.5  # so that what the heads fetch is about as large as a token's own embedding
_FLAG = 0.8  # the size of an input's mark
_FLAG_WORTH = 0.45  # as a share of the score for the right example. More would draw a head to other examples.
_MIN_CIRCLES = 4
_CANDIDATES = 2000


class Layout(NamedTuple):
    """A sequence is a description of `start` tokens, and then examples of `inputs` + `outputs` tokens each."""

    start: int
    inputs: int
    outputs: int

    @classmethod
    def of(cls, sequence: Encoded) -> Self:
        """As this sequence's description, query and answer have it."""
        return cls(*map(sequence.roles.count, (Role.DESCRIPTION, Role.QUERY, Role.ANSWER)))

    def fits(self, sequence: Encoded) -> bool:
        """Whether all of a sequence is laid out so."""
        example = [Role.EXAMPLE] * self.inputs + [Role.EXAMPLE_ANSWER] * self.outputs
        shots = (len(sequence.roles) - self.start) // len(example) - 1
        query = [Role.QUERY] * self.inputs + [Role.ANSWER] * self.outputs
        return list(sequence.roles) == [Role.DESCRIPTION] * self.start + example * shots + query


class _Aim(NamedTuple):
    code: torch.Tensor  # [position, reserved dimension]
    queries: list[torch.Tensor]  # for each head, what it multiplies the code by
    biases: torch.Tensor  # [head, reserved dimension], added to that


def heads_of(config: PreTrainedConfig) -> int:
    """How many look-back heads a model has."""
    return getattr(config, CONFIG_KEY, 0)


def check_layout(config: PreTrainedConfig, encoding: Encoding, episodes: Iterable[Episode]) -> None:
    """Heads that find the inputs by position would attend to other tokens in an episode that is laid out otherwise."""
    if not (stored := getattr(config, _LAYOUT_KEY, None)):
        return
    layout = Layout(**stored)
    for episode in episodes:
        if not layout.fits(encoding.sequence(episode, task_label=False)):
            raise TaskDescError(
                "look_back_at: inputs needs the same number of tokens in every description, input and output. This "
                f"model is built for {layout.start}, {layout.inputs} and {layout.outputs}, and episode {episode.id} "
                "differs. Train a model with look_back_at: previous."
            )


@torch.no_grad()
def install(model: PreTrainedModel, layout: Layout | None = None) -> None:
    """Write the heads into a new model's weights. They look at an example's inputs, or without a layout, just back."""
    body, width, heads = model.transformer, model.config.n_embd, heads_of(model.config)
    if model.config.n_head < max(heads, 2):
        raise TaskDescError(
            f"look_back_heads: {heads} needs n_head of at least {max(heads, 2)}, not {model.config.n_head}."
        )
    attention, head_width = body.h[0].attn, width // model.config.n_head
    reserved, positions = slice(width - head_width, width), model.config.n_positions
    aim = _at_inputs(heads, head_width, positions, layout) if layout else _at_previous(heads, head_width, positions)
    if layout:
        model.config.update({_LAYOUT_KEY: layout._asdict()})
    body.wte.weight[:, reserved] = 0
    body.wpe.weight[:, reserved] = aim.code

    # A match scores the same at any width of head, and whether or not the model scales its scores.
    scale = _SCORE_SCALE * (4 / (head_width * attention.scaling)) ** 0.5
    # The first layer norm divides the code by about this, and a bias has to keep up with it.
    spread = (body.wte.weight.square().mean() + body.wpe.weight.square().mean()).sqrt()
    queries, keys, values = attention.c_attn.weight.split(width, dim=1)
    for head in range(heads):
        own = slice(head * head_width, (head + 1) * head_width)
        queries[:, own], keys[:, own] = 0, 0
        queries[reserved, own] = scale * aim.queries[head]
        attention.c_attn.bias[own] = scale * aim.biases[head] / spread
        keys[reserved, own] = scale * torch.eye(head_width)
        values[:, own] *= _VALUE_SCALE
        values[reserved, own] = 0
        attention.c_proj.weight[own] *= _OUTPUT_SCALE
        attention.c_proj.weight[own, reserved] = 0


def flags(width: int, heads: int) -> slice:
    """The dimensions that mark each head's input: the last ones."""
    return slice(width - heads, width)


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


def _at_previous(heads: int, head_width: int, positions: int) -> _Aim:
    """The circles count tokens, and a query is turned back by its head's distance."""
    frequencies = _frequencies(_count_circles(head_width, spare=0), positions)
    queries = [_turn(-(head + 1) * frequencies) for head in range(heads)]
    return _Aim(_points(torch.arange(positions), frequencies), queries, torch.zeros(heads, head_width))


def _at_inputs(heads: int, head_width: int, positions: int, layout: Layout) -> _Aim:
    """The circles count examples. Each head's input has a flag, which that head's bias looks for."""
    if heads > layout.inputs:
        raise TaskDescError(
            f"look_back_at: inputs takes a head for each token of an example's input, so look_back_heads can be at "
            f"most {layout.inputs} here, not {heads}."
        )
    circles, slots = _count_circles(head_width, spare=heads + heads % 2), layout.inputs + layout.outputs
    place = torch.arange(positions) - layout.start
    example = torch.where(place < 0, place, place // slots)  # each token of the description stands alone
    code = torch.zeros(positions, head_width)
    code[:, : 2 * circles] = _points(example, _frequencies(circles, int(example[-1] - example[0])))
    biases = torch.zeros(heads, head_width)
    for head, flag in enumerate(range(head_width)[flags(head_width, heads)]):
        code[layout.start + head :: slots, flag] = _FLAG
        biases[head, flag] = _FLAG_WORTH * circles * _RADIUS**2 / _FLAG
    on_circles = (torch.arange(head_width) < 2 * circles).float().diag()
    return _Aim(code, [on_circles] * heads, biases)


def _count_circles(head_width: int, spare: int) -> int:
    """How many fit into a head, beside `spare` other dimensions."""
    least = 2 * _MIN_CIRCLES + spare
    if head_width % 2 or head_width < least:
        raise TaskDescError(
            f"look_back_heads needs heads of an even width of at least {least}, to tell positions apart. "
            f"n_embd / n_head is {head_width}."
        )
    return (head_width - spare) // 2


def _points(counts: torch.Tensor, frequencies: torch.Tensor) -> torch.Tensor:
    """For each count, a row of cosines and then sines."""
    angles = counts[:, None] * frequencies
    return _RADIUS * torch.cat([angles.cos(), angles.sin()], dim=1)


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
