"""Report whether a fine-tune still listens."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from data_builders.store.records import read_rows
from hf_taskdesc.pages.comparisons import cells_of
from hf_taskdesc.pages.sections import Section, Table, cut_short, filled_columns, listed
from hf_taskdesc.results.listening import ALL, LISTENING, TOO_WEAK, state_of
from hf_taskdesc.run.report.fine_tune import Folders, first_folder
from hf_taskdesc.store import runs

_MOST_LOST = 3  # of each part, for each arm
_METHOD = (
    "Both models give the first words of a reply, and code checks them. 'Other instructions' are asked of your "
    "held-out inputs, and 'an added rule' follows your own prompt. There a reply need only obey, and not be right. "
    "'Told' is other tasks with their instruction, and 'shown' other tasks from three examples alone. 'Too weak' says "
    "that the untuned model passes under a quarter."
)


def lines_of(table: pd.DataFrame, arm: pd.DataFrame) -> pd.DataFrame:
    """Return an arm's comparisons with the untuned model in the listening check."""
    study, name = arm[["study", "training"]].iloc[0]
    return table[(table["question"] == LISTENING) & (table["study"] == study) & (table["arm"] == name)]


def finding(lines: pd.DataFrame, who: str = "It") -> str:
    """Say whether a model still listens, given its `lines_of`."""
    whole, parts = lines[lines["task"] == ALL].iloc[0], lines[lines["task"] != ALL]
    scores = f"it passes {whole['score']:.2f} of the check, and the untuned model {whole['baseline_score']:.2f}"
    lost = [f"'{part}'" for part in parts["task"][parts["verdict"] == "hurts"]]
    return {
        "too weak": f"The untuned model passes only {whole['baseline_score']:.2f} of the listening check, so it is too "
        "weak to tell whether tuning has harmed that.",
        "stopped": f"{who} has stopped listening: {scores}.",
        "less": f"{who} listens less{f' in {listed(lost)}' if lost else ''}: {scores}.",
        "listens": f"{who} still listens: {scores}.",
    }[state_of(lines)]


def remarks(lines: pd.DataFrame, arm: pd.DataFrame, folders: Folders) -> Iterator[str]:
    """Yield a reply that shows what a model has lost, with the remedy, or else how large a loss the check may miss."""
    whole, state = lines[lines["task"] == ALL].iloc[0], state_of(lines)
    if state == "listens" and whole["low"] < 0:
        yield f"In the listening check, a fall of up to {-whole['low']:.2f} is possible."
    if state in ("stopped", "less"):
        for row in _lost(arm, folders)[:1].itertuples():
            yield f"Asked {cut_short(' '.join(row.prompt.split()), 120)!r}, it replies {cut_short(row.reply, 60)!r}."
        if not (arm["train_anchor"] > 0).any():
            yield "If it must follow other instructions too, train it with --anchor_weight 1."
    weak = [f"'{part}'" for part in lines["task"][lines["verdict"] == TOO_WEAK]]
    if weak and state != "too weak":
        yield f"The untuned model is too weak in {listed(weak)} for a loss to show there."


def section(rows: pd.DataFrame, table: pd.DataFrame, folders: Folders, title: str) -> Iterator[Section]:
    """Yield the section with each arm's score in each part of the check, and some questions that it has lost."""
    arms = dict(list(rows.groupby("training", sort=False)))
    if (lines := pd.concat(lines_of(table, arm) for arm in arms.values())).empty:
        return
    cells = cells_of(lines).drop(columns="Baseline").rename(columns={"Task": "Part", "Baseline's": "Untuned"})
    tables = [Table(LISTENING, "The share of the listening check's questions that are passed", cells)]
    lost = [
        {"Training": name if len(arms) > 1 else None, "Part": row.part, "Prompt": row.prompt[-300:]}
        | {"Reply": row.reply, "Untuned model's reply": row.untuned_reply}
        for name, arm in arms.items()
        for row in _lost(arm, folders).groupby("part").head(_MOST_LOST).itertuples()
    ]
    if lost:
        caption = "Some questions that only the untuned model passes"
        tables.append(Table("listening_lost", caption, filled_columns(lost), folded=len(arms) > 1))
    yield Section(title, tables=tables, method=_METHOD)


def _lost(arm: pd.DataFrame, folders: Folders) -> pd.DataFrame:
    """Return the questions that only the untuned model passes, on the arm's first seed.

    In each part, those whose reply is commonest come first, since that is the trained task's, given by reflex.
    """
    path = first_folder(arm, folders) / runs.LISTENING
    rows = [row for row in (read_rows(path) if path.exists() else ()) if row["untuned_passed"] and not row["passed"]]
    parts, replies = [row["part"] for row in rows], Counter(row["reply"] for row in rows)
    rows.sort(key=lambda row: (parts.index(row["part"]), -replies[row["reply"]]))
    return pd.DataFrame(rows, columns=["part", "prompt", "reply", "untuned_reply"], dtype=str)
