"""What every kind of model does: turn episodes into predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from data_builders.episodes import Episode
from hf_taskdesc.evaluation.query_accuracy.matching import is_correct


@dataclass(frozen=True)
class Prediction:
    answer: str | None
    status: Literal["ok", "unparsed", "failed"] = "ok"
    raw: str | None = None  # a generated reply as it came, or why a request failed
    task: str | None = None  # the predicted task label
    dropped_examples: int = 0
    cites_example: bool | None = None  # for an explanation

    def is_correct(self, episode: Episode) -> bool | None:
        """A failed request is neither right nor wrong."""
        if self.status == "failed":
            return None
        return self.answer is not None and is_correct(self.answer, episode["answers"], episode["scoring"])


class Predictor(Protocol):
    def predict(self, episodes: Sequence[Episode], task_label: bool = False) -> Iterator[tuple[int, Prediction]]:
        """Each episode's index and prediction, as soon as it is known, and so in any order."""
