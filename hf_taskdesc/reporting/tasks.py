"""Tables with a line for each task."""

import pandas as pd

from hf_taskdesc.reporting.level_axis import in_order, level_name
from hf_taskdesc.reporting.sections import Table, count, filled_columns, mean_and_spread

_MOST_UNFOLDED = 30  # lines


def setting_name(has_label: bool, rows: pd.DataFrame) -> str:
    """Names task prediction only if some of these rows have it."""
    if not rows["task_prediction"].any():
        return "All tasks"
    return "With task prediction" if has_label else "Without task prediction"


def task_tables(by_task: pd.DataFrame, pooled: pd.DataFrame) -> list[Table]:
    """For one split: accuracy by task and level at each shot count, with an overall line, and the descriptions."""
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
    """In quotes, where a level has the name of another column."""
    name = level_name(level)
    return f"‘{name}’" if name in ("Task", "Queries", "Majority answer", "Unparsed") else name


def _descriptions(rows: pd.DataFrame) -> list[Table]:
    said = rows.loc[rows["description"].fillna("") != "", ["task", "condition", "description"]].drop_duplicates()
    if said.empty:
        return []
    cells = said.sort_values(["task", "condition"]).rename(columns=str.capitalize)
    return [Table("descriptions", "The descriptions", cells, folded=len(cells) > 8)]
