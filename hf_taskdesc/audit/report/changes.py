"""Find the queries that score differently on the two sides of a comparison, with a reply from each side."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.audit.report.wording import where
from hf_taskdesc.audit.types import Audit, Compared, against_arm, arm_of, by_arm
from hf_taskdesc.pages.sections import called
from hf_taskdesc.pages.tables import changed_queries

_MOST_ON_THE_PAGE = 1500
_COLUMNS = ["Description", "Shots", "Change", "Draws", "Query", "Answer", "Reply", "Other reply"]


@dataclass(frozen=True)
class Changes:
    """The queries whose score changed in one comparison. Those that broke come first."""

    compared: Compared
    caption: str
    queries: pd.DataFrame


def changes_in(audit: Audit, predictions: pd.DataFrame) -> list[Changes]:
    """Find the changed queries of each description against the baseline, and each ablation against its description."""
    arms = by_arm(predictions)
    own = [row for row in audit["comparisons"] if row["kind"] in ("description", "baseline")]
    own.sort(key=lambda row: (row["kind"] == "baseline", row["verdict"] != "hurts"))
    found = []
    for row in [*own, *(row for row in audit["against_description"] if row["kind"] == "ablation")]:
        first, second = arms.get(arm_of(row)), arms.get(against_arm(row))
        if first is not None and second is not None and len(queries := changed_queries(first, second)):
            fixed = int((queries["Change"] == "fixed").sum())
            caption = f"{called(row['description'])} against {called(row['against'])} {where(audit, row)}"
            found.append(Changes(row, f"{caption}: fixed {fixed}, broke {len(queries) - fixed}", queries))
    return found


def as_one_table(audit: Audit, changes: list[Changes]) -> pd.DataFrame:
    """Return the table for `changed_queries.csv`, which has the changes of the user's own descriptions."""
    own = [each for each in changes if each.compared["kind"] == "description"]
    columns = ["Model", *_COLUMNS] if len(audit["models"]) > 1 else _COLUMNS
    parts = [
        each.queries.assign(
            Model=each.compared["model"], Description=each.compared["description"], Shots=each.compared["shots"]
        )
        for each in own
    ]
    table = pd.concat(parts)[columns] if parts else pd.DataFrame(columns=columns)
    return table.rename(
        columns={"Other reply": f"Reply with {'none' if audit['baseline'] == BASELINE else 'baseline'}"}
    )


def for_the_page(changes: list[Changes]) -> Iterator[tuple[Changes, pd.DataFrame]]:
    """Yield each comparison with as many of its queries as keep the page small."""
    all_fit = sum(len(each.queries) for each in changes) <= _MOST_ON_THE_PAGE
    for each in changes:
        most = _MOST_ON_THE_PAGE if all_fit else max(_MOST_ON_THE_PAGE // (2 * len(changes)), 1)
        yield each, each.queries.groupby("Change").head(most)
