"""Draw the figures of `attention.jsonl`: where the model attends, by segment and by layer, and the knockout."""

import pandas as pd

from data_builders.wording import SEGMENTS
from hf_taskdesc.pages import tables
from hf_taskdesc.pages.keys import level_axis, level_name
from hf_taskdesc.pages.plots import lines
from hf_taskdesc.pages.sections import Chart, Section, count
from hf_taskdesc.results.rows import at_most_shots, levels_in, without_task_prediction

_VIEWS = {"": "By segment", "without_first_": "Without position 0", "per_token_": "Per token"}
_COLUMNS = {
    **{name: f"On the {name}" for name in SEGMENTS},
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


def attention_sentence(rows: pd.DataFrame) -> str:
    """Say how much of the attention the description gets. `rows` are from `attention_of`."""
    levels, means = levels_in(rows), rows.groupby("condition")[["description", "uniform_description"]].mean()
    share, uniform = means.loc[levels[-1]]
    sentence = (
        f"At {level_name(levels[-1])}, the description gets {share:.2f} of the attention, where uniform attention "
        f"would give it {uniform:.2f}."
    )
    if len(levels) > 1:
        sentence += f" At {level_name(levels[0])} it gets {means.loc[levels[0], 'description']:.2f}."
    return sentence


def attention_section(study: str, rows: pd.DataFrame) -> Section:
    """Return the report's section on attention and the knockout."""
    caption = f"Attention and knockout with {count(rows['shots'].max(), 'example')}"
    table = tables.means("attention_and_knockout", caption, rows, ["condition"], _COLUMNS)
    return Section(
        f"Attention: {study}", [attention_sentence(rows)], [_shares(rows), _by_layer(rows), _knockout(rows)], [table]
    )


def _shares(rows: pd.DataFrame) -> Chart:
    parts = []
    for view, title in _VIEWS.items():
        for name in SEGMENTS:
            uniform = {"": rows[f"uniform_{name}"], "per_token_": 1 / rows.filter(regex="^tokens_").sum(axis=1)}
            share = rows[view + name].astype(float)
            parts.append(rows.assign(view=title, segment=name, share=share, uniform=uniform.get(view, float("nan"))))
    shares = pd.concat(parts).assign(references="uniform")
    caption = "Attention from the position that predicts the answer, averaged over layers and heads."
    return lines("attention", caption, shares, level_axis(rows), "segment", y="share", panels="view")


def _by_layer(rows: pd.DataFrame) -> Chart:
    layers = rows.explode([f"by_layer_{name}" for name in SEGMENTS])
    layers = layers.assign(layer=layers.groupby(level=0).cumcount() + 1, references="uniform")
    shares = pd.concat(
        layers.assign(segment=name, share=layers[f"by_layer_{name}"].astype(float), uniform=layers[f"uniform_{name}"])
        for name in SEGMENTS
    )
    caption = "The same attention, layer by layer."
    chart = lines("attention_by_layer", caption, shares, "layer", "condition", y="share", panels="segment")
    for axis in chart.figure.axes:
        axis.set_ylim(0, 1)
    return chart


def _knockout(rows: pd.DataFrame) -> Chart:
    scores = pd.concat(
        rows.assign(split=split, description=state, accuracy=rows.get(key + suffix, float("nan")))
        for split, suffix in (("test", ""), ("test_seen", "_seen"))
        for state, key in (("intact", "accuracy"), ("knocked out", "knockout_accuracy"))
    )
    caption = "Knockout: accuracy when the examples and the query cannot attend to the description."
    return lines("knockout", caption, scores.dropna(subset="accuracy"), level_axis(rows), "description")
