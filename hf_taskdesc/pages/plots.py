"""Draw what all figures share: the style, the panels, the legend, the references, and lines with their spread."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, TypeVar

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from data_builders.terminal import printable
from hf_taskdesc.pages.sections import cut_short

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
NATS, SHOTS = "Information in the description (nats)", "Examples"
NATS_ADDED = "Nats that the description adds, with no examples"
# Okabe and Ito's colours, which people with colour blindness tell apart.
CATEGORIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_REFERENCE_LABELS = {"bayes": "Bayes-optimal", "uniform": "uniform attention", "majority": "majority answer"}
_FLOORS = ("chance", "majority")
_DASHES = ((0, (1, 1.5)), (0, (3, 1, 1, 1, 1, 1)), (0, (8, 2)), (0, (2, 4)))
_REFERENCE = "_reference "  # starts the label of a reference's line, which matplotlib's own legend would skip


def panels(
    rows: int,
    titles: Sequence[str],
    xlabel: str,
    ylabel: str = "Query accuracy",
    *,
    shares: bool = True,
    sharey: bool = True,
) -> tuple[Figure, np.ndarray]:
    """Return a figure and its [row, column] axes, with a column for each title. `shares` fixes y between 0 and 1."""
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
    if xlabel not in (NATS, NATS_ADDED):
        axes[0, 0].xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    return figure, axes


def split_titles(rows: pd.DataFrame) -> dict[str, str]:
    """Return a title for each of these rows' splits, in the order of their panels.

    `test` by itself may hold new queries of training tasks, and is then not called unseen.
    """
    titles = {split: title for split, title in SPLITS.items() if split in set(rows["split"])}
    has_tasks_held_out = "test_seen" in titles or rows["info_nats"].notna().all()
    return titles if has_tasks_held_out else dict.fromkeys(titles, "Test queries")


def split_panels(
    titles: Mapping[str, str],
    numbers: pd.DataFrame,
    rows: int,
    xlabel: str,
    ylabel: str = "Query accuracy",
    shares: bool = True,
) -> tuple[Figure, np.ndarray, list[pd.DataFrame]]:
    """Return a figure and its axes, with a column for each split that the numbers have, and each split's numbers."""
    splits = [split for split in titles if split in set(numbers["split"])]
    figure, axes = panels(rows, [titles[split] for split in splits], xlabel, ylabel, shares=shares)
    return figure, axes, [numbers[numbers["split"] == split] for split in splits]


def reference_names(rows: pd.DataFrame) -> list[str]:
    """Return the names of the columns to draw as references, which the column `references` lists."""
    listed = rows["references"].dropna().unique() if "references" in rows else ()
    return [name for name in dict.fromkeys(", ".join(listed).split(", ")) if name in rows]


def reference_label(name: str) -> str:
    """Return what a legend or a table calls a reference."""
    return _REFERENCE_LABELS.get(name, name.replace("_", " "))


def over_seeds(rows: pd.DataFrame, keys: list[str], value: str = "accuracy") -> pd.DataFrame:
    """Return the mean, the SD and a band by `keys`: ± one SD over seeds or, for one seed, the episodes' interval."""
    groups = rows.groupby(keys)
    table = groups[value].agg(**{value: "mean", "sd": "std", "seeds": "count"})
    for side, sign in (("low", -1), ("high", 1)):
        alone = groups[f"ci_{side}"].mean() if value == "accuracy" and f"ci_{side}" in rows else table[value]
        table[side] = (table[value] + sign * table["sd"]).fillna(alone)
    drawn = [name for name in reference_names(rows) if rows[name].notna().any()]
    return table.join(groups[drawn].mean()).reset_index().assign(references=", ".join(drawn))


def line(axis: Axes, numbers: pd.DataFrame, x: str, y: str = "accuracy", **style: Any) -> None:
    """Draw some rows of `over_seeds` as a line, with their band."""
    numbers = numbers.sort_values(x)
    (drawn,) = axis.plot(numbers[x], numbers[y], marker="o" if len(numbers) <= 25 else None, **style)
    if len(numbers) == 1:
        axis.vlines(numbers[x], numbers["low"], numbers["high"], color=drawn.get_color())
    axis.fill_between(numbers[x], numbers["low"], numbers["high"], color=drawn.get_color(), alpha=0.15, linewidth=0)


def heat_maps(
    figure: Figure,
    axes: Sequence[Axes],
    tables: Sequence[pd.DataFrame],
    label: str,
    limits: tuple[float, float] = (0, 1),
    colours: str = "cividis",
) -> None:
    """Draw a table in each panel, with its numbers written in, and one colour bar for all."""
    figure.set_size_inches(
        1.9 + len(tables) * max(2.2, 0.42 * tables[0].shape[1]), max(2.4, 1.2 + 0.3 * len(tables[0]))
    )
    scale, digits = Normalize(limits[0], max(limits[1], limits[0] + 1e-9)), 2 if limits[1] - limits[0] > 0.1 else 3
    for axis, table in zip(axes, tables, strict=True):
        image = axis.imshow(table, norm=scale, cmap=colours, aspect="auto")
        axis.set_xticks(range(table.shape[1]), [shortened(each, 12) for each in table.columns])
        axis.set_yticks(range(table.shape[0]), [shortened(each, 12) for each in table.index])
        axis.grid(False)
        for (y, x), value in pd.DataFrame(table.to_numpy()).stack().dropna().items():
            is_light = np.dot(image.cmap(image.norm(value))[:3], (0.3, 0.59, 0.11)) > 0.47
            axis.text(
                x, y, f"{value:z.{digits}f}", ha="center", va="center", size=8, color="black" if is_light else "white"
            )
    figure.colorbar(image, ax=axes, label=label)


def references(axis: Axes, numbers: pd.DataFrame, x: str, color: ColorType = "black") -> None:
    """Draw the references of some rows of `over_seeds`, as thin lines."""
    numbers, dashes = numbers.sort_values(x), cycle(_DASHES)
    for name in reference_names(numbers):
        look: dict[str, Any] = {"color": color, "marker": "_" if len(numbers) == 1 else None, "markersize": 14}
        if name in _FLOORS:
            look |= {"linestyle": "-.", "color": "0.55"}
        else:
            look["linestyle"] = (0, (5, 3)) if name == "bayes" else next(dashes)
        axis.plot(numbers[x], numbers[name], linewidth=1, label=_REFERENCE + name, **look)


def legend(figure: Figure, title: str | None = None) -> None:
    """Add one legend for all panels, with the references last and in no line's colour."""
    lines = {str(drawn.get_label()): drawn for axis in figure.axes for drawn in axis.get_lines()}
    # A space guards users' names that start with "_".
    handles = {label.strip(): drawn for label, drawn in lines.items() if not label.startswith("_")}
    entries = list(handles.items())
    for label, drawn in lines.items():
        if (name := label.removeprefix(_REFERENCE)) != label:
            (handle := Line2D([], [])).update_from(drawn)
            handle.set(marker="", color=drawn.get_color() if name in _FLOORS else "black")
            entries.append((reference_label(name), handle))
    labels, shown = [label for label, _ in entries], [handle for _, handle in entries]
    figure.legend(shown, labels, title=title, loc="outside right center", alignment="left")


def colour(index: int) -> ColorType:
    """Return the colour at this index of a palette for things that have no order."""
    return CATEGORIES[index] if index < len(CATEGORIES) else matplotlib.colormaps["tab20b"](index * 7 % 20)


def ordered_colours(count: int) -> list[ColorType]:
    """Return this many colours, from light to dark."""
    return [matplotlib.colormaps["viridis"](shade) for shade in (np.linspace(0.85, 0, count) if count > 1 else [0.25])]


def shortened(name: str, most: int = 28) -> str:
    """Make a user's name for something short and printable, for use as a label."""
    return printable(cut_short(name, most))


def spaced(items: Sequence[Item], most: int) -> list[Item]:
    """Return at most this many items, evenly spaced from the first to the last."""
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]
