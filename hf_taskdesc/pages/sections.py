"""Define the parts of a report, and format the numbers and names in them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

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
    """A heading with its findings, which are printed too, and its figures and tables.

    The section that opens a page has an `answer` in place of a heading.
    """

    title: str
    sentences: Sequence[str] = ()
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    answer: str = ""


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


def mean_and_spread(values: pd.Series) -> str:
    """Format a table's cell as the mean, ± one standard deviation if there are several values."""
    values = values.dropna().astype(float)
    if values.empty:
        return "–"
    return f"{values.mean():.3f} ± {values.std():.3f}" if len(values) > 1 else f"{values.mean():.3f}"


def logprob_cell(values: pd.Series) -> str:
    """Format log-probabilities as a cell, or as a dash if a seed has none: the rest would not match the accuracy."""
    return mean_and_spread(values) if values.notna().all() else "–"


def spread_note(rows: pd.DataFrame) -> str:
    """Return the note that explains `mean_and_spread` in a caption, or an empty string if there is only one seed."""
    return " (± one standard deviation over seeds)" if rows["seed"].nunique() > 1 else ""


_Part = TypeVar("_Part", Chart, Table)


def of_split(part: _Part, split: str, title: str) -> _Part:
    """Label a chart or a table with its split, so that it is clear outside the page too. `test` keeps its file name."""
    if isinstance(part, Chart):
        part.figure.suptitle(title)
    name = part.name if split == "test" else f"{part.name}_{split}"
    return replace(part, name=name, caption=f"{title}. {part.caption}")


def with_settings(section: Section, settings: str) -> Section:
    """End each figure's caption with what it was measured on, which would make a title too long."""
    return replace(section, charts=[replace(each, caption=f"{each.caption} {settings}.") for each in section.charts])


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
