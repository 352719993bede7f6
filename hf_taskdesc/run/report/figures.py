"""Choose one study's figures and tables. A function yields nothing where the results do not vary what it shows."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from data_builders.family import WRONG
from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.pages import tables
from hf_taskdesc.pages.keys import level_axis, split_title, title_of
from hf_taskdesc.pages.plots import heat_map, lines, shortened
from hf_taskdesc.pages.sections import Chart, Table, count
from hf_taskdesc.results.rows import at_most_shots, has_nats, is_of_mix, reference_names, without_task_prediction
from hf_taskdesc.settings.families import OTHER_LEVEL
from hf_taskdesc.store.columns import ACCURACY

_LOSSES = {"answer_loss": "Answers", "task_loss": "Task label"}
_LABEL_ROWS = 3  # levels of nearly the same information would write over each other


def by_level(rows: pd.DataFrame) -> Iterator[Chart]:
    """Draw accuracy against the levels and against the examples. `rows` are a study's, pooled over tasks."""
    plain, has_shots = without_task_prediction(rows), rows["shots"].nunique() > 1
    if not has_nats(rows):
        x, by = ("shots", "condition") if has_shots else ("condition", "shots")
        for split, part in rows.groupby("split"):
            caption = "Accuracy over all tasks, for each description."
            yield _of_split(
                lines("accuracy_by_description", caption, part, x, by, panels="task_prediction"), rows, split
            )
        return
    if plain["condition"].nunique() > 1:
        caption = (
            "Accuracy against the information in the description, where 0 nats says nothing. The thin reference lines "
            f"have {count(plain['shots'].max(), 'example')}."
        )
        yield lines("accuracy_by_information", caption, plain, "info_nats", "shots")
    if has_shots:
        caption = "Accuracy against the number of examples. Each level's references have its colour."
        yield lines("accuracy_by_examples", caption, plain, "shots", "condition")


def by_nats_added(rows: pd.DataFrame, added: pd.DataFrame, judge: str) -> Iterator[Chart]:
    """Draw the paper's Figure 1 for named levels. `added` compares their log-probabilities, as `judge` gives them."""
    for split, part in without_task_prediction(rows).groupby("split"):
        nats = added[added["split"] == split].drop_duplicates("arm").set_index("arm")["difference"]
        places = {BASELINE: 0.0, **nats}
        if nats.empty or places.keys() != set(part["condition"]):
            continue
        part = part.assign(nats_added=part["condition"].map(places))
        caption = f"Accuracy against information, as in the paper's Figure 1. The nats are measured on {judge}."
        # A wrong description is no step from none to full, so no line passes through it.
        caption += " Crosses are the wrong description." * (WRONG in places)
        true, wrong = part[part["condition"] != WRONG], part[part["condition"] == WRONG]
        chart = lines("accuracy_by_information", caption, true, "nats_added", "shots", panels=None)
        (axis,) = chart.figure.axes
        crosses = wrong.groupby(["shots", "nats_added"])[ACCURACY].mean().reset_index()
        axis.plot(crosses["nats_added"], crosses[ACCURACY], "x", color="0.3", markersize=6)
        for index, level in enumerate(sorted(places, key=places.__getitem__)):
            axis.axvline(places[level], color="0.6", linewidth=0.6, zorder=0)
            height, place = 1.02 + 0.06 * (index % _LABEL_ROWS), axis.get_xaxis_transform()
            axis.text(places[level], height, shortened(level, 16), transform=place, ha="center", size=8)
        numbers = pd.concat([chart.numbers, crosses]).sort_values(["shots", "nats_added"])
        yield _of_split(replace(chart, numbers=numbers), rows, split)


def on_the_task(rows: pd.DataFrame, gains: pd.DataFrame) -> Iterator[Chart]:
    """Draw what task prediction changes, and how often an untuned model names the task. `gains` are comparisons."""
    if len(gains):
        gains = gains.rename(columns={"difference": "gain", "low": "ci_low", "high": "ci_high"})
        gains = gains.merge(rows[["condition", "info_nats", "level_rank"]].drop_duplicates("condition"))
        caption = "Accuracy with task prediction minus accuracy without, with the comparisons' intervals."
        yield lines("task_prediction_gain", caption, gains, level_axis(rows), "shots", y="gain")
        caption = "Accuracy with and without task prediction."
        yield lines("task_prediction", caption, rows, "shots", "task_prediction", tiers="condition")
    asked = rows[(rows["split"] == "test") & rows["train_shots"].isna()].dropna(subset="accuracy_task")
    if len(asked):
        task = asked.assign(of="The task", accuracy=asked["accuracy_task"]).drop(columns=reference_names(asked))
        both = pd.concat([asked.assign(of="The answer"), task.assign(ci_low=task[ACCURACY], ci_high=task[ACCURACY])])
        caption = "How often the model gives the answer, and names the task."
        yield lines("answer_and_task", caption, both, level_axis(rows), "shots", panels="of")


def in_training(rows: pd.DataFrame, curves: pd.DataFrame, metric: str = ACCURACY) -> Iterator[Chart]:
    """Draw the loss and the test metric during the training of these results' models, as far as they were logged."""
    curves = curves.reindex(columns=list({"run_id", "split", "step", *_LOSSES, ACCURACY, "token_accuracy", metric}))
    trained = rows[rows["probe"].isna() & rows["train_shots"].notna()]
    logged, tested = curves[curves["split"] == "train"], curves[curves["split"] != "train"]
    if trained.empty or curves.empty:
        return

    runs = trained[trained["train_shots"] == trained["train_shots"].max()].drop_duplicates("run_id")
    runs = runs.assign(condition="a mix of levels") if is_of_mix(runs).all() else runs
    losses = logged.rename(columns=_LOSSES).melt(["run_id", "step"], [*_LOSSES.values()], "of", "loss").dropna()
    losses = losses.merge(runs[["run_id", "condition", "info_nats", "level_rank", "task_prediction"]])
    if len(losses):
        caption = "The training loss, in nats a token."
        yield lines(
            "training_loss", caption, losses, "step", "condition", y="loss", panels="of", tiers="task_prediction"
        )

    y = metric if tested[metric].notna().any() else ACCURACY
    # Sharded training has token accuracy alone. One figure shows one measure.
    if y == ACCURACY and tested[[ACCURACY, "token_accuracy"]].isna().any(axis=None):
        y, tested = "token_accuracy", tested.assign(token_accuracy=tested["token_accuracy"].fillna(tested[ACCURACY]))
    final = without_task_prediction(trained[trained["shots"] == trained["train_shots"]])
    is_validated = set(tested["split"]) == {"validation"}
    final = final.assign(split="validation").drop_duplicates("run_id") if is_validated else final
    points = final.drop(columns=[y, "ci_low", "ci_high"], errors="ignore").merge(tested[["run_id", "split", "step", y]])
    if points[y].notna().any():
        caption = "Learning curves" + (" on the validation rows." if is_validated else ". Nothing selects on them.")
        is_accuracy = y.endswith(ACCURACY) and not is_validated
        yield lines("learning_curves", caption, points, "step", "condition", y=y, tiers="shots", references=is_accuracy)


def under_probes(rows: pd.DataFrame) -> Iterator[Chart]:
    """Draw the tests at other levels and under controls. `rows` are a study's results with those of its probes."""
    rows = at_most_shots(without_task_prediction(rows))
    is_own, is_level = rows["probe"].isna(), rows["probe"] == OTHER_LEVEL
    trained, tested = f"train_{level_axis(rows)}", level_axis(rows)
    if (levels := rows[is_level][trained].nunique()) > 0:
        cells = rows[is_own | is_level].sort_values("level_rank")
        # A level that only its own model was scored at would be a column with one cell.
        cells = cells[cells[tested].isin(rows[is_level][tested])] if levels > 1 else cells
        caption = (
            "Training level × test level. A row that is low throughout never learned to use examples. One that is low "
            "only in some columns is misled at test time."
        )
        yield heat_map("matrix", caption, cells, trained, tested)
    if not (is_own | is_level).all():
        probed = pd.concat([rows[is_own].assign(probe="own"), rows[~is_own & ~is_level]])
        caption = "The same models and queries, with a part of the prompt spoilt."
        yield lines("controls", caption, probed, tested, "probe", references=False)


def score_tables(rows: pd.DataFrame, by_task: pd.DataFrame) -> Iterator[Table]:
    """Tabulate a study's scores by level and by task. `by_task` are the rows that `rows` were pooled from, if any."""
    most = at_most_shots(rows)
    most = most.assign(unparsed=(most["n_unparsed"] / most["n"]).where(rows["n_unparsed"].any() & (most["n"] > 0)))
    columns = [
        ACCURACY,
        "answer_logprob",
        "unparsed",
        "accuracy_task",
        "example_analyzing_rate",
        *reference_names(rows),
    ]
    keys, caption = ["split", "task_prediction", "condition"], f"Scores with {count(most['shots'].max(), 'example')}"
    yield tables.means("accuracy_by_level", caption, most, keys, {column: title_of(column) for column in columns})
    if rows["shots"].nunique() > 1:
        yield tables.grid("level_by_examples", "Accuracy by the number of examples", rows, keys, "shots", ACCURACY)
    if by_task.empty:
        return
    keys = ["split", "task_prediction", "shots", "task"]
    with_total = pd.concat([by_task.sort_values("task"), rows.assign(task="Overall")], ignore_index=True)
    yield tables.grid("accuracy_by_task", "Accuracy by task and description", with_total, keys, "condition", ACCURACY)
    said = by_task.loc[by_task["description"].fillna("") != "", ["task", "condition", "description"]].drop_duplicates()
    if len(said):
        cells = said.sort_values(["task", "condition"]).rename(columns=str.capitalize)
        yield Table("descriptions", "The descriptions", cells, folded=True)


def _of_split(chart: Chart, rows: pd.DataFrame, split: str) -> Chart:
    """Label a chart with its split, if there are several. `test` keeps its file name."""
    if rows["split"].nunique() == 1:
        return chart
    chart.figure.suptitle(title := split_title(rows, split))
    name = chart.name if split == "test" else f"{chart.name}_{split}"
    return replace(chart, name=name, caption=f"{title}. {chart.caption}")
