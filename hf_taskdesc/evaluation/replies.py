"""A generated reply → its answer. Local models and endpoints are read alike."""

import re

from data_builders.episodes import Episode
from hf_taskdesc.encoding.wording import NEXT_TURN, is_one_line
from hf_taskdesc.evaluation.predictor import Prediction
from hf_taskdesc.evaluation.query_accuracy.matching import is_correct

_NUMBERS_IN_A_CITATION = 5  # x, y and r, and room for two of a, b and p


def first_turn(raw: str, one_line: bool) -> str:
    text = re.sub(r"^\s*<think>.*?(</think>|$)", "", raw, flags=re.DOTALL)
    for stop in NEXT_TURN:
        text = text.partition(stop)[0]
    text = text.strip().removeprefix("Output:").strip()
    return text.partition("\n")[0].strip() if one_line else text


def parse_reply(episode: Episode, raw: str, reply: str = "answer") -> Prediction:
    """`unparsed` is a reply that is empty or, where the answers are a closed set, names no single one of them."""
    if reply == "answer":
        text = first_turn(raw, is_one_line(episode, reply))
        answer = _choice(text, episode["choices"]) if episode["choices"] else text or None
        return Prediction(answer, "unparsed" if answer is None else "ok", raw)

    # A worked reply may well quote "Input:", so it is read whole.
    a, b, answer = (_stated(name, raw) for name in ("a", "b", "answer"))
    answer = answer or _stated("output", raw) or _choice(raw, episode["choices"])
    task = f"{a} {b} {episode['op']}" if a and b else ""
    cites = cites_example(episode, raw) if reply == "explanation" else None
    return Prediction(answer, "unparsed" if answer is None else "ok", raw, task, cites_example=cites)


def cites_example(episode: Episode, explanation: str) -> bool:
    """Whether some example's x, y and r occur in that order, close together, among the explanation's numbers."""
    numbers = re.findall(r"\d+", explanation)
    for example in episode["examples"]:
        for start in range(len(numbers)):
            window = iter(numbers[start : start + _NUMBERS_IN_A_CITATION])
            if all(number in window for number in [*example["input"].split(), example["output"]]):
                return True
    return False


def _choice(text: str, choices: list[str]) -> str | None:
    for candidate, scoring in (
        (text, "exact"),
        (text, "normalised"),
        (_stated("answer", text), "exact"),
        (text, "contains"),
    ):
        found = [choice for choice in choices if candidate and is_correct(candidate, [choice], scoring)]
        if len(found) == 1:
            return found[0]
    return None


def _stated(name: str, text: str) -> str | None:
    """The last whole number given as `name = 3`, `name: 3` or `name is 3`."""
    found = re.findall(rf"\b{name}\b[*$\s]*(?:=|:|is:?)[*$\s]*(-?\d+)(?!\d|\.\d)", text, re.IGNORECASE)
    return found[-1] if found else None
