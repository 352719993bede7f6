"""Accuracy against the information in the description and against the examples, for seen and unseen tasks.

A function returns None when the results do not vary what its figure shows.
"""

import pandas as pd
from matplotlib.axes import Axes

from hf_taskdesc.reporting import plots
from hf_taskdesc.reporting.level_axis import in_order, level_label, level_name
from hf_taskdesc.reporting.plots import NATS, SHOTS, SPLITS
from hf_taskdesc.reporting.sections import Chart, count

LEVEL = ["condition", "info_nats"]


def against_information(rows: pd.DataFrame) -> Chart | None:
    """A line for each shot count."""
    if rows["condition"].nunique() < 2:
        return None
    numbers = plots.over_seeds(rows, ["split", "shots", *LEVEL]).sort_values(["split", "shots", "info_nats"])
    shots = shot_counts(rows)
    figure, axes, splits = plots.split_panels(SPLITS, numbers, 1, NATS)
    for axis, part in zip(axes[0], splits, strict=True):
        _line_per_shot_count(axis, part, shots, "accuracy")
        plots.references(axis, part[part["shots"] == shots[-1]], "info_nats")
    plots.legend(figure, _seeds_shown(numbers))
    caption = (
        "Accuracy against the information in the description, where 0 nats says nothing. Seen tasks are those of the "
        f"training split, and unseen ones the rest. The thin reference lines have {count(shots[-1], 'example')}."
    )
    return Chart("accuracy_by_information", caption, figure, numbers)


def _seeds_shown(numbers: pd.DataFrame) -> str:
    fewest, most = numbers["seeds"].min(), numbers["seeds"].max()
    if most == 1:
        return "One seed"
    return f"Mean of {most} seeds" if fewest == most else f"Mean of {fewest} to {most} seeds"


def against_shots(rows: pd.DataFrame) -> Chart | None:
    """A line for each level."""
    if rows["shots"].nunique() < 2:
        return None
    numbers = plots.over_seeds(rows, ["split", *LEVEL, "shots"])
    levels = plots.spaced(in_order(rows), 6)
    figure, axes, splits = plots.split_panels(SPLITS, numbers, 1, SHOTS)
    for axis, part in zip(axes[0], splits, strict=True):
        for level, colour in zip(levels, plots.ordered_colours(len(levels)), strict=True):
            plots.line(axis, part[part["condition"] == level], "shots", color=colour, label=level_label(level))
            plots.references(axis, part[part["condition"] == level], "shots", colour)
    plots.legend(figure)
    caption = "Accuracy against the number of examples. Each level's references have its colour."
    return Chart("accuracy_by_examples", caption, figure, numbers)


def _gains(rows: pd.DataFrame) -> pd.DataFrame:
    """Accuracy with task prediction minus accuracy without, for each seed that has both."""
    keys = ["split", "shots", *LEVEL, "seed"]
    on, off = (rows[rows["task_prediction"] == flag].groupby(keys)["accuracy"].mean() for flag in (True, False))
    return (on - off).dropna().rename("gain").reset_index()


def gain_against_information(rows: pd.DataFrame) -> Chart | None:
    """What task prediction adds at each level."""
    gains = _gains(rows)
    if gains.empty:
        return None
    numbers = plots.over_seeds(gains, ["split", "shots", *LEVEL], "gain")
    shots = shot_counts(gains)
    figure, axes, splits = plots.split_panels(SPLITS, numbers, 1, NATS, "Gain in query accuracy", shares=False)
    for axis, part in zip(axes[0], splits, strict=True):
        axis.axhline(0, color="black", linewidth=0.8)
        _line_per_shot_count(axis, part, shots, "gain")
    plots.legend(figure)
    return Chart("task_prediction_gain", "Accuracy with task prediction minus accuracy without.", figure, numbers)


def with_and_without_task_prediction(rows: pd.DataFrame) -> Chart | None:
    """Against the examples, with a row of panels for each of a few levels."""
    if rows["task_prediction"].nunique() < 2:
        return None
    numbers = plots.over_seeds(rows, ["split", *LEVEL, "task_prediction", "shots"])
    levels = plots.spaced(in_order(rows[rows["task_prediction"]]), 3)
    figure, axes, splits = plots.split_panels(SPLITS, numbers, len(levels), SHOTS)
    for row, level in zip(axes, levels, strict=True):
        row[0].set_ylabel(f"Query accuracy, {level_name(level)}")
        for axis, part in zip(row, splits, strict=True):
            cell = part[part["condition"] == level]
            for flag, label in enumerate(("without task prediction", "with task prediction")):
                plots.line(
                    axis, cell[cell["task_prediction"] == bool(flag)], "shots", color=plots.colour(flag), label=label
                )
            plots.references(axis, cell.drop_duplicates("shots"), "shots")
    plots.legend(figure)
    return Chart("task_prediction", "Accuracy with and without task prediction.", figure, numbers)


def answer_and_task(rows: pd.DataFrame) -> Chart | None:
    """For a model that was asked to name the task too."""
    rows = rows[rows["split"] == "test"].dropna(subset="accuracy_task")
    if rows.empty:
        return None
    measures = {"accuracy": "The answer", "accuracy_task": "The task"}
    parts = [plots.over_seeds(rows, ["shots", *LEVEL], measure) for measure in measures]
    shots = shot_counts(rows)
    figure, axes = plots.panels(1, list(measures.values()), NATS, "Accuracy")
    for axis, part, measure in zip(axes[0], parts, measures, strict=True):
        _line_per_shot_count(axis, part, shots, measure)
    plots.references(axes[0, 0], parts[0][parts[0]["shots"] == shots[-1]], "info_nats")
    plots.legend(figure)
    numbers = parts[0].assign(accuracy_task=parts[1]["accuracy_task"])
    return Chart("answer_and_task", "How often the model gives the answer, and names the task.", figure, numbers)


def shot_counts(rows: pd.DataFrame) -> list[int]:
    """Of many, those at the paper's spacing (0, 1, 3, 7, …), since curves crowd together as examples are added."""
    shots = sorted(set(rows["shots"]))
    doubling = [number for number in shots if (number + 1).bit_count() == 1 or number == shots[-1]]
    return plots.spaced(doubling if len(shots) > 6 and len(doubling) > 3 else shots, 6)


def _line_per_shot_count(axis: Axes, numbers: pd.DataFrame, shots: list[int], value: str) -> None:
    for number, colour in zip(shots, plots.ordered_colours(len(shots)), strict=True):
        label = count(number, "example")
        plots.line(axis, numbers[numbers["shots"] == number], "info_nats", value, color=colour, label=label)
