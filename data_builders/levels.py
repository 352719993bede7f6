"""A level is how much a description says. A design is which levels, examples and control some episodes get."""

import re
from dataclasses import dataclass

from data_builders.errors import TaskDescError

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
        level: Their description's level.
        shots: Their number of examples.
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
        """Those that an episode may get."""
        return self.mix or (self.level,)


class ImpossibleControl(TaskDescError):
    """A control cannot be applied at this level, as when there is only one description to give."""


def name_for(nats: float) -> str:
    """The name of a level that is known by its information alone."""
    return f"nats_{nats:.3f}"


def nats_of(name: str) -> float | None:
    """The information in a name such as nats_2.303 or nats_2.303_1x10. None for any other name."""
    found = re.match(r"nats_(\d+\.\d+)(_|$)", name)
    return float(found[1]) if found else None
