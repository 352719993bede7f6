"""The one exception that means "the input is at fault, and the message says how"."""

import difflib
from collections.abc import Iterable


class TaskDescError(ValueError):
    """Bad input, or a run that cannot go on. The command line prints the message and exits with status 2."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or nothing."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
