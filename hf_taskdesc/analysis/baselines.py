"""What each episode would score without the model: by the commonest answer, and by the family's ideal learners."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from data_builders.episodes import Episode, commonest
from data_builders.errors import TaskDescError
from data_builders.family import TaskFamily
from data_builders.plugins import explained
from data_builders.variation import without_spoilt_part
from hf_taskdesc.analysis import columns
from hf_taskdesc.scoring.scorers import scorer_of


def majority_scores(episodes: Sequence[Episode], by_task: bool) -> list[float]:
    """Each episode's score for the commonest answer of its task or, if not `by_task`, of all these episodes."""
    groups = [episode.task if by_task else "" for episode in episodes]
    answers = defaultdict(list)
    for group, episode in zip(groups, episodes, strict=True):
        answers[group].append(episode.answers)
    guesses = {group: commonest(accepted) for group, accepted in answers.items()}
    return [_score(guesses[group], episode) for group, episode in zip(groups, episodes, strict=True)]


def reference_scores(family: TaskFamily, episodes: Sequence[Episode], control: str | None) -> dict[str, np.ndarray]:
    """The family's `references`, checked. They do not see the part of an episode that a control has spoilt."""
    taken, source = {*columns.PREDICTIONS, *columns.RESULTS, *episodes[0].metadata}, type(family).__name__
    with explained(f"{source}.references"):
        found = dict(family.references([without_spoilt_part(episode, control) for episode in episodes]))
    scores = {}
    for name, values in found.items():
        if not (isinstance(name, str) and name.isidentifier()) or name in taken:
            raise TaskDescError(
                f"{source}'s reference {name!r} needs another name: one word, such as 'bayes', that no column of the "
                "results and no metadata has."
            )
        scores[name] = np.asarray(list(values) if isinstance(values, Iterable) else values, dtype=float)
        if scores[name].shape != (len(episodes),) or not ((scores[name] >= 0) & (scores[name] <= 1 + 1e-9)).all():
            raise TaskDescError(f"{source}'s reference '{name}' must give each episode one score from 0 to 1.")
    return scores


def _score(guess: str, episode: Episode) -> float:
    scorer = scorer_of(episode)
    if scorer.is_matcher:
        return float(guess in episode.answers)
    return scorer(guess, list(episode.answers), episode).value
