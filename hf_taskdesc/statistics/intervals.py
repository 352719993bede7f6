"""Compute intervals for mean scores and for their differences, and the verdict that an interval gives."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np
import scipy  # which loads its slow submodules on first use

Verdict = Literal["helps", "hurts", "inconclusive"]

ALPHA = 0.05
_IMAGINED = 2  # scores at each of 0 and 1, as in Agresti and Coull's interval


class Estimate(NamedTuple):
    """A value with its interval."""

    value: float
    low: float
    high: float

    def bracketed(self, digits: int) -> str:
        """Format the value and its interval, as in +0.12 [+0.03, +0.21]."""
        interval = f" [{self.low:+z.{digits}f}, {self.high:+z.{digits}f}]" if math.isfinite(self.low) else ""
        return f"{self.value:+z.{digits}f}{interval}"


@dataclass(frozen=True)
class Comparison:
    """Two mean scores, and the first minus the second. Sweeps, audits and searches all judge by this."""

    first: float
    second: float
    difference: Estimate
    seeds: int = 1
    n: int = 0  # queries

    @property
    def verdict(self) -> Verdict:
        """The verdict that the interval gives, which is `inconclusive` unless it excludes 0."""
        return "helps" if self.difference.low > 0 else "hurts" if self.difference.high < 0 else "inconclusive"


def mean_score(mean: float, sd: float, n: int, alpha: float = ALPHA) -> Estimate:
    """Return the mean of `n` scores from 0 to 1, with Wilson's interval. `sd` is their standard deviation (ddof=0).

    Graded scores vary less than right-or-wrong ones of the same mean, and so count as more of them. A few imagined
    scores at each bound keep a sample that happens to agree from looking certain.
    """
    total = n + 2 * _IMAGINED
    padded_mean = (n * mean + _IMAGINED) / total
    padded_variance = (n * (sd**2 + mean**2) + _IMAGINED) / total - padded_mean**2
    effective_n = n * max(1.0, padded_mean * (1 - padded_mean) / padded_variance)

    z = NormalDist().inv_cdf(1 - alpha / 2)
    centre = (effective_n * mean + z**2 / 2) / (effective_n + z**2)
    margin = z * math.sqrt(effective_n * max(mean * (1 - mean), 0) + z**2 / 4) / (effective_n + z**2)
    return Estimate(mean, max(0.0, min(centre - margin, mean)), min(1.0, max(centre + margin, mean)))


def pooled_sd(means: np.ndarray, sds: np.ndarray, sizes: np.ndarray) -> float:
    """Return the standard deviation of several groups' scores, taken together."""
    variance = np.average(sds**2 + means**2, weights=sizes) - np.average(means, weights=sizes) ** 2
    return math.sqrt(max(variance, 0))


def difference_of_means(first: Estimate, second: Estimate) -> Estimate:
    """Return first − second with Newcombe's interval. It ignores pairing, so is wide if both saw the same queries."""
    value = first.value - second.value
    return Estimate(
        value,
        value - math.hypot(first.value - first.low, second.high - second.value),
        value + math.hypot(first.high - first.value, second.value - second.low),
    )


def mean_of(values: np.ndarray, alpha: float = ALPHA, bounds: tuple[float, float] | None = (-1, 1)) -> Estimate:
    """Return the mean of two or more differences, one for each seed, with its t interval cut to the bounds."""
    mean, (lowest, highest) = float(values.mean()), bounds or (-math.inf, math.inf)
    margin = float(scipy.special.stdtrit(len(values) - 1, 1 - alpha / 2) * values.std(ddof=1) / math.sqrt(len(values)))
    return Estimate(mean, max(mean - margin, lowest), min(mean + margin, highest))


def above_chance(accuracy: float, chance: float, n: int) -> bool:
    """Say whether accuracy beats chance by over three standard errors, so that few of a sweep's runs pass by luck."""
    return accuracy > chance + 3 * math.sqrt(chance * (1 - chance) / n)
