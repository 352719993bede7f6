"""Figures that tell explanations of the dip apart: other levels at test time, controls, and kinds of test task."""

import pandas as pd

from data_builders.synthetic.tasks import OPERATOR_NAMES
from hf_taskdesc.reporting import plots
from hf_taskdesc.reporting.page import Chart
from hf_taskdesc.reporting.synthetic_figures import NATS


def charts(own: pd.DataFrame, probes: pd.DataFrame) -> list[Chart | None]:
    """`own` are the rows of the runs' own descriptions. Everything is drawn at the most examples."""
    rows = pd.concat([own, probes[probes["run_id"].isin(own["run_id"])]])
    rows = rows[rows["shots"] == rows["shots"].max()].assign(probe=lambda table: table["probe"].fillna("own"))
    return [_matrix(rows[rows["probe"].isin(["own", "other_level"])]), _controls(rows), _by_task(rows)]


def _matrix(rows: pd.DataFrame) -> Chart | None:
    others = rows[rows["probe"] == "other_level"]
    if others["train_info_nats"].isna().all():
        return None
    # A level that only its own model was scored at would be a column with one cell.
    if others["train_info_nats"].nunique() > 1:
        rows = rows[rows["info_nats"].isin(others["info_nats"])]
    numbers = plots.over_seeds(rows, ["split", "train_info_nats", "info_nats"])
    splits = [split for split in plots.SPLITS if split in set(numbers["split"])]
    figure, axes = plots.panels(
        1, [plots.SPLITS[s] for s in splits], "At test (nats)", "In training (nats)", shares=False
    )
    figure.set_figheight(max(2.4, 1.2 + 0.27 * numbers["train_info_nats"].nunique()))
    for axis, split in zip(axes[0], splits, strict=True):
        table = numbers[numbers["split"] == split].pivot(
            index="train_info_nats", columns="info_nats", values="accuracy"
        )
        image = axis.imshow(table, vmin=0, vmax=1, cmap="cividis", aspect="auto")
        axis.set_xticks(range(table.shape[1]), [f"{nats:.2f}" for nats in table.columns])
        axis.set_yticks(range(table.shape[0]), [f"{nats:.2f}" for nats in table.index])
        axis.grid(False)
        for (y, x), value in (
            table.set_axis(range(table.shape[1]), axis=1).reset_index(drop=True).stack().dropna().items()
        ):
            axis.text(x, y, f"{value:.2f}", ha="center", va="center", size=8, color="black" if value > 0.5 else "white")
    figure.colorbar(image, ax=axes[0], label="Query accuracy")
    caption = (
        "Training level × test level. A row that is low throughout never learned to use examples. One that is low "
        "only in some columns is misled at test time."
    )
    return Chart("matrix", caption, figure, numbers)


def _controls(rows: pd.DataFrame) -> Chart | None:
    rows = rows[rows["probe"] != "other_level"]
    if rows["probe"].nunique() < 2:
        return None
    numbers = plots.over_seeds(rows, ["split", "probe", "info_nats"])
    splits = [split for split in plots.SPLITS if split in set(numbers["split"])]
    figure, axes = plots.panels(1, [plots.SPLITS[split] for split in splits], NATS)
    for axis, split in zip(axes[0], splits, strict=True):
        for index, probe in enumerate(sorted(set(rows["probe"]), key=lambda name: (name != "own", name))):
            label = "as in training" if probe == "own" else probe.replace("_", " ")
            part = numbers[(numbers["split"] == split) & (numbers["probe"] == probe)]
            plots.line(axis, part, "info_nats", color=plots.colour(index), label=label)
    plots.legend(figure, "At test")
    return Chart("controls", "The same models and queries, with a part of the prompt spoilt.", figure, numbers)


def _by_task(rows: pd.DataFrame) -> Chart | None:
    rows = rows[(rows["probe"] == "own") & (rows["split"] == "test") & rows["train_shots"].notna()]
    if rows["condition"].nunique() < 2 or rows["accuracy_plus"].isna().all():
        return None
    kinds = {"Unseen tasks, by operator": [*OPERATOR_NAMES.values()], "Unseen tasks, by leakage": ["leaked", "clean"]}
    figure, axes = plots.panels(1, list(kinds), NATS)
    numbers: list[pd.DataFrame] = []
    for axis, names in zip(axes[0], kinds.values(), strict=True):
        for name in names:
            colour = plots.colour(len(numbers))
            part = rows[["info_nats"]].assign(
                accuracy=rows[f"accuracy_{name}"], memoriser=rows.get(f"memoriser_{name}")
            )
            numbers.append(plots.over_seeds(part.astype(float), ["info_nats"]).assign(tasks=name))
            plots.line(axis, numbers[-1], "info_nats", color=colour, label=name)
            plots.references(axis, numbers[-1], "info_nats", colour)
    plots.legend(figure)
    caption = "Accuracy by kind of task. A leaked task computes the same function as some training task."
    return Chart("by_task", caption, figure, pd.concat(numbers))
