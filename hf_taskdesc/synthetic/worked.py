"""Asking for a and b as well as the answer, as the paper's GPT-4 and untuned Vicuna runs do."""

import re
from dataclasses import dataclass

from data_builders.episodes import Episode
from data_builders.marking import Working
from hf_taskdesc.scoring.statements import stated

_NUMBERS_IN_A_CITATION = 5  # x, y and r, and room for two of a, b and p


@dataclass(frozen=True)
class FindCoefficients:
    """`reply: task_and_answer` or, if it `explains`, `reply: explanation`."""

    explains: bool

    @property
    def request(self) -> str:
        explanation = " Explain how you found them." if self.explains else ""
        last_line = 'End with one line of the form "a = ?, b = ?, answer = ?".'
        return f"Find a and b, and then the output.{explanation} {last_line}"

    def read(self, episode: Episode, conclusion: str, raw: str) -> Working:
        a, b, answer = (stated(name, conclusion) for name in ("a", "b", "answer"))
        task = f"{a} {b} {episode.metadata['op']}" if a and b else ""
        cites = cites_example(episode, raw) if self.explains else None
        return Working(answer or stated("output", conclusion), task, cites)


def cites_example(episode: Episode, explanation: str) -> bool:
    """Whether some example's x, y and r occur in that order, close together, among the explanation's numbers."""
    numbers = re.findall(r"\d+", explanation)
    for inputs, output in episode.examples:
        for start in range(len(numbers)):
            window = iter(numbers[start : start + _NUMBERS_IN_A_CITATION])
            if all(number in window for number in [*inputs.split(), output]):
                return True
    return False
