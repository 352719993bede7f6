"""Input/output pairs, and drawing examples from them that never include the query."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from data_builders.episodes import episode
from data_builders.errors import TaskDescError
from data_builders.limits import check_limit


@dataclass(frozen=True)
class Pair:
    input: str
    outputs: list[str]  # alternatives; an example shows the first
    group: str  # a pair is never an example for a query of its own group

    @classmethod
    def of(cls, input: str, outputs: list[str], group: str | None = None) -> "Pair":
        return cls(input, outputs, " ".join((group or input).casefold().split()))


def distinct(pairs: Iterable[Pair]) -> list[Pair]:
    """One pair for each input. The outputs of its repeats become alternatives."""
    firsts: dict[str, Pair] = {}
    outputs: dict[str, list[str]] = defaultdict(list)
    for pair in pairs:
        firsts.setdefault(pair.input, pair)
        outputs[pair.input] += pair.outputs
    return [replace(first, outputs=list(dict.fromkeys(outputs[text]))) for text, first in firsts.items()]


@dataclass(frozen=True)
class Draw:
    """Examples from different groups. The first is a spare, for the query that is itself among the others."""

    pairs: list[Pair]

    def examples_for(self, query: Pair, shots: int) -> list[tuple[str, str]]:
        spare, *others = self.pairs
        shown = (spare if pair.group == query.group else pair for pair in others[len(others) - shots :])
        return [(pair.input, pair.outputs[0]) for pair in shown]


class Pool:
    def __init__(self, pairs: Iterable[Pair]) -> None:
        groups = defaultdict(list)
        for pair in pairs:
            groups[pair.group].append(pair)
        self.groups = list(groups.values())

    def episodes(
        self, queries: Iterable[Pair], prefix: str, shots: int, rng: np.random.Generator, **fields: Any
    ) -> list[dict[str, Any]]:
        """Each query with examples of its own."""
        return [
            episode(
                f"{prefix}-{number}",
                examples=self.draw(shots, rng).examples_for(query, shots),
                query=query.input,
                answers=query.outputs,
                **fields,
            )
            for number, query in enumerate(queries)
        ]

    def draw(self, shots: int, rng: np.random.Generator) -> Draw:
        check_limit("shots", shots)
        if shots >= len(self.groups):
            raise TaskDescError(
                f"shots = {shots} is too many: there are {len(self.groups)} different inputs to draw examples from, "
                "and the query is one of them."
            )
        groups = (self.groups[index] for index in rng.choice(len(self.groups), shots + 1, replace=False))
        return Draw([group[rng.integers(len(group))] for group in groups])


def pair_splits(
    pairs: list[Pair], test_share: float, shots: int | None, seed: int, **fields: Any
) -> dict[str, list[dict[str, Any]]]:
    """A test query occurs nowhere in training, since all examples come from the training pairs."""
    rng, groups = np.random.default_rng(seed), Pool(pairs).groups
    held_out = set(rng.permutation(len(groups))[: max(1, round(test_share * len(groups)))].tolist())
    train, test = (
        [pair for i, group in enumerate(groups) if (i in held_out) == side for pair in group] for side in (False, True)
    )
    pool = Pool(train)
    shots = min(10, max(len(pool.groups) - 1, 0)) if shots is None else shots
    check_limit("examples to score", len(pairs) * shots, "rows × shots")
    return {
        split: pool.episodes(queries, split, shots, rng, **fields)
        for split, queries in (("train", train), ("test", test))
    }
