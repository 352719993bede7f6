"""Report on a user's own data: how good is each model, and does it matter whether the instruction is there?"""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from data_builders.family import WRONG
from data_builders.messages import TOOL_CALL
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.own_data import CALLS, FULL
from hf_taskdesc.pages import tables
from hf_taskdesc.pages.plots import heat_map
from hf_taskdesc.pages.sections import Section, Table, count
from hf_taskdesc.results.arms import UNTUNED, WITH, WITHOUT, as_trained
from hf_taskdesc.results.listening import ALL, LISTENING, state_of
from hf_taskdesc.run.report import fine_tune, listening
from hf_taskdesc.run.report.figures import in_training
from hf_taskdesc.run.report.fine_tune import Folders, subject
from hf_taskdesc.run.report.studies import Measured
from hf_taskdesc.store.columns import ACCURACY, LOSS

_MOST_CHANGES = 5  # of each kind, for each arm and test
_ADVICE = {
    "helps": "Keep the instruction in your data",
    "hurts": "Leave the instruction out of your data",
    "inconclusive": "Whether your data carries the instruction makes no clear difference",
}
_ADVICE_ON_LISTENING = {  # where the model that has the instruction listens better
    "helps": _ADVICE["helps"],
    "hurts": "Leave the instruction out only if the model need not listen",
    "inconclusive": "Keep the instruction in your data, although the task does not clearly need it",
}
_RELIANCE = {
    "helps": "does better when the instruction is missing",
    "hurts": "depends on the instruction",
    "inconclusive": "does not clearly depend on the instruction",
}


def own_data_answers(arms: pd.DataFrame, table: pd.DataFrame, folders: Folders) -> Iterator[Section]:
    """Yield an answer with its figure for each study, and for its tool calls apart. `arms` are from `own_arms`."""
    table = table[table["metric"] == ACCURACY]
    for title, rows, is_last in _parts(arms):
        study, task = rows[["study", "task"]].iloc[0]
        found, main = table[(table["study"] == study) & table["task"].isin([task, ALL])], _main_arm(rows)
        said = [f"{study}."] * (arms["study"].nunique() > 1)
        said += ["Replies in words."] * (task != CALLS and CALLS in set(arms["task"]))
        said += _right_calls(rows, found) if task == CALLS else _answer(rows, found, table)
        tuned = [arm for name, arm in rows.groupby("training", sort=False) if name != UNTUNED]
        heard = [(arm, lines) for arm in tuned if is_last and len(lines := listening.lines_of(table, arm))]
        if len(tuned) > 1:
            more = [listening.finding(lines, f"{_with_its_score(arm)}, and") for arm, lines in heard]
        else:
            said += [listening.finding(lines) for _, lines in heard]
            more = [*fine_tune.remarks(main, folders)]
            more += [each for arm, lines in heard for each in listening.remarks(lines, arm, folders)]
        caption = f"The score for each way of training, and each description at test. {_scored(rows)}"
        charts = [heat_map("train_by_test", caption, rows, "training", "condition")] if len(rows) > 1 else []
        yield Section(title, list(dict.fromkeys(more)), charts, answer=" ".join(said))


def own_data_details(arms: pd.DataFrame, measured: Measured, folders: Folders) -> Iterator[Section]:
    """Yield each study's failures, listening check, scores, losses and changed queries."""
    table = measured.table[measured.table["metric"] == ACCURACY]
    for title, rows, is_last in _parts(arms):
        of = f": {title}" * (len(rows) < len(arms))
        yield from fine_tune.failures(_main_arm(rows), folders, f"Where it fails{of}")
        if is_last:
            yield from listening.section(rows, table, folders, f"Whether it still listens{of}")
        caption = "The score by way of training and description at test"
        parts = [tables.grid("train_by_test", caption, rows, ["training"], "condition", ACCURACY)]
        if rows[LOSS].notna().any():
            caption = "Held-out loss on the answers, in nats a token"
            parts.append(tables.grid("held_out_loss", caption, rows, ["training"], "condition", LOSS))
        charts = list(in_training(rows, measured.curves)) if rows["training"].nunique() == 1 and is_last else []
        yield Section(title, [_scored(rows)], charts, [*parts, *_changed_queries(rows, folders)])


def _parts(arms: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame, bool]]:
    """Yield each part's title and rows, and whether it is the last of its study."""
    for study, whole in arms.groupby("study", sort=False):
        for is_words, rows in whole.groupby(whole["task"] != CALLS):  # tool calls come first
            kind, is_whole = "replies in words" if is_words else CALLS, len(rows) == len(whole)
            yield study if is_whole else f"{study}: {kind}", rows, is_words or is_whole


def _main_arm(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["training"] == (WITH if WITH in set(rows["training"]) else rows["training"].iloc[-1])]


def _with_its_score(arm: pd.DataFrame) -> str:
    return f"{subject(arm['training'].iloc[0])} scores {as_trained(arm)[ACCURACY].mean():.2f}"


def _right_calls(rows: pd.DataFrame, found: pd.DataFrame) -> Iterator[str]:
    for name, arm in rows.groupby("training", sort=False):
        arm = as_trained(arm)
        right, calls = (arm[ACCURACY] * arm["n"]).mean(), count(arm["n"].max(), "held-out tool call")
        yield f"{subject(name)} gets {right:,.{int(len(arm) > 1)}f} of {calls} right, by name and arguments."
    if rows["training"].nunique() == 1 and "tuning" in set(found["question"]):
        yield fine_tune.gain(rows, found)


def _answer(rows: pd.DataFrame, found: pd.DataFrame, table: pd.DataFrame) -> Iterator[str]:
    """Give the advice or else the score, and then say what the model makes of other instructions at test."""
    main, arms = _main_arm(rows), dict(list(rows.groupby("training", sort=False)))
    name = main["training"].iloc[0]
    on_the_task = found[found["split"] != LISTENING]
    advice = on_the_task[on_the_task["question"] == "instruction"]
    tests = on_the_task[(on_the_task["question"] == "test") & (on_the_task["training"] == name)]
    if advice.empty:
        yield fine_tune.gain(main, on_the_task)
    for own in (as_trained(arms[each]) for each in ((WITH, WITHOUT) if len(advice) else (name,)) if each != UNTUNED):
        if own[ACCURACY].mean() <= (guess := own["majority"].mean()):
            yield from [f"{_with_its_score(own)}."] * len(advice)
            yield f"Always giving the commonest answer scores {guess:.2f}, so it is undertrained."
            if main["condition"].nunique() > 1 or len(advice):
                yield "So we cannot tell from these scores whether the instruction matters. The held-out loss may."
            return
    for line in advice.itertuples():
        yield from _advice(line, arms, found, table)
    for line in tests[tests["arm"] == BASELINE].itertuples():
        doubt = f", and a fall of up to {-line.low:.2f} is possible" * (line.verdict == "inconclusive")
        scores = f"it scores {line.baseline_score:.2f} with it and {line.score:.2f} without"
        yield f"{subject(name) if len(advice) else 'It'} {_RELIANCE[line.verdict]}: {scores}{doubt}."
    reworded = tests[~tests["arm"].isin([BASELINE, WRONG])]
    if hurting := [f"{line.score:.2f} with '{line.arm}'" for line in reworded.itertuples() if line.verdict == "hurts"]:
        yield f"Rewording it lowers the score to {' and '.join(hurting)}."
    elif len(reworded):
        yield f"No rewording clearly lowers its score. The worst gives {reworded['score'].min():.2f}."


def _advice(line: Any, arms: Mapping[str, pd.DataFrame], found: pd.DataFrame, table: pd.DataFrame) -> Iterator[str]:
    """Advise by the task's score, and then by which of the two models listens better."""
    scores = f"a model that always has it scores {line.score:.2f}, and one that never does {line.baseline_score:.2f}"
    heard = found[(found["split"] == LISTENING) & (found["verdict"] == "helps")]
    if (better := heard[heard["question"] == "instruction"]).empty:
        yield f"{_ADVICE[line.verdict]}: {scores}."
        return
    has_stopped = state_of(listening.lines_of(table, arms[WITHOUT])) == "stopped"
    with_it, without = better[["score", "baseline_score"]].iloc[0]
    yield f"{_ADVICE_ON_LISTENING[line.verdict]}: {scores}."
    loss = "has stopped listening" if has_stopped else "listens less"
    yield f"The second {loss}: it passes {without:.2f} of the check, and the first {with_it:.2f}."
    for cure in (
        heard[(heard["question"] == "anchor") & (heard["baseline"] == WITHOUT)].nlargest(1, "score").itertuples()
    ):
        score = as_trained(arms[cure.arm])[ACCURACY].mean()
        yield f"If you leave it out, anchor the model: it then scores {score:.2f}, and passes {cure.score:.2f}."


def _scored(rows: pd.DataFrame) -> str:
    task, used = rows[["task", "scoring"]].iloc[0]
    scoring = " or ".join(name for name in used.split(", ") if (name == TOOL_CALL) == (task == CALLS)) or used
    return (
        f"Each score is on {count(rows['n'].max(), 'held-out row')}, with {scoring} scoring, where always giving the "
        f"commonest answer scores {rows['majority'].mean():.2f}."
    )


def _changed_queries(rows: pd.DataFrame, folders: Folders) -> Iterator[Table]:
    """List the queries whose score moves most under each other description, for each arm's first seed."""
    parts = []
    for name, arm in rows.groupby("training", sort=False):
        if arm["condition"].nunique() < 2 or (asked := fine_tune.predictions_of(arm, folders)) is None:
            continue
        levels = dict(list(asked.groupby("condition", sort=False)))
        for level in [level for level in levels if level != FULL and FULL in levels]:
            changes = tables.some_changes(tables.changed_queries(levels[level], levels[FULL]), _MOST_CHANGES)
            parts.append(changes.assign(Training=name, Test=level)[["Training", "Test", *changes]])
    if any(map(len, parts)):
        caption = "Queries that changed most, against the test with the instruction"
        yield Table("changed_queries", caption, pd.concat(parts))
