"""An earlier release's `audit.json`, with the keys that came later."""

from pathlib import Path
from typing import cast

import pandas as pd

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc import runs
from hf_taskdesc.analysis.audit.types import AuditDesign
from hf_taskdesc.studies import outputs

_UNRECORDED_USAGE = {"usage_calls": 1, "usage_discarded_tokens": 0} | dict.fromkeys(
    ("usage_prompt_tokens", "usage_completion_tokens", "usage_seconds"), float("nan")
)


def complete(folder: Path) -> None:
    """Work out what the folder's audit lacks, if it holds one, from its stored scores."""
    if (folder / runs.AUDIT).exists() and "models" not in runs.read_json(folder / runs.AUDIT):
        with runs.claimed(folder):
            write_again(folder, pd.read_parquet(folder / runs.PREDICTIONS))


def write_again(folder: Path, predictions: pd.DataFrame) -> None:
    """The files of a stored audit, from these predictions. Such an audit had one model, and shared all draws."""
    stored = runs.read_json(folder / runs.AUDIT)
    calls = predictions[predictions["condition"] == BASELINE].groupby("shots").size()
    implied = {
        "models": [stored["model"]],
        "repeats": stored["draws"],
        "planned_calls": stored["calls"],
        "shown_columns": [],
        "baseline": BASELINE,
        "sequential": False,
        "looks": {str(shots): [int(size)] for shots, size in calls.items()},
        "min_effect": 0.0,
        "min_accuracy": None,
        "group_by": [],
        "prices": {},
    }
    columns = {"model": stored["model"], **_UNRECORDED_USAGE}
    predictions = predictions.assign(**{key: value for key, value in columns.items() if key not in predictions})
    run_id = runs.read_json(folder / runs.RUN)["data_fingerprint"]
    outputs.write_audit(folder, cast(AuditDesign, implied | stored), predictions, run_id)
