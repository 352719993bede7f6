"""Draw the figures of `curves.jsonl`. They are for display: nothing stops or selects on them."""

import pandas as pd

from hf_taskdesc.pages import plots
from hf_taskdesc.pages.sections import Chart, count
from hf_taskdesc.run.report.axes import ACCURACY, title_of
from hf_taskdesc.run.report.level_axis import in_order, level_label
from hf_taskdesc.run.report.rows import MIX, is_of_mix, without_task_prediction

_STEPS = "Training step"
_LOSSES = {"answer_loss": "Answers", "task_loss": "Task label"}
_MOST_LEVELS = 6


def training_charts(rows: pd.DataFrame, curves: pd.DataFrame, metric: str = ACCURACY) -> list[Chart]:
    """Draw the loss and the test metric during the training of these results' models, as far as they were logged."""
    if curves.empty:
        return []
    trained = rows[rows["probe"].isna() & rows["train_shots"].notna()]
    is_logged = metric in curves and curves[metric][curves["split"] != "train"].notna().any()
    charts = [
        _losses(trained, curves),
        _on_tests(without_task_prediction(trained), curves, metric if is_logged else ACCURACY),
    ]
    return [chart for chart in charts if chart]


def _losses(rows: pd.DataFrame, curves: pd.DataFrame) -> Chart | None:
    rows = rows[rows["train_shots"] == rows["train_shots"].max()].drop_duplicates("run_id")
    logged = curves[curves["split"] == "train"].reindex(columns=["run_id", "step", *_LOSSES])
    points = rows[["run_id", "condition", "task_prediction"]].merge(logged, on="run_id")
    losses = [key for key in _LOSSES if points[key].notna().any()]
    if not losses:
        return None
    levels, is_swept = plots.spaced(in_order(rows), _MOST_LEVELS), points["task_prediction"].nunique() > 1
    figure, axes = plots.panels(1, [_LOSSES[key] for key in losses], _STEPS, "Loss", shares=False, sharey=False)
    numbers = []
    for axis, key in zip(axes[0], losses, strict=True):
        values = points.assign(loss=points[key]).dropna(subset="loss")
        table = plots.over_seeds(values, ["condition", "task_prediction", "step"], "loss")
        for level, colour in zip(levels, plots.ordered_colours(len(levels)), strict=True):
            for has_label, curve in table[table["condition"] == level].groupby("task_prediction"):
                is_dashed = is_swept and has_label
                name = MIX if is_of_mix(rows).all() else level_label(level)
                label = f"{name}, task prediction" if is_dashed else name
                plots.line(axis, curve, "step", "loss", color=colour, label=label, linestyle="--" if is_dashed else "-")
        numbers.append(table.assign(of=key))
    plots.legend(figure, "Description")
    return Chart("training_loss", "The training loss, in nats a token.", figure, pd.concat(numbers))


def _on_tests(rows: pd.DataFrame, curves: pd.DataFrame, metric: str) -> Chart | None:
    curves = curves[curves["split"] != "train"].reindex(columns=["run_id", "split", "step", metric, "token_accuracy"])
    measure, is_accuracy = title_of(metric), metric == ACCURACY
    # Sharded training has token accuracy alone. One figure shows one measure.
    if is_accuracy and curves[[ACCURACY, "token_accuracy"]].isna().any(axis=None):
        curves, measure = curves.assign(accuracy=curves["token_accuracy"].fillna(curves[ACCURACY])), "Token accuracy"
    elif is_accuracy:
        measure = "Query accuracy"
    final = rows[rows["shots"] == rows["train_shots"]].drop(columns=[metric, "ci_low", "ci_high"])
    points = (final if is_accuracy else final.assign(references="")).merge(curves, on=["run_id", "split"])
    if points.empty:
        return None
    level = ["condition", "info_nats"] if points["info_nats"].notna().all() else ["condition"]
    numbers = plots.over_seeds(points, ["split", "shots", *level, "step"], metric)
    levels, shots = plots.spaced(in_order(points), _MOST_LEVELS), plots.spaced(sorted(set(points["shots"])), 3)
    figure, axes, splits = plots.split_panels(plots.split_titles(rows), numbers, len(shots), _STEPS, shares=is_accuracy)
    for row, number in zip(axes, shots, strict=True):
        row[0].set_ylabel(f"{measure}, {count(number, 'example')}")
        for axis, part in zip(row, splits, strict=True):
            for name, colour in zip(levels, plots.ordered_colours(len(levels)), strict=True):
                curve = part[(part["condition"] == name) & (part["shots"] == number)]
                plots.line(axis, curve, "step", metric, color=colour, label=level_label(name))
                plots.references(axis, curve, "step", colour)
    plots.legend(figure)
    caption = "Learning curves. They are for display: nothing stops or selects on them."
    return Chart("learning_curves", caption, figure, numbers)
