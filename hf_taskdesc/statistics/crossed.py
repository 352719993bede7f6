"""Compute intervals and p-values for replies that share queries and draws of examples.

Their mean is uncertain for two reasons: other queries could have been asked, and other examples drawn. Each of those
parts of the variance gets the t quantile of its own degrees of freedom (Banerjee's interval), because pooling them
understates the risk when there are only a few draws.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy

from hf_taskdesc.statistics.intervals import ALPHA, Estimate

Bounds = tuple[float, float] | None  # the lowest and the highest value possible


@dataclass(frozen=True)
class Crossed:
    """A mean, with the parts of its variance.

    One imagined query at each bound keeps a few queries that all agree from looking certain.
    """

    mean: float
    parts: tuple[tuple[float, int], ...]  # of the mean's variance, each with its degrees of freedom
    bounds: Bounds
    continuity: float = 0.0  # added to the margin, since scores come in steps

    @classmethod
    def of(cls, values: np.ndarray, queries: np.ndarray, draws: np.ndarray, bounds: Bounds) -> "Crossed":
        """Estimate the mean of values from two or more queries. Each comes with the numbers of its query and draw."""
        queries, draws = _renumbered(queries), _renumbered(draws)
        if draws.any():
            return cls._of_clusters(values, queries, draws, bounds)
        variance = np.append(values, bounds or ()).var(ddof=1) / len(values)
        return cls(float(values.mean()), ((variance, len(values) - 1),), bounds)

    @classmethod
    def _of_clusters(cls, values: np.ndarray, queries: np.ndarray, draws: np.ndarray, bounds: Bounds) -> "Crossed":
        """Cluster the variance both ways by the jackknife."""
        size, mean = len(values), values.mean()

        def clustered(numbers: np.ndarray) -> tuple[float, int]:
            sums = np.bincount(numbers, values - mean)
            return ((sums / (size - np.bincount(numbers))) ** 2).sum(), len(sums) - 1

        (by_query, query_freedom), (by_draw, draw_freedom) = clustered(queries), clustered(draws)
        counted_twice = values.var(ddof=1) / size
        # The imagined queries join the part with less freedom, since a few draws may well agree by chance.
        imagined = sum((bound - mean) ** 2 for bound in bounds or ()) / (query_freedom + 1) ** 2
        parts = (
            (max(by_query - counted_twice, 0), query_freedom),
            (by_draw, draw_freedom),
            (imagined, min(query_freedom, draw_freedom)),
        )
        return cls(float(mean), parts, bounds, continuity=0.5 / (query_freedom + 1) if bounds else 0.0)

    def estimate(self, alpha: float = ALPHA) -> Estimate:
        """Return the mean with its interval, cut to the bounds."""
        margin, (lowest, highest) = self._margin(alpha), self.bounds or (-np.inf, np.inf)
        return Estimate(self.mean, max(self.mean - margin, lowest), min(self.mean + margin, highest))

    def p_value(self) -> float:
        """Return the p-value for a true mean of 0, which is the alpha at which the interval just touches 0."""
        lowest = -30.0

        def gap(log_alpha: float) -> float:
            return self._margin(10**log_alpha) - abs(self.mean)

        return 1.0 if gap(0) >= 0 else 10 ** (scipy.optimize.brentq(gap, lowest, 0) if gap(lowest) > 0 else lowest)

    def _margin(self, alpha: float) -> float:
        squares = (_t_quantile(freedom, alpha) ** 2 * part for part, freedom in self.parts)
        return math.sqrt(sum(squares)) + self.continuity


@lru_cache(maxsize=1024)
def _t_quantile(freedom: int, alpha: float) -> float:
    return float(scipy.special.stdtrit(freedom, alpha / 2))


def _renumbered(numbers: np.ndarray) -> np.ndarray:
    """Renumber from 0 up, with no gaps."""
    return (np.cumsum(np.bincount(numbers) > 0) - 1)[numbers]
