"""Measure a description's information in real language: the nats that it adds to the right answer's log-probability.

It is measured with no examples, against having no description, and puts named levels on the paper's x axis.
"""

import pandas as pd
from matplotlib.axes import Axes

from data_builders.family import WRONG
from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.pages import plots
from hf_taskdesc.pages.sections import Chart, Section, Table, count, filled_columns
from hf_taskdesc.run.report.level_axis import in_order
from hf_taskdesc.run.report.levels import shot_counts
from hf_taskdesc.run.report.rows import without_task_prediction
from hf_taskdesc.statistics.intervals import ALPHA, Estimate
from hf_taskdesc.statistics.paired import paired_difference, paired_values

_LABEL_ROWS = 3  # levels of nearly the same information would write over each other


def information_of(rows: pd.DataFrame, untuned: pd.DataFrame) -> Section:
    """Return a section on the nats that each level adds, for one split's rows, pooled over tasks.

    `untuned` are any rows of the same model before training. They give every level's model the same axis, so the nats
    are measured on them where possible.
    """
    rows = without_task_prediction(rows)
    levels = in_order(rows)
    if BASELINE not in levels or len(levels) < 2:
        return Section("")
    is_tuned = rows["train_shots"].notna().any()
    before = _nats_added(untuned[untuned["seed"].isin(rows["seed"])], levels) if is_tuned else None
    nats = before or _nats_added(rows, levels)
    if not nats:
        return Section("", _hint(rows))

    judge = "the model before training" if before else "the trained models" if is_tuned else "this model"
    amounts = ", ".join(f"'{level}' {estimate.bracketed(2)}" for level, estimate in nats.items())
    sentence = f"With no examples, the nats that a description adds to the right answer, for {judge}: {amounts}."
    lines = [{"Description": level, "Nats added": estimate.bracketed(2)} for level, estimate in nats.items()]
    table = Table(
        "information", f"Information for {judge}, with uncorrected 95% intervals over queries", filled_columns(lines)
    )
    places = {BASELINE: 0.0} | {level: estimate.value for level, estimate in nats.items()}
    return Section("", [sentence], [_against_information(rows, places, judge)], [table])


def _nats_added(rows: pd.DataFrame, levels: list[str]) -> dict[str, Estimate] | None:
    """Return the nats that each level adds, or None unless every level has them."""
    alone = rows[rows["shots"] == 0]
    none, found = alone[alone["condition"] == BASELINE], {}
    for level in levels:
        if level != BASELINE:
            pairs = paired_values(alone[alone["condition"] == level], none, "answer_logprobs")
            if not pairs:
                return None
            found[level] = paired_difference(pairs, None, ALPHA)
    return found


def _hint(rows: pd.DataFrame) -> list[str]:
    """Suggest adding 0 to `eval_shots`, but only where that would work: an endpoint gives no log-probabilities."""
    if rows["shots"].min() == 0 or rows["answer_logprob"].isna().any():
        return []
    return ["To draw accuracy against the information in each description, add 0 to eval_shots."]


def _against_information(rows: pd.DataFrame, places: dict[str, float], judge: str) -> Chart:
    """Draw the paper's Figure 1. A wrong description is no step from none to full, so no line passes through it."""
    numbers = plots.over_seeds(rows, ["shots", "condition"])
    numbers.insert(2, "nats_added", numbers["condition"].map(places))
    figure, axes = plots.panels(1, [""], plots.NATS_ADDED)
    axis, shots = axes[0, 0], shot_counts(rows)
    for number, colour in zip(shots, plots.ordered_colours(len(shots)), strict=True):
        points = numbers[numbers["shots"] == number]
        true, wrong = points[points["condition"] != WRONG], points[points["condition"] == WRONG]
        plots.line(axis, true, "nats_added", color=colour, label=count(number, "example"))
        axis.plot(wrong["nats_added"], wrong["accuracy"], "x", color=colour, markersize=6)
    plots.references(axis, numbers[numbers["shots"] == shots[-1]], "nats_added")
    _name_levels(axis, places)
    plots.legend(figure)
    caption = f"Accuracy against information, as in the paper's Figure 1. The nats are measured on {judge}."
    if WRONG in places:
        caption += " Crosses are the wrong description."
    return Chart("accuracy_by_information", caption, figure, numbers.sort_values(["shots", "nats_added"]))


def _name_levels(axis: Axes, places: dict[str, float]) -> None:
    for index, level in enumerate(sorted(places, key=places.__getitem__)):
        axis.axvline(places[level], color="0.6", linewidth=0.6, zorder=0)
        axis.annotate(
            plots.shortened(level, 16),
            (places[level], 1),
            (0, 3 + 10 * (index % _LABEL_ROWS)),
            xycoords=axis.get_xaxis_transform(),
            textcoords="offset points",
            ha="center",
            size=8,
        )
