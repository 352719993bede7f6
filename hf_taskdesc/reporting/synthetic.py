"""A report's section on the synthetic task."""

import pandas as pd

from hf_taskdesc.reporting import findings, probes
from hf_taskdesc.reporting import synthetic_figures as figures
from hf_taskdesc.reporting.page import Section, Table, count, mean_and_spread

_ALL_COLUMNS = {
    "accuracy": "Accuracy",
    "bayes": "Bayes",
    "memoriser": "Memoriser",
    "accuracy_a": "a predicted",
    "accuracy_b": "b predicted",
}


def synthetic_section(title: str, rows: pd.DataFrame, curves: pd.DataFrame, probed: pd.DataFrame) -> Section:
    # Where task prediction is swept, the main figures show the runs without it, as the paper's do.
    plain = rows[rows["task_prediction"] == rows["task_prediction"].min()]
    sentences = [
        *findings.chance(rows),
        *findings.dip(plain),
        *findings.leakage(plain),
        *findings.task_prediction(rows[rows["split"] == "test"]),
        *findings.unparsed(rows),
        *findings.method(rows),
    ]
    if len(plain) < len(rows):
        sentences.append("Figures 1 and 3, and the findings on the dip, are for the runs without task prediction.")
    charts = [
        figures.answer_and_task(plain[plain["train_shots"].isna()]),
        figures.against_information(plain),
        figures.against_shots(plain),
        figures.learning_curves(plain, curves),
        figures.gain_against_information(rows),
        figures.with_and_without_task_prediction(rows),
        *probes.charts(plain, probed),
    ]
    tables = [_by_level(plain), *_level_by_shots(plain), _every_cell(rows)]
    return Section(title, sentences, [chart for chart in charts if chart], tables)


def _by_level(rows: pd.DataFrame) -> Table:
    shots = rows["shots"].max()
    lines = []
    for (_, condition), level in rows[rows["shots"] == shots].groupby(["info_nats", "condition"]):
        seen, unseen = level[level["split"] == "test_seen"], level[level["split"] == "test"]
        line = {"Level": figures.level_name(condition), "True information": f"{level['true_info_nats'].mean():.3f}"}
        line |= {"Seen": mean_and_spread(seen["accuracy"]), "Unseen": mean_and_spread(unseen["accuracy"])}
        # To a model that was never trained here, no task is leaked.
        for part in ("leaked", "clean") if level["train_shots"].notna().any() else ():
            line[f"Unseen, {part}"] = mean_and_spread(unseen[f"accuracy_{part}"])
            line[f"Memoriser, {part}"] = mean_and_spread(unseen[f"memoriser_{part}"])
        line["Unparsed"] = mean_and_spread(unseen["n_unparsed"] / unseen["n"]) if rows["n_unparsed"].any() else "–"
        line["Example Analyzing Rate"] = mean_and_spread(unseen["example_analyzing_rate"])
        lines.append(line | {"Bayes, unseen": mean_and_spread(unseen["bayes"])})
    cells = pd.DataFrame(lines)
    caption = f"Accuracy with {count(shots, 'example')} (± one standard deviation over seeds), as in Tables 4 and 5"
    return Table(caption, cells.loc[:, (cells != "–").any()])


def _level_by_shots(rows: pd.DataFrame) -> list[Table]:
    rows = rows[rows["split"] == "test"]
    if rows["shots"].nunique() < 2:
        return []
    lines = [
        {"Level": figures.level_name(condition)}
        | {count(shots, "example"): mean_and_spread(cell["accuracy"]) for shots, cell in level.groupby("shots")}
        for (_, condition), level in rows.groupby(["info_nats", "condition"])
    ]
    return [Table("Unseen accuracy by level and examples, as in Tables 3 and 7", pd.DataFrame(lines).fillna("–"))]


def _every_cell(rows: pd.DataFrame) -> Table:
    columns = {key: title for key, title in _ALL_COLUMNS.items() if rows[key].notna().any()}
    lines = [
        {"Split": split, "Level": figures.level_name(condition), "Examples": shots}
        | {"Task prediction": "yes" if flag else "no", "Seeds": cell["seed"].nunique()}
        | {title: mean_and_spread(cell[key]) for key, title in columns.items()}
        for (split, _, condition, shots, flag), cell in rows.groupby(
            ["split", "info_nats", "condition", "shots", "task_prediction"]
        )
    ]
    return Table("Every cell", pd.DataFrame(lines), folded=True)
