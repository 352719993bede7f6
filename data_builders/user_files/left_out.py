"""Count the rows that cannot be used, each under its own reason."""

from collections import Counter

from data_builders.errors import TaskDescError
from data_builders.support.terminal import notice


class Unusable(TaskDescError):
    """One row cannot be used. `reason` completes "since they …", and the message is for when no row can."""

    def __init__(self, reason: str, message: str | None = None) -> None:
        super().__init__(message or f"none of its rows can be used, since they {reason}.")
        self.reason = reason


class LeftOut:
    """The rows that were left out."""

    def __init__(self) -> None:
        self._counts, self._firsts = Counter[str](), dict[str, tuple[str, Unusable]]()
        self._last = "", ""

    def add(self, fault: Unusable, where: str) -> None:
        """Count one row, unless it was the last to be counted."""
        self._counts[fault.reason] += self._last != (fault.reason, where)
        self._last = fault.reason, where
        self._firsts.setdefault(fault.reason, (where, fault))

    def merge(self, other: "LeftOut") -> None:
        """Count another tally's rows too."""
        self._counts += other._counts
        self._firsts = other._firsts | self._firsts

    def count(self, kind: type[Unusable]) -> int:
        """Return how many rows had this kind of fault."""
        return sum(count for reason, count in self._counts.items() if isinstance(self._firsts[reason][1], kind))

    @property
    def sentences(self) -> list[str]:
        """A sentence for each reason."""
        return [
            f"Rows that are left out, since they {reason}: {count:,}. The first is {self._firsts[reason][0]}."
            for reason, count in self._counts.items()
        ]

    def tell(self) -> list[str]:
        """Show the sentences, and return them for the report."""
        for sentence in self.sentences:
            notice(sentence)
        return self.sentences

    def as_error(self) -> Unusable:
        """Return the error for data that has no row left."""
        if len(self._firsts) == 1:
            return next(iter(self._firsts.values()))[1]
        said = (
            f"none of its rows can be used. {' '.join(self.sentences)}" if self._counts else "it has no rows of data."
        )
        return Unusable("are no rows", said)
