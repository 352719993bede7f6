"""What all figures share: the style, the panels, and a line with its spread over seeds."""

from collections.abc import Sequence
from typing import Any, TypeVar

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

Item = TypeVar("Item")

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
SPLITS = {"test_seen": "Seen tasks", "test": "Unseen tasks"}
# Okabe and Ito's colours, which people with colour blindness tell apart.
CATEGORIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
REFERENCES: dict[str, dict[str, Any]] = {
    "bayes": {"label": "Bayes-optimal", "linestyle": (0, (5, 3))},
    "memoriser": {"label": "memoriser", "linestyle": (0, (1, 1.5))},
    "uniform": {"label": "uniform attention", "linestyle": (0, (1, 1.5))},
    "majority": {"label": "majority answer", "linestyle": "-.", "color": "0.55"},
    "chance": {"label": "chance", "linestyle": "-.", "color": "0.55"},
}


def panels(
    rows: int,
    titles: Sequence[str],
    xlabel: str,
    ylabel: str = "Query accuracy",
    *,
    shares: bool = True,
    sharey: bool = True,
) -> tuple[Figure, Any]:
    figure = Figure(figsize=(2.2 + 3.2 * min(len(titles), 3), 0.8 + 2.5 * rows), layout="constrained")
    axes = figure.subplots(rows, len(titles), sharex=True, sharey=sharey, squeeze=False)
    for axis, title in zip(axes[0], titles, strict=True):
        axis.set_title(title)
    for axis in axes[-1]:
        axis.set_xlabel(xlabel)
    for axis in axes[:, 0]:
        axis.set_ylabel(ylabel)
    if shares:
        axes[0, 0].set_ylim(-0.03, 1.03)
    if "nats" not in xlabel:
        axes[0, 0].xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    return figure, axes


def over_seeds(rows: pd.DataFrame, keys: list[str], value: str = "accuracy") -> pd.DataFrame:
    """Mean, standard deviation and a band: ± one SD over seeds or, for one seed, the interval over episodes."""
    groups = rows.groupby(keys)
    table = groups[value].agg(**{value: "mean", "sd": "std", "seeds": "count"})
    for side, sign in (("low", -1), ("high", 1)):
        alone = groups[f"ci_{side}"].mean() if value == "accuracy" and f"ci_{side}" in rows else table[value]
        table[side] = (table[value] + sign * table["sd"]).fillna(alone)
    drawn = [name for name in REFERENCES if name in rows and rows[name].notna().any()]
    return table.join(groups[drawn].mean()).reset_index()


def line(axis: Any, numbers: pd.DataFrame, x: str, y: str = "accuracy", **style: Any) -> None:
    numbers = numbers.sort_values(x)
    (drawn,) = axis.plot(numbers[x], numbers[y], marker="o" if len(numbers) <= 25 else None, **style)
    if len(numbers) == 1:
        axis.vlines(numbers[x], numbers["low"], numbers["high"], color=drawn.get_color())
    axis.fill_between(numbers[x], numbers["low"], numbers["high"], color=drawn.get_color(), alpha=0.15, linewidth=0)


def references(axis: Any, numbers: pd.DataFrame, x: str, color: Any = "black") -> None:
    numbers = numbers.sort_values(x)
    for name, style in REFERENCES.items():
        if name in numbers:
            marker = "_" if len(numbers) == 1 else None
            look = {"color": color, **style, "label": f"_{name}", "marker": marker, "markersize": 14}
            axis.plot(numbers[x], numbers[name], linewidth=1, **look)


def legend(figure: Figure, title: str | None = None) -> None:
    lines = {str(drawn.get_label()): drawn for axis in figure.axes for drawn in axis.get_lines()}
    handles = [drawn for label, drawn in lines.items() if not label.startswith("_")]
    handles += [
        Line2D([], [], **{"color": "black", "linewidth": 1, **style})
        for name, style in REFERENCES.items()
        if f"_{name}" in lines
    ]
    labels = [str(handle.get_label()).strip() for handle in handles]  # a space guards users' names that start with "_"
    figure.legend(handles, labels, title=title, loc="outside right center", alignment="left")


def colour(index: int) -> Any:
    return CATEGORIES[index] if index < len(CATEGORIES) else matplotlib.colormaps["tab20b"](index * 7 % 20)


def ordered_colours(count: int) -> Any:
    return matplotlib.colormaps["viridis"](np.linspace(0.85, 0, count) if count > 1 else [0.25])


def spaced(items: Sequence[Item], most: int) -> list[Item]:
    """At most this many, from first to last."""
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]
