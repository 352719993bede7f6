"""Where the position that predicts the query's answer attends: on the description, the examples or the query."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_taskdesc.prompts.wording import Role

SEGMENTS = {
    "description": (Role.DESCRIPTION,),
    "examples": (Role.EXAMPLE, Role.EXAMPLE_ANSWER),
    "query": (Role.QUERY,),
}


def attention_shares(weights: Sequence[np.ndarray], roles: Sequence[Sequence[int]]) -> dict[str, Any]:
    """Means over prompts. Each has its weights as [layer, token], averaged over heads, and its tokens' roles.

    A start token or a chat template's preamble is in no segment. The three shares are of the rest, and sum to 1.
    """
    masks = [np.array([np.isin(row, kinds) for kinds in SEGMENTS.values()], dtype=float).T for row in roles]
    sums = np.stack([weight @ mask for weight, mask in zip(weights, masks, strict=True)])  # [prompt, layer, segment]
    later = np.stack([weight[:, 1:] @ mask[1:] for weight, mask in zip(weights, masks, strict=True)])
    tokens = np.stack([mask.sum(axis=0) for mask in masks])
    shares = _shares(sums.mean(axis=1))
    views = {
        "": shares,
        "uniform_": _shares(tokens),
        "without_first_": _shares(later.mean(axis=1)),
        "tokens_": tokens.mean(axis=0),
        "by_layer_": _shares(sums).T,
    }
    row = {view + name: values[i].tolist() for view, values in views.items() for i, name in enumerate(SEGMENTS)}
    row |= {f"per_token_{name}": row[name] / count if (count := row[f"tokens_{name}"]) else None for name in SEGMENTS}
    return row | {"opening": max(0.0, round(1 - float(sums.sum(axis=2).mean()), 5))}


def _shares(sums: np.ndarray) -> np.ndarray:
    return (sums / np.maximum(sums.sum(axis=-1, keepdims=True), 1e-30)).mean(axis=0)
