"""Offer the synthetic task as a task family."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.families.synthetic import references, tasks
from data_builders.families.synthetic.batch import SyntheticBatch, is_synthetic
from data_builders.families.synthetic.card import card_of
from data_builders.families.synthetic.levels import WindowLevel, blend, choose_level, square_levels
from data_builders.families.synthetic.sampler import Sampler
from data_builders.families.synthetic.tasks import OPERATORS, check_prime
from data_builders.family import Design, Level, TaskFamily, nats_of
from data_builders.publishing.cards import Card

if TYPE_CHECKING:
    from datasets import Dataset


class ModularArithmetic(TaskFamily):
    """The paper's synthetic task: r = (a·x ∘ b·y) mod p, with a description that bounds a and b.

    Its `sampler` draws and describes whole batches, so it needs neither `episodes` nor `describe`.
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
        input_skew_until: float | None = None,
        max_steps: int = 0,
        arbitrary_labels: bool = False,
    ) -> None:
        """Choose the tasks, and how their episodes are drawn. The skew is for training alone.

        Args:
            p: The prime modulus.
            split_by: Hold out distinct functions or, as the paper does, (a, b) pairs: `function` or `pair`.
            distinct_inputs: No input occurs twice in an episode.
            train_share: The share of the functions or pairs that is for training.
            repeats_in_training: Let inputs recur in training episodes all the same.
            arbitrary_labels: As a control, describe each (a, b) as if it were another pair, always the same one.
        """
        self.usual_shots = min(15, (p - 1) ** 2 - 1)
        check_prime(p)
        self.p, self.labels = p, tasks.arbitrary_labels(p, seed) if arbitrary_labels else None
        self.levels = [level.name for level in square_levels(p)]
        self._sampler = Sampler(
            p,
            choose_level(p),
            shots=0,
            seed=seed,
            split_by=split_by,
            distinct_inputs=distinct_inputs,
            train_share=train_share,
            repeats_in_training=repeats_in_training,
            skew=input_skew,
            skew_steps=math.inf if input_skew_until is None else input_skew_until * max_steps,
            labels=self.labels,
        )
        self._dataset: Mapping[str, Dataset] | None = None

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
        return replace(self._sampler, level=level, shots=design.shots, control=design.control)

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
        return found | {"shortcut": references.shortcut(batch)}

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
            return self._sampler.tasks.train
        if "train" not in self._dataset:
            return None
        known = np.zeros((len(OPERATORS), self.p - 1, self.p - 1), dtype=bool)
        for task in self._dataset["train"].data.table.group_by(["op", "a", "b"]).aggregate([]).to_pylist():
            known[OPERATORS.index(task["op"]), task["a"] - 1, task["b"] - 1] = True
        return known


def _windows(level: Level) -> WindowLevel:
    assert isinstance(level, WindowLevel), "A design's levels come from the family's own `level`."
    return level
