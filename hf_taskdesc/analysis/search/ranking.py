"""Successive halving: how many candidates each round has, and which of them lead."""

import math

import numpy as np
import pandas as pd

_LOGPROB_WEIGHT = 2.0


def round_sizes(entrants: int, finalists: int) -> list[int]:
    """Each round has half the candidates of the one before, and the last has `finalists` at most."""
    sizes = [entrants]
    while sizes[-1] > finalists:
        sizes.append(math.ceil(sizes[-1] / 2))
    return sizes


def merits(scores: np.ndarray, logprobs: np.ndarray) -> np.ndarray:
    """For each candidate. Both arrays are [candidate, call], with NaN for what is not known.

    A few right-or-wrong scores tell little, so where every call has the right answer's log-probability, a candidate's
    mean rank in that is added. It also credits mere form, so its weight shrinks as accuracy gets surer.
    """
    accuracy = pd.DataFrame(scores)
    # A failed request says nothing of a candidate, so it gets what the others got.
    merit = accuracy.fillna(accuracy.mean()).fillna(0).mean(axis=1)
    if has_logprobs(logprobs):
        ranks = pd.DataFrame(logprobs).rank(pct=True).mean(axis=1)
        merit += _LOGPROB_WEIGHT / math.sqrt(scores.shape[1]) * ranks
    return merit.to_numpy()


def has_logprobs(logprobs: np.ndarray) -> bool:
    """Whether they can rank the candidates."""
    return not np.isnan(logprobs).any()
