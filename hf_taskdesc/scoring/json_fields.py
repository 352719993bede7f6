"""Define the scorer `json`, which gives the share of an answer's fields that a reply has right."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from data_builders.episodes import Score
from data_builders.errors import TaskDescError
from data_builders.support.files import tidy

_START = re.compile(r"[{\[]")
_FENCE = re.compile(r"\A\s*(?:```|~~~)\w*|(?:```|~~~)\s*\Z")
_FENCED = re.compile(r"```[a-zA-Z]*(.*?)```", re.DOTALL)
_WHOLE = "(the whole value)"  # the only field of an answer that is no object


class Field(NamedTuple):
    """A value in an answer, and what a reply has in its place. Both are JSON, written in one way."""

    name: str
    wanted: str
    given: str | None


def score(prediction: str, answers: list[str]) -> Score:
    """Score the share of fields that are right. Keys may come in any order, and those the answer lacks are ignored."""
    fields = compare_fields(prediction, answers)
    wrong = [field for field in fields if field.given != field.wanted]
    if all(field.given is None for field in fields):
        return Score(0.0, "The reply has no JSON with any of the fields.")
    reasons = (f"{field.name} is {field.given or 'missing'}, not {field.wanted}" for field in wrong)
    return Score(_share_right(fields), "; ".join(reasons) or None)


score.reads = "reply"  # type: ignore[attr-defined]


def compare_fields(prediction: str, answers: Sequence[str]) -> list[Field]:
    """Compare a reply, field by field, with the accepted answer that it comes nearest to."""
    compared = []
    for answer in answers:
        try:
            wanted = DECODER.decode(tidy(answer))
        except (ValueError, RecursionError) as error:
            raise TaskDescError(f"json scoring needs outputs that are JSON, and {answer[:80]!r} is not.") from error
        given = {path: text for value in _stated(tidy(prediction), wanted) for path, text in _leaves(value)}
        compared.append([Field(".".join(path) or _WHOLE, text, given.get(path)) for path, text in _leaves(wanted)])
    return max(compared, key=_share_right)


def _share_right(fields: Sequence[Field]) -> float:
    return sum(field.given == field.wanted for field in fields) / len(fields)


def _stated(reply: str, wanted: object) -> list[Any]:
    """Find the reply's one value, if any: the one that it opens with, or else its last fenced one, or else its last."""
    fenced = [value for block in _FENCED.findall(reply) for value in _value_in(block.strip(), wanted)]
    text = _FENCE.sub("", reply).strip()
    return fenced[-1:] if fenced and not _START.match(text) else _value_in(text, wanted)


def _value_in(text: str, wanted: object) -> list[Any]:
    """Find the value of the wanted type that the text opens with, or else its last one."""
    if not isinstance(wanted, dict | list):  # a number or a word could be found in any sentence
        try:
            return [DECODER.decode(text)]
        except (ValueError, RecursionError):
            return []
    found, end = [], 0
    while start := _START.search(text, end):
        try:
            value, end = DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            end = max(error.pos, start.end())  # a part of a broken value is no value
            continue
        except (ValueError, RecursionError):
            break
        if isinstance(value, type(wanted)):
            if start.start() == 0:
                return [value]
            found = [value]
    return found


def _leaves(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Nested objects are opened up. A list is one value."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, (*path, key))
    else:
        yield path, json.dumps(value, sort_keys=True, ensure_ascii=False)


def _number(written: str) -> int | float:
    """Parse a number so that 2.0 is 2."""
    value = float(written)
    return int(value) if value.is_integer() else value


DECODER = json.JSONDecoder(parse_float=_number, strict=False)
