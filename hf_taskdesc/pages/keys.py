"""Name the columns that tell results apart, and put their values in order and into words."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from data_builders.family import nats_of
from hf_taskdesc.results.rows import has_nats, levels_in
from hf_taskdesc.store.columns import KL, MEMORISING

SPLITS = {"test_seen": "Seen tasks", "test": "Unseen tasks"}
_TITLES = {
    "info_nats": "Information in the description (nats)",
    "train_info_nats": "In training (nats)",
    "nats_added": "Nats that the description adds, with no examples",
    "condition": "Description",
    "train_condition": "In training",
    "shots": "Examples",
    "step": "Training step",
    "share": "Share of attention",
    "probe": "At test",
    "gain": "Gain in accuracy",
    "task_options.tasks": "Training tasks",
    "train_share": "Share of tasks in training",
    "n_embd": "Width",
    "n_layer": "Layers",
    "max_steps": "Training steps",
    "log_loss": "Log-loss",
    "answer_logprob": "Log-probability",
    "accuracy_task": "Task named",
    "bayes": "Bayes-optimal",
    "majority": "Majority answer",
    "uniform": "Uniform attention",
    MEMORISING: "Nearness to the memoriser",
}
_SCALES = ("info_nats", "nats_added", "shots", "step", "layer")  # other settings often grow by factors


@dataclass(frozen=True)
class Key:
    """A column that tells results apart, with a label for each of its values, in their order."""

    column: str | None
    title: str
    labels: dict[Any, str]
    is_ordered: bool = False

    @property
    def is_scale(self) -> bool:
        """Whether an axis places the values by their size, and not side by side."""
        return self.column in _SCALES

    def select(self, rows: pd.DataFrame, value: object) -> pd.DataFrame:
        """Return the rows that have this value."""
        return rows[rows[self.column] == value] if self.column else rows

    def thinned(self, most: int) -> "Key":
        """Return the key with at most this many numbers of examples, or levels of known information."""
        values = list(self.labels)
        if len(values) <= most or not (self.is_ordered and self.column in ("shots", "condition")):
            return self
        if self.column == "shots":  # curves crowd together as examples are added, so take the paper's 0, 1, 3, 7, …
            doubling = [value for value in values if int(value + 1).bit_count() == 1 or value == values[-1]]
            values = doubling if len(doubling) > 3 else values
        places = np.linspace(0, len(values) - 1, most).round().astype(int)
        return replace(self, labels={values[place]: self.labels[values[place]] for place in places})


def key_of(rows: pd.DataFrame, column: str | None) -> Key:
    """Return the key for a column of these rows. With no column, all rows have one value."""
    if column is None:
        return Key(None, "", {None: ""})
    values = rows[column].dropna().unique().tolist()
    if column == "split":
        return Key(column, "Split", {value: split_title(rows, value) for value in sorted(values, reverse=True)})
    if column == "task_prediction":
        labels = {False: "without task prediction", True: "with task prediction"}
        return Key(column, "", {value: labels[value] for value in sorted(values)})
    if column == "condition":
        return Key(column, title_of(column), {name: level_name(name) for name in levels_in(rows)}, has_nats(rows))
    sizes = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce")
    labels = {values[at]: _label(column, values[at]) for at in sizes.sort_values(kind="stable").index}
    return Key(column, title_of(column), labels, sizes.notna().any())


def level_axis(rows: pd.DataFrame) -> str:
    """Return the column that places levels on an axis: their information if all have it, or else their names."""
    return "info_nats" if has_nats(rows) else "condition"


def level_name(condition: str) -> str:
    """Return a level's name for a reader, such as "2.303 nats (1x10)" for nats_2.303_1x10. Other names stay."""
    nats = nats_of(condition)
    if nats is None:
        return condition
    return " ".join([f"{nats:g} nats", *(f"({detail})" for detail in condition.split("_")[2:])])


def split_title(rows: pd.DataFrame, split: str) -> str:
    """Return a split's title. `test` alone may hold new queries of training tasks, and is then not called unseen."""
    holds_tasks_out = "test_seen" in set(rows["split"]) or has_nats(rows)
    return SPLITS.get(split, split) if holds_tasks_out or split != "test" else "Test queries"


def title_of(column: str) -> str:
    """Return what a figure or a table calls a setting or a column."""
    if column.startswith(KL):
        return f"KL to {name_of(column.removeprefix(KL))}"
    return _TITLES.get(column) or column.rpartition(".")[2].replace("_", " ").capitalize()


def name_of(column: str) -> str:
    """Return what a sentence calls it."""
    title = title_of(column)
    return title if column == "bayes" or column.startswith(KL) else title[0].lower() + title[1:]


def _label(column: str, value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.3g}" if column.endswith("nats") else f"{value:g}"
