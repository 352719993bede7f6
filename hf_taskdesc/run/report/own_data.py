"""Report on a user's own data: does it matter whether the instruction is there, in training and at test?"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from data_builders.family import WRONG
from data_builders.messages import TOOL_CALL
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.own_data import CALLS, FULL
from hf_taskdesc.pages import tables
from hf_taskdesc.pages.plots import heat_map
from hf_taskdesc.pages.sections import Section, Table, count
from hf_taskdesc.results.arms import TUNED, UNTUNED, WITH, as_trained
from hf_taskdesc.results.rows import at_most_shots
from hf_taskdesc.run.report.figures import in_training
from hf_taskdesc.settings.families import OTHER_LEVEL
from hf_taskdesc.store import runs
from hf_taskdesc.store.columns import ACCURACY, LOSS

_MOST_CHANGES = 5  # of each kind, for each arm and test
_ADVICE = {
    "helps": "Keep the instruction in your data",
    "hurts": "Leave the instruction out of your data",
    "inconclusive": "Whether your data carries the instruction makes no clear difference",
}
_RELIANCE = {
    "helps": "does better when the instruction is missing",
    "hurts": "depends on the instruction",
    "inconclusive": "does not clearly depend on the instruction",
}


def own_data_answers(arms: pd.DataFrame, table: pd.DataFrame) -> Iterator[Section]:
    """Yield an answer with its figure for each study, and for its tool calls apart. `arms` are from `own_arms`."""
    for title, rows in _parts(arms):
        study, task = rows[["study", "task"]].iloc[0]
        found = table[(table["study"] == study) & (table["task"] == task) & (table["metric"] == ACCURACY)]
        said = _right_calls(rows) if task == CALLS else _answer(rows, found)
        opening = [f"{study}."] * (arms["study"].nunique() > 1)
        opening += ["Replies in words."] * (task != CALLS and CALLS in set(arms["task"]))
        caption = f"The score for each way of training, and each description at test. {_scored(rows)}"
        charts = [heat_map("train_by_test", caption, rows, "training", "condition")] if len(rows) > 1 else []
        yield Section(title, charts=charts, answer=" ".join([*opening, *said]))


def own_data_details(arms: pd.DataFrame, curves: pd.DataFrame, folders: Mapping[str, Path]) -> Iterator[Section]:
    """Yield each study's scores, losses and changed queries. `folders` has each run's own, by its id."""
    for title, rows in _parts(arms):
        caption = "The score by way of training and description at test"
        parts = [tables.grid("train_by_test", caption, rows, ["training"], "condition", ACCURACY)]
        if rows[LOSS].notna().any():
            caption = "Held-out loss on the answers, in nats a token"
            parts.append(tables.grid("held_out_loss", caption, rows, ["training"], "condition", LOSS))
        is_last = rows["task"].iloc[0] != CALLS or set(arms["task"]) == {CALLS}
        charts = list(in_training(rows, curves)) if rows["training"].nunique() == 1 and is_last else []
        yield Section(title, [_scored(rows)], charts, [*parts, *_changed_queries(rows, folders)])


def _parts(arms: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for study, whole in arms.groupby("study", sort=False):
        for is_words, rows in whole.groupby(whole["task"] != CALLS):  # tool calls come first
            kind = "replies in words" if is_words else CALLS
            yield f"{study}: {kind}" if len(rows) < len(whole) else study, rows


def _right_calls(rows: pd.DataFrame) -> Iterator[str]:
    for name, arm in rows.groupby("training", sort=False):
        arm = as_trained(arm)
        right, calls = (arm[ACCURACY] * arm["n"]).mean(), count(arm["n"].max(), "held-out tool call")
        yield f"{_subject(name)} gets {right:,.{int(len(arm) > 1)}f} of {calls} right, by name and arguments."


def _answer(rows: pd.DataFrame, found: pd.DataFrame) -> Iterator[str]:
    """Answer the two questions as far as the comparisons can. Otherwise give the score."""
    name = WITH if WITH in set(rows["training"]) else rows["training"].iloc[-1]
    main, subject = rows[rows["training"] == name], _subject(name)
    trained = rows[rows["training"] != UNTUNED].groupby(["training", "condition"])[[ACCURACY, "majority"]].mean()
    if len(trained) and (trained[ACCURACY] <= trained["majority"]).all():
        best, guess = main.groupby("condition")[ACCURACY].mean().max(), main["majority"].mean()
        yield f"{subject} scores {best:.2f} at best, and always giving the commonest answer scores {guess:.2f}."
        if main["condition"].nunique() > 1:
            yield "So these scores cannot show whether the instruction matters, although the held-out loss may."
        return
    advice, tests = (
        found[found["question"] == "instruction"],
        found[(found["question"] == "test") & (found["training"] == name)],
    )
    for line in advice.itertuples():
        scores = (
            f"a model that always has it scores {line.score:.2f}, and one that never does {line.baseline_score:.2f}"
        )
        yield f"{_ADVICE[line.verdict]}: {scores}."
    for line in tests[tests["arm"] == BASELINE].itertuples():
        doubt = f", and a fall of up to {-line.low:.2f} is possible" * (line.verdict == "inconclusive")
        scores = f"it scores {line.baseline_score:.2f} with it and {line.score:.2f} without"
        yield f"{subject} {_RELIANCE[line.verdict]}: {scores}{doubt}."
    if advice.empty and BASELINE not in set(tests["arm"]):
        yield f"{subject} scores {as_trained(main)[ACCURACY].mean():.2f} on the held-out rows."
    reworded = tests[~tests["arm"].isin([BASELINE, WRONG])]
    if hurting := [f"{line.score:.2f} with '{line.arm}'" for line in reworded.itertuples() if line.verdict == "hurts"]:
        yield f"Rewording it lowers the score to {' and '.join(hurting)}."
    elif len(reworded):
        yield f"No rewording clearly lowers its score. The worst gives {reworded['score'].min():.2f}."


def _subject(training: str) -> str:
    return f"The {training} model" if training in (UNTUNED, TUNED) else f"The model that was {training}"


def _scored(rows: pd.DataFrame) -> str:
    task, used = rows[["task", "scoring"]].iloc[0]
    scoring = " or ".join(name for name in used.split(", ") if (name == TOOL_CALL) == (task == CALLS)) or used
    return (
        f"Each score is on {count(rows['n'].max(), 'held-out row')}, with {scoring} scoring, where always giving the "
        f"commonest answer scores {rows['majority'].mean():.2f}."
    )


def _changed_queries(rows: pd.DataFrame, folders: Mapping[str, Path]) -> Iterator[Table]:
    """List the queries whose score moves most under each other description, for each arm's first seed."""
    parts = []
    for name, arm in rows.groupby("training", sort=False):
        folder = folders[arm.sort_values("seed")["run_id"].iloc[0]]
        if arm["condition"].nunique() < 2 or not (folder / runs.PREDICTIONS).exists():
            continue
        asked = runs.read_predictions(folder)
        asked = asked[(asked["probe"].isna() | (asked["probe"] == OTHER_LEVEL)) & asked["task"].isin(arm["task"])]
        levels = dict(list(at_most_shots(asked).groupby("condition", sort=False)))
        for level in [level for level in levels if level != FULL and FULL in levels]:
            changes = tables.some_changes(tables.changed_queries(levels[level], levels[FULL]), _MOST_CHANGES)
            parts.append(changes.assign(Training=name, Test=level)[["Training", "Test", *changes]])
    if any(map(len, parts)):
        caption = "Queries that changed most, against the test with the instruction"
        yield Table("changed_queries", caption, pd.concat(parts))
