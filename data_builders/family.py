"""Define the protocol of a task family, its levels, and what a run asks of it. See also `capabilities.py`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from data_builders.episodes import SPLITS, Episode
from data_builders.errors import TaskDescError, one_of

TOLERANCE_NATS = 0.02  # a level is found by its information to within this
USUAL_LEVELS = ("none", "vague", "partial", "full")  # from least to most said
WRONG = "wrong"  # the name of a level that describes another task
DESCRIPTION_CONTROLS = ("wrong_description", "uninformative_description")


@dataclass(frozen=True)
class Level:
    """A level's name and, where it is known, its information about the task."""

    name: str
    nats: float | None = None


@dataclass(frozen=True)
class Design:
    """What a run asks of a family's episodes.

    Attributes:
        level: The level of the episodes' descriptions.
        shots: The number of examples in each episode.
        mix: If not empty, each episode gets one of these levels in place of `level`, with equal chances.
        dropout: The share of episodes that get no description.
        control: `wrong_description`, `uninformative_description`, `shuffled_labels` or None.
    """

    level: Level
    shots: int
    mix: tuple[Level, ...] = ()
    dropout: float = 0.0
    control: str | None = None

    @property
    def levels(self) -> tuple[Level, ...]:
        """The levels that an episode may get."""
        return self.mix or (self.level,)


class ImpossibleControl(TaskDescError):
    """A control cannot be applied at this level, as when there is only one description to give."""


def name_for(nats: float) -> str:
    """Return the name of a level that is known by its information alone."""
    return f"nats_{nats:.3f}"


def nats_of(name: str) -> float | None:
    """Return the information in a name such as nats_2.303 or nats_2.303_1x10, or None for any other name."""
    found = re.match(r"nats_(\d+\.\d+)(_|$)", name)
    return float(found[1]) if found else None


class TaskFamily(Protocol):
    """Related tasks, with descriptions that say more or less about them.

    Subclass it, set `levels`, and write `episodes` and `describe`. The constructor is given the recipe's
    `task_options`, and the data seed if it has a parameter named `seed`. `help(data_builders.capabilities)` lists
    what else a family may have.

    Attributes:
        levels: The names of the description's levels, from least to most said.
        splits: Some of `train`, `test` (tasks that training never sees) and `test_seen` (training tasks again).
        endless: Whether `episodes` yields for ever. Training then gets fresh episodes at every step.
        most_nats: If set, any `info_nats` from 0 to this is a level, and `levels` may be left out. `describe` then
            gets the number from `self.information(level)`.
    """

    levels: Sequence[str] = ()
    splits: Sequence[str] = SPLITS
    endless: bool = False
    most_nats: float | None = None

    def episodes(self, split: str, shots: int, rng: np.random.Generator) -> Iterable[Episode]:
        """Give a split's episodes, with `shots` examples each and no description. Take all randomness from `rng`."""
        raise TaskDescError(f"{type(self).__name__} needs a method `episodes(self, split, shots, rng)`.")

    def describe(self, episode: Episode, level: str) -> str | Episode:
        """Return the description of this episode's task at one of `levels`. It may be empty.

        To set `description_role` or `user_messages` as well, return the episode with those and its description.
        """
        raise TaskDescError(f"{type(self).__name__} needs a method `describe(self, episode, level)`.")

    def information(self, level: str) -> float | None:
        """Return how much this level says about the task, in nats, if known. Accuracy is then plotted against it."""
        return nats_of(level) if self.most_nats else None

    def contradicts(self, description: str, episode: Episode) -> bool:
        """Return whether another task's description is false of this episode's, and so may serve as a wrong one."""
        return description != episode.description

    def level(self, wanted: str | float) -> Level:
        """Return the level of this name, or of this many nats."""
        if self.most_nats and wanted not in self.levels:
            nats = nats_of(wanted) if isinstance(wanted, str) else wanted
            if nats is not None:
                return _level_between(self, nats, self.most_nats)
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


def _level_between(family: TaskFamily, nats: float, most: float) -> Level:
    """Return a level for any information up to `most`, under its name in `levels` if it is one of those."""
    if not 0 <= nats <= most + TOLERANCE_NATS:
        raise TaskDescError(f"{type(family).__name__} has levels from 0 to {most:.3f} nats, and none of {nats}.")
    nats = round(min(nats, most), 3)
    listed = {round(found, 3): name for name in family.levels if (found := family.information(name)) is not None}
    return family.level(listed[nats]) if nats in listed else Level(name_for(nats), nats)
