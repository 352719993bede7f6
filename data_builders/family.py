"""The protocol of a task family: what it must give, and what else it may."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from data_builders.episodes import SPLITS, Episode
from data_builders.errors import TaskDescError, one_of
from data_builders.levels import TOLERANCE_NATS, Design, Level
from data_builders.marking import WorkedReply

if TYPE_CHECKING:
    import pandas as pd
    from datasets import Dataset


class EpisodeSampler(Protocol):
    """An endless supply of episodes, already described as one design asks."""

    def batch(self, split: str, size: int, index: int = 0) -> Sequence[Episode]:
        """The same arguments always give the same episodes. In training, `index` is the step."""


class TaskFamily(Protocol):
    """Related tasks, with descriptions that say more or less about them.

    Subclass it, set `levels`, and write `episodes` and `describe`. All else is optional. The constructor is given
    the recipe's `task_options`, and the data seed if it has a parameter named `seed`.

    Attributes:
        levels: The names of the description's levels, from least to most said.
        splits: Some of `train`, `test` (tasks that training never sees) and `test_seen` (training tasks again).
        endless: Whether `episodes` yields for ever. Training then gets fresh episodes at every step.
        most_shots: The most examples that an episode can have. A new tokenizer then covers all of them.
        vocabulary: Words that a new decoder must have tokens for, beyond those in a sample of episodes.
        encodings: The family's own `Encoding` classes, or their names. A new decoder reads the first by default.
        paper_names: A figure's or a table's name → what a paper calls it, as in `Figure 1A`.
    """

    levels: Sequence[str] = ()
    splits: Sequence[str] = SPLITS
    endless: bool = False
    most_shots: int | None = None
    vocabulary: Sequence[str] = ()
    encodings: Sequence[type | str] = ()
    paper_names: Mapping[str, str] = {}

    def episodes(self, split: str, shots: int, rng: np.random.Generator) -> Iterable[Episode]:
        """A split's episodes, each with `shots` examples and no description yet. All randomness comes from `rng`."""
        raise TaskDescError(f"{type(self).__name__} needs a method `episodes(self, split, shots, rng)`.")

    def describe(self, episode: Episode, level: str) -> str | Episode:
        """The description of this episode's task at one of `levels`. It may be empty.

        To set `description_role` or `user_messages` as well, return the episode with those and its description.
        """
        raise TaskDescError(f"{type(self).__name__} needs a method `describe(self, episode, level)`.")

    def information(self, level: str) -> float | None:
        """What a description of this level says about the task, in nats. Accuracy is then plotted against it."""
        return None

    def references(self, episodes: Sequence[Episode]) -> Mapping[str, Sequence[float]]:
        """By name, what ideal learners score on each episode. They are plotted beside the model.

        The part of an episode that a control has spoilt is left out: its description is empty, or it has no examples.
        """
        return {}

    def contradicts(self, description: str, episode: Episode) -> bool:
        """Whether another task's description is false of this episode's, and so may serve as a wrong description."""
        return description != episode.description

    def level(self, wanted: str | float) -> Level:
        """The level of this name, or of this many nats."""
        if isinstance(wanted, str):
            return Level(one_of("condition", wanted, self.levels), self.information(wanted))
        known = {name: nats for name in self.levels if (nats := self.information(name)) is not None}
        if not known:
            raise TaskDescError(
                f"{type(self).__name__} gives no information in nats, so name a level with condition: "
                f"{', '.join(self.levels)}."
            )
        nearest = min(known, key=lambda name: abs(known[name] - wanted))
        if abs(known[nearest] - wanted) > TOLERANCE_NATS:
            listed = ", ".join(f"{name} ({nats:.3f})" for name, nats in known.items())
            raise TaskDescError(f"{type(self).__name__} has no level of {wanted} nats. It has {listed}.")
        return Level(nearest, known[nearest])

    def sampler(self, design: Design) -> EpisodeSampler | None:
        """An endless family's own, faster way to follow a design, in place of `episodes` and `describe`."""
        return None

    def worked_reply(self, kind: str) -> WorkedReply | None:
        """How to ask for and read `reply: task_and_answer` or `reply: explanation`."""
        return None

    def summarise(self, predictions: "pd.DataFrame") -> Mapping[str, str | float | None]:
        """More columns for a row of the results, from the predictions that the row covers."""
        return {}

    @classmethod
    def for_dataset(cls, splits: Mapping[str, "Dataset"]) -> Self | None:
        """The family as it was when it built this dataset, if the rows say so."""
        return None

    @classmethod
    def complete_results(cls, results: "pd.DataFrame") -> "pd.DataFrame":
        """The family's rows of results, with any columns that its report derives from the stored ones."""
        return results

    @classmethod
    def report_sections(cls, title: str, results: "pd.DataFrame", attention: "pd.DataFrame") -> Iterable[object]:
        """More `Section`s for the report on one model, from its rows of results and of attention."""
        return ()


def has_own_sampler(family: TaskFamily) -> bool:
    """Such a family may keep its descriptions in the metadata too, so nothing else may alter them."""
    return type(family).sampler is not TaskFamily.sampler
