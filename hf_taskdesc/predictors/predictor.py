"""Define the protocol of a predictor, and the wrapper that builds any predictor and checks its replies."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Protocol, get_args

from data_builders import wording
from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.support import plugins
from hf_taskdesc.scoring.prediction import Prediction, Status
from hf_taskdesc.scoring.replies import parse_reply
from hf_taskdesc.settings.built_ins import PREDICTORS
from hf_taskdesc.settings.predictor_parts import PredictorSettings

Reply = str | Prediction  # text is read as a model's reply is, and a Prediction is scored as it stands

_CHARACTERS_PER_TOKEN = 4


class Predictor(Protocol):
    """Something that answers episodes. Only `predict` is needed, and a function of one episode will do too.

    The constructor is given `predictor_options`, and any of these that it has a parameter for: `model_name_or_path`,
    `seed`, `device` (or None), `settings` (every key's value) and `run_data` (a run's episodes, or None in an audit).
    """

    def predict(self, episodes: Sequence[Episode], /) -> Iterable[Reply | tuple[int, Reply]]:
        """Give a reply for each episode: in order, or as (index, reply) in any order. Each is stored as it comes.

        The episodes hold their `answers`, which must not decide a reply. With a parameter `task_label`, it is told
        when to fill in `Prediction.task`.
        """

    def fingerprint(self) -> str | None:
        """Return text that changes when the model does. Stored predictions are then refused, not mixed with new."""
        return None

    def preview(self, episode: Episode) -> str | None:
        """Return the text that the model would read, for a dry run."""
        return None

    def count_tokens(self, episode: Episode) -> int | None:
        """Return the prompt's length in tokens, for a dry run. By default it is estimated from the preview."""
        return None


@dataclass(frozen=True)
class CheckedPredictor:
    """A wrapper that checks a predictor's replies. It builds the predictor on first use, as that may load a model."""

    name: str
    options: Mapping[str, Any]
    offered: Mapping[str, object]

    @classmethod
    def of(cls, settings: PredictorSettings, device: object = None, run_data: object = None) -> "CheckedPredictor":
        """Choose the predictor that the settings name. That name is imported, so it must be the user's own."""
        name = settings.plugin.predictor or ("endpoint" if settings.server.endpoint else "local")
        offered = {
            "model_name_or_path": settings.model.model_name_or_path,
            "seed": settings.seed,
            "settings": dict(settings.for_plugin) if settings.is_plugin else settings,
            "device": device,
            "run_data": run_data,
        }
        return cls(name, settings.plugin.predictor_options or {}, offered)

    @cached_property
    def instance(self) -> Predictor:
        """The wrapped predictor, which is built on first use."""
        with self._explained():
            if isinstance(self._named, type):
                made = plugins.construct(self._named, self.options, self.offered)
            elif hasattr(self._named, "predict") and self.options:
                raise TaskDescError(f"predictor_options are for a class or a function, and {self.name} is an object.")
            else:
                made = self._named
        if hasattr(made, "predict"):
            return made
        if not callable(made):
            raise TaskDescError(f"The predictor {self.name} needs a method `predict(self, episodes)`.")
        return _OneAtATime(made, self.options if made is self._named else {})

    def predict(self, episodes: Sequence[Episode], task_label: bool = False) -> Iterator[tuple[int, Prediction]]:
        """Yield each episode's index and prediction, once, as soon as it is known."""
        predict, waiting = self.instance.predict, set(range(len(episodes)))
        options = {"task_label": task_label} if "task_label" in inspect.signature(predict).parameters else {}
        for position, given in enumerate(self._replies(lambda: predict(episodes, **options))):
            index, reply = given if isinstance(given, tuple) and len(given) == 2 else (position, given)
            if not isinstance(index, Integral) or index not in waiting:
                raise TaskDescError(
                    f"The predictor {self.name} was given {len(episodes)} episodes, and answered number {index!r}, "
                    "which is not one of them or has its reply already."
                )
            waiting.remove(row := int(index))
            yield row, self._checked(episodes[row], reply)
        if waiting:
            raise TaskDescError(
                f"The predictor {self.name} gave no reply to {len(waiting)} of {len(episodes)} episodes. For one "
                "that it cannot answer, give Prediction(None, 'failed')."
            )

    def fingerprint(self) -> str | None:
        """Return the fingerprint of the predictor's model, or None if it gives none."""
        found = self._optional("fingerprint")
        return None if found is None else str(found)

    def preview(self, episode: Episode) -> str:
        """Return what the model would read or, where the predictor does not say, the episode as plain text."""
        return self._optional("preview", episode) or wording.preview(episode)

    def count_tokens(self, episode: Episode) -> int:
        """Return the prompt's length in tokens, which may be an estimate."""
        return self._optional("count_tokens", episode) or len(self.preview(episode)) // _CHARACTERS_PER_TOKEN

    @cached_property
    def _named(self) -> Any:
        return plugins.resolve(self.name, "predictor", PREDICTORS)

    def _optional(self, method: str, *arguments: object) -> Any:
        kind = self._named if isinstance(self._named, type) else type(self._named)
        if getattr(kind, method, None) in (None, getattr(Predictor, method)):
            return None
        with self._explained():
            return getattr(self.instance, method)(*arguments)

    def _replies(self, ask: Callable[[], Any]) -> Iterator[object]:
        with self._explained():
            replies = ask()
            if replies is None or isinstance(replies, str | Mapping | Prediction):
                raise TaskDescError(f"The predictor {self.name} must yield or list a reply for each of the episodes.")
            yield from replies

    def _checked(self, episode: Episode, reply: object) -> Prediction:
        if isinstance(reply, str):
            return parse_reply(episode, str(reply))
        if not isinstance(reply, Prediction):
            raise TaskDescError(f"The predictor {self.name} gave {reply!r:.80}. A reply is text, or a Prediction.")
        if plugins.is_plugin_name(self.name) and (fault := _fault(reply) or _fault_in_choices(reply, episode)):
            raise TaskDescError(f"The predictor {self.name} gave a Prediction whose {fault}.")
        if reply.choice_logprobs is not None:  # they may be an array or a tensor
            return replace(reply, choice_logprobs=list(map(float, reply.choice_logprobs)))
        return reply

    def _explained(self) -> AbstractContextManager[None]:
        return plugins.explained(f"The predictor {self.name}") if plugins.is_plugin_name(self.name) else nullcontext()


@dataclass(frozen=True)
class _OneAtATime(Predictor):
    function: Callable[..., Reply]
    options: Mapping[str, Any]

    def predict(self, episodes: Sequence[Episode], /) -> Iterator[tuple[int, Reply]]:
        return ((index, self.function(episode, **self.options)) for index, episode in enumerate(episodes))


def _fault(prediction: Prediction) -> str | None:
    if prediction.status not in get_args(Status):
        return f"status is {prediction.status!r}, and not one of {', '.join(get_args(Status))}"
    for name in ("answer", "raw", "task"):
        if not isinstance(value := getattr(prediction, name), str | None):
            return f"{name} is {value!r:.80}. It must be text, or None"
    logprob = prediction.answer_logprob
    if logprob is not None and not (isinstance(logprob, Real) and float(logprob) <= 0):
        return f"answer_logprob is {logprob!r:.80}. It must be a number, and 0 at most"
    for name, kind in (("prompt_tokens", Integral), ("completion_tokens", Integral), ("seconds", Real)):
        value = getattr(prediction, name)
        if value is not None and not (isinstance(value, kind) and 0 <= float(value) < math.inf):
            return f"{name} is {value!r:.80}. It must be a count from 0 up, or None"
    return None


def _fault_in_choices(prediction: Prediction, episode: Episode) -> str | None:
    if prediction.choice_logprobs is None:
        return None
    with suppress(TypeError, ValueError):
        values = list(map(float, prediction.choice_logprobs))
        if len(values) == len(episode.choices) and all(value <= 1e-6 for value in values) and max(values) > -math.inf:
            return None
    return f"choice_logprobs must be a number, and 0 at most, for each of the episode's {len(episode.choices)} choices"
