"""Successive halving: how many candidates each round has, and which of them lead."""

import math

import numpy as np
import pandas as pd

_STANDARD_ERRORS = 2.0  # of accuracy, from the last place in log-probability to the first
_LEAST_SPREAD = 0.05  # so that it still decides where all scores are the same


def round_sizes(entrants: int, finalists: int) -> list[int]:
    """Each round has half the candidates of the one before, and the last has `finalists` at most."""
    sizes = [entrants]
    while sizes[-1] > finalists:
        sizes.append(math.ceil(sizes[-1] / 2))
    return sizes


def merits(scores: np.ndarray, logprobs: np.ndarray) -> np.ndarray:
    """For each candidate. Both arrays are [candidate, call], with NaN for what is not known.

    A few right-or-wrong scores tell little, so where every call has the right answer's log-probability, a candidate's
    mean rank in that is added. It also credits mere form, so it only settles what is within the noise of accuracy.
    """
    given = pd.DataFrame(scores)
    # A stray failure says nothing of a candidate, so it gets what the others got.
    filled = given.fillna(given.mean()).fillna(0).to_numpy()
    merit = filled.mean(axis=1)
    if has_logprobs(logprobs):
        standard_error = max(filled.std(), _LEAST_SPREAD) / math.sqrt(scores.shape[1])
        merit += _STANDARD_ERRORS * standard_error * pd.DataFrame(logprobs).rank(pct=True).mean(axis=1).to_numpy()
    # Where every request fails, the text itself is being turned down, and it could not be tested.
    return np.where(given.isna().all(axis=1), -1, merit)


def has_logprobs(logprobs: np.ndarray) -> bool:
    """Whether they can rank the candidates."""
    return not np.isnan(logprobs).any()
