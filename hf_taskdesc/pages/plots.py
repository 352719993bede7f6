"""Draw the two general figures, lines and a heat map, of any column against any others."""

import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from data_builders.support.terminal import printable
from hf_taskdesc.pages.keys import Key, key_of, name_of, title_of
from hf_taskdesc.pages.sections import Chart, cut_short
from hf_taskdesc.results.rows import has_nats, reference_names
from hf_taskdesc.store.columns import ACCURACY, MEMORISING, is_better_low

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "lines.markersize": 3.5,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.parse_math": False,  # names are users' text
}
# Okabe and Ito's colours, which people with colour blindness tell apart.
CATEGORIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_FLOORS = ("chance", "majority")
_DASHES = ((0, (1, 1.5)), (0, (3, 1, 1, 1, 1, 1)), (0, (8, 2)), (0, (2, 4)))
_MOST_LINES, _MOST_TIERS = 6, 3


def lines(
    name: str,
    caption: str,
    rows: pd.DataFrame,
    x: str,
    by: str | None = None,
    *,
    y: str = ACCURACY,
    panels: str | None = "split",
    tiers: str | None = None,
    references: bool = True,
) -> Chart:
    """Draw the mean of `y` over seeds against `x`, with a line for each value of `by`.

    The values of `panels` stand side by side, and those of `tiers` one above the other.
    """
    numbers = over_seeds(rows, [panels, tiers, by, x], y, references)
    across, columns = key_of(rows, x), key_of(rows, panels)
    drawn, stacked = key_of(rows, by).thinned(_MOST_LINES), key_of(rows, tiers).thinned(_MOST_TIERS)
    figure, axes = new_figure(columns, across.title, len(stacked.labels), sharey=panels == "split" or _is_share(y))
    points = numbers.assign(x=numbers[x] if across.is_scale else numbers[x].map(list(across.labels).index))
    handles: dict[str, Line2D] = {}
    ideals: dict[str, Line2D] = {}
    for tier, row in zip(stacked.labels, axes, strict=True):
        row[0].set_ylabel(title_of(y) + _tier_title(stacked, tier))
        for column, axis in zip(columns.labels, row, strict=True):
            panel = columns.select(stacked.select(points, tier), column).sort_values("x")
            if panel.empty and column != next(iter(columns.labels)):
                axis.set_axis_off()
            for (value, label), shade in zip(drawn.labels.items(), _colours(drawn), strict=True):
                handles[label] = _line(axis, line := drawn.select(panel, value), y, shade)
                # Each number of examples has references of its own, which would crowd the figure.
                if by != "shots" or value == max(drawn.labels):
                    ideals |= _references(axis, line, "black" if by in (None, "shots") else shade)
    if not across.is_scale:
        axes[0, 0].set_xticks(range(len(across.labels)), [shortened(each, 12) for each in across.labels.values()])
        axes[0, 0].set_xlim(-0.4, len(across.labels) - 0.6)
    elif pd.api.types.is_integer_dtype(numbers[x]):
        axes[0, 0].xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    if _is_share(y):
        axes[0, 0].set_ylim(-0.03, 1.03)
    legend(figure, [*(handles.items() if by else ()), *ideals.items()], drawn.title)
    return Chart(name, caption, figure, numbers)


def heat_map(
    name: str,
    caption: str,
    rows: pd.DataFrame,
    down: str,
    across: str,
    y: str = ACCURACY,
    framed: pd.DataFrame | None = None,
) -> Chart:
    """Draw the mean of `y` over seeds by two keys, with a panel for each split. The cells of `framed` get a frame."""
    numbers = over_seeds(rows, ["split", down, across], y, y == ACCURACY)
    splits, sides = key_of(rows, "split"), [key_of(rows, down), key_of(rows, across)]
    downs, acrosses = (list(side.labels) for side in sides)
    figure, (axes,) = new_figure(splits, sides[1].title)
    # Arms often differ only at the ends of their names.
    names = [textwrap.fill(shortened(each, 90), 32) for each in sides[0].labels.values()]
    height = 1.2 + len(downs) * (0.3 + 0.1 * max(each.count("\n") for each in names))
    figure.set_size_inches(1.9 + len(axes) * max(2.2, 0.5 * len(acrosses)), max(2.4, height))
    low, high = (0, 1) if _is_share(y) else (numbers[y].min(), numbers[y].max())
    colours = "coolwarm" if y == MEMORISING else "cividis_r" if is_better_low(y) else "cividis"
    for split, axis in zip(splits.labels, axes, strict=True):
        cells = splits.select(numbers, split).groupby([down, across])[y].mean().unstack()
        cells = cells.reindex(downs, columns=acrosses).to_numpy()
        image = axis.imshow(cells, norm=Normalize(low, max(high, low + 1e-9)), cmap=colours, aspect="auto")
        axis.set_yticks(range(len(downs)), names)
        axis.set_xticks(range(len(acrosses)), [shortened(each, 12) for each in sides[1].labels.values()])
        axis.grid(False)
        for (line, place), value in pd.DataFrame(cells).stack().dropna().items():
            is_light = np.dot(image.cmap(image.norm(value))[:3], (0.3, 0.59, 0.11)) > 0.47
            text = f"{value:z.{2 if high - low > 0.1 else 3}f}"
            axis.text(place, line, text, ha="center", va="center", size=8, color="black" if is_light else "white")
        for line, place in () if framed is None else splits.select(framed, split)[[down, across]].to_numpy():
            corner = acrosses.index(place) - 0.45, downs.index(line) - 0.45
            axis.add_patch(Rectangle(corner, 0.9, 0.9, fill=False, edgecolor=CATEGORIES[1], linewidth=1.6))
    axes[0].set_ylabel(sides[0].title)
    figure.colorbar(image, ax=axes, label=title_of(y))
    return Chart(name, caption, figure, numbers)


def over_seeds(rows: pd.DataFrame, keys: Sequence[str | None], y: str, references: bool = True) -> pd.DataFrame:
    """Return the mean, the SD and a band by `keys`: ± one SD over seeds or, for one seed, the row's own interval."""
    by = [key for key in keys if key]
    if (
        {"condition", "info_nats"} & set(by) and "condition" in rows and has_nats(rows)
    ):  # two levels may have the same information
        by += ["info_nats", "condition"]
    by = list(dict.fromkeys(by))
    groups = rows.dropna(subset=y).groupby(by)
    table = groups[y].agg(**{y: "mean", "sd": "std", "seeds": "count"})
    for side, sign in (("low", -1), ("high", 1)):
        alone = groups[f"ci_{side}"].mean() if y in (ACCURACY, "gain") and f"ci_{side}" in rows else table[y]
        table[side] = (table[y] + sign * table["sd"]).fillna(alone)
    drawn = [name for name in reference_names(rows) if references and rows[name].notna().any()]
    table = table.join(groups[drawn].mean()).reset_index().assign(references=", ".join(drawn))
    places = {key: list(key_of(rows, key).labels).index for key in by if key != "split"}
    return table.sort_values(by, key=lambda values: values.map(places.get(values.name, str)), ignore_index=True)


def new_figure(panels: Key, xlabel: str, tiers: int = 1, sharey: bool = True) -> tuple[Figure, np.ndarray]:
    """Return a figure and its [tier, panel] axes."""
    titles = list(panels.labels.values())
    figure = Figure(figsize=(2.2 + 3.2 * min(len(titles), 3), 0.8 + 2.5 * tiers), layout="constrained")
    axes = figure.subplots(tiers, len(titles), sharex=True, sharey=sharey, squeeze=False)
    for top, bottom, title in zip(axes[0], axes[-1], titles, strict=True):
        top.set_title(shortened(title, 40) if len(titles) > 1 or panels.column != "task_prediction" else "")
        bottom.set_xlabel(xlabel)
    return figure, axes


def legend(figure: Figure, entries: Sequence[tuple[str, Line2D]], title: str = "") -> None:
    """Add one legend for all panels."""
    if entries:
        labels = [f" {shortened(label, 32)}" for label, _ in entries]  # matplotlib skips one that starts with "_"
        handles = [handle for _, handle in entries]
        figure.legend(handles, labels, title=title or None, loc="outside right center", alignment="left")


def shortened(name: str, most: int) -> str:
    """Make a user's name for something short and printable, for use as a label."""
    return printable(cut_short(name, most))


def _line(axis: Axes, numbers: pd.DataFrame, y: str, shade: ColorType) -> Line2D:
    (drawn,) = axis.plot(numbers["x"], numbers[y], marker="o" if len(numbers) <= 25 else None, color=shade)
    if len(numbers) == 1:
        axis.vlines(numbers["x"], numbers["low"], numbers["high"], color=shade)
    axis.fill_between(numbers["x"], numbers["low"], numbers["high"], color=shade, alpha=0.15, linewidth=0)
    return drawn


def _references(axis: Axes, numbers: pd.DataFrame, shade: ColorType) -> dict[str, Line2D]:
    """Draw a line's references as thin lines, and return their entries of the legend."""
    dashes, entries = cycle(_DASHES), {}
    for name in reference_names(numbers):
        style: Any = "-." if name in _FLOORS else (0, (5, 3)) if name == "bayes" else next(dashes)
        own, general = ("0.55", "0.55") if name in _FLOORS else (shade, "black")
        marker = "_" if len(numbers) == 1 else None
        axis.plot(numbers["x"], numbers[name], linewidth=1, linestyle=style, color=own, marker=marker, markersize=14)
        entries[name_of(name)] = Line2D([], [], linewidth=1, linestyle=style, color=general)
    return entries


def _colours(key: Key) -> list[ColorType]:
    count = len(key.labels)
    if key.is_ordered:  # from light to dark
        return list(map(matplotlib.colormaps["viridis"], np.linspace(0.85, 0, count) if count > 1 else [0.25]))
    more = matplotlib.colormaps["tab20b"]
    return [CATEGORIES[index] if index < len(CATEGORIES) else more(index * 7 % 20) for index in range(count)]


def _tier_title(tiers: Key, value: object) -> str:
    if len(tiers.labels) == 1:
        return ""
    return f"\n{tiers.title.lower()}: {shortened(tiers.labels[value], 24)}".replace("\n: ", "\n")


def _is_share(y: str) -> bool:
    return y.startswith(ACCURACY) or y in ("token_accuracy", MEMORISING)
