"""What is measured on test episodes during training."""

from collections.abc import Iterable, Mapping
from typing import Any

from accelerate.utils import gather_object

from data_builders.episodes import SCHEMA, Episode
from hf_taskdesc.encoding.base import Encoding
from hf_taskdesc.evaluation.labels import with_label_sets
from hf_taskdesc.evaluation.local import LocalPredictor

IGNORE = -100


def holds_episodes(dataset: Iterable[Any]) -> bool:
    first = next(iter(dataset), None)
    return isinstance(first, Mapping) and all(key in first for key in SCHEMA.names)


def query_accuracy(model: Any, encoding: Encoding, dataset: Iterable[Episode], args: Any) -> float | None:
    """As a finished run is scored. Each rank takes its share of the episodes."""
    episodes = with_label_sets(list(dataset))[args.process_index :: args.world_size]
    found = LocalPredictor(model, encoding, args.per_device_eval_batch_size).predict(episodes)
    scores = gather_object([prediction.is_correct(episodes[row]) for row, prediction in found])
    scores = [score for score in scores if score is not None]
    return sum(scores) / len(scores) if scores else None


def token_accuracy(evaluation: Any) -> dict[str, float]:
    """The share of queries whose answer, and what ends it, is the likeliest token at each of its positions."""
    matches = (evaluation.predictions == evaluation.label_ids) | (evaluation.label_ids == IGNORE)
    return {"token_accuracy": float(matches.all(axis=1).mean())}
