"""Say whether a user's data should carry its instruction, and what a model makes of another one at test."""

from collections.abc import Iterator

import pandas as pd

from data_builders.family import WRONG
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.own_data import FULL
from hf_taskdesc.pages import tables
from hf_taskdesc.pages.sections import Table
from hf_taskdesc.results.arms import WITHOUT, as_trained
from hf_taskdesc.results.listening import LISTENING, state_of
from hf_taskdesc.run.report import listening
from hf_taskdesc.run.report.fine_tune import Folders, predictions_of, subject
from hf_taskdesc.store.columns import ACCURACY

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


def advice(rows: pd.DataFrame, found: pd.DataFrame) -> Iterator[str]:
    """Advise by the task's score and by listening, if `found` compares tuning with and without the instruction."""
    is_heard = found["split"] == LISTENING
    heard, arms = found[is_heard & (found["verdict"] == "helps")], dict(list(rows.groupby("training")))
    for line in found[~is_heard & (found["question"] == "instruction")].itertuples():
        scores = (
            f"a model that always has it scores {line.score:.2f}, and one that never does {line.baseline_score:.2f}"
        )
        if (better := heard[heard["question"] == "instruction"]).empty:
            yield f"{_ADVICE[line.verdict]}: {scores}."
            continue
        yield f"{_ADVICE_ON_LISTENING[line.verdict]}: {scores}."
        has_stopped = state_of(listening.lines_of(found, arms[WITHOUT])) == "stopped"
        loss = "has stopped listening" if has_stopped else "listens less"
        first, second = better[["score", "baseline_score"]].iloc[0]
        yield f"The second {loss}: it passes {second:.2f} of the check, and the first {first:.2f}."
        cures = heard[(heard["question"] == "anchor") & (heard["baseline"] == WITHOUT)]
        for cure in cures[:1].itertuples():
            score = as_trained(arms[cure.arm])[ACCURACY].mean()
            yield f"If you leave it out, anchor the model: it then scores {score:.2f}, and passes {cure.score:.2f}."


def reliance(arm: pd.DataFrame, found: pd.DataFrame) -> Iterator[str]:
    """Say how an arm fares when its instruction is missing, and when it is reworded."""
    name = arm["training"].iloc[0]
    tests = found[(found["question"] == "test") & (found["training"] == name)]
    for line in tests[tests["arm"] == BASELINE].itertuples():
        if (arm["own_level"] == BASELINE).all():
            yield f"If it is sent the instruction, which it never saw, it scores {line.baseline_score:.2f}."
            continue
        doubt = f", and a fall of up to {-line.low:.2f} is possible" * (line.verdict == "inconclusive")
        scores = f"it scores {line.baseline_score:.2f} with it and {line.score:.2f} without"
        yield f"{subject(name)} {_RELIANCE[line.verdict]}: {scores}{doubt}."
    reworded = tests[~tests["arm"].isin([BASELINE, WRONG])]
    if hurting := [f"{line.score:.2f} with '{line.arm}'" for line in reworded.itertuples() if line.verdict == "hurts"]:
        yield f"Rewording it lowers the score to {' and '.join(hurting)}."
    elif len(reworded):
        yield f"No rewording clearly lowers its score. The worst gives {reworded['score'].min():.2f}."


def changed_queries(rows: pd.DataFrame, folders: Folders) -> Iterator[Table]:
    """List the queries whose score moves most under each other description, for each arm's first seed."""
    parts = []
    for name, arm in rows.groupby("training", sort=False):
        if arm["condition"].nunique() < 2 or (asked := predictions_of(arm, folders)) is None:
            continue
        levels = dict(list(asked.groupby("condition", sort=False)))
        for level in [level for level in levels if level != FULL and FULL in levels]:
            changes = tables.some_changes(tables.changed_queries(levels[level], levels[FULL]), _MOST_CHANGES)
            parts.append(changes.assign(Training=name, Test=level)[["Training", "Test", *changes]])
    if any(map(len, parts)):
        caption = "Queries that changed most, against the test with the instruction"
        yield Table("changed_queries", caption, pd.concat(parts))
