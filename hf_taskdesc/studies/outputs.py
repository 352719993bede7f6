"""Predictions → the result files of a run or an audit."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from data_builders.errors import TaskDescError
from data_builders.plugins import is_plugin_name, short_name
from data_builders.store.folder import OutputFolder
from data_builders.store.records import write_json, write_rows
from hf_taskdesc import runs
from hf_taskdesc.analysis.audit.arms import Replies, by_arm
from hf_taskdesc.analysis.audit.breakdown import breakdown
from hf_taskdesc.analysis.audit.types import AuditDesign
from hf_taskdesc.analysis.audit.usage import usage_of
from hf_taskdesc.analysis.audit.verdicts import Judge
from hf_taskdesc.analysis.baselines import reference_scores
from hf_taskdesc.analysis.predictions import write_predictions
from hf_taskdesc.analysis.problems import reply_counts
from hf_taskdesc.analysis.results import mean_logprob, summarise
from hf_taskdesc.config.recipe import Recipe
from hf_taskdesc.config.settings import Values
from hf_taskdesc.scoring.labels import warnings_by_task

if TYPE_CHECKING:
    from hf_taskdesc.data.run_data import Data


def model_name(values: Values) -> str | None:
    """What the results call the predictor of these settings. None for a new decoder."""
    predictor = short_name(values["predictor"]) if is_plugin_name(values["predictor"]) else None
    if predictor and values["model_name_or_path"]:
        return f"{values['model_name_or_path']} through {predictor}"
    return predictor or values["model_name_or_path"]


def required_model_name(values: Values) -> str:
    """For an audit or a search, which build no decoder."""
    if not (name := model_name(values)):
        raise TaskDescError("Set model_name_or_path: a Hub id, a folder or, with endpoint, the served model's name.")
    return name


def scoring_warnings_of(data: "Data") -> list[str]:
    """Why the scoring may flatter a model. An endless family's tasks have too few episodes each to tell."""
    if data.family.endless:
        return []
    return warnings_by_task(episode for episodes in data.tests.values() for episode in episodes)


def write_run(
    folder: OutputFolder, recipe: Recipe, data: "Data", predictions: pd.DataFrame, run: Mapping[str, object]
) -> None:
    """Write a run's predictions, results and any model card. `run` has the values of `columns.RUN`."""
    from hf_taskdesc.reporting.model_card import write_model_card

    write_predictions(folder.path / runs.PREDICTIONS, predictions)
    references = list(reference_scores(data.family, [data.example], None))
    rows = [{**run, **row, "resampled": data.is_sampled} for row in summarise(predictions, data.family, references)]
    if recipe["do_train"]:
        with folder.writing() as staged:
            write_model_card(staged, recipe, data, rows, is_adapter=(folder.path / "adapter_config.json").exists())
    write_rows(folder.path / runs.RESULTS, rows)


def write_audit(folder: Path, design: AuditDesign, predictions: pd.DataFrame, run_id: str) -> None:
    """Write an audit's files. `design` is the part of `audit.json` that is known before anything is asked."""
    write_predictions(folder / runs.PREDICTIONS, predictions)
    arms = by_arm(predictions)
    verdicts = Judge(design).verdicts({arm: Replies.of(rows) for arm, rows in arms.items()})
    accuracies = [
        {**row, "answer_logprob": mean_logprob(rows.dropna(subset="score")), **reply_counts(rows)}
        for row, rows in zip(verdicts["accuracies"], arms.values(), strict=True)
    ]
    content = {**design, "calls": len(predictions), **reply_counts(predictions), **verdicts, "accuracies": accuracies}
    content |= {"usage": usage_of(arms, design["prices"]), **breakdown(predictions, design)}
    write_json(folder / runs.AUDIT, content)

    run = {"dataset": design["dataset"], "task": design["task"], "seed": design["seed"]}
    run |= {"run_id": run_id, "split": "test", "task_prediction": False}
    write_rows(folder / runs.RESULTS, [{**run, "condition": row["description"], **row} for row in accuracies])
