"""Score test episodes during training."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from operator import itemgetter
from statistics import fmean

from accelerate.utils import gather_object
from transformers import EvalPrediction, TrainingArguments

from data_builders.episodes import COLUMNS, Episode, Row, as_episodes
from data_builders.messages import TOOL_CALL
from data_builders.wording import with_reasoning_apart
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.results.distributions import Reference, divergences
from hf_taskdesc.scoring.labels import with_label_sets
from hf_taskdesc.scoring.scorers import CheckedScorer, score_of

IGNORE = -100


def holds_episodes(dataset: Iterable[object]) -> bool:
    """Return whether a dataset holds episodes, going by its first item."""
    first = next(iter(dataset), None)
    return isinstance(first, Episode) or (isinstance(first, Mapping) and all(key in first for key in COLUMNS))


def query_metrics(
    predictor: LocalPredictor,
    dataset: Iterable[Episode | Row],
    args: TrainingArguments,
    scoring: str | None,
    references: Callable[[Sequence[Episode]], Mapping[str, Reference]],
) -> dict[str, float]:
    """Return `accuracy` and, for ranked choices, the log-loss and KLs of a finished run. Each rank takes its share."""
    episodes = list(map(with_reasoning_apart, as_episodes(dataset)))
    if scoring:
        scorer = CheckedScorer.named(scoring)
        episodes = [
            each if each.scoring == TOOL_CALL else replace(each, scoring=scoring, scorer=scorer) for each in episodes
        ]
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
