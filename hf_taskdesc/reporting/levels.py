"""A report's section on results whose levels have a known information."""

import pandas as pd

from hf_taskdesc.reporting import dip, findings, plots
from hf_taskdesc.reporting import level_figures as figures
from hf_taskdesc.reporting.level_axis import level_name
from hf_taskdesc.reporting.rows import at_most_shots, without_task_prediction
from hf_taskdesc.reporting.sections import (
    Section,
    Table,
    count,
    filled_columns,
    logprob_cell,
    mean_and_spread,
    spread_note,
)


def opening_section(rows: pd.DataFrame) -> Section | None:
    """The answer in a sentence, and the curve that it rests on. `rows` are as for `level_section`."""
    plain = without_task_prediction(rows)
    # An unfinished sweep may lack some level of a seed, and one sentence cannot say which seeds each figure is from.
    complete = plain[plain.groupby("seed")["condition"].transform("nunique") == plain["condition"].nunique()]
    answer = None if complete.empty else dip.answer(complete)
    if not (answer and (curve := figures.against_information(plain))):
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
    """`rows` are pooled over tasks, and differ only in level, shots, task prediction and seed."""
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
        figures.answer_and_task(plain[plain["train_shots"].isna()]),
        figures.against_information(plain) if with_curve else None,
        figures.against_shots(plain),
        figures.gain_against_information(rows),
        figures.with_and_without_task_prediction(rows),
    ]
    tables = [_by_level(plain), *_level_by_shots(plain), *dip.differences(plain), _every_cell(rows)]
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


def _every_cell(rows: pd.DataFrame) -> Table:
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
    return Table("every_cell", "Every cell", filled_columns(lines), folded=True)


def _references(rows: pd.DataFrame) -> dict[str, str]:
    """Each one's column, and its title in a table."""
    labels = {name: plots.reference_label(name) for name in plots.reference_names(rows)}
    return {name: label[0].upper() + label[1:] for name, label in labels.items()}
