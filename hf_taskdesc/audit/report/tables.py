"""Build the tables of an audit's report."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.audit.report.findings import right_of
from hf_taskdesc.audit.report.wording import interval, is_between_models, verdict
from hf_taskdesc.audit.types import Audit, Compared, Place
from hf_taskdesc.pages.sections import Table, called, cut_short, filled_columns, number
from hf_taskdesc.statistics.intervals import Estimate

_MOST_CONFUSIONS = 5  # of each arm. audit.json has all.
_LONGEST_LABEL = 80


def verdict_tables(audit: Audit) -> list[Table]:
    """Return the table of comparisons with the baseline, and then one for each other kind of comparison."""
    baseline = "None" if audit["baseline"] == BASELINE else "Baseline"
    parts = [
        ("verdicts", f"Each description against {called(audit['baseline'])}", audit["comparisons"], baseline),
        (
            "ablations_and_controls",
            "Ablations and controls against their description",
            audit["against_description"],
            "Original",
        ),
        ("models", "Each model against each other", audit["between_models"], "Other's"),
    ]
    return [
        Table(name, caption, filled_columns([_verdict(audit, row, other) for row in rows]), folded=True)
        for name, caption, rows, other in parts
        if rows
    ]


def _verdict(audit: Audit, row: Compared, other: str) -> dict[str, object]:
    line = _place(audit, row)
    if is_between_models(audit, row):
        line["Other model"] = row["against"]
    line |= {"Accuracy": number(row["accuracy"]), other: number(row["baseline_accuracy"]), "Difference": interval(row)}
    line["p"] = "<.001" if row["p_adjusted"] < 0.001 else f"{row['p_adjusted']:.3f}"
    line["Verdict"] = verdict(audit, row)
    added = row["information"]
    line["Nats added"] = Estimate(added["nats"], added["ci_low"], added["ci_high"]).bracketed(1) if added else "–"
    return line | ({"Calls": row["calls"]} if audit["sequential"] else {})


def accuracies(audit: Audit) -> Table:
    """Return the table of each arm's own accuracy and log-probability."""
    lines = []
    for row in sorted(audit["accuracies"], key=lambda row: row["shots"]):
        line = _place(audit, row) | {"Accuracy": number(row["accuracy"])}
        if row["accuracy"] is not None:
            line["95% interval"] = f"{row['ci_low']:.2f} to {row['ci_high']:.2f}"
        lines.append(line | {"Log-probability": number(row.get("answer_logprob"))})
    caption = "The mean score with its uncorrected interval, and the right answers' mean log-probability"
    return Table("accuracies", caption, filled_columns(lines), folded=True)


def usage(audit: Audit) -> Iterator[Table]:
    """Yield the table of a query's tokens, time and cost, unless the predictor reports neither tokens nor time."""
    candidates = _candidates(audit)
    lines = [
        _place(audit, row)
        | {
            "Prompt tokens": number(row["prompt_tokens"], ".1f"),
            "Reply tokens": _at_least(row, number(row["completion_tokens"], ".1f")),
            "Seconds": number(row["seconds"]),
            "Cost of 1,000": _at_least(row, number(row["cost_per_1000"], ".4f")),
        }
        for row in audit["usage"]["by_prompt"]
        if row["description"] in candidates
    ]
    if lines and (cells := filled_columns(lines)).columns[-1] != "Shots":
        yield Table("usage", "What one query takes: mean tokens, and the median latency", cells)


def _at_least(row: Mapping[str, object], amount: str) -> str:
    return f"at least {amount}" if row.get("is_lower_bound") and amount[0].isdigit() else amount


def breakdowns(audit: Audit) -> Iterator[Table]:
    """Yield tables of the scores by field, class and column. Ablations and controls get folded tables of their own."""
    candidates = _candidates(audit)
    for name, caption, cells in _splits(audit):
        if own := [cell for cell in cells if cell.place["description"] in candidates]:
            yield Table(name, caption, _side_by_side(audit, own))
        if derived := [cell for cell in cells if cell.place["description"] not in candidates]:
            yield Table(f"{name}_derived", "The same for ablations and controls", _side_by_side(audit, derived), True)
    if audit["confusions"]:
        yield _confusions(audit)


class _Cell(NamedTuple):
    place: Place
    line: Mapping[str, object]  # what names its line, beside the model and the number of examples
    text: str


def _splits(audit: Audit) -> Iterator[tuple[str, str, list[_Cell]]]:
    """Yield the name, the caption and the cells of each breakdown's table."""
    fields = [_Cell(row, {"Field": row["field"]}, number(row["accuracy"])) for row in audit["fields"]]
    yield "fields", "Accuracy by field", fields
    means = [_Cell(row, _field(row), number(row["f1"])) for row in audit["macro_f1"]]
    yield "macro_f1", "Macro-F1, in which every class counts the same", means
    classes = [_Cell(row, _class(row), right_of(row)) for row in audit["classes"]]
    yield "recall", "Recall by class, as queries right", classes
    for column in audit["group_by"]:
        groups = [
            _Cell(row, {"Value": cut_short(row["value"], _LONGEST_LABEL)}, f"{row['accuracy']:.2f} ({row['n']})")
            for row in audit["groups"]
            if row["column"] == column
        ]
        yield f"by_{column}", f"Accuracy by '{column}', with the number of queries", groups


def _confusions(audit: Audit) -> Table:
    rows = sorted(
        audit["confusions"], key=lambda row: (row["model"], row["shots"], row["description"], -row["replies"])
    )
    lines = pd.DataFrame(
        _place(audit, row)
        | _class(row)
        | {"Taken for": cut_short(row["given"] or "(no single class)", _LONGEST_LABEL), "Replies": row["replies"]}
        for row in rows
    )
    commonest = lines.groupby(list(_place(audit, rows[0]))).head(_MOST_CONFUSIONS)
    return Table("confusions", "Each prompt's commonest confusions", commonest, folded=True)


def _side_by_side(audit: Audit, cells: Sequence[_Cell]) -> pd.DataFrame:
    """Arrange the cells in a table with a column for each text."""
    lines: dict[tuple[Any, ...], dict[str, object]] = {}
    for row, name, value in cells:
        start = {key: each for key, each in _place(audit, row).items() if key != "Description"} | dict(name)
        # In quotes, since a description may be named as another column is.
        lines.setdefault(tuple(start.values()), start)[f"'{row['description']}'"] = value
    return filled_columns([lines[key] for key in sorted(lines)])


def _class(row: Mapping[str, Any]) -> dict[str, object]:
    return _field(row) | {"Class": cut_short(row["label"], _LONGEST_LABEL)}


def _field(row: Mapping[str, Any]) -> dict[str, object]:
    return {"Field": row["field"]} if row["field"] else {}


def _candidates(audit: Audit) -> set[str]:
    return {each["name"] for each in audit["descriptions"] if not each["parent"]}


def _place(audit: Audit, row: Place) -> dict[str, object]:
    model: dict[str, object] = {"Model": row["model"]} if len(audit["models"]) > 1 else {}
    return model | {"Description": row["description"], "Shots": row["shots"]}
