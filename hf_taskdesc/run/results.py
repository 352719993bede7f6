"""Write a run's result files."""

from collections.abc import Mapping

import pandas as pd

from data_builders.store.folder import OutputFolder
from data_builders.store.records import write_rows
from data_builders.user_files.own_data import OwnData
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.results.distributions import references_of
from hf_taskdesc.results.predictions import write_predictions
from hf_taskdesc.results.summary import summarise
from hf_taskdesc.run.model_card import write_model_card
from hf_taskdesc.scoring.labels import warnings_by_task
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store import runs


def scoring_warnings_of(data: Data) -> list[str]:
    """Return warnings that the scoring may flatter a model. An endless family has too few episodes a task to tell."""
    if data.family.endless:
        return []
    limits = data.family.limits_of_study() if isinstance(data.family, OwnData) and data.probes else ()
    return [*warnings_by_task(episode for episodes in data.tests.values() for episode in episodes), *limits]


def write_run(
    folder: OutputFolder, recipe: Recipe, data: Data, predictions: pd.DataFrame, run: Mapping[str, object]
) -> None:
    """Write a run's predictions, results and any model card. `run` has the values of `columns.RUN`."""
    write_predictions(folder.path / runs.PREDICTIONS, predictions)
    references = list(references_of(data.family, [data.example], None))
    rows = [{**run, **row, "resampled": data.is_sampled} for row in summarise(predictions, data.family, references)]
    if recipe.training.do_train:
        write_model_card(folder, recipe, data, rows)
    write_rows(folder.path / runs.RESULTS, rows)
