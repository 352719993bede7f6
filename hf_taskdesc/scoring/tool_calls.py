"""Define the scorer `tool_call`, which checks the name and the arguments of each call in a reply."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from data_builders.episodes import Episode, Score
from data_builders.errors import TaskDescError
from hf_taskdesc.scoring.json_fields import DECODER

Call = tuple[str, str]  # its name, and its arguments as JSON that is written in one way

_ARGUMENT_KEYS = ("arguments", "parameters", "args")


def score(prediction: str, answers: list[str], episode: Episode | None = None) -> Score:
    """Give 1 for just the right calls, in any order. An answer lists them as JSON, each with `name` and `arguments`."""
    wanted = [sorted(_calls_in(answer, ())) for answer in answers]
    if not wanted[0]:
        raise TaskDescError(f"tool_call scoring needs outputs that are tool calls, and {answers[0][:80]!r} is not.")
    names = {name for name, _ in wanted[0]} | {tool["function"]["name"] for tool in (episode.tools if episode else ())}
    given = sorted(_calls_in(prediction, names))
    if given in wanted:
        return Score(1.0)
    if not given:
        return Score(0.0, "The reply does not make the right call.")
    called, right = (", ".join(name for name, _ in calls) for calls in (given, wanted[0]))
    return Score(0.0, "The arguments differ." if called == right else f"It calls {called}, not {right}.")


score.reads = "reply"  # type: ignore[attr-defined]


def _calls_in(text: str, names: Collection[str]) -> Iterator[Call]:
    """Yield the calls that are JSON objects with a name, or whose arguments are one that follows one of the `names`."""
    end = 0
    while (start := text.find("{", end)) >= 0:
        try:
            value, stop = DECODER.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            end = max(getattr(error, "pos", 0), start + 1)  # a part of a broken value is no value
            continue
        call = value["function"] if isinstance(value.get("function"), dict) else value
        keys = [key for key in _ARGUMENT_KEYS if key in call]
        if isinstance(call.get("name"), str) and keys:
            yield call["name"], _written(call[keys[0]])
        elif name := _last_name(text[end:start], names):
            yield name, _written(value)
        end = stop


def _last_name(text: str, names: Collection[str]) -> str | None:
    found = [each for name in names for each in re.finditer(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)]
    return max(found, key=lambda each: (each.end(), len(each[0])))[0] if found else None


def _written(arguments: object) -> str:
    with suppress(ValueError, RecursionError):
        arguments = DECODER.decode(arguments) if isinstance(arguments, str) else arguments
    return json.dumps(arguments or {}, sort_keys=True, ensure_ascii=False)


def in_order_of(text: str, function: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a call with its arguments in the order in which a text names them."""
    if not isinstance(arguments := function["arguments"], Mapping):
        return function
    text = text[max(text.rfind(function["name"]), 0) :]
    places = {key: found.start() if (found := re.search(rf"\b{re.escape(key)}\b", text)) else 0 for key in arguments}
    return {**function, "arguments": {key: arguments[key] for key in sorted(arguments, key=places.__getitem__)}}
