"""Write a report's sections and figures on levels whose information is known.

A function that draws returns None when the results do not vary what its figure shows.
"""

import pandas as pd
from matplotlib.axes import Axes

from hf_taskdesc.pages import plots
from hf_taskdesc.pages.plots import NATS, SHOTS, SPLITS
from hf_taskdesc.pages.sections import (
    Chart,
    Section,
    Table,
    count,
    filled_columns,
    logprob_cell,
    mean_and_spread,
    spread_note,
)
from hf_taskdesc.run.report import dip, findings
from hf_taskdesc.run.report.level_axis import in_order, level_label, level_name
from hf_taskdesc.run.report.rows import at_most_shots, without_task_prediction

LEVEL = ["condition", "info_nats"]


def opening_section(rows: pd.DataFrame) -> Section | None:
    """Return the answer in a sentence with the curve that it rests on, or None. `rows` are as for `level_section`."""
    plain = without_task_prediction(rows)
    # An unfinished sweep may lack some level of a seed, and one sentence cannot say which seeds each figure is from.
    complete = plain[plain.groupby("seed")["condition"].transform("nunique") == plain["condition"].nunique()]
    answer = None if complete.empty else dip.answer(complete)
    if not (answer and (curve := against_information(plain))):
        return None
    caveats = []
    if len(seeds := complete["seed"].unique()) == 1:
        caveats.append(
            f"This rests on seed {seeds[0]} alone, and other seeds can give another answer. To add some, run "
            "taskdesc sweep with --seeds 0 1 2 3 4."
        )
    if len(plain) < len(rows):
        caveats.append("These are the runs without task prediction.")
    return Section("The answer", caveats, [curve], answer=answer)


def level_section(title: str, rows: pd.DataFrame, with_curve: bool = True) -> Section:
    """Return the findings, figures and tables for one group of results.

    `rows` are pooled over tasks, and differ only in level, number of examples, task prediction and seed.
    """
    plain = without_task_prediction(rows)
    sentences = [
        *findings.chance(rows),
        *dip.sentences(plain),
        *findings.task_prediction(rows[rows["split"] == "test"], plots.SPLITS["test"]),
        *findings.unparsed(rows),
        *findings.method(rows),
    ]
    if len(plain) < len(rows):
        sentences.append("The findings on the dip, and all figures that do not name task prediction, are without it.")
    charts = [
        answer_and_task(plain[plain["train_shots"].isna()]),
        against_information(plain) if with_curve else None,
        against_shots(plain),
        gain_against_information(rows),
        with_and_without_task_prediction(rows),
    ]
    tables = [_by_level(plain), *_level_by_shots(plain), *dip.differences(plain), _every_result(rows)]
    return Section(title, sentences, [chart for chart in charts if chart], tables)


def _by_level(rows: pd.DataFrame) -> Table:
    lines = []
    for (nats, condition), level in at_most_shots(rows).groupby(["info_nats", "condition"]):
        seen, unseen = level[level["split"] == "test_seen"], level[level["split"] == "test"]
        line = {"Level": level_name(condition)}
        if line["Level"] == condition:
            line["Nats"] = f"{nats:.3f}"
        line |= {"Seen": mean_and_spread(seen["accuracy"]), "Unseen": mean_and_spread(unseen["accuracy"])}
        line["Log-probability, unseen"] = logprob_cell(unseen["answer_logprob"])
        if rows["n_unparsed"].any():
            line["Unparsed"] = mean_and_spread(unseen["n_unparsed"] / unseen["n"])
        line["Example Analyzing Rate"] = mean_and_spread(unseen["example_analyzing_rate"])
        lines.append(
            line | {f"{title}, unseen": mean_and_spread(unseen[key]) for key, title in _references(rows).items()}
        )
    caption = f"Accuracy with {count(rows['shots'].max(), 'example')}{spread_note(rows)}"
    return Table("accuracy_by_level", caption, filled_columns(lines))


def _level_by_shots(rows: pd.DataFrame) -> list[Table]:
    rows = rows[rows["split"] == "test"]
    if rows["shots"].nunique() < 2:
        return []
    lines = [
        {"Level": level_name(condition)}
        | {count(shots, "example"): mean_and_spread(cell["accuracy"]) for shots, cell in level.groupby("shots")}
        for (_, condition), level in rows.groupby(["info_nats", "condition"])
    ]
    return [Table("level_by_examples", "Unseen accuracy by level and examples", filled_columns(lines))]


def _every_result(rows: pd.DataFrame) -> Table:
    shown = {"accuracy": "Accuracy", **_references(rows)}
    shown["accuracy_task"] = "Task named"
    keys = ["split", "info_nats", "condition", "shots", "task_prediction"]
    lines = [
        {"Split": split, "Level": level_name(condition), "Examples": shots}
        | {"Task prediction": "yes" if has_label else "no", "Seeds": cell["seed"].nunique()}
        | {title: mean_and_spread(cell[key]) for key, title in shown.items()}
        | {"Log-probability": logprob_cell(cell["answer_logprob"])}
        for (split, _, condition, shots, has_label), cell in rows.groupby(keys)
    ]
    return Table("every_cell", "Every result", filled_columns(lines), folded=True)


def _references(rows: pd.DataFrame) -> dict[str, str]:
    """Map each reference's column to its title in a table."""
    labels = {name: plots.reference_label(name) for name in plots.reference_names(rows)}
    return {name: label[0].upper() + label[1:] for name, label in labels.items()}


def against_information(rows: pd.DataFrame) -> Chart | None:
    """Draw accuracy against information, with a line for each number of examples."""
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
    """Draw accuracy against the number of examples, with a line for each level."""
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
    """Return accuracy with task prediction minus accuracy without, for each seed that has both."""
    keys = ["split", "shots", *LEVEL, "seed"]
    on, off = (rows[rows["task_prediction"] == flag].groupby(keys)["accuracy"].mean() for flag in (True, False))
    return (on - off).dropna().rename("gain").reset_index()


def gain_against_information(rows: pd.DataFrame) -> Chart | None:
    """Draw what task prediction adds to accuracy at each level."""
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
    """Draw accuracy against the examples, with and without task prediction, in a row for each of a few levels."""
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
    """Draw how often the answer is right and how often the task is, for a model that was asked to name both."""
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
    """Choose up to six numbers of examples to draw.

    Of many, take those at the paper's spacing (0, 1, 3, 7, …), since curves crowd together as examples are added.
    """
    shots = sorted(set(rows["shots"]))
    doubling = [number for number in shots if (number + 1).bit_count() == 1 or number == shots[-1]]
    return plots.spaced(doubling if len(shots) > 6 and len(doubling) > 3 else shots, 6)


def _line_per_shot_count(axis: Axes, numbers: pd.DataFrame, shots: list[int], value: str) -> None:
    for number, colour in zip(shots, plots.ordered_colours(len(shots)), strict=True):
        label = count(number, "example")
        plots.line(axis, numbers[numbers["shots"] == number], "info_nats", value, color=colour, label=label)
