"""Write a report's sections on levels that are known only by their names, and its tables with a line for each task."""

import pandas as pd

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.pages import plots
from hf_taskdesc.pages.sections import (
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
from hf_taskdesc.run.report import findings
from hf_taskdesc.run.report.information import information_of
from hf_taskdesc.run.report.level_axis import in_order, level_label, level_name
from hf_taskdesc.run.report.rows import at_most_shots, without_task_prediction
from hf_taskdesc.statistics.intervals import Comparison, above_chance

_MOST_UNFOLDED = 30  # lines


def named_level_sections(title: str, rows: pd.DataFrame, by_task: pd.DataFrame, untuned: pd.DataFrame) -> list[Section]:
    """Return a section for each split. Seen and unseen tasks are different questions, and are never pooled.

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
            sentences.append(f"{start} {findings.effect(result)}: {numbers} ({findings.in_words(result)}).")
        else:
            missing = "run of 'none'" if part["train_shots"].notna().any() else "'none'"
            remark = f"There is no {missing} of the same seed to compare it with."
            sentences.append(f"{start} scores {part['accuracy'].mean():.2f}. {remark}")
    return sentences


def _against_majority(rows: pd.DataFrame, is_by_task: bool) -> list[str]:
    above = sum(above_chance(row.accuracy, row.majority, row.n) for row in rows.itertuples())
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
            # Set a little apart, so that intervals at a single number of examples do not hide each other.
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


def differences_of(rows: pd.DataFrame) -> Section:
    """Compare each level with no description at each number of examples, in one split's rows pooled over tasks.

    With a single number of examples the section is empty, since the first findings have said it all.
    """
    scope = " without task prediction" if rows["task_prediction"].nunique() > 1 else ""
    found = _comparisons(without_task_prediction(rows))
    if len({shots for _, shots in found}) < 2:
        return Section("")
    lines: dict[str, dict[str, str]] = {}
    for (level, shots), result in found.items():
        lines.setdefault(level, {"Description": level})[count(shots, "example")] = result.difference.bracketed(3)
    corrected = f"corrected for {count(len(found), 'comparison')}"
    caption = f"Accuracy{scope}, minus that with no description. The 95% intervals are {corrected}"
    harms = [
        f"'{level}' hurts with {count(shots, 'example')} ({findings.in_words(result)})"
        for (level, shots), result in found.items()
        if result.verdict == "hurts"
    ]
    sentence = (
        f"Over all numbers of examples{scope}, {corrected}: {'; '.join(harms) or 'no description clearly hurts'}."
    )
    return Section("", [sentence], tables=[Table("differences", caption, filled_columns(list(lines.values())))])


def _comparisons(rows: pd.DataFrame) -> dict[tuple[str, int], Comparison]:
    """Compare each level with no description. The keys are the level and the number of examples."""
    cells = dict(list(rows.groupby(["condition", "shots"])))
    described = [level for level in in_order(rows) if level != BASELINE]
    pairs = [
        (level, shots)
        for level in described
        for shots in sorted(set(rows["shots"]))
        if (level, shots) in cells and (BASELINE, shots) in cells
    ]
    found = {pair: findings.compare(cells[pair], cells[BASELINE, pair[1]], len(pairs)) for pair in pairs}
    return {pair: result for pair, result in found.items() if result}


def setting_name(has_label: bool, rows: pd.DataFrame) -> str:
    """Return a title that says whether task prediction is on, or "All tasks" if none of these rows have it."""
    if not rows["task_prediction"].any():
        return "All tasks"
    return "With task prediction" if has_label else "Without task prediction"


def task_tables(by_task: pd.DataFrame, pooled: pd.DataFrame) -> list[Table]:
    """Return one split's tables: accuracy by task, level and number of examples, and the descriptions.

    Each table of accuracies ends with an overall line, from the `pooled` rows.
    """
    if by_task.empty:
        return []
    tables, levels = [], in_order(by_task)
    for (shots, has_label), part in by_task.groupby(["shots", "task_prediction"]):
        lines = [_line(task, cells, levels) for task, cells in part.groupby("task")]
        overall = pooled[(pooled["shots"] == shots) & (pooled["task_prediction"] == has_label)]
        lines.append(_line("Overall", overall, levels))
        caption = f"{setting_name(has_label, by_task)}, {count(shots, 'example')}: accuracy by description"
        is_folded = shots < by_task["shots"].max() or len(lines) > _MOST_UNFOLDED
        name = "accuracy_by_task" + ("" if shots == by_task["shots"].max() else f"_{shots}_shots")
        name += "_task_prediction" if has_label and by_task["task_prediction"].nunique() > 1 else ""
        tables.append(Table(name, caption, filled_columns(lines), is_folded))
    return [*reversed(tables), *_descriptions(by_task)]


def _line(task: str, cells: pd.DataFrame, levels: list[str]) -> dict[str, object]:
    by_level = {_heading(name): cells[cells["condition"] == name] for name in levels}
    line: dict[str, object] = {"Task": task, "Queries": cells["n"].max()}
    line |= {name: mean_and_spread(cell["accuracy"]) for name, cell in by_level.items()}
    line["Majority answer"] = f"{cells['majority'].mean():.3f}"
    line["Unparsed"] = f"{cells['n_unparsed'].sum():.0f} of {cells['n'].sum()}"
    return line | {f"Task label, {name}": mean_and_spread(cell["accuracy_task"]) for name, cell in by_level.items()}


def _heading(level: str) -> str:
    """Return a level's column heading, in quotes if another column has that name."""
    name = level_name(level)
    return f"‘{name}’" if name in ("Task", "Queries", "Majority answer", "Unparsed") else name


def _descriptions(rows: pd.DataFrame) -> list[Table]:
    said = rows.loc[rows["description"].fillna("") != "", ["task", "condition", "description"]].drop_duplicates()
    if said.empty:
        return []
    cells = said.sort_values(["task", "condition"]).rename(columns=str.capitalize)
    return [Table("descriptions", "The descriptions", cells, folded=len(cells) > 8)]
