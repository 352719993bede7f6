"""Input/output pairs, and drawing examples from them that never include the query."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from data_builders.errors import TaskDescError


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
    found: dict[str, Pair] = {}
    for pair in pairs:
        first = found.get(pair.input, pair)
        found[pair.input] = replace(first, outputs=list(dict.fromkeys([*first.outputs, *pair.outputs])))
    return list(found.values())


@dataclass(frozen=True)
class Draw:
    """Examples from different groups. The first is a spare, for the query that is itself among the others."""

    pairs: list[Pair]

    def examples_for(self, query: Pair) -> list[tuple[str, str]]:
        others = [(pair.input, pair.outputs[0]) for pair in self.pairs if pair.group != query.group]
        return others[len(others) - len(self.pairs) + 1 :]


class Pool:
    def __init__(self, pairs: Iterable[Pair]) -> None:
        groups = defaultdict(list)
        for pair in pairs:
            groups[pair.group].append(pair)
        self.groups = list(groups.values())

    def draw(self, shots: int, rng: np.random.Generator) -> Draw:
        if shots >= len(self.groups):
            raise TaskDescError(
                f"shots = {shots} is too many: there are {len(self.groups)} different inputs to draw examples from, "
                "and the query is one of them."
            )
        groups = (self.groups[index] for index in rng.choice(len(self.groups), shots + 1, replace=False))
        return Draw([group[rng.integers(len(group))] for group in groups])
