"""A report's section on text tasks: the paper's Figure 5B and Tables 1 and 2."""

import pandas as pd

from data_builders.episodes import TEXT_CONDITIONS
from hf_taskdesc.analysis import statistics
from hf_taskdesc.reporting import findings, plots
from hf_taskdesc.reporting.page import Chart, Section, Table, count, mean_and_spread


def text_sections(title: str, rows: pd.DataFrame) -> list[Section]:
    """One for each split. Seen and unseen tasks are different questions, and are never pooled."""
    splits = rows.groupby("split")
    return [_section(f"{title}, split '{split}'" if len(splits) > 1 else title, part) for split, part in splits]


def _section(title: str, rows: pd.DataFrame) -> Section:
    pooled = _over_tasks(rows)
    last = pooled[pooled["shots"] == pooled["shots"].max()]
    sentences = [
        *_against_none(last),
        *_against_majority(last),
        *findings.task_prediction(pooled),
        *findings.unparsed(rows),
        *findings.method(pooled),
    ]
    return Section(title, sentences, [_against_shots(pooled)], [*_by_task(rows), *_descriptions(rows)])


def _conditions(rows: pd.DataFrame) -> list[str]:
    """From least to most said, and then users' own."""
    known = [name for name in ("none", "vague", "partial", "full") if name in set(rows["condition"])]
    return known + sorted(set(rows["condition"]) - set(TEXT_CONDITIONS))


def _setting(flag: bool, rows: pd.DataFrame) -> str:
    return f"{'With' if flag else 'Without'} task prediction" if rows["task_prediction"].any() else "All tasks"


def _over_tasks(rows: pd.DataFrame) -> pd.DataFrame:
    """A row for each run and shot count, in which every query counts once."""
    keys = ["dataset", "split", "condition", "shots", "seed", "data_seed", "task_prediction", "train_shots"]
    counts = rows.assign(right=rows["accuracy"] * rows["n"], majority=rows["majority"] * rows["n"])
    sums = counts.groupby(keys, dropna=False)[["n", "right", "majority"]].sum().reset_index()
    estimates = [statistics.proportion(round(row.right), row.n) for row in sums.itertuples()]
    sums[["accuracy", "ci_low", "ci_high"]] = estimates
    return sums.assign(majority=sums["majority"] / sums["n"], info_nats=0)


def _against_none(rows: pd.DataFrame) -> list[str]:
    sentences = []
    described = rows[rows["condition"] != "none"].groupby(["task_prediction", "condition"])
    for (flag, condition), part in described:
        none = rows[(rows["condition"] == "none") & (rows["task_prediction"] == flag)]
        start = f"{_setting(flag, rows)}, {count(part['shots'].max(), 'example')}: '{condition}'"
        if result := findings.compare(part, none, len(described)):
            _, low, high = result.difference
            verdict = "helps" if low > 0 else "hurts" if high < 0 else "makes no clear difference"
            numbers = f"{result.first:.2f} against {result.second:.2f} with no description"
            sentences.append(f"{start} {verdict}: {numbers} ({result}).")
        else:
            sentences.append(
                f"{start} scores {part['accuracy'].mean():.2f}. There is no 'none' of the same seed to compare it with."
            )
    return sentences


def _against_majority(rows: pd.DataFrame) -> list[str]:
    above = sum(statistics.above_chance(row.accuracy, row.majority, row.n) for row in rows.itertuples())
    return [
        f"Always giving each task's commonest answer scores {rows['majority'].mean():.2f}. "
        f"That is clearly beaten in {above} of {count(len(rows), 'run')}."
    ]


def _against_shots(pooled: pd.DataFrame) -> Chart:
    numbers = plots.over_seeds(pooled, ["task_prediction", "condition", "shots"])
    parts, conditions = dict(list(numbers.groupby("task_prediction"))), _conditions(numbers)
    figure, axes = plots.panels(1, [_setting(flag, numbers) for flag in parts], "Examples")
    for axis, part in zip(axes[0], parts.values(), strict=True):
        for index, condition in enumerate(conditions):
            # Set a little apart, so that intervals at a single shot count do not hide each other.
            shifted = part[part["condition"] == condition].eval(f"shots = shots + {0.04 * index}")
            plots.line(axis, shifted, "shots", color=plots.colour(index), label=f" {condition}")
        plots.references(axis, part.groupby("shots")[["majority"]].mean().reset_index(), "shots")
        axis.set_xlim(numbers["shots"].min() - 0.5, numbers["shots"].max() + 0.5)
    plots.legend(figure, "Description")
    return Chart("figure_5b", "Figure 5B. Accuracy over all test tasks, for each description.", figure, numbers)


def _by_task(rows: pd.DataFrame) -> list[Table]:
    tables = []
    for (shots, flag), part in rows.groupby(["shots", "task_prediction"]):
        lines = []
        for task, cells in part.groupby("task"):
            each = {f"‘{name}’": cells[cells["condition"] == name] for name in _conditions(rows)}
            line = {"Task": task, "Queries": cells["n"].max()}
            line |= {name: mean_and_spread(cell["accuracy"]) for name, cell in each.items()}
            line |= {"Majority answer": f"{cells['majority'].mean():.3f}"}
            line |= {"Unparsed": f"{cells['n_unparsed'].sum():.0f} of {cells['n'].sum()}"}
            line |= {
                f"Task label, {name}": mean_and_spread(cell["accuracy_task"]) for name, cell in each.items() if flag
            }
            lines.append(line)
        caption = f"{_setting(flag, rows)}, {count(shots, 'example')}: accuracy by description, as in Table 2"
        tables.append(Table(caption, pd.DataFrame(lines), folded=shots < rows["shots"].max()))
    return tables


def _descriptions(rows: pd.DataFrame) -> list[Table]:
    if "description" not in rows:
        return []
    said = rows.loc[rows["description"].fillna("") != "", ["task", "condition", "description"]].drop_duplicates()
    cells = said.sort_values(["task", "condition"]).rename(columns=str.capitalize)
    return [Table("The descriptions, as in Table 1", cells, folded=len(cells) > 8)] * (not cells.empty)
