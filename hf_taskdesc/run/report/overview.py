"""Draw the figures that hold several studies: any metric against one or two axes, and the variants side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from data_builders.errors import TaskDescError, suggestion
from hf_taskdesc.pages.keys import level_axis, level_name, name_of, title_of
from hf_taskdesc.pages.plots import heat_map, lines
from hf_taskdesc.pages.sections import Chart, count, listed
from hf_taskdesc.results.rows import (
    at_most_shots,
    has_nats,
    is_above_floor,
    swept_keys,
    swept_values,
    without_task_prediction,
)
from hf_taskdesc.store import columns
from hf_taskdesc.store.columns import ACCURACY, MEMORISING

_LEVEL_AXES = ("info_nats", "condition")
_FEW_LEVELS = 3  # on a scale of nats, the lines between so few would pass for measurements


@dataclass(frozen=True)
class View:
    """What a report is asked to show. By default, accuracy against whatever was swept."""

    metric: str = ACCURACY
    axes: Sequence[str] = ()
    figure: str | None = None

    @property
    def is_default(self) -> bool:
        """Whether neither the metric nor the axes were chosen."""
        return self.metric == ACCURACY and not self.axes

    def check(self, rows: pd.DataFrame) -> None:
        """Refuse a metric or axes that these results lack."""
        if self.metric not in (numbers := metrics_in(rows)):
            hint = suggestion(self.metric, numbers) or f" They have {', '.join(numbers)}."
            raise TaskDescError(f"The results have no numbers under '{self.metric}', so it cannot be the metric.{hint}")
        if len(self.axes) > 2 or len({"level" if key in _LEVEL_AXES else key for key in self.axes}) < len(self.axes):
            raise TaskDescError("axes takes one key or two different ones, of which at most one names the level.")
        levels = _LEVEL_AXES if has_nats(rows) else ["condition"]
        known = [*swept_keys(rows), *levels, "shots", "seed", "task_prediction"]
        for key in self.axes:
            if key not in known:
                raise TaskDescError(f"'{key}' cannot be an axis of these results. Choose from {', '.join(known)}.")

    def axes_for(self, rows: pd.DataFrame) -> list[str]:
        """Return the keys for a heat map's rows and columns, or one key, or none. A level always comes last."""
        chosen = list(self.axes)
        if not chosen:
            is_number = {
                key: pd.to_numeric(swept_values(rows, key), errors="coerce").notna() for key in swept_keys(rows)
            }
            swept = [key for key in is_number if "." in key or is_number[key].any()]
            if not swept and self.is_default:
                return []
            is_by_nats = has_nats(rows) and rows["info_nats"].nunique() == rows["condition"].nunique()
            level = [] if rows["condition"].nunique() < 2 else ["info_nats" if is_by_nats else "condition"]
            chosen = [*swept[:1], *level, *swept[1:]][:2]
            if len(chosen) < 2 and rows["shots"].nunique() > 1:
                chosen.insert(0, "shots")
        return sorted(chosen, key=lambda key: key in _LEVEL_AXES)


def metrics_in(rows: pd.DataFrame) -> list[str]:
    """List the columns that hold some measured number."""
    settings = {*columns.RUN, *columns.ROW_KEY, *columns.ABOUT, *swept_keys(rows), "format_version"}
    return [key for key in rows.dropna(axis="columns", how="all").select_dtypes("number") if key not in settings]


def diagrams(rows: pd.DataFrame, table: pd.DataFrame, view: View) -> Iterator[tuple[list[Chart], pd.DataFrame]]:
    """Yield the figures for each combination of what is not on the axes, with the rows that they show."""
    if not (axes := view.axes_for(rows)):
        return
    # A model that has learned nothing is nearer to whichever reference is vaguer.
    has_learned = rows["run_id"].isin(rows["run_id"][is_above_floor(rows)])
    swept = {key: swept_values(rows, key) for key in swept_keys(rows)}
    rows = rows.assign(**swept, **{MEMORISING: rows[MEMORISING].where(has_learned)})
    rows = rows if "task_prediction" in axes else without_task_prediction(rows)
    rows = rows if "shots" in axes else at_most_shots(rows)
    harms = table[(table["question"] == "level") & (table["metric"] == view.metric) & (table["verdict"] == "hurts")]
    for (*_, fixed), part in rows.groupby(_off_the_axes(rows, axes), sort=False):
        # A list of grids varies each key in only some of its cells.
        if view.is_default and any(part[key].nunique() < 2 for key in axes):
            continue
        # A mean over only the seeds that have a finite value would flatter its cell.
        part = part[part[view.metric].notna().groupby([part[key] for key in ("split", *axes)]).transform("all")]
        if len(part):
            yield list(_diagram(part, harms, axes, view, _settings(part, fixed, axes))), part


def variant_charts(rows: pd.DataFrame) -> Iterator[Chart]:
    """For each swept key, draw the variants that differ from the first in that key alone."""
    rows = without_task_prediction(rows)
    first, rows = set(rows["swept"].iloc[0]), rows[rows["shots"].isin([0, rows["shots"].max()])]
    for key in swept_keys(rows):
        part = rows[[{name for name, _ in set(swept) - first} <= {key} for swept in rows["swept"]]]
        if part["swept"].nunique() > 1:
            held = "".join(f", with {name} = {value}" for name, value in sorted(first) if name != key)
            part, caption = part.assign(**{key: swept_values(part, key)}), f"Accuracy for each value of {key}{held}."
            across = level_axis(part) if part["condition"].nunique() > _FEW_LEVELS else "condition"
            yield lines(f"variants_{key}", caption, part, across, key, tiers="shots", references=False)


def _diagram(rows: pd.DataFrame, harms: pd.DataFrame, axes: list[str], view: View, about: str) -> Iterator[Chart]:
    metric, down, across = view.metric, axes[0] if len(axes) == 2 else None, axes[-1]
    nearness = f"The KL to the Bayes-optimal learner, as a share of its sum with the KL to the memoriser. {about}"
    if down:
        cells = ["study", "split", "shots", "task_prediction"]
        framed = rows.merge(harms[cells].assign(condition=harms["arm"]).astype(rows[cells].dtypes))
        framed = framed if across in _LEVEL_AXES and down != "seed" else framed[:0]
        caption = f"{title_of(metric)} against {name_of(down)} and {name_of(across)}. "
        caption += "A framed cell is clearly worse than the one in its row that has no information. " * any(framed["n"])
        yield heat_map(
            "heat_map", nearness if metric == MEMORISING else caption + about, rows, down, across, metric, framed
        )
        if metric != MEMORISING and rows[MEMORISING].notna().any():
            yield heat_map(MEMORISING, nearness, rows.dropna(subset=MEMORISING), down, across, MEMORISING)
    if not (down and view.is_default):
        caption = f"{title_of(metric)} against {name_of(across)}. {about}"
        yield lines("lines", caption, rows, across, down, y=metric, references=False)


def _off_the_axes(rows: pd.DataFrame, axes: list[str]) -> list[pd.Series]:
    """Return what tells one diagram from another, of which the last is in words."""
    keys = swept_keys(rows)
    has_own_shots = rows["train_shots"].nunique() < 2 or (rows["train_shots"] == rows["shots"]).all()

    def in_words(swept: Sequence[tuple[str, str]], level: str, trained_with: float) -> str:
        parts = [f"{key} = {value}" for key, value in swept if key in keys and key not in axes]
        parts += [] if {*axes} & {*_LEVEL_AXES} else [level_name(level)]
        return ", ".join(parts + ([] if has_own_shots else [f"trained with {trained_with:g} examples"]))

    words = pd.Series(map(in_words, rows["swept"], rows["condition"], rows["train_shots"]), rows.index)
    # A swept key, such as the width, may be part of the model's name.
    return [words] if {*axes} & {*keys} else [rows["model"], rows["dataset"], words]


def _settings(rows: pd.DataFrame, fixed: str, axes: list[str]) -> str:
    models, datasets = (listed(list(rows[key].unique())) for key in ("model", "dataset"))
    shots = "" if "shots" in axes else count(rows["shots"].max(), "example")
    seeds = "" if "seed" in axes else count(rows["seed"].nunique(), "seed")
    return f"Model: {', '.join(filter(None, [f'{models} on {datasets}', fixed, shots, seeds]))}."
