"""Check a family's references, and measure a model's distribution over the choices against them and the answer."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from data_builders.capabilities import HasReferences
from data_builders.episodes import Episode, credit_for_likeliest
from data_builders.errors import TaskDescError
from data_builders.families.controls import without_spoilt_part
from data_builders.family import TaskFamily
from data_builders.support.plugins import explained
from hf_taskdesc.store import columns

Logprobs = Sequence[float] | None  # of an episode's choices, where the predictor gave them

_TOLERANCE = 1e-4  # of a distribution's sum, which float32 meets
_ROUNDING = 1e-12  # nats


@dataclass(frozen=True)
class Reference:
    """What an ideal learner scores on some episodes and, if it gives them, its probabilities for their choices."""

    scores: Sequence[float]
    probabilities: Sequence[np.ndarray] | None = None


def references_of(family: TaskFamily | None, episodes: Sequence[Episode], control: str | None) -> dict[str, Reference]:
    """Return the family's `references`, checked. They do not see the part of an episode that a control has spoilt."""
    if not isinstance(family, HasReferences):
        return {}
    taken, source = {*columns.PREDICTIONS, *columns.RESULTS, *episodes[0].metadata}, type(family).__name__
    with explained(f"{source}.references"):
        found = family.references([without_spoilt_part(episode, control) for episode in episodes])
        given = {name: _arrays(values) for name, values in dict(found).items()}
    for name in given:
        if not (isinstance(name, str) and name.isidentifier()) or name in taken:
            raise TaskDescError(
                f"{source}'s reference {name!r} needs another name: one word, such as 'bayes', that no column of the "
                "results and no metadata has."
            )
    return {name: _reference(f"{source}'s reference '{name}'", rows, episodes) for name, rows in given.items()}


def reference_columns(references: Mapping[str, Reference]) -> dict[str, Sequence[object]]:
    """Return the references' own columns of the predictions."""
    found: dict[str, Sequence[object]] = {name: each.scores for name, each in references.items()}
    return found | {
        f"{name}_probabilities": each.probabilities for name, each in references.items() if each.probabilities
    }


def divergences(
    episodes: Sequence[Episode], logprobs: Sequence[Logprobs], references: Mapping[str, Reference]
) -> dict[str, list[float]]:
    """Return each episode's `log_loss`, and `kl_NAME` for each reference that gives distributions, in nats.

    The model's probabilities are scaled to sum to 1 over the choices. An episode without them gets NaN.
    """
    if all(each is None for each in logprobs):
        return {}
    models = [_normalised(each, len(episode.choices)) for episode, each in zip(episodes, logprobs, strict=True)]
    found = {columns.LOG_LOSS: list(map(_log_loss, episodes, models))}
    for name, reference in references.items():
        if reference.probabilities:
            found[columns.KL + name] = list(map(_kl, reference.probabilities, models))
    return found


def finite_mean(values: Iterable[float]) -> float | None:
    """Return the mean, or None if any value is missing or infinite: a mean of the rest would be biased."""
    listed = list(values)
    return mean if listed and math.isfinite(mean := float(np.mean(listed))) else None


def _arrays(values: object) -> list[np.ndarray]:
    return [np.asarray(each, dtype=float) for each in values] if isinstance(values, Iterable) else []


def _reference(title: str, rows: list[np.ndarray], episodes: Sequence[Episode]) -> Reference:
    if len(rows) == len(episodes):
        if all(row.ndim == 0 and 0 <= row <= 1 + 1e-9 for row in rows):
            return Reference(list(map(float, rows)))
        if all(map(_is_distribution, rows, episodes)):
            return Reference(
                [float(credit_for_likeliest(*each)) for each in zip(rows, map(_is_right, episodes), strict=True)], rows
            )
    raise TaskDescError(
        f"{title} must give each episode one score from 0 to 1, or else a probability for each of its choices, and "
        "those must sum to 1."
    )


def _is_distribution(row: np.ndarray, episode: Episode) -> bool:
    return row.shape == (len(episode.choices),) and bool((row >= 0).all() and abs(row.sum() - 1) <= _TOLERANCE)


def _is_right(episode: Episode) -> np.ndarray:
    return np.array([choice in episode.answers for choice in episode.choices], dtype=bool)


def _normalised(logprobs: Logprobs, size: int) -> np.ndarray:
    values = np.full(size, np.nan) if logprobs is None else np.asarray(logprobs, dtype=float)
    return values if logprobs is None else values - np.logaddexp.reduce(values)


def _log_loss(episode: Episode, model: np.ndarray) -> float:
    right = model[_is_right(episode)]
    return math.nan if np.isnan(model).all() else 0.0 - float(np.logaddexp.reduce(right))


def _kl(reference: np.ndarray, model: np.ndarray) -> float:
    """KL(reference ‖ model), which stays finite where the reference rules a choice out."""
    possible = reference > 0
    value = -scipy.special.entr(reference).sum() - reference[possible] @ model[possible]
    return 0.0 if value < _ROUNDING else float(value)
