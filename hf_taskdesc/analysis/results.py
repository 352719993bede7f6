"""Predictions → a row of results for each split, condition and shot count, and each task of a finite family."""

import hashlib
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from data_builders.errors import TaskDescError
from data_builders.family import TaskFamily
from data_builders.plugins import explained
from hf_taskdesc.analysis import columns
from hf_taskdesc.analysis.problems import reply_counts
from hf_taskdesc.analysis.statistics import mean_score

Row = dict[str, Any]  # a line of `results.jsonl`


def summarise(predictions: pd.DataFrame, family: TaskFamily, references: Sequence[str]) -> list[Row]:
    """`references` are the columns of the predictions that the family's `references` gave."""
    keys = [key for key in columns.CELL if key != "task" or not family.endless]
    rows = []
    for _, cell in predictions.groupby(keys, sort=False, dropna=False):
        scored = cell[cell["score"].notna()]
        row = cell[keys].iloc[:1].to_dict("records")[0] | _scores(scored["score"]) | reply_counts(cell)
        row["answer_logprob"] = mean_logprob(scored)
        row |= {key: mean_or_none(scored[key]) for key in ("majority", "repeated_query", *references) if key in cell}
        row |= {"references": list(references), **_level(cell, family), **_beyond_answers(scored)}
        row |= _from_family(family, cell)
        rows.append(row if family.endless else row | _by_query(cell))
    return rows


def mean_logprob(scored: pd.DataFrame) -> float | None:
    """Of the right answers. A mean over only some of them would be biased, so then there is none."""
    mean = float(scored["answer_logprob"].mean(skipna=False))
    return mean if math.isfinite(mean) else None


def mean_or_none(values: pd.Series) -> float | None:
    """A missing value counts as 0."""
    return float(values.fillna(False).mean()) if len(values) else None


def _scores(scores: pd.Series) -> Row:
    if scores.empty:
        return {"n": 0, **dict.fromkeys(("accuracy", *columns.SPREAD))}
    spread = float(scores.std(ddof=0))
    mean, low, high = mean_score(float(scores.mean()), spread, len(scores))
    return {"n": len(scores), "accuracy": mean, "ci_low": low, "ci_high": high, "score_sd": spread}


def _level(cell: pd.DataFrame, family: TaskFamily) -> Row:
    first, row = cell.iloc[0], {}
    if "info_nats" in cell and pd.api.types.is_numeric_dtype(cell["info_nats"]) and cell["info_nats"].notna().all():
        row["info_nats"] = round(float(cell["info_nats"].mean()), 4)
    if first["condition"] in family.levels:
        row["level_rank"] = list(family.levels).index(first["condition"])
        row["is_last_level"] = first["condition"] == family.levels[-1]
    if not family.endless and cell["description"].nunique() == 1:
        row["description"] = first["description"]
    return row


def _by_query(cell: pd.DataFrame) -> Row:
    """What a report needs in order to pair this row's queries with another row's."""
    queries = json.dumps(cell[["id", "query"]].to_numpy().tolist())
    row = {"queries_hash": hashlib.sha256(queries.encode()).hexdigest()[:16], "scores": _listed(cell["score"])}
    if cell["shots"].iloc[0] == 0:
        row["answer_logprobs"] = _listed(cell["answer_logprob"])
    return row


def _listed(values: pd.Series) -> list[float | None]:
    return [round(value, 4) if math.isfinite(value) else None for value in values.tolist()]


def _beyond_answers(scored: pd.DataFrame) -> Row:
    row = {}
    if scored["predicted_task"].notna().any():
        # A model's tokens need not keep a label's spacing.
        predicted, true = (scored[key].fillna("").str.split() for key in ("predicted_task", "task"))
        row["accuracy_task"] = mean_or_none(predicted == true)
    if scored["cites_example"].notna().any():
        row["example_analyzing_rate"] = mean_or_none(scored["cites_example"])
    return row


def _from_family(family: TaskFamily, cell: pd.DataFrame) -> Row:
    row = {}
    with explained(f"{type(family).__name__}.summarise"):
        given = dict(family.summarise(cell))
    for key, value in given.items():
        value = value.item() if isinstance(value, np.generic) else value
        if key in columns.RESULTS or not isinstance(value, str | int | float | None):
            raise TaskDescError(
                f"{type(family).__name__}.summarise gave {key} = {value!r:.80}. It must give numbers or text, under "
                "names that the results do not have yet."
            )
        row[key] = None if isinstance(value, float) and not math.isfinite(value) else value
    return row
