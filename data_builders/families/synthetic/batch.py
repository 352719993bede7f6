"""Hold synthetic episodes as integer arrays, and convert them from episodes and to dataset rows."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_builders import episodes
from data_builders.episodes import Episode
from data_builders.families.synthetic.tasks import OPERATORS

_METADATA = {
    "p": pa.int32(),
    "a": pa.int32(),
    "b": pa.int32(),
    "op": pa.string(),
    "window": pa.list_(pa.int32()),
    "info_nats": pa.float64(),
    "leaked": pa.bool_(),
    "repeated_query": pa.bool_(),
}
SCHEMA = pa.schema([*episodes.SCHEMA, *_METADATA.items()])


def is_synthetic(columns: Container[str]) -> bool:
    """Return whether these columns, or keys of metadata, are this family's. Other data may share a name or two."""
    return all(name in columns for name in ("p", "a", "b", "op", "window"))


@dataclass(frozen=True)
class SyntheticBatch:
    """Episodes that share one p and one number of examples, as integer arrays."""

    p: int
    task: np.ndarray  # [episodes, 3]: a, b, index into OPERATORS
    window: np.ndarray  # [episodes, 4]: a_low, a_high, b_low, b_high
    equations: np.ndarray  # [episodes, shots + 1, 3]: x, y, r; the query comes last

    def __len__(self) -> int:
        return len(self.task)

    def __getitem__(self, rows: slice | np.ndarray) -> "SyntheticBatch":
        return replace(self, task=self.task[rows], window=self.window[rows], equations=self.equations[rows])

    def with_shots(self, shots: int) -> "SyntheticBatch":
        """Return the batch with only the `shots` examples nearest to each query."""
        return replace(self, equations=self.equations[:, -shots - 1 :])

    @property
    def repeated_query(self) -> np.ndarray:
        """Whether each query is among its own examples."""
        inputs = self.equations[..., :2]
        return (inputs[:, :-1] == inputs[:, -1:]).all(axis=2).any(axis=1)

    @classmethod
    def from_episodes(cls, rows: Sequence[Episode]) -> "SyntheticBatch":
        """Make a batch of these episodes, which must share one p and one number of examples."""

        def equations(episode: Episode) -> str:
            return " ".join([*chain.from_iterable(episode.examples), episode.query, episode.answers[0]])

        facts = [episode.metadata for episode in rows]
        return cls(
            p=facts[0]["p"],
            task=np.array([[each["a"], each["b"], OPERATORS.index(each["op"])] for each in facts]),
            window=np.array([each["window"] for each in facts]),
            equations=np.loadtxt(map(equations, rows), dtype=np.int64).reshape(len(rows), -1, 3),
        )

    def to_table(self, ids: Sequence[str], condition: str, info_nats: float, leaked: np.ndarray) -> pa.Table:
        """Return the episodes as dataset rows, which are built a column at a time."""
        size, p = len(self), self.p
        numbers = pa.array([str(number) for number in range(p)])

        def text(values: np.ndarray) -> pa.Array:
            return numbers.take(values.ravel())

        def join(*parts: pa.Array | str) -> pa.Array:
            return pc.binary_join_element_wise(*parts, "")

        def per_row(values: pa.Array) -> pa.Array:
            return pa.ListArray.from_arrays(np.arange(size + 1) * (len(values) // size), values)

        def bounds(low: np.ndarray, high: np.ndarray) -> pa.Array:
            return pc.if_else(low == high, text(low), join("between ", text(low), " and ", text(high)))

        a, b, op = self.task.T
        symbol = pa.array(OPERATORS).take(op)
        x, y, r = np.moveaxis(self.equations, 2, 0)
        examples = [join(text(x[:, :-1]), " ", text(y[:, :-1])), text(r[:, :-1])]
        columns = {
            "id": ids,
            "task": join(text(a), " ", text(b), " ", symbol),
            "condition": pa.repeat(condition, size),
            "description": join(
                "The input is x y. The output is ((a*x) ",
                symbol,
                f" (b*y)) mod {p}",
                pc.if_else(pc.equal(symbol, "/"), ", where / multiplies by the modular inverse", ""),
                ". a is ",
                bounds(*self.window.T[:2]),
                ". b is ",
                bounds(*self.window.T[2:]),
                ".",
            ),
            "examples": per_row(pa.StructArray.from_arrays(examples, names=["input", "output"])),
            "query": join(text(x[:, -1]), " ", text(y[:, -1])),
            "answers": per_row(text(r[:, -1])),
            "scoring": pa.repeat("exact", size),
            "choices": per_row(text(np.tile(np.arange(p), size))),
            "p": np.full(size, p),
            "a": a,
            "b": b,
            "op": symbol,
            "window": per_row(pa.array(self.window.ravel())),
            "info_nats": np.full(size, info_nats),
            "leaked": leaked,
            "repeated_query": self.repeated_query,
        }
        return pa.table(columns).cast(SCHEMA)
