"""When a prediction counts as an answer."""

import re
import unicodedata
from collections.abc import Sequence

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
