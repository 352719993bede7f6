"""Define the scorers that match text, and load, check and call any scorer."""

import inspect
import json
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from numbers import Real
from typing import Any

import numpy as np

from data_builders.episodes import Episode, Score
from data_builders.errors import TaskDescError, one_of
from data_builders.store.secrets import without_secrets
from data_builders.support import plugins
from hf_taskdesc.scoring.prediction import Prediction
from hf_taskdesc.scoring.query_accuracy import matching
from hf_taskdesc.settings.built_ins import SCORERS

READS = ("line", "answer", "reply")


@dataclass(frozen=True)
class _Matcher:
    """A scorer that gives 1 or 0, by the rules of the `evaluate` metric."""

    scoring: str
    reads: str

    def __call__(self, prediction: str, answers: list[str], episode: Episode) -> float:
        return float(matching.is_correct(prediction, answers, self.scoring, labels_of(episode)))


exact = _Matcher("exact", "line")
normalised = _Matcher("normalised", "line")
word_set = _Matcher("word_set", "line")
contains = _Matcher("contains", "reply")


@dataclass(frozen=True)
class CheckedScorer:
    """A wrapper around any scorer, which fills in its optional parts and checks its values."""

    name: str
    function: Callable[..., Any]
    reads: str
    takes_episode: bool
    options: Mapping[str, object] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def named(cls, name: str, options: Mapping[str, object] | None = None) -> "CheckedScorer":
        """Import and wrap a scorer, so the name must be the user's own. `options` go to a class's constructor."""
        function = plugins.resolve(name, "scoring", SCORERS)
        if isinstance(function, type):
            function = plugins.construct(function, options or {}, {})
        elif options:
            raise TaskDescError(f"scoring_options are for number, regex or a class of your own, and not for {name}.")
        if not callable(function):
            raise TaskDescError(f"The scorer {name} must be a function, as in `def score(prediction, answers)`.")
        reads = one_of(f"`reads` for {name}", getattr(function, "reads", "answer"), READS)
        return cls(name, function, reads, "episode" in inspect.signature(function).parameters, options or {})

    @property
    def is_built_in(self) -> bool:
        """Whether the scorer is built in, and not the user's own code."""
        return self.name in SCORERS

    @property
    def is_matcher(self) -> bool:
        """Whether the scorer is one of the matching rules, for which the start of a reply may settle the score."""
        return isinstance(self.function, _Matcher)

    @property
    def fingerprint(self) -> str:
        """A fingerprint of the scorer's source code."""
        return plugins.source_fingerprint(self.name, "scoring")

    @cached_property
    def identity(self) -> str:
        """All that decides the scorer's values: its code and name, its options, and its own `fingerprint()`."""
        options = without_secrets({"options": self.options})
        with plugins.explained(f"The scorer {self.name}"):
            own = str(self.function.fingerprint()) if hasattr(self.function, "fingerprint") else ""
        return json.dumps([self.fingerprint, plugins.short_name(self.name), options, own], sort_keys=True)

    def check_answers(self, answers: Iterable[Sequence[str]]) -> None:
        """Refuse outputs that a built-in scorer cannot read, before any reply is paid for."""
        if self.is_built_in and not self.is_matcher:
            for accepted in answers:
                self("", list(accepted))

    def __call__(self, prediction: str, answers: list[str], /, episode: Episode | None = None) -> Score:
        try:
            given = self.function(prediction, answers, **({"episode": episode} if self.takes_episode else {}))
        except Exception as error:  # a user's function may raise anything
            if self.is_built_in:
                raise
            is_alone = threading.current_thread() is threading.main_thread()
            raise TaskDescError(
                f"The scorer {self.name} failed on {prediction[:80]!r}: {plugins.described_error(error)}"
                + ("" if is_alone else ". If it cannot be called from several threads, set concurrency to 1.")
            ) from error
        value, reason = (given.value, given.reason) if isinstance(given, Score) else (given, None)
        if not isinstance(value, Real | np.bool_) or not 0 <= float(value) <= 1:
            raise TaskDescError(
                f"The scorer {self.name} gave {value!r} for {prediction[:80]!r}. A score is from 0 to 1."
            )
        return Score(float(value), None if reason is None else str(reason))


def scorer_of(episode: Episode) -> CheckedScorer:
    """Return the scorer attached to the episode, or else the built-in one that it names. No user's code is imported."""
    return episode.scorer if isinstance(episode.scorer, CheckedScorer) else _built_in(episode.scoring)


@cache
def _built_in(name: str) -> CheckedScorer:
    if plugins.is_plugin_name(name):
        raise TaskDescError(
            f"The data names the scorer {name}. Code is never run on a dataset's word alone, so if you trust it, pass "
            f"--scoring {name}."
        )
    return CheckedScorer.named(one_of("scoring", name, SCORERS))


def score_of(episode: Episode, prediction: Prediction) -> Score | None:
    """Score a prediction, or return None if its request failed.

    A reply that was cut off scores 0: leaving it out would flatter the model.
    """
    if needs_scorer(prediction):
        return scorer_of(episode)(prediction.answer or "", list(episode.answers), episode)
    return None if prediction.status == "failed" else Score(0.0)


def needs_scorer(prediction: Prediction) -> bool:
    """Return whether the prediction has an answer to score."""
    return prediction.answer is not None and prediction.status not in ("failed", "cut_off")


def is_right(episode: Episode, prediction: Prediction) -> bool:
    """Return whether the prediction gets the full score."""
    score = score_of(episode, prediction)
    return score is not None and score.value == 1


def labels_of(episode: Episode) -> Sequence[str]:
    """Return the closed set of outputs, if the episode has choices or its task is a classification."""
    return episode.choices or episode.label_set
