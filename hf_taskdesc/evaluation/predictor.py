"""What every kind of model does: turn episodes into predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from data_builders.episodes import Episode


@dataclass(frozen=True)
class Prediction:
    answer: str | None
    status: Literal["ok", "unparsed", "failed"] = "ok"
    raw: str | None = None  # a generated reply as it came, or why a request failed
    task: str | None = None  # the predicted task label
    dropped_examples: int = 0


class Predictor(Protocol):
    def predict(
        self, episodes: Sequence[Episode], task_label: bool, advance: Callable[[int], object]
    ) -> list[Prediction]:
        """A prediction for each episode, in order. `advance(n)` is called as n more are done."""
