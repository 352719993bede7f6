"""Sample synthetic episodes as whole arrays. A batch depends on the settings and on (split, size, index) alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from data_builders.episodes import SPLITS, Episode, as_episodes
from data_builders.errors import TaskDescError
from data_builders.families.controls import BatchedEpisodes
from data_builders.families.synthetic.batch import SyntheticBatch
from data_builders.families.synthetic.levels import WindowLevel, can_be_wrong, draw_windows
from data_builders.families.synthetic.tasks import TaskSplit, apply, split_tasks
from data_builders.family import DESCRIPTION_CONTROLS, ImpossibleControl

_NUMBERS_PER_TABLE = 600_000


@dataclass(frozen=True)
class Sampler:
    """A source of synthetic episodes with one level, number of examples and control.

    The skew makes small inputs common early in training, which spares a small decoder thousands of steps at chance.
    x and y are drawn with P(x) ∝ x^−s. The exponent s starts at `skew` and falls linearly to 0 over `skew_steps`.
    """

    p: int
    level: WindowLevel
    shots: int
    seed: int
    split_by: str = "function"
    distinct_inputs: bool = True
    control: str | None = None  # wrong_description, uninformative_description or shuffled_labels
    train_share: float = 0.5
    repeats_in_training: bool = False
    skew: float = 0.0
    skew_steps: float = 0.0
    labels: np.ndarray | None = field(default=None, compare=False)  # as `arbitrary_labels` gives them

    def __post_init__(self) -> None:
        inputs = (self.p - 1) ** 2
        if self.distinct_inputs and self.shots >= inputs:
            raise TaskDescError(
                f"shots = {self.shots} is too many: p = {self.p} has {inputs} distinct inputs, and the query needs "
                f"one. Use at most {inputs - 1} shots, a larger p, or distinct_inputs: false."
            )
        if self.control == "wrong_description" and not can_be_wrong(self.p, self.level):
            raise ImpossibleControl(
                f"A description of {self.level.nats:.3f} nats cannot be wrong for every task at p = {self.p}: that "
                f"takes a window of at most {(self.p - 1) // 2} values."
            )

    @cached_property
    def tasks(self) -> TaskSplit:
        """The split of all tasks into training and test tasks."""
        return split_tasks(self.p, self.split_by, np.random.default_rng(self.seed), self.train_share)

    def sample(self, split: str, size: int, index: int = 0) -> SyntheticBatch:
        """Draw batch number `index` of a split, as arrays. In training, the index is the step."""
        # With a stream each, tasks and queries stay the same at every level and number of examples.
        seeds = np.random.SeedSequence(self.seed, spawn_key=(SPLITS.index(split), index)).spawn(3)
        task_rng, input_rng, window_rng = map(np.random.default_rng, seeds)

        pool = self._pools[split == "test"]
        op, a, b = np.unravel_index(task_rng.choice(pool, size), self.tasks.train.shape)
        task = np.stack([a + 1, b + 1, op], axis=1)

        if split == "train" and self.skew and index < self.skew_steps:
            x, y = self._skewed_inputs(input_rng, size, self.skew * (1 - index / self.skew_steps))
        else:
            distinct = self.distinct_inputs and not (self.repeats_in_training and split == "train")
            x, y = self._uniform_inputs(input_rng, size, distinct)
        r = apply(self.p, task[:, :1], task[:, 1:2], task[:, 2:], x, y)
        if self.control == "shuffled_labels":
            r[:, :-1] = input_rng.permuted(r[:, :-1], axis=1)
        pairs = task[:, :2] if self.labels is None else self.labels[a, b]
        return SyntheticBatch(self.p, task, self._describe(window_rng, pairs), np.stack([x, y, r], axis=2))

    def batch(self, split: str, size: int, index: int = 0) -> "SampledEpisodes":
        """Return the batch that `sample` draws, as episodes."""
        return SampledEpisodes(self, self.sample(split, size, index), f"{split}-{index}", range(size))

    def table(self, split: str, size: int, index: int = 0) -> pa.Table:
        """Return the batch that `sample` draws, as dataset rows."""
        return self.batch(split, size, index).table

    def tables(self, split: str, rows: int) -> Iterator[pa.Table]:
        """Yield a dataset's rows straight from arrays, so that a build of any size takes little memory."""
        per_table = _NUMBERS_PER_TABLE // (self.p + 3 * self.shots + 4) + 1
        for index, start in enumerate(range(0, rows, per_table)):
            yield self.table(split, min(per_table, rows - start), index)

    @cached_property
    def _pools(self) -> tuple[np.ndarray, np.ndarray]:
        return np.flatnonzero(self.tasks.train), np.flatnonzero(~self.tasks.train)

    def _skewed_inputs(self, rng: np.random.Generator, size: int, exponent: float) -> tuple[np.ndarray, np.ndarray]:
        """Draw each input by itself, so that inputs may recur: distinct ones could not be this uneven."""
        values = np.arange(1, self.p)
        weights = values ** -float(exponent)
        x, y = rng.choice(values, (2, size, self.shots + 1), p=weights / weights.sum())
        return x, y

    def _uniform_inputs(self, rng: np.random.Generator, size: int, distinct: bool) -> tuple[np.ndarray, np.ndarray]:
        n = self.p - 1
        taken = np.arange(self.shots + 1)[:, None] * distinct
        picks = (rng.random((self.shots + 1, size)) * (n * n - taken)).astype(np.int64)
        if distinct:
            # Each pick is a rank among the inputs still free (a Lehmer code); turn it into the input itself.
            for i in reversed(range(self.shots)):
                picks[i + 1 :] += picks[i + 1 :] >= picks[i]
        x, y = np.divmod(picks[::-1].T, n)  # the query is drawn first and placed last
        return x + 1, y + 1

    def _describe(self, rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
        if self.control not in DESCRIPTION_CONTROLS:
            return draw_windows(self.p, self.level, rng, values)
        windows = draw_windows(self.p, self.level, rng, rng.integers(1, self.p, values.shape))  # of a task drawn afresh
        is_true = ((windows[:, ::2] <= values) & (values <= windows[:, 1::2])).all(axis=1)
        if self.control == "wrong_description" and is_true.any():
            windows[is_true] = self._describe(rng, values[is_true])
        return windows


@dataclass(frozen=True)
class SampledEpisodes(BatchedEpisodes):
    """A batch that is put into words only where it is read as episodes. The family's own tokens read its arrays."""

    sampler: Sampler
    arrays: SyntheticBatch
    id_prefix: str
    numbers: range  # each row's place in the batch as it was sampled

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return replace(self, arrays=self.arrays[index], numbers=self.numbers[index])
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Episode]:
        return as_episodes(self.table.take(list(indices)).to_pylist())

    @cached_property
    def table(self) -> pa.Table:
        """The batch as dataset rows."""
        (a, b, op), level = self.arrays.task.T, self.sampler.level
        ids = [f"{self.id_prefix}-{number}" for number in self.numbers]
        return self.arrays.to_table(ids, level.name, level.nats, self.sampler.tasks.leaked[op, a - 1, b - 1])
