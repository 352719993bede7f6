"""A recipe → the episodes that it trains on and is scored on."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from data_builders.episodes import Episode
from data_builders.synthetic.batch import SyntheticBatch
from data_builders.synthetic.sampler import Sampler
from hf_taskdesc.recipe import Recipe


@dataclass(frozen=True)
class Data:
    name: str
    train: Sampler
    tests: dict[str, list[Episode]]
    training_tasks: np.ndarray | None = None  # synthetic data: [op, a−1, b−1], for the memoriser

    @property
    def fingerprint(self) -> str:
        train = self.train.table("train", 64).to_pylist()
        return hashlib.sha256(json.dumps([train, self.tests], sort_keys=True).encode()).hexdigest()[:16]


def load_data(recipe: Recipe) -> Data:
    sampler = recipe.sampler
    tests = {split: sampler.table(split, recipe.data.max_eval_samples).to_pylist() for split in ("test", "test_seen")}
    return Data("synthetic", sampler, tests, sampler.tasks.train)


@dataclass(frozen=True)
class EpisodeStream:
    """Fresh synthetic episodes for every step, as a map-style dataset that is read in order.

    Step `s` owns `per_step` consecutive indices, however they are shared among ranks and micro-batches.
    Resuming therefore skips indices, and never replays data.
    """

    sampler: Sampler
    per_step: int
    steps: int

    def __len__(self) -> int:
        return self.per_step * self.steps

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])

    def __getitems__(self, indices: Sequence[int]) -> SyntheticBatch:
        step, start = divmod(indices[0], self.per_step)
        return self.sampler.sample("train", self.per_step, step)[start : start + len(indices)]
