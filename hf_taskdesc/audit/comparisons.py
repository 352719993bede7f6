"""Give an audit's comparisons in the form of `comparisons.jsonl`, which every kind of report has."""

import pandas as pd

from data_builders.store.records import Record
from hf_taskdesc.audit.types import Audit, Compared
from hf_taskdesc.results.comparisons import as_table


def comparisons_of(audit: Audit) -> pd.DataFrame:
    """Return the table of an audit's comparisons, which are all corrected together."""

    def line(question: str, arm: str, row: Compared, **place: str) -> Record:
        return {
            **{"question": question, "arm": arm, "baseline": row["against"], "dataset": audit["dataset"], **place},
            **{"split": "test", "shots": row["shots"], "metric": "accuracy", "n": row["n"], "seeds": 1},
            **{"score": row["accuracy"], "baseline_score": row["baseline_accuracy"], "difference": row["difference"]},
            **{"low": row["ci_low"], "high": row["ci_high"], "corrected_for": audit["family_size"]},
            "verdict": "inconclusive" if audit["n_truncated"] else row["verdict"],
        }

    return as_table(
        [
            *(line("level", row["description"], row, model=row["model"]) for row in audit["comparisons"]),
            *(line(row["kind"], row["description"], row, model=row["model"]) for row in audit["against_description"]),
            *(line("model", row["model"], row, condition=row["description"]) for row in audit["between_models"]),
        ]
    )
