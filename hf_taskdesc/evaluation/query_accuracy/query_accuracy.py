"""Query accuracy. `evaluate.load` copies this file out of the package, so it imports nothing from it."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import datasets
import evaluate

SCORINGS = ("exact", "normalised", "word_set", "contains")

# A number keeps its sign and separators, so that "1" is found neither in "1.5" nor in "-1".
_NUMBER = r"(?<![\w.])-?\.?\d+(?:[.,:/]\d+)*"


def words(text: str) -> list[str]:
    """Words, numbers and symbols, without case or punctuation. Text that is all punctuation stays as it is."""
    text = unicodedata.normalize("NFKC", text).casefold()
    found: list[str] = []
    for index, part in enumerate(re.split(f"({_NUMBER})", text)):
        if index % 2 == 0:
            part = "".join(" " if unicodedata.category(char).startswith("P") else char for char in part)
        found += part.split()
    return found or text.split()


def is_correct(prediction: str, answers: Sequence[str], scoring: str = "exact") -> bool:
    if scoring == "exact":
        return any(prediction.strip() == answer.strip() for answer in answers)
    said = words(prediction)
    if scoring == "normalised":
        return any(said == words(answer) for answer in answers)
    if scoring == "word_set":
        return any(set(said) == set(words(answer)) for answer in answers)
    if scoring == "contains":
        return any(f" {' '.join(words(answer))} " in f" {' '.join(said)} " for answer in answers)
    raise ValueError(f"scoring is one of {', '.join(SCORINGS)}, not {scoring!r}.")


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

    def _compute(self, predictions: list[str], references: list[list[str]], scoring: str = "exact") -> dict[str, float]:
        if not predictions:
            raise ValueError("Query accuracy needs at least one prediction.")
        pairs = zip(predictions, references, strict=True)
        return {"accuracy": sum(is_correct(*pair, scoring) for pair in pairs) / len(predictions)}


def _text(value: Any) -> str:
    if value is None:
        raise ValueError("Predictions and references cannot be None. Leave out the queries that have none.")
    return str(value.item() if hasattr(value, "item") else value)


def _texts(reference: Any) -> list[str]:
    several = isinstance(reference, list | tuple | set) or getattr(reference, "ndim", 0) > 0
    return list(map(_text, reference if several else [reference]))
