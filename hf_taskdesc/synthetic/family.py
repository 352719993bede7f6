"""Give the synthetic family its tokens and its part of the report, and define how a model is asked for a and b."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from data_builders.episodes import Episode, WorkedReply, Working
from data_builders.families.synthetic.family import ModularArithmetic
from hf_taskdesc.scoring.replies import stated

if TYPE_CHECKING:
    import pandas as pd

    from hf_taskdesc.pages.sections import Section

_NUMBERS_IN_A_CITATION = 5  # x, y and r, and up to two of a, b and p


class Synthetic(ModularArithmetic):
    """The paper's synthetic task. Each part is imported when it is used, so that a recipe is checked at once."""

    encodings = tuple(
        f"hf_taskdesc.synthetic.tokens:{name}" for name in ("PaperTokens", "PairTokens", "EquationTokens")
    )
    paper_names = {  # noqa: RUF012
        "accuracy_by_information": "Figure 1A",
        "accuracy_by_examples": "Figure 1B",
        "attention": "Figure 3A",
        "learning_curves": "Figure 3B",
        "task_prediction_gain": "Figure 4A",
        "task_prediction": "Figure 4B",
        "answer_and_task": "Figure 5A",
        "accuracy_by_level": "Tables 4 and 5",
        "level_by_examples": "Tables 3 and 7",
    }

    def worked_reply(self, kind: str) -> WorkedReply:
        return FindCoefficients(explains=kind == "explanation")

    def summarise(self, predictions: "pd.DataFrame") -> Mapping[str, float | None]:
        from hf_taskdesc.synthetic.results import summarise

        return summarise(predictions)

    @classmethod
    def complete_results(cls, results: "pd.DataFrame") -> "pd.DataFrame":
        from hf_taskdesc.synthetic.results import complete

        return complete(results)

    @classmethod
    def subsets(cls, results: "pd.DataFrame") -> "pd.DataFrame":
        from hf_taskdesc.synthetic.results import on_clean_tasks

        return on_clean_tasks(results)

    @classmethod
    def report_sections(cls, title: str, results: "pd.DataFrame", attention: "pd.DataFrame") -> Iterable["Section"]:
        from hf_taskdesc.synthetic.report import sections

        return sections(title, results, attention)


@dataclass(frozen=True)
class FindCoefficients:
    """The worked reply that finds a and b: for `reply: task_and_answer` or, if it `explains`, `reply: explanation`."""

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
    """Return whether some example's x, y and r occur in that order, close together, among the explanation's numbers."""
    numbers = re.findall(r"\d+", explanation)
    for inputs, output in episode.examples:
        for start in range(len(numbers)):
            window = iter(numbers[start : start + _NUMBERS_IN_A_CITATION])
            if all(number in window for number in [*inputs.split(), output]):
                return True
    return False
