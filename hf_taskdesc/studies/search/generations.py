"""How the calls for choosing are shared out among generations of candidates."""

from typing import NamedTuple

from data_builders.errors import TaskDescError
from hf_taskdesc.analysis.search.ranking import round_sizes

MOST_GENERATIONS = 8
_CALLS_A_GENERATION, _MOST_PLANNED = 500, 5
_FEWEST_FOR_TWO = 200  # calls
_FIRST_SHARE = 1.25  # against the others', since it has the most to tell apart
_FEWEST_ENTRANTS, _MOST_ENTRANTS = 5, 32
# Calls for each entrant in a race's first round. Later ones are bred from the leaders, and so differ less.
_FIRST_CALLS, _LATER_CALLS, _BAREST_CALLS = 10, 14, 3
_ALWAYS_ENTERED = 6  # beside the user's own: none, three edits and two proposals


class Generation(NamedTuple):
    """One race, with the proposals for it."""

    calls: int
    entrants: int
    finalists: int


def first_generation(total: int) -> Generation:
    """Of a search that has this many calls for choosing."""
    return _within(min(total, int(total / _planned(total) * _FIRST_SHARE)), _FIRST_CALLS, finalists=5)


def later_generation(number: int, total: int, left: int) -> Generation | None:
    """None once too few calls are left. With few rows a race ends early, and so leaves calls for further ones."""
    calls = left // max(_planned(total) - number, 1)
    return _within(calls, _LATER_CALLS, finalists=3) if calls >= _FEWEST_ENTRANTS * _LATER_CALLS else None


def check_room(descriptions: int, total: int) -> None:
    """Refuse more of the user's descriptions than the first race could tell apart."""
    first, entrants = first_generation(total), descriptions + _ALWAYS_ENTERED
    if first.calls < _BAREST_CALLS * entrants * len(round_sizes(entrants, first.finalists)):
        raise TaskDescError(
            f"max_calls is too small a budget to race {descriptions} descriptions. Raise it, or give fewer."
        )


def _planned(total: int) -> int:
    return 1 if total < _FEWEST_FOR_TWO else min(max(round(total / _CALLS_A_GENERATION), 2), _MOST_PLANNED)


def _within(calls: int, each: int, finalists: int) -> Generation:
    """The largest race in which every entrant gets `each` calls."""
    sizes = range(_FEWEST_ENTRANTS, _MOST_ENTRANTS + 1)
    affordable = (size for size in sizes if size * each * len(round_sizes(size, finalists)) <= calls)
    return Generation(calls, max(affordable, default=_FEWEST_ENTRANTS), finalists)
