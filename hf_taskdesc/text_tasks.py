"""Give the paper's two text families what they need from this package: an encoding, and the paper's figures."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from data_builders.families import cofe, spelling

if TYPE_CHECKING:
    import pandas as pd

    from hf_taskdesc.pages.sections import Section

_TABLE_2 = {"second_word_letter": (0.5, 0.1, 1), "orthography_starts_with": (0.85, 0.45, 0.95)}


class Cofe(cofe.Cofe):
    """CoFE's 12 tasks: four for training, and eight unseen ones."""

    encodings = ("hf_taskdesc.prompts.cofe_ids:CofeEncoding",)
    paper_names = {"accuracy_by_description": "Figure 5B"}  # noqa: RUF012


class Spelling(spelling.Spelling):
    """Four spelling tasks. `test` has new queries of the training tasks."""

    paper_names = {"descriptions": "Table 1", "accuracy_by_task": "Table 2"}  # noqa: RUF012

    @classmethod
    def report_sections(cls, title: str, results: "pd.DataFrame", attention: "pd.DataFrame") -> Iterator["Section"]:
        from hf_taskdesc.pages.paper import Printed
        from hf_taskdesc.pages.sections import Chart, Section

        levels, charts = ("none", "partial", "full"), list[Chart]()
        rows = results[(results["shots"] == 10) & results["condition"].isin(levels) & results["train_shots"].isna()]
        for task, values in _TABLE_2.items():
            printed = Printed("Table 2", f"on {task} with 10 examples", "condition", levels, {"paper, GPT-4": values})
            charts += printed.beside(rows[rows["task"] == task])
        if charts:
            yield Section(f"Beside the paper: {title}", charts=charts)
