"""Define the metric. `evaluate.load` copies this folder out of the package, so it imports nothing else from there."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate

from .matching import SCORINGS, is_correct

# `evaluate.load` copies only the files that this one imports.
from .mentions import named_in as named_in
from .symbols import Token as Token


class QueryAccuracy(evaluate.Metric):
    """The share of queries whose prediction matches an accepted answer."""

    def _info(self) -> Any:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description="The share of queries whose prediction matches an accepted answer.",
            citation="",
            inputs_description=(
                "predictions: a string for each query.\n"
                "references: for each query, its answer or a list of accepted answers.\n"
                f"scoring: one of {', '.join(SCORINGS)} (default: exact).\n"
                "labels: with `contains`, the closed set of outputs. Naming another of them as well is wrong.\n"
                "Returns {'accuracy': float}."
            ),
            features=datasets.Features({"predictions": text, "references": datasets.List(text)}),
        )

    def add_batch(self, *, predictions: Any = None, references: Any = None) -> None:
        """Add several queries. (`evaluate` appends to this docstring and the next, so both must exist.)"""
        if len(predictions) != len(references):
            raise ValueError(f"There are {len(predictions)} predictions but {len(references)} references.")
        super().add_batch(predictions=list(map(_text, predictions)), references=list(map(_texts, references)))

    def add(self, *, prediction: Any = None, reference: Any = None) -> None:
        """Add one query."""
        self.add_batch(predictions=[prediction], references=[reference])

    def _compute(
        self, predictions: list[str], references: list[list[str]], scoring: str = "exact", labels: Sequence[str] = ()
    ) -> dict[str, float]:
        if not predictions:
            raise ValueError("Query accuracy needs at least one prediction.")
        pairs = zip(predictions, references, strict=True)
        return {"accuracy": sum(is_correct(*pair, scoring, labels) for pair in pairs) / len(predictions)}


def _text(value: Any) -> str:
    if value is None:
        raise ValueError("Predictions and references cannot be None. Leave out the queries that have none.")
    return str(value.item() if hasattr(value, "item") else value)


def _texts(reference: Any) -> list[str]:
    several = isinstance(reference, list | tuple | set) or getattr(reference, "ndim", 0) > 0
    return list(map(_text, reference if several else [reference]))
