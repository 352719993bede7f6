"""Compare two sets of replies to the same queries, query by query."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Literal, TypedDict

import numpy as np
import pandas as pd

from hf_taskdesc.statistics.crossed import Bounds, Crossed
from hf_taskdesc.statistics.intervals import ALPHA, Comparison, Estimate, Verdict
from hf_taskdesc.statistics.schedule import share_of_alpha

Stopped = Literal["settled", "negligible"]
Loss = Literal["within", "over", "open"]

_POWER = 0.95  # that `queries_needed` aims at. It rests on an estimate, so it gets a little less.
_UNKNOWN = Comparison(0, 0, Estimate(0, -1.0, 1.0))


class Sides(TypedDict):
    """A comparison as it is stored. With fewer than two queries it has no scores and no difference."""

    against: str
    n: int
    accuracy: float | None
    baseline_accuracy: float | None
    difference: float | None
    ci_low: float
    ci_high: float
    p_adjusted: float
    verdict: Verdict
    could_have_missed: float | None


class Information(TypedDict):
    """The nats that a text adds to the log-probability of the right answer, with their interval."""

    nats: float
    ci_low: float
    ci_high: float


@dataclass(frozen=True)
class Replies:
    """An arm's replies, in the order of its schedule. One that failed has NaN for a score."""

    scores: np.ndarray
    logprobs: np.ndarray  # of the right answers, or NaN
    queries: np.ndarray
    draws: np.ndarray

    @classmethod
    def of(cls, predictions: pd.DataFrame) -> "Replies":
        """Read the replies from an arm's rows of the predictions."""
        scores, logprobs = (predictions[key].to_numpy(float) for key in ("score", "answer_logprob"))
        queries = predictions["id"].str.removeprefix("query-").to_numpy(int)
        return cls(scores, logprobs, queries, predictions["draw"].to_numpy(int))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: slice | np.ndarray) -> "Replies":
        return Replies(self.scores[which], self.logprobs[which], self.queries[which], self.draws[which])

    @property
    def n_queries(self) -> int:
        """The number of different queries among the replies."""
        return int(np.count_nonzero(np.bincount(self.queries)))

    def mean_of(self, values: np.ndarray, bounds: Bounds) -> Crossed:
        """Return the mean of `values`, one for each reply, with its variance over queries and draws."""
        return Crossed.of(values, self.queries, self.draws, bounds)


def complete(*arms: Replies) -> list[Replies]:
    """Return each arm's replies, without any query that lacks a score in one of the arms."""
    missing = np.concatenate([arm.queries[np.isnan(arm.scores)] for arm in arms])
    return [arm[~np.isin(arm.queries, missing)] for arm in arms] if len(missing) else list(arms)


def loss_in(low: float, high: float, max_loss: float) -> Loss:
    """Say how the loss in a difference's interval stands to the largest that is allowed."""
    return "within" if low >= -max_loss else "over" if high < -max_loss else "open"


@dataclass(frozen=True)
class Stopping:
    """The rule that says when a comparison needs no more calls."""

    min_effect: float = 0.0  # a difference that is surely smaller is negligible
    max_loss: float | None = None  # with this, all that matters is whether the loss is larger

    def reason(self, comparison: Comparison) -> Stopped | None:
        """Say why no more calls are needed, if none are."""
        _, low, high = comparison.difference
        if self.max_loss is not None:
            return None if loss_in(low, high, self.max_loss) == "open" else "settled"
        if comparison.verdict != "inconclusive":
            return "settled"
        return "negligible" if max(-low, high) < self.min_effect else None


@dataclass(frozen=True)
class Paired:
    """A paired comparison, first − second. Its interval and p-value have the same correction, so they always agree."""

    first: Replies
    second: Replies
    calls: int  # of each side, with those that were left out
    correction: float  # Bonferroni's, for the other comparisons and the other looks

    @classmethod
    def of(cls, first: Replies, second: Replies, correction: float = 1) -> "Paired":
        """Pair the replies of two arms, which must have followed one schedule equally far."""
        kept_first, kept_second = complete(first, second)
        return cls(kept_first, kept_second, len(first), correction)

    @classmethod
    def followed(cls, first: Replies, second: Replies, looks: list[int], family: int, stopping: Stopping) -> "Paired":
        """Return the comparison at the first look that ends it, or else at the last that both sides have reached."""
        for calls in looks:
            if calls <= min(len(first), len(second)):
                paired = cls.of(first[:calls], second[:calls], family / share_of_alpha(calls, looks))
                if stopping.reason(paired.comparison):
                    break
        return paired

    @cached_property
    def comparison(self) -> Comparison:
        """The two mean scores and their difference. With fewer than two queries, the interval runs from −1 to 1."""
        if not self._difference:
            return _UNKNOWN
        first, second = float(self.first.scores.mean()), float(self.second.scores.mean())
        return Comparison(first, second, self._difference.estimate(ALPHA / self.correction))

    def queries_needed(self, max_loss: float) -> int | None:
        """Return about how many queries that vary as these do would rule out such a loss, if there is none at all."""
        if not (self._difference and max_loss):
            return None
        variance = self.first.n_queries * sum(part for part, _ in self._difference.parts)  # of one query
        errors = NormalDist().inv_cdf(1 - ALPHA / self.correction / 2) + NormalDist().inv_cdf(_POWER)
        needed = math.ceil(variance * (errors / max_loss) ** 2)
        step = 10 ** max(len(str(needed)) - 2, 0)
        return math.ceil(needed / step) * step

    def sides(self, against: str) -> Sides:
        """Give the comparison in the form that is stored."""
        found, known = self.comparison, self._difference
        value, low, high = found.difference
        return {
            "against": against,
            "n": self.first.n_queries,
            "accuracy": found.first if known else None,
            "baseline_accuracy": found.second if known else None,
            "difference": value if known else None,
            "ci_low": low,
            "ci_high": high,
            "p_adjusted": min(1.0, known.p_value() * self.correction) if known else 1.0,
            "verdict": found.verdict,
            "could_have_missed": max(-low, high) if found.verdict == "inconclusive" else None,
        }

    def information(self) -> Information | None:
        """Return the nats that the first side adds, or None if a reply has no finite log-probability.

        A mean over only some of the replies would be biased.
        """
        if not (self._difference and np.isfinite([self.first.logprobs, self.second.logprobs]).all()):
            return None
        added = self.first.mean_of(self.first.logprobs - self.second.logprobs, None)
        nats, low, high = added.estimate(ALPHA / self.correction)
        return {"nats": nats, "ci_low": low, "ci_high": high}

    @cached_property
    def _difference(self) -> Crossed | None:
        if self.first.n_queries < 2:
            return None
        return self.first.mean_of(self.first.scores - self.second.scores, (-1, 1))
