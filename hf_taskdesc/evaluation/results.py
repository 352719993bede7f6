"""Predictions → a row of results for each split, condition and shot count, and for each text task."""

from typing import Any

import pandas as pd

from data_builders.episodes import is_synthetic, majority
from data_builders.synthetic import references
from data_builders.synthetic.tasks import OPERATOR_NAMES
from hf_taskdesc.analysis.statistics import proportion
from hf_taskdesc.evaluation.failures import reply_counts
from hf_taskdesc.evaluation.predictor import LEFT_OUT

_CONTROL_NATS = {"uninformative_description": 0.0, "wrong_description": None}


def summarise(predictions: pd.DataFrame) -> list[dict[str, Any]]:
    synthetic = is_synthetic(predictions.columns)
    keys = ["split", "condition", "shots"] + (["probe", "control"] if synthetic else ["task"])
    rows = []
    for _, cell in predictions.groupby(keys, sort=False, dropna=False):
        scored = cell[~cell["status"].isin(LEFT_OUT)]
        estimate = proportion(int(scored["correct"].sum()), len(scored)) if len(scored) else (None, None, None)
        rows.append(
            {
                **cell[keys].iloc[:1].to_dict("records")[0],
                "n": len(scored),
                **dict(zip(("accuracy", "ci_low", "ci_high"), estimate, strict=True)),
                **reply_counts(cell),
                **(_synthetic(cell, scored) if synthetic else _text(cell, scored)),
                **_beyond_answers(scored),
            }
        )
    return rows


def _text(cell: pd.DataFrame, scored: pd.DataFrame) -> dict[str, Any]:
    return {
        "majority": majority(scored["answers"].tolist()) if len(scored) else None,
        "description": cell["description"].iloc[0],
    }


def _synthetic(cell: pd.DataFrame, scored: pd.DataFrame) -> dict[str, Any]:
    p = int(cell["p"].iloc[0])
    row: dict[str, Any] = {
        "info_nats": round(float(cell["info_nats"].iloc[0]), 4),
        "true_info_nats": round(references.true_information(p, cell["window"].tolist()), 4),
        "chance": references.chance(p),
        **{key: _mean(scored[key]) for key in ("bayes", "memoriser", "repeated_query") if key in cell},
    }
    row["true_info_nats"] = _CONTROL_NATS.get(cell["control"].iloc[0], row["true_info_nats"])
    row |= {f"accuracy_{name}": _mean(scored["correct"][scored["op"] == op]) for op, name in OPERATOR_NAMES.items()}
    if cell["split"].iloc[0] == "test":
        for name, part in (("leaked", scored[scored["leaked"]]), ("clean", scored[~scored["leaked"]])):
            row |= {f"n_{name}": len(part), f"accuracy_{name}": _mean(part["correct"])}
            row |= {f"{key}_{name}": _mean(part[key]) for key in ("bayes", "memoriser") if key in part}
    return row


def _beyond_answers(scored: pd.DataFrame) -> dict[str, Any]:
    row = {}
    if scored["predicted_task"].notna().any():
        labels = scored["predicted_task"].fillna("")
        row["accuracy_task"] = _mean(labels == scored["task"])
        for position, key in enumerate("ab" if is_synthetic(scored.columns) else ""):
            row[f"accuracy_{key}"] = _mean(labels.str.split().str[position] == scored[key].astype(str))
    if scored["cites_example"].notna().any():
        row["example_analyzing_rate"] = _mean(scored["cites_example"])
    return row


def _mean(values: pd.Series) -> float | None:
    return float(values.fillna(False).mean()) if len(values) else None
