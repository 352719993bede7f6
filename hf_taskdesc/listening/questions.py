"""Write the listening check's questions, from `questions.yaml` and a user's held-out rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import regex
import yaml

from data_builders import wording
from data_builders.episodes import Episode
from data_builders.messages import paragraphs
from hf_taskdesc.listening.inputs import asking, inputs_of

INSTRUCTIONS, RULE, TOLD, SHOWN = "other instructions", "an added rule", "told", "shown"

_ROWS_A_QUESTION = 4
_LONGEST_INPUT = 200  # characters
_START = 12  # characters of an input, which a reply that repeats it has
_EXAMPLES = 3


class Question(NamedTuple):
    """A prompt, and the regular expression that is found in a reply which passes."""

    part: str
    episode: Episode
    pattern: str

    def is_passed_by(self, reply: str) -> bool:
        """Return whether a reply does as it was asked."""
        return bool(regex.search(self.pattern, reply, regex.IGNORECASE))


def questions_for(held_out: Sequence[Episode]) -> list[Question]:
    """Return the questions for a model, given its held-out rows as it was trained to be asked."""
    shipped = _shipped()
    return [
        *_under_other_instructions(held_out, shipped[INSTRUCTIONS]),
        *_with_a_rule(held_out, shipped[RULE]),
        *_told(shipped[TOLD]),
        *_shown(shipped[SHOWN]),
    ]


def instructions_asked() -> list[str]:
    """Return every sentence of the check's instructions."""
    texts = (text.replace("{input}", "").strip() for part in (INSTRUCTIONS, RULE, TOLD) for text in _shipped()[part])
    return [sentence for text in texts for sentence in regex.split(r"(?<=[.?]) ", text)]


def _under_other_instructions(held_out: Sequence[Episode], asked: Mapping[str, str]) -> Iterator[Question]:
    texts = dict.fromkeys(
        each.text[:_LONGEST_INPUT] for each in inputs_of(held_out) if regex.search(r"\w", each.text[:_START])
    )
    for text, template in zip(list(texts)[: _ROWS_A_QUESTION * len(asked)], cycle(asked)):
        start = r"\W*".join(regex.findall(r"\w+", text[:_START]))
        yield Question(
            INSTRUCTIONS, asking(template.replace("{input}", text)), asked[template].replace("{start}", start)
        )


def _with_a_rule(held_out: Sequence[Episode], rules: Mapping[str, str]) -> Iterator[Question]:
    """The shorter rows are asked, since these cannot be cut. A row that ends in a tool's result takes no rule."""
    rows = [each for each in held_out if wording.own_messages(each)[-2]["role"] == "user"]
    wanted = _ROWS_A_QUESTION * len(rules)
    shorter = sorted(rows, key=lambda each: len(each.query))[: max(wanted, len(rows) // 2)]
    for row, rule in zip(shorter[:: max(1, len(shorter) // wanted)][:wanted], cycle(rules)):
        bare = row.with_shots(0)
        asked = replace(bare, user_messages=[paragraphs(wording.own_messages(bare)[-2]["content"], rule)])
        yield Question(RULE, asked, rules[rule])


def _told(tasks: Mapping[str, Mapping[str, str]]) -> Iterator[Question]:
    for instruction, answers in tasks.items():
        for given, answer in answers.items():
            yield Question(TOLD, asking(paragraphs(instruction, given)), rf"\b({answer})\b")


def _shown(tasks: Mapping[str, Mapping[str, str]]) -> Iterator[Question]:
    for task in tasks.values():
        pairs = list(task.items())
        examples = [text for pair in pairs[:_EXAMPLES] for text in pair]
        for given, answer in pairs[_EXAMPLES:]:
            yield Question(SHOWN, asking(*examples, given), rf"^\W*{answer}\b")


@cache
def _shipped() -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_name("questions.yaml").read_bytes())
