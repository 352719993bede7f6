"""Check the training episodes beforehand, and score test episodes during training."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from operator import itemgetter
from statistics import fmean
from typing import Any, cast

from accelerate.utils import gather_object
from torch.utils.data import IterableDataset
from transformers import EvalPrediction, TrainingArguments

from data_builders.controls import take
from data_builders.episodes import COLUMNS, Episode, Row, as_episodes
from data_builders.errors import TaskDescError
from data_builders.sampling import fault_of
from data_builders.terminal import progress_bar
from hf_taskdesc.data.run_data import EpisodeStream
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.prompts.encoding import Encoding
from hf_taskdesc.results.distributions import Reference, divergences
from hf_taskdesc.scoring.labels import with_label_sets
from hf_taskdesc.scoring.scorers import CheckedScorer, score_of
from hf_taskdesc.training.config import TaskDescConfig

IGNORE = -100
_MANY_ROWS = 5000


def holds_episodes(dataset: Iterable[object]) -> bool:
    """Return whether a dataset holds episodes, going by its first item."""
    first = next(iter(dataset), None)
    return isinstance(first, Episode) or (isinstance(first, Mapping) and all(key in first for key in COLUMNS))


def check_rows(dataset: Any, encoding: Encoding, args: TaskDescConfig) -> None:
    """Refuse a training set that has a malformed or overlong row. A stream of episodes is not checked."""
    if not isinstance(dataset, Sized) or isinstance(dataset, EpisodeStream | IterableDataset):
        return
    size = len(dataset)
    starts = range(0, size, _MANY_ROWS)
    rows = (row for at in starts for row in take(cast(Any, dataset), range(at, min(at + _MANY_ROWS, size))))
    with progress_bar("Checking rows", size, disable=size < _MANY_ROWS or args.process_index > 0) as bar:
        for number, row in enumerate(rows):
            (episode,) = as_episodes([row])
            if fault := fault_of(episode):
                raise TaskDescError(f"Training row {number} {fault}.")
            episode = episode if episode.id else replace(episode, id=str(number))
            encoding.encode(episode.with_shots(0) if encoding.settings.drop_examples else episode, args.task_prediction)
            bar.update()


def query_metrics(
    predictor: LocalPredictor,
    dataset: Iterable[Episode | Row],
    args: TrainingArguments,
    scoring: str | None,
    references: Callable[[Sequence[Episode]], Mapping[str, Reference]],
) -> dict[str, float]:
    """Return `accuracy` and, for ranked choices, the log-loss and KLs of a finished run. Each rank takes its share."""
    episodes = as_episodes(dataset)
    if scoring:
        scorer = CheckedScorer.named(scoring)
        episodes = [replace(episode, scoring=scoring, scorer=scorer) for episode in episodes]
    episodes = with_label_sets(episodes)
    rows = range(args.process_index, len(episodes), args.world_size)
    own = [(rows[index], each) for index, each in predictor.predict([episodes[row] for row in rows])]
    predictions = [each for _, each in sorted(gather_object(own), key=itemgetter(0))]
    measured = {"accuracy": [score.value for score in map(score_of, episodes, predictions) if score]}
    if any(logprobs := [each.choice_logprobs for each in predictions]):
        measured |= divergences(episodes, logprobs, references(episodes))
    return {key: fmean(values) if values else math.nan for key, values in measured.items()}


def token_accuracy(evaluation: EvalPrediction) -> dict[str, float]:
    """Return the share of queries whose answer, and what ends it, is the likeliest token at each of its positions."""
    matches = (evaluation.predictions == evaluation.label_ids) | (evaluation.label_ids == IGNORE)
    return {"token_accuracy": float(matches.all(axis=1).mean())}
