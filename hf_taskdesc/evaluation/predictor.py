"""What every kind of model does: turn episodes into predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from data_builders.episodes import Episode
from hf_taskdesc.evaluation.labels import labels_of
from hf_taskdesc.evaluation.query_accuracy.matching import is_correct

Status = Literal["ok", "unparsed", "refused", "cut_off", "failed"]
LEFT_OUT = ("cut_off", "failed")  # neither right nor wrong
# Raise this when a stored reply would be read or scored differently. `studies/rescore.py` then rescores old results.
SCORING_VERSION = 2


@dataclass(frozen=True)
class Prediction:
    answer: str | None
    status: Status = "ok"
    raw: str | None = None  # a generated reply as it came, or why a request failed
    task: str | None = None  # the predicted task label
    dropped_examples: int = 0
    cites_example: bool | None = None  # for an explanation
    prompt_truncated: bool = False  # an endpoint seems to have read only a part of the prompt
    ended_at_limit: bool = False  # a wrong reply from an endpoint, which may have been unmarked reasoning
    was_rejected: bool = False  # it failed because the server turned it down, and so the server is up

    def is_correct(self, episode: Episode) -> bool | None:
        if self.status in LEFT_OUT:
            return None
        if self.answer is None:
            return False
        return is_correct(self.answer, episode["answers"], episode["scoring"], labels_of(episode))


class Predictor(Protocol):
    def predict(self, episodes: Sequence[Episode], task_label: bool = False) -> Iterator[tuple[int, Prediction]]:
        """Each episode's index and prediction, as soon as it is known, and so in any order."""
