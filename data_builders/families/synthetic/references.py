"""Compute what ideal learners predict on synthetic episodes, by enumerating every task."""

from collections.abc import Sequence

import numpy as np

from data_builders.episodes import credit_for_likeliest
from data_builders.families.synthetic.batch import SyntheticBatch
from data_builders.families.synthetic.levels import window_starts
from data_builders.families.synthetic.tasks import OPERATORS, apply

_CHUNK_ELEMENTS = 2_000_000


def chance(p: int) -> float:
    """Return the accuracy of the best constant answer, and of any answer that ignores the task."""
    return 1 / (p - 1)


def bayes(batch: SyntheticBatch) -> np.ndarray:
    """Return the answer's distribution over all tasks that fit the description and examples, as [episode, answer]."""
    n = batch.p - 1
    return memoriser(batch, np.ones((3, n, n), dtype=bool))


def memoriser(batch: SyntheticBatch, known: np.ndarray, labels: np.ndarray | None = None) -> np.ndarray:
    """Return the same over those `known` tasks in the window that match most examples.

    `known` is a mask over [op, a−1, b−1]. With none in the window, it guesses as if it had seen only the query, which
    scores chance. `labels` are as `arbitrary_labels` gives them.
    """
    step = max(1, _CHUNK_ELEMENTS // (known[0].size * batch.equations.shape[1]))
    return np.concatenate([_votes(batch[start : start + step], known, labels) for start in range(0, len(batch), step)])


def shortcut(batch: SyntheticBatch) -> np.ndarray:
    """Return what a learner scores who reads one example at a time, with no description, and otherwise guesses.

    One example settles a sum or a difference if the query's (x, y) is a multiple of its own. It settles any quotient.
    """
    x, y = batch.equations[:, :-1, 0], batch.equations[:, :-1, 1]
    is_multiple = (x * batch.equations[:, -1:, 1] - y * batch.equations[:, -1:, 0]) % batch.p == 0
    settles = is_multiple | (batch.task[:, 2:] == OPERATORS.index("/"))
    return np.where(settles.any(axis=1), 1.0, chance(batch.p))


def credit(batch: SyntheticBatch, distributions: np.ndarray) -> np.ndarray:
    """Return what the likeliest answer scores on each episode."""
    return credit_for_likeliest(distributions, np.arange(batch.p) == batch.equations[:, -1:, 2])


def true_information(p: int, windows: Sequence[Sequence[int]]) -> float:
    """Return the mutual information in nats between (a, b) and windows this wide. Equation 6 is a lower bound."""

    def one_coefficient(width: int) -> float:
        likelihood = window_likelihood(p, np.arange(1, p - width + 1), np.arange(width, p))
        ratio = likelihood / likelihood.mean(axis=1, keepdims=True)
        return float((likelihood * np.log(np.where(ratio > 0, ratio, 1))).sum() / (p - 1))

    widths, counts = np.unique(np.diff(np.reshape(windows, (-1, 2))) + 1, return_counts=True)
    return float(counts @ [one_coefficient(width) for width in widths] / len(windows))


def window_likelihood(p: int, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return each window's probability given each value, as [window, value−1]. End values have fewer windows."""
    values, low, high = np.arange(1, p), low[:, None], high[:, None]
    first, last = window_starts(p, values, high - low + 1)
    return ((low <= values) & (values <= high)) / (last - first + 1)


def _votes(batch: SyntheticBatch, known: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    p, size = batch.p, len(batch)
    op = batch.task[:, 2]
    a, b = np.indices((p - 1, p - 1)).reshape(2, -1) + 1  # the candidates
    said_a, said_b = (a, b) if labels is None else labels.reshape(-1, 2).T
    on_a, on_b = (window_likelihood(p, *bounds) for bounds in (batch.window.T[:2], batch.window.T[2:]))
    weight = on_a[:, said_a - 1] * on_b[:, said_b - 1] * known[op].reshape(size, -1)  # [episode, candidate]

    x, y, r = np.moveaxis(batch.equations, 2, 0)[..., None]
    outputs = apply(p, a, b, op[:, None, None], x, y)  # [episode, equation, candidate]
    matches = np.where(weight > 0, (outputs == r)[:, :-1].sum(axis=1), -1)
    weight *= matches == matches.max(axis=1, keepdims=True)
    weight[~weight.any(axis=1)] = 1

    places = np.arange(size)[:, None] * p + outputs[:, -1]
    votes = np.bincount(places.ravel(), weight.ravel(), size * p).reshape(size, p)
    return votes / votes.sum(axis=1, keepdims=True)
