"""An episode: a description, some examples, a query and its accepted answers. Every task family yields these."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

# One row of a dataset: the fields of SCHEMA, and any that its task family adds.
Episode = Mapping[str, Any]

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "task": pa.string(),
        "condition": pa.string(),
        "description": pa.string(),
        "examples": pa.list_(pa.struct({"input": pa.string(), "output": pa.string()})),
        "query": pa.string(),
        "answers": pa.list_(pa.string()),
        "scoring": pa.string(),
        "choices": pa.list_(pa.string()),
    }
)


def with_shots(episode: Episode, shots: int) -> Episode:
    """The same query with only the `shots` examples nearest to it."""
    examples = episode["examples"]
    return {**episode, "examples": examples[max(len(examples) - shots, 0) :]}
