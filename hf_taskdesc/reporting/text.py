"""A report's sections on levels that are known only by their names."""

import pandas as pd

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.analysis import statistics
from hf_taskdesc.reporting import findings, plots
from hf_taskdesc.reporting.differences import differences_of
from hf_taskdesc.reporting.information import information_of
from hf_taskdesc.reporting.level_axis import in_order, level_label
from hf_taskdesc.reporting.rows import at_most_shots
from hf_taskdesc.reporting.sections import (
    Chart,
    Section,
    Table,
    count,
    filled_columns,
    logprob_cell,
    mean_and_spread,
    of_split,
    spread_note,
)
from hf_taskdesc.reporting.tasks import setting_name, task_tables


def text_sections(title: str, rows: pd.DataFrame, by_task: pd.DataFrame, untuned: pd.DataFrame) -> list[Section]:
    """One for each split. Seen and unseen tasks are different questions, and are never pooled.

    `rows` are pooled over tasks, and `by_task` are the rows that they were pooled from, if any. `untuned` are
    the pooled rows of the same model without training, if any.
    """
    sections, splits = [], plots.split_titles(rows)
    for split, part in rows.groupby("split"):
        information = information_of(part, untuned[untuned["split"] == split])
        differences = differences_of(part)
        sentences = [
            *_against_none(at_most_shots(part)),
            *differences.sentences,
            *information.sentences,
            *_against_majority(at_most_shots(part), is_by_task=not by_task.empty),
            *findings.task_prediction(part, splits[split]),
            *findings.unparsed(part),
            *findings.method(part),
        ]
        tables = [_by_description(part), *differences.tables, *information.tables]
        tables += task_tables(by_task[by_task["split"] == split], part)
        heading, charts = title, [_against_shots(part), *information.charts]
        if len(splits) > 1:
            heading = f"{title}, split '{split}'"
            charts = [of_split(chart, split, splits[split]) for chart in charts]
            tables = [of_split(table, split, splits[split]) for table in tables]
        sections.append(Section(heading, sentences, charts, tables))
    return sections


def _against_none(rows: pd.DataFrame) -> list[str]:
    sentences = []
    described = rows[rows["condition"] != BASELINE].groupby(["task_prediction", "condition"])
    for (has_label, condition), part in described:
        none = rows[(rows["condition"] == BASELINE) & (rows["task_prediction"] == has_label)]
        start = f"{setting_name(has_label, rows)}, {count(part['shots'].max(), 'example')}: '{condition}'"
        if result := findings.compare(part, none, len(described)):
            numbers = f"{result.first:.2f} against {result.second:.2f} with no description"
            sentences.append(f"{start} {result.verdict or 'makes no clear difference'}: {numbers} ({result}).")
        else:
            missing = "run of 'none'" if part["train_shots"].notna().any() else "'none'"
            remark = f"There is no {missing} of the same seed to compare it with."
            sentences.append(f"{start} scores {part['accuracy'].mean():.2f}. {remark}")
    return sentences


def _against_majority(rows: pd.DataFrame, is_by_task: bool) -> list[str]:
    above = sum(statistics.above_chance(row.accuracy, row.majority, row.n) for row in rows.itertuples())
    guess = "each task's commonest answer" if is_by_task else "the commonest answer"
    return [
        f"Always giving {guess} scores {rows['majority'].mean():.2f}. "
        f"That is clearly beaten in {above} of {count(len(rows), 'result')}."
    ]


def _against_shots(rows: pd.DataFrame) -> Chart:
    numbers = plots.over_seeds(rows, ["task_prediction", "condition", "shots"])
    parts = dict(list(numbers.groupby("task_prediction")))
    figure, axes = plots.panels(1, [setting_name(has_label, numbers) for has_label in parts], plots.SHOTS)
    for axis, part in zip(axes[0], parts.values(), strict=True):
        for index, condition in enumerate(in_order(rows)):
            level = part[part["condition"] == condition]
            # Set a little apart, so that intervals at a single shot count do not hide each other.
            level = level.assign(shots=level["shots"] + 0.04 * index)
            plots.line(axis, level, "shots", color=plots.colour(index), label=level_label(condition))
            plots.references(axis, level, "shots", plots.colour(index))
        axis.set_xlim(numbers["shots"].min() - 0.5, numbers["shots"].max() + 0.5)
    plots.legend(figure, "Description")
    return Chart("accuracy_by_description", "Accuracy over all tasks, for each description.", figure, numbers)


def _by_description(rows: pd.DataFrame) -> Table:
    lines, order = [], in_order(rows)
    cells = rows.assign(place=rows["condition"].map(order.index)).groupby(["task_prediction", "shots", "place"])
    for (has_label, shots, place), cell in cells:
        line = {"Description": order[place], "Examples": shots}
        if rows["task_prediction"].any():
            line["Task prediction"] = "yes" if has_label else "no"
        line |= {"Seeds": cell["seed"].nunique(), "Queries": cell["n"].max()}
        line["Accuracy"] = mean_and_spread(cell["accuracy"])
        if len(cell) == 1:
            line["95% interval"] = f"{cell['ci_low'].item():.3f} to {cell['ci_high'].item():.3f}"
        lines.append(line | {"Log-probability": logprob_cell(cell["answer_logprob"])})
    caption = f"Accuracy over all tasks{spread_note(rows)}. No interval is corrected for their number"
    return Table("overall", caption, filled_columns(lines))
