"""Draw the figures that tell explanations of a result apart: other levels at test time, and controls."""

import pandas as pd

from hf_taskdesc.pages import plots
from hf_taskdesc.pages.sections import Chart
from hf_taskdesc.run.report import level_axis
from hf_taskdesc.run.report.rows import at_most_shots, without_task_prediction
from hf_taskdesc.settings.families import OTHER_LEVEL

_OWN = "own"


def probe_charts(rows: pd.DataFrame) -> list[Chart]:
    """Draw the probes' figures at the most examples. `rows` are runs' results and their probes', pooled over tasks."""
    rows = at_most_shots(without_task_prediction(rows))
    rows = rows.assign(probe=rows["probe"].astype(object).fillna(_OWN))
    charts = [_matrix(rows[rows["probe"].isin([_OWN, OTHER_LEVEL])]), _controls(rows[rows["probe"] != OTHER_LEVEL])]
    return [chart for chart in charts if chart]


def _matrix(rows: pd.DataFrame) -> Chart | None:
    has_nats = level_axis.has_nats(rows)
    trained, tested = ("train_info_nats", "info_nats") if has_nats else ("train_condition", "condition")
    others = rows[rows["probe"] == OTHER_LEVEL]
    if others[trained].isna().all():
        return None
    order = level_axis.in_order(rows)
    # A level that only its own model was scored at would be a column with one cell.
    if others[trained].nunique() > 1:
        rows = rows[rows[tested].isin(others[tested])]
    numbers = plots.over_seeds(rows, ["split", trained, tested])

    def label(level: str | float) -> str:
        return f"{level:.2f}" if has_nats else str(level)

    across, down = ("At test (nats)", "In training (nats)") if has_nats else ("At test", "In training")
    figure, axes, splits = plots.split_panels(plots.split_titles(rows), numbers, 1, across, down, shares=False)
    tables = [part.pivot(index=trained, columns=tested, values="accuracy") for part in splits]
    if not has_nats:
        tables = [
            table.sort_index(key=lambda names: names.map(lambda name: [*order, name].index(name))) for table in tables
        ]
        tables = [table[[name for name in order if name in table]] for table in tables]
    plots.heat_maps(figure, axes[0], [table.rename(index=label, columns=label) for table in tables], "Query accuracy")
    caption = (
        "Training level × test level. A row that is low throughout never learned to use examples. One that is low "
        "only in some columns is misled at test time."
    )
    return Chart("matrix", caption, figure, numbers)


def _controls(rows: pd.DataFrame) -> Chart | None:
    if rows["probe"].nunique() < 2:
        return None
    rows = level_axis.with_positions(rows)
    level = "info_nats" if level_axis.has_nats(rows) else "condition"
    numbers = plots.over_seeds(rows, ["split", "probe", level, "x"])
    figure, axes, splits = plots.split_panels(plots.split_titles(rows), numbers, 1, level_axis.axis_title(rows))
    probes = [_OWN, *sorted(set(rows["probe"]) - {_OWN})]
    for axis, part in zip(axes[0], splits, strict=True):
        for index, probe in enumerate(probes):
            label = "as in training" if probe == _OWN else probe.replace("_", " ")
            plots.line(axis, part[part["probe"] == probe], "x", color=plots.colour(index), label=label)
    level_axis.name_ticks(axes[0, 0], rows)
    plots.legend(figure, "At test")
    caption = "The same models and queries, with a part of the prompt spoilt."
    return Chart("controls", caption, figure, numbers.drop(columns="x"))
