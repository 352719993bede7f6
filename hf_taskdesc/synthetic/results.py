"""Compute the synthetic family's own columns of the results."""

import numpy as np
import pandas as pd

from data_builders.families.synthetic import references
from data_builders.families.synthetic.tasks import OPERATOR_NAMES
from hf_taskdesc.results.summary import mean_or_none
from hf_taskdesc.statistics.intervals import mean_score

_REFERENCES = ("bayes", "memoriser")
_FEWEST_CLEAN = 30  # episodes, below which a verdict on them would only mislead
_BY_SHORTCUT = ("with_shortcut", "without_shortcut")  # whether one example alone gives the answer
_PARTS = ("leaked", "clean")
_CONTROL_NATS = {"uninformative_description": 0.0, "wrong_description": None}
COLUMNS = (
    *("p", "true_info_nats", "chance", *_REFERENCES, "shortcut", "accuracy_a", "accuracy_b"),
    *(f"accuracy_{name}" for name in OPERATOR_NAMES.values()),
    *(f"{key}_{part}" for key in ("n", "accuracy", *_REFERENCES) for part in _PARTS),
    *(f"{key}_{part}" for key in ("n", "accuracy") for part in _BY_SHORTCUT),
)


def summarise(asked: pd.DataFrame) -> dict[str, float | None]:
    """Compute the family's columns for one row of results, from that row's predictions."""
    p, scored = int(asked["p"].iloc[0]), asked[asked["score"].notna()]
    information = round(references.true_information(p, asked["window"].tolist()), 4)
    row: dict[str, float | None] = {"p": p, "chance": references.chance(p)}
    row["true_info_nats"] = _CONTROL_NATS.get(asked["control"].iloc[0], information)
    for symbol, name in OPERATOR_NAMES.items():
        row[f"accuracy_{name}"] = mean_or_none(scored["score"][scored["op"] == symbol])
    for name, applies in zip(_BY_SHORTCUT, (True, False), strict=True):
        part = scored[(scored["shortcut"] == 1) == applies]
        row |= {f"n_{name}": len(part), f"accuracy_{name}": mean_or_none(part["score"])}
    if asked["split"].iloc[0] == "test":
        for name, part in zip(_PARTS, (scored[scored["leaked"]], scored[~scored["leaked"]]), strict=True):
            row |= {f"n_{name}": len(part), f"accuracy_{name}": mean_or_none(part["score"])}
            row |= {f"{key}_{name}": mean_or_none(part[key]) for key in _REFERENCES if key in part}
    if scored["predicted_task"].notna().any():
        words = scored["predicted_task"].fillna("").str.split()
        for position, key in enumerate("ab"):
            row[f"accuracy_{key}"] = mean_or_none(words.str[position] == scored[key].astype(str))
    return row


def complete(results: pd.DataFrame) -> pd.DataFrame:
    """Return the results with all of `COLUMNS`, and with `references`, `resampled` and `is_last_level`."""
    results = results.assign(**results.reindex(columns=COLUMNS).astype(float))
    return results.assign(
        references=[[*_REFERENCES, "shortcut"]] * len(results),
        resampled=results["dataset"] == "synthetic",
        is_last_level=(results["info_nats"] - 2 * np.log(results["p"] - 1)).abs() < 1e-3,
    )


def leaked_share(rows: pd.DataFrame) -> float:
    """Return the share of these results' unseen episodes that are leaked."""
    return rows["n_leaked"].sum() / rows["n"].sum()


def on_clean_tasks(rows: pd.DataFrame) -> pd.DataFrame:
    """Return trained models' results as they would be with no leaked task. There are none if no task is leaked."""
    rows = rows[rows["train_shots"].notna() & (rows["n_leaked"] > 0) & (rows["n_clean"] >= _FEWEST_CLEAN)]
    rows = rows.assign(
        split="test_clean", shortcut=np.nan, **{key: rows[f"{key}_clean"] for key in ("n", "accuracy", *_REFERENCES)}
    )
    rows = rows.assign(score_sd=np.sqrt(rows["accuracy"] * (1 - rows["accuracy"])))
    bounds = [mean_score(row.accuracy, row.score_sd, int(row.n)) for row in rows.itertuples()]
    return rows.assign(ci_low=[each.low for each in bounds], ci_high=[each.high for each in bounds])
