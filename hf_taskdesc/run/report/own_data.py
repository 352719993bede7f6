"""Report on a user's own data: each model's score, its failures, whether it listens, and its instruction."""

from collections.abc import Iterator

import pandas as pd

from data_builders.messages import TOOL_CALL
from data_builders.user_files.own_data import CALLS
from hf_taskdesc.pages import tables
from hf_taskdesc.pages.plots import heat_map
from hf_taskdesc.pages.sections import Section, count
from hf_taskdesc.results.arms import UNTUNED, WITH, WITHOUT, as_trained
from hf_taskdesc.results.listening import LISTENING
from hf_taskdesc.run.report import fine_tune, instruction, listening
from hf_taskdesc.run.report.figures import in_training
from hf_taskdesc.run.report.fine_tune import Folders, subject
from hf_taskdesc.run.report.studies import Measured
from hf_taskdesc.statistics.intervals import Estimate
from hf_taskdesc.store.columns import ACCURACY, LOSS


def own_data_answers(arms: pd.DataFrame, table: pd.DataFrame, folders: Folders) -> Iterator[Section]:
    """Yield an answer with its figure for each study, and for its tool calls apart. `arms` are from `own_arms`."""
    table = table[table["metric"] == ACCURACY]
    for title, rows, is_last in _parts(arms):
        study, task = rows[["study", "task"]].iloc[0]
        found = table[(table["study"] == study) & ((table["task"] == task) | (table["split"] == LISTENING))]
        said = [f"{study}."] * (arms["study"].nunique() > 1)
        said += ["Replies in words."] * (task != CALLS and CALLS in set(arms["task"]))
        answer, reliance = (list(_right_calls(rows, found)), []) if task == CALLS else _answer(rows, found)
        said += answer
        tuned = [arm for name, arm in rows.groupby("training", sort=False) if name != UNTUNED]
        heard = [(arm, lines) for arm in tuned if is_last and len(lines := listening.lines_of(table, arm))]
        if len(tuned) > 1:
            more = [listening.finding(lines, f"{_with_its_score(arm)}, and") for arm, lines in heard]
        else:
            said += [listening.finding(lines) for _, lines in heard]
            more = [*fine_tune.remarks(_main_arm(rows), folders)]
            more += [each for arm, lines in heard for each in listening.remarks(lines, arm, folders)]
        caption = f"The score for each way of training, and each description at test. {_scored(rows)}"
        charts = [heat_map("train_by_test", caption, rows, "training", "condition")] if len(rows) > 1 else []
        yield Section(title, [*dict.fromkeys(more), *reliance], charts, answer=" ".join(said))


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
        yield Section(title, [_scored(rows)], charts, [*parts, *instruction.changed_queries(rows, folders)])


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
        for line in found[(found["question"] == "tuning") & (found["arm"] == name)].itertuples():
            gain = Estimate(line.difference, line.low, line.high).bracketed(2)
            yield f"As a share, that is {gain} against the untuned model."


def _answer(rows: pd.DataFrame, found: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Return the advice or else the score, and what the model makes of other instructions at test."""
    main, advice = _main_arm(rows), list(instruction.advice(rows, found))
    judged = [as_trained(arm) for name, arm in rows.groupby("training") if name in (WITH, WITHOUT)] if advice else []
    judged = [own for own in judged or [as_trained(main)] if own["training"].iloc[0] != UNTUNED]
    scores, highs = ([own[key].mean() for own in judged] for key in (ACCURACY, "ci_high"))
    guess, said = main["majority"].mean(), [] if advice else [fine_tune.gain(main, found)]
    # A model that lacks an instruction which it needs can still learn to give the commonest answer.
    if not (judged and guess < 1 and (max(scores) <= guess or min(highs) < guess)):
        return said + advice, list(instruction.reliance(main, found))
    said = said or [f"{_with_its_score(judged[scores.index(min(scores))])}."]
    said.append(f"Always giving the commonest answer scores {guess:.2f}, so the model looks undertrained.")
    if advice or main["condition"].nunique() > 1:
        said.append("So we cannot tell from these scores whether the instruction matters. The held-out loss may.")
    return said, []


def _scored(rows: pd.DataFrame) -> str:
    task, used = rows[["task", "scoring"]].iloc[0]
    scoring = " or ".join(name for name in used.split(", ") if (name == TOOL_CALL) == (task == CALLS)) or used
    return (
        f"Each score is on {count(rows['n'].max(), 'held-out row')}, with {scoring} scoring, where always giving the "
        f"commonest answer scores {rows['majority'].mean():.2f}."
    )
