"""An arm is one text on one model at one shot count. This holds its scores, and pairs them with another's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from hf_taskdesc.analysis.audit.crossed import Bounds, Crossed
from hf_taskdesc.analysis.audit.types import Place

ARM_COLUMNS = ["model", "condition", "shots"]  # of the predictions


class Arm(NamedTuple):
    """One text on one model, at one shot count."""

    model: str
    description: str
    shots: int

    def place(self) -> Place:
        """As the start of a row of `audit.json`."""
        return {"model": self.model, "description": self.description, "shots": int(self.shots)}


def arm_of(row: Place) -> Arm:
    """That of a row of `audit.json`."""
    return Arm(row["model"], row["description"], row["shots"])


@dataclass(frozen=True)
class Replies:
    """An arm's, in the order of its schedule. One that failed or was cut off has NaN for a score."""

    scores: np.ndarray
    logprobs: np.ndarray  # of the right answers, or NaN
    queries: np.ndarray
    draws: np.ndarray

    @classmethod
    def of(cls, predictions: pd.DataFrame) -> "Replies":
        """From an arm's rows."""
        scores, logprobs = (predictions[key].to_numpy(float) for key in ("score", "answer_logprob"))
        queries = predictions["id"].str.removeprefix("query-").to_numpy(int)
        return cls(scores, logprobs, queries, predictions["draw"].to_numpy(int))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: slice | np.ndarray) -> "Replies":
        return Replies(self.scores[which], self.logprobs[which], self.queries[which], self.draws[which])

    @property
    def n_queries(self) -> int:
        """The number of different ones."""
        return int(np.count_nonzero(np.bincount(self.queries)))

    def of_queries(self, numbers: np.ndarray) -> "Replies":
        """Only the replies to these."""
        return self[np.isin(self.queries, numbers)]

    def mean_of(self, values: np.ndarray, bounds: Bounds) -> Crossed:
        """Of a value for each of these replies."""
        return Crossed.of(values, self.queries, self.draws, bounds)


Asked = Mapping[Arm, Replies]


def complete(*arms: Replies) -> list[Replies]:
    """A query with a missing score in any of the arms is left out of all."""
    missing = np.concatenate([arm.queries[np.isnan(arm.scores)] for arm in arms])
    return [arm[~np.isin(arm.queries, missing)] for arm in arms] if len(missing) else list(arms)


def by_arm(predictions: pd.DataFrame) -> dict[Arm, pd.DataFrame]:
    """Each arm's rows."""
    return {Arm(model, name, int(k)): rows for (model, name, k), rows in predictions.groupby(ARM_COLUMNS, sort=False)}
