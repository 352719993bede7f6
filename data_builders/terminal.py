"""Messages, tables and progress bars. Whatever text passes through here is shown, never interpreted."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from tqdm import tqdm

# Control characters other than newline, and the marks that reorder text.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


def say(text: str) -> None:
    """A result, on standard output."""
    _write(text, sys.stdout)


def notice(text: str) -> None:
    """Anything else, on standard error."""
    _write(text, sys.stderr)


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(Text(printable(title)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 240).print(table)


def progress_bar(description: str, total: float, disable: bool = False) -> Any:
    return (tqdm if sys.stderr.isatty() else _LoggedBar)(
        desc=printable(description),
        total=total,
        disable=disable,
        smoothing=0,
        miniters=0,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        bar_format="{desc}: {percentage:3.0f}%|{bar:24}| {elapsed} so far, {remaining} left",
    )


class _LoggedBar(tqdm):
    """For a log file: a whole line now and then, and nothing to redraw around messages."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if 0 < self.n < self.total:
            print(self, file=self.fp, flush=True)

    def close(self) -> None:
        self.leave = False
        super().close()


def _write(text: str, stream: TextIO) -> None:
    if sys.stderr.isatty():
        tqdm.write(printable(text), file=stream)
    else:
        print(printable(text), file=stream, flush=True)
