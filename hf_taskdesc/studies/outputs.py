"""Predictions → the result files of a run or an audit."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hf_taskdesc import runs
from hf_taskdesc.analysis.verdicts import Variant, judge
from hf_taskdesc.evaluation.failures import reply_counts
from hf_taskdesc.evaluation.predictions import write_predictions
from hf_taskdesc.evaluation.results import summarise
from hf_taskdesc.recipe import Recipe

# The columns of a run's results that do not come from its predictions.
RUN_COLUMNS = ("run_id", "model", "dataset", "seed", "data_seed", "task_prediction", "train_shots", "train_info_nats")


def write_run(folder: Path, recipe: Recipe, data: Any, predictions: pd.DataFrame, run: Mapping[str, Any]) -> None:
    """`run` has the RUN_COLUMNS, and `data` is the recipe's `Data`."""
    from hf_taskdesc.reporting.model_card import write_model_card

    write_predictions(folder / runs.PREDICTIONS, predictions)
    rows = [{**run, **row} for row in summarise(predictions)]
    if recipe["do_train"]:
        write_model_card(folder, recipe, data, rows)
    runs.write_rows(folder / runs.RESULTS, rows)


def write_audit(folder: Path, design: Mapping[str, Any], predictions: pd.DataFrame, run_id: str) -> None:
    """`design` is the part of `audit.json` that is known before anything is asked."""
    write_predictions(folder / runs.PREDICTIONS, predictions)
    cells = {(name, int(k)): part for (name, k), part in predictions.groupby(["condition", "shots"], sort=False)}
    scores = {
        key: part["correct"].to_numpy(float, na_value=np.nan).reshape(-1, design["queries"]).T
        for key, part in cells.items()
    }
    variants = [Variant(**each) for each in design["descriptions"]]
    verdicts = judge(variants, sorted({shots for _, shots in scores}), scores)
    for row in verdicts["accuracies"]:
        row |= reply_counts(cells[row["description"], row["shots"]])
    runs.write_json(folder / runs.AUDIT, {**design, **reply_counts(predictions), **verdicts})

    run = {key: design[key] for key in ("model", "dataset", "task", "seed")}
    run |= {"run_id": run_id, "split": "test", "task_prediction": False}
    runs.write_rows(
        folder / runs.RESULTS, (run | {"condition": row["description"]} | row for row in verdicts["accuracies"])
    )
