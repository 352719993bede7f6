"""Write a run's result files."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from data_builders.store.folder import OutputFolder
from data_builders.store.records import read_rows, write_rows
from data_builders.user_files.own_data import OwnData
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.listening.check import result_columns
from hf_taskdesc.results.distributions import references_of
from hf_taskdesc.results.predictions import write_predictions
from hf_taskdesc.results.summary import summarise
from hf_taskdesc.run.model_card import write_model_card
from hf_taskdesc.run.scoring import Scored
from hf_taskdesc.scoring.labels import warnings_by_task
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store import runs
from hf_taskdesc.store.columns import ACCURACY


def scoring_warnings_of(data: Data) -> list[str]:
    """Return warnings that the scoring may flatter a model. An endless family has too few episodes a task to tell."""
    if data.family.endless:
        return []
    limits = data.family.limits_of_study() if isinstance(data.family, OwnData) and data.probes else ()
    return [*warnings_by_task(episode for episodes in data.tests.values() for episode in episodes), *limits]


def write_run(folder: OutputFolder, recipe: Recipe, data: Data, scored: Scored, run: Mapping[str, object]) -> None:
    """Write a run's predictions, results and any model card. `run` has the values of `columns.RUN`."""
    write_predictions(folder.path / runs.PREDICTIONS, scored.predictions)
    if scored.listening:
        write_rows(folder.path / runs.LISTENING, scored.listening)
    references, heard = list(references_of(data.family, [data.example], None)), result_columns(scored.listening)
    rows = [
        {**run, **row, "resampled": data.is_sampled, **(heard if "untuned_scores" in row else {})}
        for row in summarise(scored.predictions, data.family, references)
    ]
    if recipe.training.do_train:
        _end_curves(folder.path / runs.CURVES, folder.read().get(runs.LAST_STEP), scored.predictions, recipe.data.shots)
        write_model_card(folder, recipe, data, rows)
    write_rows(folder.path / runs.RESULTS, rows)


def _end_curves(path: Path, last_step: int | None, predictions: pd.DataFrame, shots: int) -> None:
    """Give the last step the saved model's accuracy. Training's mixed precision may have rounded a few replies away."""
    own = predictions[predictions["probe"].isna() & (predictions["shots"] == shots)]
    scores, points = own.groupby("split")["score"].mean(), read_rows(path)
    for point in points:
        if point["step"] == last_step and point["split"] in scores and ACCURACY in point:
            point[ACCURACY] = float(scores[point["split"]])
    write_rows(path, points)
