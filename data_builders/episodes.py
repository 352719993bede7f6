"""An episode: a description, some examples, a query and its accepted answers. Every task family yields these."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

# One row of a dataset: the fields of SCHEMA, and any that its task family adds.
Episode = Mapping[str, Any]
Splits = Mapping[str, Sequence[Episode]]

SCORINGS = ("exact", "normalised", "word_set", "contains")
SPELLINGS = {"normalized": "normalised", "word-set": "word_set"}
TEXT_CONDITIONS = ("full", "partial", "none", "vague")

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


def episode(
    id: str, *, examples: Iterable[tuple[str, str]], scoring: str = "exact", choices: Sequence[str] = (), **fields: Any
) -> dict[str, Any]:
    pairs = [{"input": input, "output": output} for input, output in examples]
    row = {"id": id, "examples": pairs, "scoring": scoring, "choices": list(choices), **fields}
    return {key: row[key] for key in SCHEMA.names}


def is_synthetic(fields: Container[str]) -> bool:
    """Whether an episode, or a table's columns, are the synthetic task's. A user's data may share a name or two."""
    return all(name in fields for name in ("p", "a", "b", "op", "window"))


def to_table(episodes: Sequence[Episode]) -> pa.Table:
    """Fields beyond the common ones are text."""
    extra = [pa.field(key, pa.string()) for key in episodes[0] if key not in SCHEMA.names]
    return pa.Table.from_pylist(episodes, pa.schema([*SCHEMA, *extra]))


def majority(answers: Sequence[Sequence[str]]) -> float:
    """The accuracy of always giving the commonest answer. Each item holds one query's accepted answers."""
    return max(Counter(answer for accepted in answers for answer in set(accepted)).values()) / len(answers)


def with_shots(episode: Episode, shots: int) -> Episode:
    """The same query with only the `shots` examples nearest to it."""
    examples = episode["examples"]
    return {**episode, "examples": examples[max(len(examples) - shots, 0) :]}
