"""Intervals for accuracies and for their differences."""

import math
from typing import NamedTuple

import numpy as np
import scipy  # which loads its slow submodules on first use

ALPHA = 0.05


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def proportion(correct: int, n: int, alpha: float = ALPHA) -> Estimate:
    """An accuracy with its Wilson interval, which stays inside 0..1."""
    interval = scipy.stats.binomtest(correct, n).proportion_ci(1 - alpha, method="wilson")
    return Estimate(correct / n, float(interval.low), float(interval.high))


def difference_of_proportions(first: Estimate, second: Estimate) -> Estimate:
    """Newcombe's interval for first − second. It ignores pairing, so it is wide when both saw the same queries."""
    value = first.value - second.value
    return Estimate(
        value,
        value - math.hypot(first.value - first.low, second.high - second.value),
        value + math.hypot(first.high - first.value, second.value - second.low),
    )


def mean_of(values: np.ndarray, alpha: float = ALPHA) -> Estimate:
    """The mean of two or more differences of shares, one for each seed, with its t interval cut to −1..1."""
    mean = float(values.mean())
    margin = float(scipy.stats.t.ppf(1 - alpha / 2, len(values) - 1) * scipy.stats.sem(values))
    return Estimate(mean, max(mean - margin, -1.0), min(mean + margin, 1.0))


def above_chance(accuracy: float, chance: float, n: int) -> bool:
    """By more than three standard errors, so that few of a sweep's many runs pass by luck."""
    return accuracy > chance + 3 * math.sqrt(chance * (1 - chance) / n)
