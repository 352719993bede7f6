"""What is measured on test episodes during training."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from accelerate.utils import gather_object
from transformers import EvalPrediction, PreTrainedModel, TrainingArguments

from data_builders.episodes import COLUMNS, Episode, Row, as_episodes
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.prompts.base import Encoding
from hf_taskdesc.scoring.labels import with_label_sets
from hf_taskdesc.scoring.scorers import CheckedScorer

IGNORE = -100


def holds_episodes(dataset: Iterable[object]) -> bool:
    """Going by its first item."""
    first = next(iter(dataset), None)
    return isinstance(first, Episode) or (isinstance(first, Mapping) and all(key in first for key in COLUMNS))


def query_accuracy(
    model: PreTrainedModel,
    encoding: Encoding,
    dataset: Iterable[Episode | Row],
    args: TrainingArguments,
    scoring: str | None,
) -> float:
    """The mean score, as in a finished run, or NaN if every reply was cut off. Each rank takes its share."""
    episodes = as_episodes(dataset)
    if scoring:
        scorer = CheckedScorer.named(scoring)
        episodes = [replace(episode, scoring=scoring, scorer=scorer) for episode in episodes]
    share = with_label_sets(episodes)[args.process_index :: args.world_size]
    scores = gather_object(LocalPredictor(model, encoding, args.per_device_eval_batch_size).scores(share))
    return sum(scores) / len(scores) if scores else math.nan


def token_accuracy(evaluation: EvalPrediction) -> dict[str, float]:
    """The share of queries whose answer, and what ends it, is the likeliest token at each of its positions."""
    matches = (evaluation.predictions == evaluation.label_ids) | (evaluation.label_ids == IGNORE)
    return {"token_accuracy": float(matches.all(axis=1).mean())}
