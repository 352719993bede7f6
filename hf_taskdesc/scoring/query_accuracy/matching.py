"""Decide whether a prediction matches an answer, ignoring at most case, spacing, sentence punctuation and wrappers."""

import json
from collections.abc import Sequence
from typing import Any

import regex

from .mentions import named_in
from .symbols import Token, bare, plain, readings, tokens, without_emphasis, words

SCORINGS = ("exact", "normalised", "word_set", "contains")


def is_correct(prediction: str, answers: Sequence[str], scoring: str = "exact", labels: Sequence[str] = ()) -> bool:
    """Return whether a prediction matches any of the accepted answers under this scoring.

    `labels` are a closed set of outputs. Under `contains`, naming another of them as well is wrong.
    """
    if scoring not in SCORINGS:
        raise ValueError(f"scoring is one of {', '.join(SCORINGS)}, not {scoring!r}.")
    if any(prediction.strip() == answer.strip() for answer in answers):
        return True
    if scoring == "exact":
        return False
    if any(_is_same(plain(prediction), answer, scoring == "word_set") for answer in answers):
        return True
    if scoring != "contains":
        return False
    named = {words(label) for label in named_in(prediction, [*answers, *labels])}
    return bool(named) and named <= {words(answer) for answer in answers}


def _is_same(reply: str, answer: str, in_any_order: bool) -> bool:
    wanted = bare(answer)
    if regex.search(r"(?:\d|\)|(?<!\S)[kmnx])!$", wanted) and "!" not in reply:  # a factorial
        return False
    forms = [*readings(reply), *readings(without_emphasis(reply))]
    if (structure := _json(wanted)) is not None and (given := [each for each in map(_json, forms) if each is not None]):
        return structure in given or (in_any_order and _has_same_tokens(forms, wanted, in_any_order))
    return _has_same_tokens(forms, wanted, in_any_order)


def _json(text: str) -> Any:
    """Parse an object or a list, in which spacing and the order of keys mean nothing, and quotes do."""
    try:
        return json.loads(text, parse_int=_number, parse_float=_number) if text[:1] in "[{" else None
    except (ValueError, RecursionError):
        return None


def _number(written: str) -> tuple[str]:
    return (written,)  # which equals neither the text "1" nor true


def _has_same_tokens(forms: list[str], wanted: str, in_any_order: bool) -> bool:
    pairs = [(form, wanted) for form in dict.fromkeys(forms)]
    if "," in wanted and not regex.fullmatch(r"-?\d+,\d+", wanted):  # (1,2) is (1, 2), but 1,5 is a number
        pairs += [(form.replace(",", ", "), wanted.replace(",", ", ")) for form, _ in pairs]
    for form, expected in pairs:
        said, meant = tokens(form), tokens(expected)
        if _texts(said) == _texts(meant) or (in_any_order and _word_set(said) == _word_set(meant)):
            return True
    return False


def _texts(found: Sequence[Token]) -> tuple[str, ...]:
    return tuple(token.text for token in found)


def _word_set(found: Sequence[Token]) -> set[str]:
    return set("".join(token.text if token.is_attached else f" {token.text}" for token in found).split())
