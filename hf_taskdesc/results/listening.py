"""Turn the listening check's columns into rows that can be compared, and say what those comparisons amount to."""

from collections.abc import Iterator
from itertools import chain
from typing import Literal

import pandas as pd

from data_builders.store.records import Record
from hf_taskdesc.results.rows import with_scores

LISTENING = "listening"  # the check's question and split in `comparisons.jsonl`
ALL = "all questions"  # its task there, beside the parts' names
TOO_WEAK = "too weak"  # a verdict: the untuned model has too little to lose

State = Literal["too weak", "stopped", "less", "listens"]

_FEWEST_PASSED = 0.25  # by the untuned model
_MOST_KEPT = 2 / 3  # of the untuned model's score, by a model that has stopped listening


def by_part(arm: pd.DataFrame, column: str = "listening_scores") -> dict[str, pd.DataFrame]:
    """Return an arm's listening scores as rows of results, for all questions and for each part."""
    runs = arm.dropna(subset=column).drop_duplicates("run_id").assign(split=LISTENING, condition=None)

    def parts() -> Iterator[tuple[str, list[list[int]]]]:
        yield ALL, [list(chain(*scores.values())) for scores in runs[column]]
        for part in runs[column].iloc[0]:
            yield part, [scores.get(part, []) for scores in runs[column]]

    if runs.empty:
        return {}
    return {
        part: with_scores(runs, scores).assign(
            task=part, queries_hash=runs["queries_hash"] + [str(len(each)) for each in scores]
        )
        for part, scores in parts()
        if all(scores)
    }


def judged(line: Record) -> Record:
    """Return a comparison with the untuned model, with the verdict `TOO_WEAK` if that hardly listened itself."""
    return line | {"verdict": TOO_WEAK} if line["baseline_score"] < _FEWEST_PASSED else line


def state_of(lines: pd.DataFrame) -> State:
    """Say whether a model still listens, from its comparisons with the untuned one."""
    whole = lines[lines["task"] == ALL].iloc[0]
    if whole["verdict"] == "hurts" and whole["score"] <= _MOST_KEPT * whole["baseline_score"]:
        return "stopped"
    if (lines["verdict"] == "hurts").any():
        return "less"
    return "too weak" if whole["verdict"] == TOO_WEAK else "listens"
