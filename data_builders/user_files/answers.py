"""Choose the scorer that suits a user's answers."""

import json
import re
from collections.abc import Callable, Sequence

import numpy as np

from data_builders.user_files.pairs import Pair

_SHORT_ANSWER = 40  # characters
_MOSTLY = 0.8  # the share of the answers that must be short, or of one form, for them to be scored as such
_FINAL_NUMBER = re.compile(r"((####|answer is:?) *[-$]*\d[\d,.]*|\\boxed\{-?\d[\d,.]*\})\W*(<\|\w+\|>)?$")


def scoring_for(rows: Sequence[Pair]) -> Callable[[Pair], str]:
    """Return what names each row's scorer: by field, by the final number, by matching or by overlap.

    A row that lacks the form of most others is matched as text.
    """
    answers = [row.outputs[0] for row in rows if not row.is_call]
    if not answers:
        return lambda _: "normalised"
    if np.mean(list(map(_is_json_object, answers))) >= _MOSTLY:
        return lambda row: "json" if all(map(_is_json_object, row.outputs)) else "normalised"
    if np.mean(list(map(_ends_in_a_number, answers))) >= _MOSTLY:
        return lambda row: "number" if all(map(_ends_in_a_number, row.outputs)) else "normalised"
    recur = len(set(answers)) <= len(answers) / 4
    is_short = np.mean([len(answer) <= _SHORT_ANSWER for answer in answers]) >= _MOSTLY
    are_labels = recur and max(map(len, answers)) <= 2 * _SHORT_ANSWER
    return lambda _: "normalised" if is_short or are_labels else "rouge_l"


def _is_json_object(text: str) -> bool:
    try:
        return text.lstrip().startswith("{") and isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _ends_in_a_number(text: str) -> bool:
    return bool(_FINAL_NUMBER.search(text))
