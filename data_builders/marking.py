"""What judges a reply: a scorer, and a reader of replies that show their working."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from data_builders.episodes import Episode


@dataclass(frozen=True)
class Score:
    """A value from 0 to 1. Its reason is stored beside the prediction."""

    value: float
    reason: str | None = None


class Scorer(Protocol):
    """A function that says how right a prediction is.

    If it also has a parameter named `episode`, it is given the whole `Episode`. An attribute `reads` says how much
    of a reply the prediction is: its answer's first `"line"`, its whole `"answer"` (the default), which has no
    heading or code fence, or the `"reply"` with those.
    """

    def __call__(self, prediction: str, answers: list[str], /) -> float | Score:
        """`answers` are the accepted ones, as alternatives."""


class Working(NamedTuple):
    """What a worked reply states."""

    answer: str | None
    task: str  # the task's label, or "" where the reply names none
    cites_example: bool | None = None


class WorkedReply(Protocol):
    """A way to ask for more than the answer."""

    @property
    def request(self) -> str:
        """The sentences that follow the query."""

    def read(self, episode: "Episode", conclusion: str, raw: str) -> Working:
        """`raw` is the whole reply, and `conclusion` what follows any marked reasoning."""
