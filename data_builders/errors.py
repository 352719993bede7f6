"""Refuse bad input: the one exception for it, the common checks, and the limits on how much may be asked for."""

import difflib
from collections.abc import Collection, Iterable

# Each is checked before the work or the memory that it guards is spent.
LIMITS = {
    "shots": 10_000,
    "repeats": 1_000,
    "models in an audit": 20,
    "concurrency": 1_024,
    "n_layer": 1_000,
    "n_embd": 65_536,
    "n_inner": 262_144,
    "cells in a grid": 20_000,
    "examples to score": 5_000_000,
    "examples to train on at once": 50_000_000,
    "calls in an audit": 5_000_000,
    "calls in a search": 1_000_000,
    "descriptions, with their ablations and controls": 1_000,
    "episodes in a family's split": 2_000_000,
    "levels in a dataset": 1_000,
    "rows in a dataset": 500_000_000,
}


class TaskDescError(ValueError):
    """Bad input, or a run that cannot go on. The command line prints the message and exits with status 2."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the nearest known word, after a space, or "" if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def one_of(key: str, value: str, known: Collection[str]) -> str:
    """Return the value if it is known, and otherwise raise an error that lists the choices."""
    if value not in known:
        raise TaskDescError(f"There is no {key} '{value}'. Choose from {', '.join(known)}.{suggestion(value, known)}")
    return value


def at_least(lowest: int, **values: float) -> None:
    """Refuse any of these values that is below `lowest`, and name its keyword in the message."""
    for key, value in values.items():
        if value < lowest:
            raise TaskDescError(f"{key} must be {lowest} or more, not {value}.")


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, as one sentence to quote."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(". ") + "."


def check_limit(name: str, amount: int, made_of: str = "") -> None:
    """Refuse an amount above the limit of this name. `made_of` names the settings that it is computed from."""
    if amount > LIMITS[name]:
        source = f" ({made_of})" if made_of else ""
        raise TaskDescError(f"{amount:,}{source} is too many for {name}. The limit is {LIMITS[name]:,}.")
