"""The synthetic family, with its tokens, its own results and its part of the report."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from data_builders.marking import WorkedReply
from data_builders.synthetic.family import ModularArithmetic
from hf_taskdesc.synthetic.worked import FindCoefficients

if TYPE_CHECKING:
    import pandas as pd

    from hf_taskdesc.reporting.sections import Section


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
    def report_sections(cls, title: str, results: "pd.DataFrame", attention: "pd.DataFrame") -> Iterable["Section"]:
        from hf_taskdesc.synthetic.report import sections

        return sections(title, results, attention)
