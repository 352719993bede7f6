"""Write a run's result files, and write them again where an earlier scorer gave them."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import pandas as pd

from data_builders.errors import TaskDescError
from data_builders.own_data import OwnData
from data_builders.store.folder import OutputFolder
from data_builders.store.records import Record, read_rows, write_rows
from hf_taskdesc.results import columns
from hf_taskdesc.results.distributions import references_of
from hf_taskdesc.results.predictions import write_predictions
from hf_taskdesc.results.rescoring import NOT_RESCORED, is_outdated, rescore, with_replies_read_again
from hf_taskdesc.results.summary import majority_scores, summarise
from hf_taskdesc.scoring.labels import warnings_by_task
from hf_taskdesc.scoring.prediction import SCORING_VERSION
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store import runs

if TYPE_CHECKING:
    from hf_taskdesc.data.run_data import Data

Item = TypeVar("Item")


def scoring_warnings_of(data: "Data") -> list[str]:
    """Return warnings that the scoring may flatter a model. An endless family has too few episodes a task to tell."""
    if data.family.endless:
        return []
    limits = data.family.limits_of_study() if isinstance(data.family, OwnData) and data.probes else ()
    return [*warnings_by_task(episode for episodes in data.tests.values() for episode in episodes), *limits]


def write_run(
    folder: OutputFolder, recipe: Recipe, data: "Data", predictions: pd.DataFrame, run: Mapping[str, object]
) -> None:
    """Write a run's predictions, results and any model card. `run` has the values of `columns.RUN`."""
    from hf_taskdesc.run.model_card import write_model_card

    write_predictions(folder.path / runs.PREDICTIONS, predictions)
    references = list(references_of(data.family, [data.example], None))
    rows = [{**run, **row, "resampled": data.is_sampled} for row in summarise(predictions, data.family, references)]
    if recipe.training.do_train:
        write_model_card(folder, recipe, data, rows)
    write_rows(folder.path / runs.RESULTS, rows)


def rescore_run(folder: OutputFolder, named: Collection[str]) -> None:
    """Bring a finished run's scores up to date. `named` are the plug-ins that may run. The caller holds the lock."""
    if not is_outdated(folder):
        return
    record = folder.read()
    try:
        data = _data_of(record, named)
    except TaskDescError as error:
        folder.update(warnings=[f"{NOT_RESCORED} To mend that, run the folder's own command. {error}"])
        return

    def read_replies(table: pd.DataFrame) -> pd.DataFrame:
        # Every number of examples and every probe asks the same queries, in the same order.
        majorities = {split: majority_scores(tests, not data.family.endless) for split, tests in data.tests.items()}
        table = table.assign(majority=_for_each_row(table, majorities))
        return with_replies_read_again(table, _for_each_row(table, data.tests))

    def write(predictions: pd.DataFrame) -> None:
        first = read_rows(folder.path / runs.RESULTS)[0]
        run = {key: first.get(key) for key in columns.RUN} | {"family": data.family_name}
        write_run(folder, Recipe.stored(record["settings"]), data, predictions, run)

    rescore(folder, read_replies, write)


def _data_of(record: Record, named: Collection[str]) -> "Data":
    from hf_taskdesc.run.fitting import load_fitting_data
    from hf_taskdesc.run.held_out import without_rows

    if record["scoring_version"] == SCORING_VERSION:  # no reply is read again, so the user's scorer is not needed
        return load_fitting_data(
            Recipe.stored(record["settings"] | {"scoring": "exact", "scoring_options": None}, named)
        )
    data = load_fitting_data(Recipe.stored(record["settings"], named))
    if data.fingerprint != record["data_fingerprint"]:
        raise TaskDescError("Their data has changed since.")
    return without_rows(data, record["left_out"])[0]


def _for_each_row(table: pd.DataFrame, by_split: Mapping[str, Sequence[Item]]) -> list[Item]:
    numbers = table.groupby("split").cumcount()
    return [by_split[split][n % len(by_split[split])] for split, n in zip(table["split"], numbers, strict=True)]
