"""Build, write and count the predictions table: a row for each episode and number of examples, for any predictor."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from data_builders.episodes import Episode, Score
from data_builders.store.records import FORMAT_VERSION
from data_builders.support.files import replacing
from hf_taskdesc.scoring.prediction import Prediction
from hf_taskdesc.store import columns
from hf_taskdesc.store.columns import PROBLEMS


def prediction_table(
    episodes: Sequence[Episode],
    predictions: Sequence[Prediction],
    scores: Sequence[Score | None],
    place: Mapping[str, object],
) -> pd.DataFrame:
    """Build the table of these episodes' scored predictions. Their metadata gets a column for each key.

    `place` has the values of `columns.PLACE`: one for all rows, or a list.
    """
    table = pd.DataFrame({key: [getattr(episode, key) for episode in episodes] for key in columns.EPISODE})
    table["answers"] = table["answers"].map(list)
    metadata = pd.DataFrame([episode.metadata for episode in episodes])
    if "repeated_query" in metadata and not pd.api.types.is_string_dtype(metadata["repeated_query"]):
        del metadata["repeated_query"]  # a family's own flag may be for another number of examples
    metadata = metadata.rename(columns=lambda key: metadata_column(key, place))
    repeats = [any(given == episode.query for given, _ in episode.examples) for episode in episodes]
    table = table.join(metadata).assign(**{"draw": 0, **place}, repeated_query=repeats)
    if any(each.choice_logprobs is not None for each in predictions):
        table["choices"] = [list(episode.choices) for episode in episodes]
        table["choice_logprobs"] = [each.choice_logprobs for each in predictions]
    for column, name in columns.PREDICTION.items():
        table[column] = [getattr(each, name) for each in predictions]
    table["score"] = [score.value if score else None for score in scores]
    table["correct"] = [score.value == 1 if score else None for score in scores]
    table["reason"] = [score.reason if score else None for score in scores]
    return table.astype({key: kind for key, kind in columns.TYPES.items() if key in table})


def metadata_column(key: str, place: Collection[str]) -> str:
    """Return the name of the column that holds one key of the metadata."""
    bare = re.sub("^(metadata_)+", "", key)  # so that no two keys get one column
    return f"metadata_{key}" if bare in columns.PREDICTIONS or bare in place else key


def write_predictions(path: Path, predictions: pd.DataFrame) -> None:
    """Write the table as Parquet, with the format's version."""
    table = pa.Table.from_pandas(predictions, preserve_index=False)
    with replacing(path) as temporary:
        metadata = {**table.schema.metadata, "format_version": str(FORMAT_VERSION)}
        pq.write_table(table.replace_schema_metadata(metadata), temporary)


def reply_counts(predictions: pd.DataFrame) -> dict[str, int]:
    """Count how many of these predictions have each of the `PROBLEMS`."""
    statuses = ("unparsed", "refused", "cut_off", "failed")
    counts = {f"n_{status}": int((predictions["status"] == status).sum()) for status in statuses}
    counts["n_shortened"] = int((predictions["dropped_examples"] > 0).sum())
    counts["n_at_limit"] = int(predictions["ended_at_limit"].sum())
    return counts | {"n_truncated": int(predictions["prompt_truncated"].sum())}


def count_warnings(counts: Mapping[str, object], total: int) -> list[str]:
    """Return a sentence for each of `reply_counts` that is above zero."""
    return [f"{counts[key]:,.0f} of {total:,} {problem}." for key, problem in PROBLEMS.items() if counts.get(key)]
