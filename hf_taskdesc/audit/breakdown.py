"""Break an audit's scores down by class, by JSON field and by the file's other columns. These are not verdicts."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import pandas as pd

from hf_taskdesc.audit.types import ARM_COLUMNS, AuditDesign, Breakdown
from hf_taskdesc.results.predictions import metadata_column
from hf_taskdesc.scoring.json_fields import compare_fields
from hf_taskdesc.scoring.labels import are_classes
from hf_taskdesc.scoring.query_accuracy.mentions import named_in
from hf_taskdesc.store import columns

_ALL_FIELDS = "(all at once)"


def breakdown(predictions: pd.DataFrame, design: AuditDesign) -> Breakdown:
    """Return the scores by class, field and column. Each query counts once, however often it was asked."""
    scored = predictions.dropna(subset="score").fillna({"prediction": ""})
    is_json = design["scoring"] == "json"
    judged = _by_field(scored) if is_json else _whole(scored)
    found: Breakdown = {"classes": [], "macro_f1": [], "confusions": [], "fields": [], "groups": []}
    if is_json:
        whole = scored.assign(score=(scored["score"] == 1).astype(float))
        found["fields"] += _records(_means(whole, [], "accuracy").assign(field=_ALL_FIELDS))
    for field, rows in judged.groupby("field", sort=False):
        named = {"field": field if is_json else None}
        if is_json:
            found["fields"] += _records(_means(rows, [], "accuracy").assign(**named))
        if are_classes(list(rows["label"].unique()), rows["id"].nunique()):
            found["classes"] += _records(_means(rows, ["label"], "recall").assign(**named))
            confusions = _confusions(rows if is_json else _with_given(rows))
            found["confusions"] += _records(confusions.assign(**named))
            found["macro_f1"] += _records(_macro_f1(rows, confusions).assign(**named))
    for column in design["group_by"]:
        values = scored[metadata_column(column, [*columns.PLACE, *ARM_COLUMNS])].fillna("")
        found["groups"] += _records(_means(scored.assign(value=values), ["value"], "accuracy").assign(column=column))
    return found


def _whole(scored: pd.DataFrame) -> pd.DataFrame:
    labels = [answers[0] for answers in scored["answers"]]
    return scored[[*ARM_COLUMNS, "id", "score", "prediction"]].assign(field="", label=labels)


def _by_field(scored: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each field of each reply."""
    compared = cache(compare_fields)

    def rows() -> Iterator[tuple[object, ...]]:
        for *place, prediction, answers in scored[[*ARM_COLUMNS, "id", "prediction", "answers"]].to_numpy():
            for field in compared(prediction, tuple(answers)):
                yield *place, float(field.given == field.wanted), field.name, field.wanted, field.given

    return pd.DataFrame(rows(), columns=[*ARM_COLUMNS, "id", "score", "field", "label", "given"])


def _with_given(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the wrong replies, each with the one other label that it names, if it does."""
    labels, wrong = list(rows["label"].unique()), rows[rows["score"] < 1]
    named = {reply: named_in(reply, labels) for reply in wrong["prediction"].unique()}
    given = [
        named[reply][0] if len(named[reply]) == 1 and named[reply] != [label] else None
        for reply, label in zip(wrong["prediction"], wrong["label"], strict=True)
    ]
    return wrong.assign(given=given)


def _confusions(rows: pd.DataFrame) -> pd.DataFrame:
    counts = rows[rows["score"] < 1].groupby([*ARM_COLUMNS, "label", "given"], dropna=False).size()
    return counts.sort_values(ascending=False, kind="stable").reset_index(name="replies")


def _macro_f1(rows: pd.DataFrame, confusions: pd.DataFrame) -> pd.DataFrame:
    """A reply that names no single class is a miss for its own class, and counts against no other."""
    by_class = (rows["score"] == 1).groupby([rows[key] for key in (*ARM_COLUMNS, "label")], sort=False)
    right, wanted = by_class.sum(), by_class.size()
    mistaken = confusions.groupby([*ARM_COLUMNS, "given"])["replies"].sum().reindex(right.index, fill_value=0)
    f1 = 2 * right / (wanted + right + mistaken)
    return f1.groupby(ARM_COLUMNS, sort=False).mean().reset_index(name="f1")


def _means(rows: pd.DataFrame, keys: Sequence[str], name: str) -> pd.DataFrame:
    groups = [*ARM_COLUMNS, *keys]
    by_query = rows.groupby([*groups, "id"], sort=False)["score"].mean()
    return by_query.groupby(groups, sort=False).agg(n="size", **{name: "mean"}).reset_index()


def _records(table: pd.DataFrame) -> list[Any]:
    cells = table.rename(columns={"condition": "description"}).astype(object)
    return cells.where(cells.notna(), None).to_dict("records")
