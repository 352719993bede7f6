"""The protocol of a predictor: whatever answers episodes."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from data_builders.episodes import Episode
from hf_taskdesc.scoring.prediction import Prediction

Reply = str | Prediction  # text is read as a model's reply is, and a Prediction is scored as it stands


class Predictor(Protocol):
    """Something that answers episodes. Only `predict` is needed, and a function of one episode will do too.

    The constructor is given `predictor_options`, and any of these that it has a parameter for: `model_name_or_path`,
    `seed`, `device` (or None), `settings` (every key's value) and `run_data` (a run's episodes, or None in an audit).
    """

    def predict(self, episodes: Sequence[Episode], /) -> Iterable[Reply | tuple[int, Reply]]:
        """A reply for each episode: in their order, or as (index, reply) in any order. Each is stored as it comes.

        The episodes hold their `answers`, which must not decide a reply. With a parameter `task_label`, it is told
        when to fill in `Prediction.task`.
        """

    def fingerprint(self) -> str | None:
        """Text that changes when the model does. Stored predictions are then refused, and never mixed with new ones."""
        return None

    def preview(self, episode: Episode) -> str | None:
        """What the model would read, for a dry run."""
        return None

    def count_tokens(self, episode: Episode) -> int | None:
        """The prompt's length, for a dry run. By default it is estimated from the preview."""
        return None
