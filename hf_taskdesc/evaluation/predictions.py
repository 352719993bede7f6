"""The predictions table: a row for each episode and shot count, whatever the model and the task."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from data_builders.episodes import Episode, is_synthetic
from data_builders.files import replacing
from data_builders.synthetic import references
from data_builders.synthetic.batch import SyntheticBatch
from hf_taskdesc.evaluation.predictor import Prediction
from hf_taskdesc.runs import FORMAT_VERSION

_KEPT = ("id", "task", "condition", "description", "query", "answers")
_SYNTHETIC = ("p", "a", "b", "op", "window", "info_nats", "leaked")
_COFE = ("category", "target")
# A prediction's field → its column
_COLUMNS = {"answer": "prediction", "status": "status", "raw": "raw", "task": "predicted_task"}
_COLUMNS |= {name: name for name in ("dropped_examples", "cites_example", "prompt_truncated", "ended_at_limit")}
_TYPES = dict.fromkeys(("prediction", "raw", "predicted_task"), "string")
_TYPES |= dict.fromkeys(("correct", "cites_example"), "boolean")


def prediction_table(episodes: Sequence[Episode], predictions: Sequence[Prediction], **columns: Any) -> pd.DataFrame:
    kept = (*_KEPT, *(_SYNTHETIC if is_synthetic(episodes[0]) else ()), *_COFE)
    rows = [
        {**{key: episode[key] for key in kept if key in episode}, "draw": episode.get("draw", 0), **columns}
        for episode in episodes
    ]
    return with_predictions(pd.DataFrame(rows), episodes, predictions)


def with_predictions(
    table: pd.DataFrame, episodes: Sequence[Episode], predictions: Sequence[Prediction]
) -> pd.DataFrame:
    """The table, with each row's prediction and its score."""
    columns = {column: [getattr(each, name) for each in predictions] for name, column in _COLUMNS.items()}
    columns["correct"] = [each.is_correct(episode) for episode, each in zip(episodes, predictions, strict=True)]
    return table.assign(**columns).astype(_TYPES)


def predictions_in(table: pd.DataFrame) -> list[Prediction]:
    """The reverse of `with_predictions`."""
    names = {column: name for name, column in _COLUMNS.items() if column in table}
    cells = table[list(names)].astype(object).rename(columns=names)
    return [Prediction(**row) for row in cells.where(cells.notna(), None).to_dict("records")]


def reference_columns(
    episodes: Sequence[Episode], training_tasks: np.ndarray | None, control: str | None = None
) -> Mapping[str, np.ndarray]:
    """What the ideal learners score on these very episodes. They ignore the part that a control has spoilt."""
    if not is_synthetic(episodes[0]):
        return {}
    batch = SyntheticBatch.from_episodes(episodes)
    columns = {"repeated_query": batch.repeated_query}
    if control == "shuffled_labels":
        batch = batch.with_shots(0)
    elif control:
        batch = replace(batch, window=np.tile([1, batch.p - 1], (len(batch), 2)))
    columns["bayes"] = references.bayes(batch)
    if training_tasks is not None:
        columns["memoriser"] = references.memoriser(batch, training_tasks)
    return columns


def write_predictions(path: Path, predictions: pd.DataFrame) -> None:
    table = pa.Table.from_pandas(predictions, preserve_index=False)
    with replacing(path) as temporary:
        metadata = {**table.schema.metadata, "format_version": str(FORMAT_VERSION)}
        pq.write_table(table.replace_schema_metadata(metadata), temporary)
