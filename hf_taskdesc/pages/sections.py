"""Define the parts of a report, and format the numbers and names in them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd
from matplotlib.figure import Figure

from data_builders.user_files.descriptions import BASELINE


@dataclass(frozen=True)
class Chart:
    """A figure. It is saved as `figures/NAME.png` and `.pdf`, its `numbers` as `.csv`, and its caption as `.txt`."""

    name: str
    caption: str
    figure: Figure
    numbers: pd.DataFrame


@dataclass(frozen=True)
class Table:
    """A table. It is saved as `tables/NAME.csv` and `.tex`. A `folded` one is closed until it is clicked."""

    name: str
    caption: str
    cells: pd.DataFrame
    folded: bool = False


@dataclass(frozen=True)
class Section:
    """A heading with its findings, its figures and its tables. Any `method` stands under the tables.

    The section that opens a page has an `answer` in place of a heading.
    """

    title: str
    sentences: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    answer: str = ""
    method: str = ""


def with_paper_names(section: Section, names: Mapping[str, str]) -> Section:
    """Give figures the names that a paper has for them, in their captions and files. A table's caption cites it."""

    def chart(each: Chart) -> Chart:
        if each.name not in names:
            return each
        file = re.sub(r"\W+", "_", names[each.name]).lower()
        return replace(each, name=file, caption=f"{names[each.name]}. {each.caption}")

    def table(each: Table) -> Table:
        return replace(each, caption=f"{each.caption}, as in {names[each.name]}") if each.name in names else each

    return replace(section, charts=list(map(chart, section.charts)), tables=list(map(table, section.tables)))


def filled_columns(lines: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    """Make a table of these lines, without the columns that are empty throughout."""
    cells = pd.DataFrame(lines, dtype=object).fillna("–")
    return cells.loc[:, (cells != "–").any()]


def cut_short(text: str, most: int) -> str:
    """Cut a text to at most this many characters, with an ellipsis where it was cut."""
    return text if len(text) <= most else f"{text[: most - 1]}…"


def count(number: int, noun: str) -> str:
    """Write a number with its noun, as in "1 example" or "2 examples"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def called(name: str) -> str:
    """Return what a sentence calls a description: its name in quotes, or "no description"."""
    return "no description" if name == BASELINE else f"'{name}'"


def listed(items: Sequence[object]) -> str:
    """Join items as in "a, b and c"."""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def number(value: float | None, form: str = ".2f") -> str:
    """Format a number, or return a dash if it is unknown."""
    return "–" if value is None else format(value, form)
