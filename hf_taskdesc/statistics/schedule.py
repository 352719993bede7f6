"""Decide which query is asked with which draw of examples, in what order, and when the results are looked at."""

import math
from dataclasses import dataclass

import numpy as np

# More draws give more power, and fewer give longer runs of prompts that share a prefix.
_FEWEST_DRAWS, _ENOUGH_DRAWS = 16, 40
_FEWEST_QUERIES_A_DRAW, _MOST_QUERIES_A_DRAW = 5, 25
_SEQUENTIAL_QUERIES_A_DRAW = 8  # an early look needs several draws too
_FIRST_LOOK, _FIRST_LOOK_AT_DRAWS = 24, 48  # calls
_NEAR_THE_END = 0.8  # a look this late would save too little for the share of the error rate that it takes


@dataclass(frozen=True)
class Schedule:
    """The calls of one description with one number of examples. All descriptions and models follow the same calls."""

    queries: np.ndarray  # the number of each call's query
    draws: np.ndarray
    looks: list[int]  # the numbers of calls after which a verdict may fall. The last is all of them.

    @classmethod
    def once(cls, queries: int, sequential: bool = False) -> "Schedule":
        """Schedule each query once, for prompts that have no examples."""
        looks = _looks(queries, _FIRST_LOOK) if sequential else [queries]
        return cls(np.arange(queries), np.zeros(queries, dtype=int), looks)

    @classmethod
    def spread(cls, queries: int, repeats: int, rng: np.random.Generator, sequential: bool = False) -> "Schedule":
        """Schedule `repeats` passes over the queries. Each deals them out anew, to draws that no other pass has."""
        most = _SEQUENTIAL_QUERIES_A_DRAW if sequential else _MOST_QUERIES_A_DRAW
        calls = queries * repeats
        wanted = min(max(calls // _FEWEST_QUERIES_A_DRAW, _FEWEST_DRAWS), _ENOUGH_DRAWS)
        draws_a_pass = min(queries, max(math.ceil(queries / most), math.ceil(wanted / repeats)))
        passes = [np.arange(queries), *(rng.permutation(queries) for _ in range(repeats - 1))]
        draws = np.arange(calls) * draws_a_pass // queries
        return cls(np.concatenate(passes), draws, _looks(calls, _FIRST_LOOK_AT_DRAWS) if sequential else [calls])

    @classmethod
    def in_order(cls, queries: np.ndarray, queries_a_draw: int) -> "Schedule":
        """Schedule these queries as they come, with a new draw after every `queries_a_draw`."""
        return cls(queries, np.arange(len(queries)) // queries_a_draw, [len(queries)])

    def first(self, calls: int) -> "Schedule":
        """Return the schedule cut to at most this many calls, with one look at the end."""
        return Schedule(self.queries[:calls], self.draws[:calls], [min(calls, len(self))])

    def __len__(self) -> int:
        return len(self.queries)


def share_of_alpha(calls: int, looks: list[int]) -> float:
    """Return the share of the error rate for the look after this many calls.

    The last of several looks has half, and the others share the rest, so that all their intervals hold at once.
    """
    if len(looks) == 1:
        return 1.0
    return 0.5 if calls == looks[-1] else 0.5 / (len(looks) - 1)


def _looks(calls: int, first: int) -> list[int]:
    """Return the calls at each look. They double from `first`, and the last look has all of them."""
    looks, size = [], first
    while size < _NEAR_THE_END * calls:
        looks.append(size)
        size *= 2
    return [*looks, calls]
