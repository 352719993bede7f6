"""Choose the metric and the axes of a report's opening figures, and put their names and values into words."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import pandas as pd

from data_builders.errors import TaskDescError, suggestion
from hf_taskdesc.pages import plots
from hf_taskdesc.run.report.level_axis import has_nats, in_order, level_name
from hf_taskdesc.run.report.rows import MEMORISING, variant_changes
from hf_taskdesc.store import columns

ACCURACY = "accuracy"
LEVEL_AXES = ("info_nats", "condition")
_WORDS = {
    "info_nats": plots.NATS,
    "condition": "Description",
    "shots": plots.SHOTS,
    "task_options.tasks": "Training tasks",
    "train_share": "Share of tasks in training",
    "n_embd": "Width",
    "n_layer": "Layers",
    "max_steps": "Training steps",
    "log_loss": "Log-loss",
    MEMORISING: "Nearness to the memoriser",
}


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
        if len(self.axes) > 2 or len({"level" if key in LEVEL_AXES else key for key in self.axes}) < len(self.axes):
            raise TaskDescError("axes takes one key or two different ones, of which at most one names the level.")
        known = [
            *swept_keys(rows),
            *(LEVEL_AXES if has_nats(rows) else ["condition"]),
            "shots",
            "seed",
            "task_prediction",
        ]
        for key in self.axes:
            if key not in known:
                raise TaskDescError(f"'{key}' cannot be an axis of these results. Choose from {', '.join(known)}.")

    def axes_for(self, rows: pd.DataFrame) -> list[str]:
        """Return the keys for a heat map's rows and columns, or one key, or none. A level always comes last."""
        chosen = list(self.axes)
        if not chosen:
            swept = [key for key in swept_keys(rows) if "." in key or any(map(_is_number, rows[key]))]
            if not swept and self.is_default:
                return []
            is_by_nats = has_nats(rows) and rows["info_nats"].nunique() == rows["condition"].nunique()
            level = [] if rows["condition"].nunique() < 2 else ["info_nats" if is_by_nats else "condition"]
            chosen = [*swept[:1], *level, *swept[1:]][:2]
            if len(chosen) < 2 and rows["shots"].nunique() > 1:
                chosen.insert(0, "shots")
        return sorted(chosen, key=lambda key: key in LEVEL_AXES)


def metrics_in(rows: pd.DataFrame) -> list[str]:
    """List the columns that hold some measured number."""
    settings = {*columns.RUN, *columns.ROW_KEY, *columns.ABOUT, *swept_keys(rows), "format_version"}
    return [key for key in rows.dropna(axis="columns", how="all").select_dtypes("number") if key not in settings]


def swept_keys(rows: pd.DataFrame) -> list[str]:
    """List the keys in which these rows' variants differ."""
    first, *others = rows["variant"].unique()
    changed = {part.partition(" = ")[0] for other in others for part in variant_changes(other, first)}
    return [key for key in rows if key in changed]


def labels_of(rows: pd.DataFrame, key: str | None) -> pd.Categorical:
    """Return each row's value of a key as text, with the numbers in rising order and then any words."""
    if key is None:
        return pd.Categorical([""] * len(rows))
    if key == "condition":
        return pd.Categorical(rows[key].map(level_name), list(map(level_name, in_order(rows))), ordered=True)
    values = sorted(rows[key], key=lambda value: value if _is_number(value) else float("inf"))
    digits = next((n for n in (3, 4, 6) if len({_text(each, n) for each in values}) == len(set(map(str, values)))), 12)
    order = list(dict.fromkeys(_text(value, digits) for value in values))
    return pd.Categorical([_text(value, digits) for value in rows[key]], order, ordered=True)


def title_of(key: str) -> str:
    """Return what a figure calls a setting or a column."""
    if key.startswith(columns.KL):
        return f"KL to {plots.reference_label(key.removeprefix(columns.KL))}"
    return _WORDS.get(key) or re.sub(r".*\.", "", key).replace("_", " ").capitalize()


def name_of(key: str) -> str:
    """Return what a sentence calls it."""
    title = title_of(key)
    return title if key.startswith(columns.KL) else title[0].lower() + title[1:]


def is_better_low(metric: str) -> bool:
    """Return whether less of this metric is better, as it is for a loss."""
    if metric == f"{columns.KL}memoriser":  # being near to it is the harm
        return False
    return metric.startswith((columns.KL, "n_", MEMORISING)) or metric.endswith("loss")


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value == value


def _text(value: object, digits: int) -> str:
    if isinstance(value, float) and not value.is_integer():
        return "unset" if value != value else f"{value:.{digits}g}"
    return "unset" if value is None else str(int(value) if isinstance(value, float) else value)
