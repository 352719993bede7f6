"""Inference on a table of scores in which every query meets every draw of examples.

The mean is uncertain for two reasons: other queries could have been asked, and other examples drawn. A two-way
analysis of variance separates them. Each part of the variance then gets the t quantile of its own degrees of freedom
(Banerjee's interval), because pooling them understates the risk when there are only a few draws.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from hf_taskdesc.analysis.audit_types import Effect
from hf_taskdesc.analysis.statistics import ALPHA, Estimate


@dataclass(frozen=True)
class Crossed:
    """A mean score, with the parts of its variance."""

    mean: float
    parts: tuple[tuple[float, int], ...]  # of the mean's variance, each with its degrees of freedom
    bounds: tuple[float, float]

    @classmethod
    def of(cls, scores: np.ndarray, bounds: tuple[float, float]) -> "Crossed":
        """`scores` is [query, draw], with two or more queries. `bounds` are the lowest and highest score possible."""
        queries, draws = scores.shape
        mean, by_query, by_draw = scores.mean(), scores.mean(axis=1), scores.mean(axis=0)
        # One imagined query at each bound keeps a few queries that all agree from looking certain.
        between_queries = np.append(by_query, bounds).var(ddof=1) / queries
        if draws == 1:
            return cls(float(mean), ((between_queries, queries - 1),), bounds)
        noise = ((scores - by_query[:, None] - by_draw + mean) ** 2).sum() / ((queries - 1) * (draws - 1) * scores.size)
        parts = (max(between_queries - noise, 0), queries - 1), (by_draw.var(ddof=1) / draws, draws - 1)
        return cls(float(mean), parts, bounds)

    def estimate(self, alpha: float = ALPHA) -> Estimate:
        """The mean with its interval, cut to the bounds."""
        margin = self._margin(alpha)
        return Estimate(self.mean, max(self.mean - margin, self.bounds[0]), min(self.mean + margin, self.bounds[1]))

    def p_value(self) -> float:
        """For a true mean of 0: the alpha at which the interval just touches it."""
        lowest = -30.0

        def gap(log_alpha: float) -> float:
            return self._margin(10**log_alpha) - abs(self.mean)

        return 1.0 if gap(0) >= 0 else 10 ** (scipy.optimize.brentq(gap, lowest, 0) if gap(lowest) > 0 else lowest)

    def _margin(self, alpha: float) -> float:
        return float(
            np.sqrt(sum(scipy.special.stdtrit(freedom, alpha / 2) ** 2 * part for part, freedom in self.parts))
        )


def compare(first: np.ndarray, second: np.ndarray, comparisons: int = 1) -> Effect:
    """first − second, paired. The interval and the p-value both have Bonferroni's correction, so they always agree."""
    paired = Crossed.of(first - second, (-1, 1))
    difference, low, high = paired.estimate(ALPHA / comparisons)
    return {
        "difference": difference,
        "ci_low": low,
        "ci_high": high,
        "p_adjusted": min(1.0, paired.p_value() * comparisons),
        "verdict": "helps" if low > 0 else "hurts" if high < 0 else "inconclusive",
    }
