"""The paper's Figures 1A, 1B, 3B, 4A, 4B and 5A, with seen and unseen tasks side by side.

A function returns None when the results do not vary what its figure shows.
"""

from typing import Any

import pandas as pd

from data_builders.synthetic.levels import nats_of
from hf_taskdesc.reporting import plots
from hf_taskdesc.reporting.page import Chart, count

NATS, SHOTS = "Information in the description (nats)", "Examples"
LEVEL = ["condition", "info_nats"]
_CURVE = ["run_id", "split", "step", "accuracy"]


def level_name(condition: str) -> str:
    """nats_2.303_1x10 → 2.303 nats (1x10)"""
    nats = nats_of(condition)
    if nats is None:
        return condition
    return f"{nats:g} nats" + "".join(f" ({pair})" for pair in condition.split("_")[2:])


def against_information(rows: pd.DataFrame) -> Chart | None:
    if rows["condition"].nunique() < 2:
        return None
    numbers = plots.over_seeds(rows, ["split", "shots", *LEVEL])
    shots = _shot_counts(rows)
    figure, axes, splits = _panels(numbers, 1, NATS)
    for axis, part in zip(axes[0], splits, strict=True):
        _line_per_shot_count(axis, part, shots, "accuracy")
        plots.references(axis, part[part["shots"] == shots[-1]], "info_nats")
    plots.legend(figure)
    caption = f"Figure 1A. Accuracy against information. The references have {count(shots[-1], 'example')}."
    return Chart("figure_1a", caption, figure, numbers)


def against_shots(rows: pd.DataFrame) -> Chart | None:
    if rows["shots"].nunique() < 2:
        return None
    numbers = plots.over_seeds(rows, ["split", *LEVEL, "shots"])
    levels = _levels(rows, 6)
    figure, axes, splits = _panels(numbers, 1, SHOTS)
    for axis, part in zip(axes[0], splits, strict=True):
        for level, colour in zip(levels, plots.ordered_colours(len(levels)), strict=True):
            plots.line(axis, part[part["condition"] == level], "shots", color=colour, label=level_name(level))
            plots.references(axis, part[part["condition"] == level], "shots", colour)
    plots.legend(figure)
    caption = "Figure 1B. Accuracy against the number of examples. Each level's references have its colour."
    return Chart("figure_1b", caption, figure, numbers)


def learning_curves(rows: pd.DataFrame, curves: pd.DataFrame) -> Chart | None:
    if not {"accuracy", "token_accuracy"} & set(curves.columns):
        return None
    # The first release, and sharded training, have token accuracy alone. One figure shows one measure.
    curves, measure = curves[curves["split"] != "train"].reindex(columns=[*_CURVE, "token_accuracy"]), "Query"
    if curves[["accuracy", "token_accuracy"]].isna().any(axis=None):
        curves, measure = curves.assign(accuracy=curves["token_accuracy"].fillna(curves["accuracy"])), "Token"
    final = rows[rows["shots"] == rows["train_shots"]].drop(columns=["accuracy", "ci_low", "ci_high"])
    points = final.merge(curves[_CURVE], on=["run_id", "split"])
    if points.empty:
        return None
    numbers = plots.over_seeds(points, ["split", "shots", *LEVEL, "step"])
    levels, shots = _levels(points, 6), plots.spaced(sorted(set(points["shots"])), 3)
    figure, axes, splits = _panels(numbers, len(shots), "Training step")
    for row, number in zip(axes, shots, strict=True):
        row[0].set_ylabel(f"{measure} accuracy, {count(number, 'example')}")
        for axis, part in zip(row, splits, strict=True):
            for level, colour in zip(levels, plots.ordered_colours(len(levels)), strict=True):
                curve = part[(part["condition"] == level) & (part["shots"] == number)]
                plots.line(axis, curve, "step", color=colour, label=level_name(level))
                plots.references(axis, curve, "step", colour)
    plots.legend(figure)
    caption = "Figure 3B. Learning curves. They are for display: nothing stops or selects on them."
    return Chart("figure_3b", caption, figure, numbers)


def task_prediction_gains(rows: pd.DataFrame) -> pd.DataFrame:
    """Accuracy with task prediction minus accuracy without, for each seed that has both."""
    keys = ["split", "shots", *LEVEL, "seed"]
    on, off = (rows[rows["task_prediction"] == flag].groupby(keys)["accuracy"].mean() for flag in (True, False))
    return (on - off).dropna().rename("gain").reset_index()


def gain_against_information(rows: pd.DataFrame) -> Chart | None:
    gains = task_prediction_gains(rows)
    if gains.empty:
        return None
    numbers = plots.over_seeds(gains, ["split", "shots", *LEVEL], "gain")
    shots = _shot_counts(gains)
    figure, axes, splits = _panels(numbers, 1, NATS, "Gain in query accuracy", shares=False)
    for axis, part in zip(axes[0], splits, strict=True):
        axis.axhline(0, color="black", linewidth=0.8)
        _line_per_shot_count(axis, part, shots, "gain")
    plots.legend(figure)
    return Chart("figure_4a", "Figure 4A. Accuracy with task prediction minus accuracy without.", figure, numbers)


def with_and_without_task_prediction(rows: pd.DataFrame) -> Chart | None:
    if rows["task_prediction"].nunique() < 2:
        return None
    numbers = plots.over_seeds(rows, ["split", *LEVEL, "task_prediction", "shots"])
    levels = _levels(rows[rows["task_prediction"]], 3)
    figure, axes, splits = _panels(numbers, len(levels), SHOTS)
    for row, level in zip(axes, levels, strict=True):
        row[0].set_ylabel(f"Query accuracy, {level_name(level)}")
        for axis, part in zip(row, splits, strict=True):
            cell = part[part["condition"] == level]
            for flag, label in enumerate(("without task prediction", "with task prediction")):
                style = {"color": plots.colour(flag), "label": label}
                plots.line(axis, cell[cell["task_prediction"] == bool(flag)], "shots", **style)
            plots.references(axis, cell.drop_duplicates("shots"), "shots")
    plots.legend(figure)
    return Chart("figure_4b", "Figure 4B. Accuracy with and without task prediction.", figure, numbers)


def answer_and_task(rows: pd.DataFrame) -> Chart | None:
    rows = rows[rows["split"] == "test"].dropna(subset="accuracy_task")
    if rows.empty:
        return None
    measures = {"accuracy": "The answer", "accuracy_task": "The task (a and b)"}
    parts = [plots.over_seeds(rows, ["shots", *LEVEL], measure) for measure in measures]
    shots = _shot_counts(rows)
    figure, axes = plots.panels(1, list(measures.values()), NATS, "Accuracy")
    for axis, part, measure in zip(axes[0], parts, measures, strict=True):
        _line_per_shot_count(axis, part, shots, measure)
    plots.references(axes[0, 0], parts[0][parts[0]["shots"] == shots[-1]], "info_nats")
    plots.legend(figure)
    numbers = parts[0].assign(accuracy_task=parts[1]["accuracy_task"])
    return Chart("figure_5a", "Figure 5A. How often the model gives the answer, and names the task.", figure, numbers)


def _shot_counts(rows: pd.DataFrame) -> list[int]:
    """Of many, those at the paper's spacing (0, 1, 3, 7, …), since curves crowd together as examples are added."""
    shots = sorted(set(rows["shots"]))
    doubling = [number for number in shots if (number + 1).bit_count() == 1 or number == shots[-1]]
    return plots.spaced(doubling if len(shots) > 6 and len(doubling) > 3 else shots, 6)


def _line_per_shot_count(axis: Any, numbers: pd.DataFrame, shots: list[int], value: str) -> None:
    for number, colour in zip(shots, plots.ordered_colours(len(shots)), strict=True):
        label = count(number, "example")
        plots.line(axis, numbers[numbers["shots"] == number], "info_nats", value, color=colour, label=label)


def _levels(rows: pd.DataFrame, most: int) -> list[str]:
    return plots.spaced(list(dict.fromkeys(rows.sort_values("info_nats")["condition"])), most)


def _panels(numbers: pd.DataFrame, rows: int, *labels: str, **options: Any) -> tuple[Any, Any, list[pd.DataFrame]]:
    """A column of panels for each split, and each split's numbers."""
    splits = [split for split in plots.SPLITS if split in set(numbers["split"])]
    figure, axes = plots.panels(rows, [plots.SPLITS[split] for split in splits], *labels, **options)
    return figure, axes, [numbers[numbers["split"] == split] for split in splits]
