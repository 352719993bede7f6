"""Draw the figures of `attention.jsonl`: where the model attends, by segment and by layer, and the knockout."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from data_builders.wording import SEGMENTS
from hf_taskdesc.pages import plots
from hf_taskdesc.pages.sections import Chart, Section, Table, count, filled_columns, mean_and_spread
from hf_taskdesc.run.report import level_axis
from hf_taskdesc.run.report.findings import describe
from hf_taskdesc.run.report.level_axis import level_label, level_name
from hf_taskdesc.run.report.rows import at_most_shots, without_task_prediction
from hf_taskdesc.statistics.intervals import mean_of

_COLUMNS = {
    **{name: name.capitalize() for name in SEGMENTS},
    "uniform_description": "Description, if uniform",
    "without_first_description": "Description, without position 0",
    "opening": "Opening, of all attention",
    "accuracy": "Test accuracy",
    "knockout_accuracy": "Test, knocked out",
    "accuracy_seen": "Seen accuracy",
    "knockout_accuracy_seen": "Seen, knocked out",
}


def attention_of(results: pd.DataFrame, attention: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of `attention.jsonl` for these results, without task prediction and with the most examples."""
    if attention.empty:
        return attention
    measured = without_task_prediction(results[results["probe"].isna()]).drop_duplicates("run_id")
    return at_most_shots(attention.merge(measured[["run_id", "level_rank"]], on="run_id"))


def attention_section(title: str, rows: pd.DataFrame) -> Section:
    """Return the report's section on attention and the knockout. `rows` are from `attention_of`."""
    rows = level_axis.with_positions(rows)
    lines = [
        {"Description given": level_name(condition)}
        | {label: mean_and_spread(level[key]) for key, label in _COLUMNS.items() if key in level and rows[key].any()}
        for (_, condition), level in rows.groupby(["x", "condition"])
    ]
    caption = f"Attention and knockout with {count(rows['shots'].max(), 'example')}"
    charts = [_shares(rows), _by_layer(rows), _knockout(rows)]
    return Section(
        f"Attention: {title}",
        _sentences(rows),
        charts,
        [Table("attention_and_knockout", caption, filled_columns(lines))],
    )


def _sentences(rows: pd.DataFrame) -> list[str]:
    first, last = (rows[rows["x"] == end] for end in (rows["x"].min(), rows["x"].max()))
    names = [level_name(part["condition"].iloc[0]) for part in (first, last)]
    sentence = (
        f"At {names[1]}, the description gets {last['description'].mean():.2f} of the attention, where uniform "
        f"attention would give it {last['uniform_description'].mean():.2f}."
    )
    if rows["x"].nunique() > 1:
        sentence += f" At {names[0]} it gets {first['description'].mean():.2f}"
        change = (last.groupby("seed")["description"].mean() - first.groupby("seed")["description"].mean()).dropna()
        spread = len(change) > 1 and describe(mean_of(change.to_numpy()), len(change))
        sentence += f" ({spread})." if spread else "."
    return [sentence]


def _panels(rows: pd.DataFrame, titles: list[str], ylabel: str, **options: bool) -> tuple[Figure, np.ndarray]:
    figure, axes = plots.panels(1, titles, level_axis.axis_title(rows), ylabel, **options)
    level_axis.name_ticks(axes[0, 0], rows)
    return figure, axes[0]


def _shares(rows: pd.DataFrame) -> Chart:
    views = {"": "By segment", "without_first_": "Without position 0", "per_token_": "Per token"}
    figure, axes = _panels(rows, list(views.values()), "Share of attention", shares=False, sharey=False)
    numbers = []
    for axis, view in zip(axes, views, strict=True):
        for index, name in enumerate(SEGMENTS):
            part = plots.over_seeds(rows.assign(share=rows[view + name].astype(float)), ["x", "condition"], "share")
            plots.line(axis, part, "x", "share", color=plots.colour(index), label=name)
            uniform = 1 / rows.filter(regex="^tokens_").sum(axis=1) if view == "per_token_" else rows[f"uniform_{name}"]
            if view != "without_first_":
                part["uniform"] = uniform.groupby([rows["x"], rows["condition"]]).mean().to_numpy()
                plots.references(axis, part.assign(references="uniform"), "x", "black" if view else plots.colour(index))
            numbers.append(part.assign(view=views[view], segment=name))
        axis.set_ylim(0, None if view == "per_token_" else 1)
    plots.legend(figure)
    caption = "Attention from the position that predicts the answer, averaged over layers and heads."
    return Chart("attention", caption, figure, pd.concat(numbers))


def _by_layer(rows: pd.DataFrame) -> Chart:
    layers = rows.explode([f"by_layer_{name}" for name in SEGMENTS])
    layers["layer"] = layers.groupby(level=0).cumcount() + 1
    levels = plots.spaced(level_axis.in_order(rows), 6)
    figure, axes = plots.panels(1, [name.capitalize() for name in SEGMENTS], "Layer", "Share of attention")
    numbers = []
    for axis, name in zip(axes[0], SEGMENTS, strict=True):
        values = layers.assign(
            share=layers[f"by_layer_{name}"].astype(float), uniform=layers[f"uniform_{name}"], references="uniform"
        )
        numbers.append(part := plots.over_seeds(values, ["condition", "layer"], "share").assign(segment=name))
        for level, colour in zip(levels, plots.ordered_colours(len(levels)), strict=True):
            plots.line(axis, part[part["condition"] == level], "layer", "share", color=colour, label=level_label(level))
            plots.references(axis, part[part["condition"] == level], "layer", colour)
    plots.legend(figure)
    return Chart("attention_by_layer", "The same attention, layer by layer.", figure, pd.concat(numbers))


def _knockout(rows: pd.DataFrame) -> Chart:
    splits = [split for split in plots.SPLITS if "accuracy" + split.removeprefix("test") in rows.dropna(axis=1)]
    titles = plots.split_titles(rows.drop(columns="split").merge(pd.Series(splits, name="split"), how="cross"))
    figure, axes = _panels(rows, list(titles.values()), "Query accuracy")
    numbers = []
    for axis, split in zip(axes, splits, strict=True):
        for index, (key, label) in enumerate({"accuracy": "intact", "knockout_accuracy": "knocked out"}.items()):
            values = rows.assign(accuracy=rows[key + split.removeprefix("test")])
            numbers.append(plots.over_seeds(values, ["x", "condition"]).assign(split=split, description=label))
            plots.line(axis, numbers[-1], "x", color=plots.colour(index), label=label)
    plots.legend(figure, "Description")
    caption = "Knockout: accuracy when the examples and the query cannot attend to the description."
    return Chart("knockout", caption, figure, pd.concat(numbers))
