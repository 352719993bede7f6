"""Show messages, tables and progress bars. Whatever text passes through here is shown, never interpreted."""

import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from tqdm import tqdm

# Control characters other than newline, and the marks that reorder text.
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class _ToTerminal(logging.Handler):
    """A handler that writes to standard error, unless the program has set up logging to the terminal itself."""

    def emit(self, record: logging.LogRecord) -> None:
        streams = [getattr(handler, "stream", None) for handler in logging.root.handlers if logger.propagate]
        if sys.stderr not in streams and sys.stdout not in streams:
            _write(record.getMessage(), sys.stderr)


logger = logging.getLogger("hf_taskdesc")
logger.addHandler(_ToTerminal())
logger.setLevel(logger.level or logging.INFO)
_listeners: list[list[str]] = []


def printable(text: str) -> str:
    """Return the text with its control characters as visible escapes."""
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)


def say(text: str) -> None:
    """Print a result on standard output."""
    _write(text, sys.stdout)


def notice(text: str) -> None:
    """Log something that the user may need to act on."""
    for listener in _listeners:
        listener.append(text)
    logger.warning(printable(text))


@contextmanager
def noticed() -> Iterator[list[str]]:
    """Yield a list that gets each notice of the block, as well as the log."""
    _listeners.append([])
    try:
        yield _listeners[-1]
    finally:
        _listeners.pop()


def failure(text: str) -> None:
    """Log why a command has stopped."""
    logger.error(printable(text))


def status(text: str) -> None:
    """Log how the work is going."""
    logger.info(printable(text))


def table_text(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Lay out a table for standard output."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(Text(printable(title)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 240, color_system=None)
    with console.capture() as captured:
        console.print(table)
    return captured.get().removesuffix("\n")


def progress_bar(description: str, total: float, disable: bool = False) -> tqdm:
    """Return a progress bar. Where standard error is no terminal, it prints an occasional line instead."""
    bar = tqdm if sys.stderr.isatty() else _LoggedBar
    return bar(
        desc=printable(description),
        total=total,
        disable=disable,
        smoothing=0,
        miniters=0,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        bar_format="{desc}: {percentage:3.0f}%|{bar:24}| {elapsed} so far, {remaining} left{postfix}",
    )


class _LoggedBar(tqdm):
    """A bar for a log file, which prints a whole line now and then, and has nothing to redraw around messages."""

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
