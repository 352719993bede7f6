"""A vectorised sampler. What it returns depends on its settings and on (split, size, index) alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from data_builders.errors import TaskDescError
from data_builders.synthetic.batch import SyntheticBatch
from data_builders.synthetic.levels import Level, can_be_wrong, window_starts
from data_builders.synthetic.tasks import TaskSplit, apply, check_prime, split_tasks

SPLITS = ("train", "test", "test_seen")


@dataclass(frozen=True)
class Sampler:
    p: int
    level: Level
    shots: int
    seed: int
    split_by: str = "pair"
    distinct_inputs: bool = True
    control: str | None = None  # wrong_description, uninformative_description or shuffled_labels

    def __post_init__(self) -> None:
        check_prime(self.p)
        inputs = (self.p - 1) ** 2
        if self.distinct_inputs and self.shots >= inputs:
            raise TaskDescError(
                f"shots = {self.shots} is too many: p = {self.p} has {inputs} distinct inputs, and the query needs "
                f"one. Use at most {inputs - 1} shots, a larger p, or distinct_inputs: false."
            )
        if self.control == "wrong_description" and not can_be_wrong(self.p, self.level):
            raise TaskDescError(
                f"A description of {self.level.nats:.3f} nats cannot be wrong for every task at p = {self.p}: that "
                f"takes a window of at most {(self.p - 1) // 2} values."
            )

    @cached_property
    def tasks(self) -> TaskSplit:
        return split_tasks(self.p, self.split_by, np.random.default_rng(self.seed))

    def sample(self, split: str, size: int, index: int = 0) -> SyntheticBatch:
        """Batch number `index` of a split. In training, the index is the step."""
        # With a stream each, tasks and queries stay the same at every level and shot count.
        seeds = np.random.SeedSequence(self.seed, spawn_key=(SPLITS.index(split), index)).spawn(3)
        task_rng, input_rng, window_rng = map(np.random.default_rng, seeds)

        pool = self._pools[split == "test"]
        op, a, b = np.unravel_index(task_rng.choice(pool, size), self.tasks.train.shape)
        task = np.stack([a + 1, b + 1, op], axis=1)

        x, y = self._inputs(input_rng, size)
        r = apply(self.p, task[:, :1], task[:, 1:2], task[:, 2:], x, y)
        if self.control == "shuffled_labels":
            r[:, :-1] = input_rng.permuted(r[:, :-1], axis=1)
        return SyntheticBatch(self.p, task, self._describe(window_rng, task[:, :2]), np.stack([x, y, r], axis=2))

    def table(self, split: str, size: int, index: int = 0) -> pa.Table:
        """`sample`, as dataset rows."""
        batch = self.sample(split, size, index)
        a, b, op = batch.task.T
        ids = [f"{split}-{index}-{row}" for row in range(size)]
        return batch.to_table(ids, self.level.name, self.level.nats, self.tasks.leaked[op, a - 1, b - 1])

    @cached_property
    def _pools(self) -> tuple[np.ndarray, np.ndarray]:
        return np.flatnonzero(self.tasks.train), np.flatnonzero(~self.tasks.train)

    def _inputs(self, rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
        n = self.p - 1
        taken = np.arange(self.shots + 1)[:, None] * self.distinct_inputs
        picks = (rng.random((self.shots + 1, size)) * (n * n - taken)).astype(np.int64)
        if self.distinct_inputs:
            # Each pick is a rank among the inputs still free (a Lehmer code); turn it into the input itself.
            for i in reversed(range(self.shots)):
                picks[i + 1 :] += picks[i + 1 :] >= picks[i]
        x, y = np.divmod(picks[::-1].T, n)  # the query is drawn first and placed last
        return x + 1, y + 1

    def _describe(self, rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
        if self.control not in ("wrong_description", "uninformative_description"):
            return self._windows(rng, values)
        windows = self._windows(rng, rng.integers(1, self.p, values.shape))  # of a task drawn afresh
        holds = ((windows[:, ::2] <= values) & (values <= windows[:, 1::2])).all(axis=1)
        if self.control == "wrong_description" and holds.any():
            windows[holds] = self._describe(rng, values[holds])
        return windows

    def _windows(self, rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
        widths = rng.choice(self.level.widths, len(values), p=self.level.shares)
        low = rng.integers(*window_starts(self.p, values, widths), endpoint=True)
        return np.stack([low, low + widths - 1], axis=2).reshape(-1, 4)
