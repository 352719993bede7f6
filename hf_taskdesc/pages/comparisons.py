"""Show the table of `comparisons.jsonl` on a page and in the terminal."""

from collections.abc import Iterator

import pandas as pd

from data_builders.support.terminal import table_text
from hf_taskdesc.pages.keys import level_name, name_of, title_of
from hf_taskdesc.pages.sections import Section, Table, filled_columns
from hf_taskdesc.results.comparisons import worst_first
from hf_taskdesc.results.listening import LISTENING
from hf_taskdesc.statistics.intervals import Estimate

_MOST_PRINTED, _MOST_UNFOLDED = 12, 30  # lines
_CONTEXT = {  # the columns that are shown if they vary
    **{"study": "Study", "task": "Task", "question": "Question", "metric": "Metric", "split": "Split"},
    **{"shots": "Examples", "task_prediction": "Task prediction", "training": "Model"},
}
_METHOD = (
    "Brackets hold 95% intervals. Each covers other queries and, where there are several seeds, other seeds. It is "
    "corrected for the comparisons that answer the same question in one study, split and number of examples. A verdict "
    "needs an interval that excludes 0. In any figure, a band is ± one standard deviation over seeds, or else one "
    "seed's uncorrected interval."
)


def comparison_section(table: pd.DataFrame, metric: str) -> Iterator[Section]:
    """Yield the section with the main comparisons and, folded, all of them."""
    if table.empty:
        return
    main = _main(table, metric)
    caption = f"Differences in {name_of(metric)}"
    tables = [Table("comparisons", caption, cells_of(main), len(main) > _MOST_UNFOLDED)] if len(main) else []
    tables.append(Table("differences", "Every comparison", cells_of(table), folded=True))
    yield Section("Comparisons", tables=tables, method=_METHOD)


def for_the_terminal(table: pd.DataFrame, metric: str) -> list[str]:
    """Return a small table of the main comparisons. If they are many, it has each study's worst for each question."""
    main = _main(table, metric)
    main = main[(main["split"] == main["split"].min()) & (main["question"] != "recovery")]
    if main.empty:
        return []
    if len(main) > _MOST_PRINTED:
        main = worst_first(main).drop_duplicates(["study", "question", "training"]).sort_index()
    cells = cells_of(main.head(_MOST_PRINTED)).rename(columns={"Score": title_of(metric)})
    return [table_text(list(cells.columns), cells.to_numpy()), ""]


def cells_of(table: pd.DataFrame) -> pd.DataFrame:
    """Format some comparisons for a reader."""
    shown = {key: title for key, title in _CONTEXT.items() if table[key].nunique() > 1}
    lines = [
        {title: row[key] for key, title in shown.items()}
        | {"Level": level_name(row["condition"]) if isinstance(row["condition"], str) else None}
        | {"Arm": level_name(row["arm"]), "Baseline": level_name(row["baseline"])}
        | {"Score": f"{row['score']:.3f}", "Baseline's": f"{row['baseline_score']:.3f}"}
        | {"Difference": Estimate(row["difference"], row["low"], row["high"]).bracketed(3), "Verdict": row["verdict"]}
        for row in table.to_dict("records")
    ]
    return filled_columns(lines)


def _main(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the comparisons in this metric with each study's most examples, on unseen tasks if it has any."""
    table = table[(table["metric"] == metric) & (table["split"] != LISTENING)]
    is_unseen = table["split"] != "test_seen"
    table = table[is_unseen] if is_unseen.any() else table
    return table[~(table["shots"] < table.groupby("study", dropna=False)["shots"].transform("max"))]
