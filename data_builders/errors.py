"""The one exception that means "the input is at fault, and the message says how"."""

import difflib
from collections.abc import Collection, Iterable


class TaskDescError(ValueError):
    """Bad input, or a run that cannot go on. The command line prints the message and exits with status 2."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or nothing."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def one_of(key: str, value: str, known: Collection[str]) -> str:
    """The value, if it is known. Otherwise an error that lists the choices."""
    if value not in known:
        raise TaskDescError(f"There is no {key} '{value}'. Choose from {', '.join(known)}.{suggestion(value, known)}")
    return value


def at_least(lowest: int, **values: int) -> None:
    """Refuse any of these values that is lower, by its name."""
    for key, value in values.items():
        if value < lowest:
            raise TaskDescError(f"{key} must be {lowest} or more, not {value}.")


def first_line(error: BaseException) -> str:
    """A library's message, as one sentence to quote."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(". ") + "."
