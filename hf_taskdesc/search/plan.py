"""Divide a search's rows and its calls, before it asks anything."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from data_builders.errors import TaskDescError, check_limit
from data_builders.user_files.pairs import Pair, Pool
from data_builders.user_files.splitting import grouped, hold_out, random_places
from data_builders.user_files.templates import Description
from hf_taskdesc.scoring.scorers import CheckedScorer
from hf_taskdesc.settings.audit_and_search_parts import SearchSettings
from hf_taskdesc.statistics.schedule import Schedule
from hf_taskdesc.user_data import Questions

FEWEST_CALLS = 120
_FEWEST_QUERIES = 10  # in each share
_TEST_SHARE = 1 / 3  # of the calls
_SPARE_SHARE, _FEWEST_SPARE = 0.02, 10  # for retries, and for requests that an interruption loses
_MOST_REPEATS = 5  # of a query, with other examples
_QUERIES_A_DRAW = 2  # while choosing. Even the first round then sees several draws.

_FEWEST_ENTRANTS, _MOST_ENTRANTS, _FINALISTS = 5, 32, 3
_FIRST_CALLS, _BAREST_CALLS = 6, 3  # for each entrant in the first round
_ALWAYS_ENTERED = 6  # beside the user's own: none, three edits and two proposals


@dataclass(frozen=True)
class Plan:
    """The division of a search's rows and calls.

    `open` is all that the proposer and the selection see. `sealed` has the other queries, with examples from open rows.
    """

    open: Questions
    sealed: Questions
    open_rows: list[Pair]
    sealed_rows: list[Pair]
    settings: SearchSettings
    shots: int
    max_calls: int

    @classmethod
    def of(cls, task: str, pairs: list[Pair], settings: SearchSettings, rank: bool) -> "Plan":
        """Divide the rows and the calls.

        The rows, `sealed_share` and the seed alone decide what is sealed, so another budget does not unseal any.
        """
        shots, max_calls = _required(settings)
        rng = np.random.default_rng(settings.seed)
        open_rows, sealed_rows = _divided(pairs, settings.sealed_share, shots, rng)
        pool, scorer = Pool(open_rows), CheckedScorer.named(settings.scoring, settings.scoring_options)

        def questions(queries: list[Pair], schedule: Schedule, known: list[Pair]) -> Questions:
            draws = [pool.draw(shots, rng) for _ in range(schedule.draws.max() + 1)]
            return Questions.of(task, queries, draws, schedule, shots, known, scorer, settings.description_role, rank)

        repeats = _MOST_REPEATS if shots else 1
        order = np.tile(np.arange(len(open_rows)), repeats)[:max_calls]
        choosing = questions(open_rows[:max_calls], Schedule.in_order(order, _QUERIES_A_DRAW), open_rows)
        each_side = int(max_calls * _TEST_SHARE) // 2
        tested = sealed_rows[:each_side]
        if shots:
            schedule = Schedule.spread(len(tested), min(math.ceil(each_side / len(tested)), repeats), rng).first(
                each_side
            )
        else:
            schedule = Schedule.once(len(tested))
        return cls(choosing, questions(tested, schedule, pairs), open_rows, sealed_rows, settings, shots, max_calls)

    @property
    def test_calls(self) -> int:
        """The number of calls for both sides of the sealed test."""
        return 2 * len(self.sealed.schedule)

    @property
    def selection_calls(self) -> int:
        """The number of calls for proposing candidates and choosing among them."""
        return self.max_calls - self.test_calls - max(_FEWEST_SPARE, int(self.max_calls * _SPARE_SHARE))

    @property
    def smallest_gain(self) -> float:
        """The gain that the test confirms four times in five, if accuracy is near 0.5 and each query is asked once."""
        return min(1.0, 2.8 * math.sqrt(0.5 / len(self.sealed.queries)))

    @property
    def fingerprint(self) -> str:
        """A hash of every row, and of whether it is open or sealed."""
        shares = [[[pair.input, pair.outputs] for pair in rows] for rows in (self.open_rows, self.sealed_rows)]
        return hashlib.sha256(json.dumps(shares).encode()).hexdigest()[:16]

    def check(self, described: Mapping[str, Description]) -> None:
        """Refuse an open or a sealed row that the scorer or a template cannot take."""
        for questions in (self.open, self.sealed):
            questions.check(described.values())


def _required(settings: SearchSettings) -> tuple[int, int]:
    if settings.shots is None:
        raise TaskDescError("Set shots to the number of examples that you will deploy with, as in --shots 0.")
    if settings.max_calls is None:
        raise TaskDescError("Set max_calls to the most calls that the search may make, as in --max_calls 1500.")
    if settings.max_calls < FEWEST_CALLS:
        raise TaskDescError(
            f"max_calls = {settings.max_calls} is too small a budget to choose a description and then test it. It "
            f"takes at least {FEWEST_CALLS} calls, and about 1,500 to find and confirm a moderate gain."
        )
    check_limit("calls in a search", settings.max_calls)
    check_limit("examples to score", settings.max_calls * settings.shots, "max_calls × shots")
    return settings.shots, settings.max_calls


def _divided(pairs: list[Pair], share: float, shots: int, rng: np.random.Generator) -> tuple[list[Pair], list[Pair]]:
    """Return the open and the sealed rows, each shuffled."""
    pairs = grouped(pairs, share)
    open_rows, sealed_rows = hold_out(pairs, share, random_places(pairs, rng))
    sealed, n_open = {pair.group for pair in sealed_rows}, len({pair.group for pair in open_rows})
    fewest_open = max(_FEWEST_QUERIES, shots + 1)
    if len(sealed) < _FEWEST_QUERIES or n_open < fewest_open:
        raise TaskDescError(
            f"{len(sealed) + n_open} different inputs are too few for a search. With sealed_share = {share:g}, "
            f"{len(sealed)} would be sealed and {n_open} open, and it takes at least {_FEWEST_QUERIES} and "
            f"{fewest_open}."
        )
    ordered = sorted(pairs, key=lambda pair: pair.input)  # so that sorting the file changes nothing
    shuffled = [ordered[index] for index in rng.permutation(len(pairs))]
    return [pair for pair in shuffled if pair.group not in sealed], [pair for pair in shuffled if pair.group in sealed]


def entrants_for(calls: int) -> int:
    """Return the size of the largest race that these calls pay for, or else of the smallest that is allowed."""
    sizes = range(_FEWEST_ENTRANTS, _MOST_ENTRANTS + 1)
    affordable = (size for size in sizes if size * _FIRST_CALLS * len(round_sizes(size)) <= calls)
    return max(affordable, default=_FEWEST_ENTRANTS)


def check_budget(descriptions: int, calls: int) -> None:
    """Refuse more of the user's descriptions than the race could tell apart."""
    entrants = descriptions + _ALWAYS_ENTERED
    if calls < _BAREST_CALLS * entrants * len(round_sizes(entrants)):
        raise TaskDescError(
            f"max_calls is too small a budget to race {descriptions} descriptions. Raise it, or give fewer."
        )


def round_sizes(entrants: int) -> list[int]:
    """Return the number of candidates in each round. It halves each time."""
    sizes = [entrants]
    while sizes[-1] > _FINALISTS:
        sizes.append(math.ceil(sizes[-1] / 2))
    return sizes
