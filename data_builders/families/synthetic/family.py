"""Offer the synthetic task as a task family."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.families.synthetic import references, tasks
from data_builders.families.synthetic.batch import SyntheticBatch, is_synthetic
from data_builders.families.synthetic.card import card_of
from data_builders.families.synthetic.levels import WindowLevel, blend, choose_level, draw_windows, square_levels
from data_builders.families.synthetic.sampler import InputSkew, Sampler
from data_builders.families.synthetic.tasks import OPERATORS, check_prime, split_tasks
from data_builders.family import Design, Level, TaskFamily, nats_of
from data_builders.publishing.cards import Card

if TYPE_CHECKING:
    from datasets import Dataset

_DRAWN_AT_ONCE = 64  # episodes


class ModularArithmetic(TaskFamily):
    """The paper's synthetic task: r = (a·x ∘ b·y) mod p, with a description that bounds a and b.

    Runs and builds use its `sampler`, which draws from the same distribution as `episodes` and `describe`, faster.
    """

    endless = True

    def __init__(
        self,
        seed: int = 0,
        p: int = 11,
        split_by: str = "function",
        distinct_inputs: bool = True,
        train_share: float = 0.5,
        repeats_in_training: bool = False,
        input_skew: float = 0.0,
        input_skew_until: float = 0.4,
        max_steps: int = 0,
        arbitrary_labels: bool = False,
    ) -> None:
        """Choose the tasks, and how their episodes are drawn. The last four options are for training alone.

        Args:
            p: The prime modulus.
            split_by: Hold out distinct functions or, as the paper does, (a, b) pairs: `function` or `pair`.
            distinct_inputs: No input occurs twice in an episode.
            train_share: The share of the functions or pairs that is for training.
            repeats_in_training: Let inputs recur in training episodes all the same.
        """
        self.usual_shots = min(15, (p - 1) ** 2 - 1)
        check_prime(p)
        self.seed, self.p, self.split_by, self.distinct_inputs = seed, p, split_by, distinct_inputs
        self.train_share, self.repeats_in_training = train_share, repeats_in_training
        self.skew = InputSkew(input_skew, input_skew_until * max_steps)
        self.labels = tasks.arbitrary_labels(p, seed) if arbitrary_labels else None
        self.levels = [level.name for level in square_levels(p)]
        self._dataset: Mapping[str, Dataset] | None = None

    def episodes(self, split: str, shots: int, rng: np.random.Generator) -> Iterator[Episode]:
        sampler = replace(self.sampler(Design(choose_level(self.p), shots)), skew=None)  # the skew needs the step
        while True:
            for episode in sampler.batch(split, _DRAWN_AT_ONCE, int(rng.integers(2**32))):
                yield replace(episode, description="", condition="", id="")

    def describe(self, episode: Episode, level: str) -> Episode:
        """Place the level's windows around a and b. The episode decides where, so it always gets the same ones."""
        batch = SyntheticBatch.from_episodes([episode])
        rng = np.random.default_rng([self.seed, *batch.task.ravel(), *batch.equations.ravel()])
        pairs = batch.task[:, :2] if self.labels is None else self.labels[tuple(batch.task[:, :2].T - 1)]
        window = draw_windows(self.p, self.level(level), rng, pairs)
        row = replace(batch, window=window).to_table([episode.id], level, 0.0, np.zeros(1, bool)).to_pylist()[0]
        return replace(episode, description=row["description"], metadata={**episode.metadata, "window": row["window"]})

    def information(self, level: str) -> float:
        return self.level(level).nats

    def level(self, wanted: str | float) -> WindowLevel:
        """Return the level asked for. Any number of nats is a level, and so is any pair of widths, as in `2x5`."""
        if not isinstance(wanted, str):
            return choose_level(self.p, wanted)
        widths = wanted.rpartition("_")[2].split("x")
        if all(width.removeprefix("-").isdecimal() for width in widths):
            return choose_level(self.p, widths=[int(width) for width in widths])
        if (nats := nats_of(wanted)) is None:
            raise TaskDescError(f"The synthetic task has no level '{wanted}'. Give its information in nats.")
        return choose_level(self.p, nats)

    def sampler(self, design: Design) -> Sampler:
        level = _windows(design.level)
        if design.mix:
            level = blend(self.p, [(_windows(each), 1 / len(design.mix)) for each in design.mix])
        if design.dropout:  # the windows then cover every value
            level = blend(self.p, [(level, 1 - design.dropout), (choose_level(self.p), design.dropout)])
        return Sampler(
            self.p,
            level,
            design.shots,
            self.seed,
            self.split_by,
            self.distinct_inputs,
            design.control,
            self.train_share,
            self.repeats_in_training,
            self.skew,
            self.labels,
        )

    def card(self, levels: Sequence[Level], shots: int) -> Card:
        return card_of([self.sampler(Design(level, shots)) for level in levels])

    def references(self, episodes: Sequence[Episode]) -> Mapping[str, np.ndarray]:
        batch = SyntheticBatch.from_episodes(episodes)
        is_described = np.array([[bool(episode.description)] for episode in episodes])
        untold = replace(batch, window=np.tile([1, self.p - 1], (len(batch), 2)))
        told = replace(batch, window=np.where(is_described, batch.window, untold.window))
        found = {"bayes": references.bayes(told if self.labels is None else untold)}
        if self._training_tasks is not None:
            found["memoriser"] = references.memoriser(told, self._training_tasks, self.labels)
        return found

    @classmethod
    def for_dataset(cls, splits: Mapping[str, "Dataset"]) -> Self | None:
        rows = next(iter(splits.values()))
        if not len(rows) or not is_synthetic(rows.column_names):
            return None
        family = cls(p=rows[0]["p"])
        family._dataset = splits
        return family

    @cached_property
    def _training_tasks(self) -> np.ndarray | None:
        """A mask over [op, a−1, b−1] of the tasks that the memoriser knows. None if the dataset has no `train`."""
        if self._dataset is None:
            return split_tasks(self.p, self.split_by, np.random.default_rng(self.seed), self.train_share).train
        if "train" not in self._dataset:
            return None
        known = np.zeros((len(OPERATORS), self.p - 1, self.p - 1), dtype=bool)
        for task in self._dataset["train"].data.table.group_by(["op", "a", "b"]).aggregate([]).to_pylist():
            known[OPERATORS.index(task["op"]), task["a"] - 1, task["b"] - 1] = True
        return known


def _windows(level: Level) -> WindowLevel:
    assert isinstance(level, WindowLevel), "A design's levels come from the family's own `level`."
    return level
