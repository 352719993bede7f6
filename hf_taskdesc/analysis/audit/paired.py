"""One arm against another, on the same queries and examples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hf_taskdesc.analysis.audit.arms import Replies, complete
from hf_taskdesc.analysis.audit.crossed import Crossed
from hf_taskdesc.analysis.audit.schedule import share_of_alpha
from hf_taskdesc.analysis.audit.types import Effect, Information, Sides, Stopped, Verdict
from hf_taskdesc.analysis.statistics import ALPHA, Estimate

_UNKNOWN = Effect(difference=None, ci_low=-1.0, ci_high=1.0, p_adjusted=1.0, verdict="inconclusive")


@dataclass(frozen=True)
class Paired:
    """first − second. The interval and the p-value have the same correction, so they always agree."""

    first: Replies
    second: Replies
    calls: int  # of each side, with those that were left out
    correction: float  # Bonferroni's, for the other comparisons and the other looks

    @classmethod
    def of(cls, first: Replies, second: Replies, correction: float = 1) -> "Paired":
        """Both have followed one schedule equally far."""
        kept_first, kept_second = complete(first, second)
        return cls(kept_first, kept_second, len(first), correction)

    @classmethod
    def followed(cls, first: Replies, second: Replies, looks: list[int], family: int, min_effect: float) -> "Paired":
        """As it stood at the first look that ends it, or else at the last that both sides have reached."""
        for calls in looks:
            if calls <= min(len(first), len(second)):
                paired = cls.of(first[:calls], second[:calls], family / share_of_alpha(calls, looks))
                if paired.stopped(min_effect):
                    break
        return paired

    @cached_property
    def verdict(self) -> Verdict:
        """Whether the interval excludes 0."""
        _, low, high = self._estimate
        return "helps" if low > 0 else "hurts" if high < 0 else "inconclusive"

    def stopped(self, min_effect: float) -> Stopped | None:
        """Why no more calls are needed, if none are."""
        if self.verdict != "inconclusive":
            return "settled"
        _, low, high = self._estimate
        return "negligible" if max(-low, high) < min_effect else None

    def sides(self, against: str) -> Sides:
        """As part of a row of `audit.json`."""
        effect = self._effect()
        return {
            "against": against,
            "n": self.first.n_queries,
            "accuracy": float(self.first.scores.mean()) if self._difference else None,
            "baseline_accuracy": float(self.second.scores.mean()) if self._difference else None,
            **effect,
            "could_have_missed": max(-effect["ci_low"], effect["ci_high"]) if self.verdict == "inconclusive" else None,
        }

    def information(self) -> Information | None:
        """A mean over only some of the replies would be biased, so then there is none."""
        if not (self._difference and np.isfinite([self.first.logprobs, self.second.logprobs]).all()):
            return None
        added = self.first.mean_of(self.first.logprobs - self.second.logprobs, None)
        nats, low, high = added.estimate(ALPHA / self.correction)
        return {"nats": nats, "ci_low": low, "ci_high": high}

    def _effect(self) -> Effect:
        if not self._difference:
            return _UNKNOWN
        value, low, high = self._estimate
        p_adjusted = min(1.0, self._difference.p_value() * self.correction)
        return {"difference": value, "ci_low": low, "ci_high": high, "p_adjusted": p_adjusted, "verdict": self.verdict}

    @cached_property
    def _difference(self) -> Crossed | None:
        if self.first.n_queries < 2:
            return None
        return self.first.mean_of(self.first.scores - self.second.scores, (-1, 1))

    @cached_property
    def _estimate(self) -> Estimate:
        return self._difference.estimate(ALPHA / self.correction) if self._difference else Estimate(0, -1, 1)
