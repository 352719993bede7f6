"""Turn results into the table of `comparisons.jsonl`. Every verdict of a run or a sweep is made here.

A comparison sets an arm against a baseline. Its interval is corrected for all comparisons that answer the same
question, for one study, split and number of examples. `docs/files.md` lists the questions.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import pandas as pd

from data_builders.store.records import Record
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.own_data import FULL, NAME
from hf_taskdesc.results import listening
from hf_taskdesc.results.arms import UNTUNED, WITH, WITHOUT, as_trained, own_arms, untuned_of
from hf_taskdesc.results.rows import (
    at_most_shots,
    levels_in,
    over_tasks,
    own_levels,
    says_nothing,
    with_shared_baseline,
    without_task_prediction,
)
from hf_taskdesc.statistics.seeds import compare
from hf_taskdesc.store.columns import ACCURACY, COMPARISONS, LOGPROB, PLACE_OF_A_COMPARISON, is_better_low

_CELL = ["study", "split", "shots"]
_OPPOSITE = {"helps": "hurts", "hurts": "helps"}


class Pair(NamedTuple):
    """The names and the results of the two sides of a comparison."""

    arm: str
    baseline: str
    first: pd.DataFrame
    second: pd.DataFrame


Asked = Iterator[tuple[str, list[Pair]]]  # a question, with the comparisons that are corrected together


def comparisons_of(results: pd.DataFrame, metric: str = ACCURACY, subsets: Sequence[pd.DataFrame] = ()) -> pd.DataFrame:
    """Return every comparison that some results allow, in accuracy and in `metric`.

    `subsets` are results on parts of the queries, each under a split's name of its own. Their levels are compared.
    """
    pooled = over_tasks(results)
    rows, lines = own_levels(pooled), list[Record]()
    built = rows[rows["family"] != NAME]
    arms = own_arms(results)
    asked = [*_levels(built), *_probes(pooled), *_task_prediction(rows), *_variants(built), *_training(arms)]
    for question, pairs in asked:
        for each in dict.fromkeys([ACCURACY, metric]):
            lines += compared(question, pairs, each)
    if metric != LOGPROB:  # the nats that a description adds
        for question, pairs in _levels(built[built["answer_logprobs"].notna()]):
            lines += compared(question, pairs, LOGPROB) if question == "level" else ()
    for question, pairs in (each for subset in subsets for each in _levels(subset)):
        lines += compared(question, pairs, ACCURACY)
    for question, pairs in _listening(arms):
        found = compared(question, pairs, ACCURACY)
        lines += map(listening.judged, found) if question == listening.LISTENING else found
    return as_table(lines)


def as_table(lines: Iterable[Record]) -> pd.DataFrame:
    """Return comparisons as a table that has every column, even if it is empty."""
    return pd.DataFrame(lines, columns=COMPARISONS)


def worst_first(table: pd.DataFrame) -> pd.DataFrame:
    """Sort comparisons with those that hurt first, and then by how much worse the arm is."""
    gains = table["difference"].mask(table["metric"].map(is_better_low), -table["difference"])
    order = pd.DataFrame({"is_spared": table["verdict"] != "hurts", "gain": gains}).sort_values(["is_spared", "gain"])
    return table.loc[order.index]


def compared(question: str, pairs: Sequence[Pair], metric: str) -> Iterator[Record]:
    """Yield a line of the table for each pair whose sides share a seed, and have the metric throughout."""
    for arm, baseline, first, second in pairs:
        is_known = first[metric].notna().all() and second[metric].notna().all()
        if found := is_known and compare(first, second, metric, len(pairs)):
            value, low, high = found.difference
            yield {
                **{"question": question, "arm": arm, "baseline": baseline, **_place(first, second), "metric": metric},
                **{"n": found.n, "seeds": found.seeds, "score": found.first, "baseline_score": found.second},
                **{"difference": value, "low": low, "high": high, "corrected_for": len(pairs)},
                "verdict": _OPPOSITE.get(found.verdict, found.verdict) if is_better_low(metric) else found.verdict,
            }


def _place(first: pd.DataFrame, second: pd.DataFrame) -> Record:
    """Return the arm's study, and those other keys in which the two sides agree."""
    values = {key: {*first[key].tolist(), *second[key].tolist()} for key in PLACE_OF_A_COMPARISON if key in first}
    return {key: each.pop() for key, each in values.items() if len(each) == 1} | {"study": first["study"].iloc[0]}


def _against(rows: pd.DataFrame, is_baseline: pd.Series) -> list[Pair]:
    """Set each other level of some rows against those that are the baseline."""
    second, others = rows[is_baseline], rows[~is_baseline]
    names = levels_in(others) if len(second) else []
    return [Pair(name, second["condition"].iloc[0], others[others["condition"] == name], second) for name in names]


def _levels(rows: pd.DataFrame) -> Asked:
    for _, cell in with_shared_baseline(rows).groupby([*_CELL, "task_prediction"], sort=False):
        is_none = says_nothing(cell)
        yield "level", _against(cell, is_none)
        if cell["info_nats"].notna().all() and cell["is_last_level"].eq(True).any():
            pairs = _against(cell[~is_none], cell["is_last_level"][~is_none].eq(True))
            yield "recovery", [Pair(each.baseline, each.arm, each.second, each.first) for each in pairs]


def _probes(pooled: pd.DataFrame) -> Asked:
    """Set a model's tests under controls, and at levels that it was not trained at, against its own test."""
    own, probes = pooled[pooled["probe"].isna()], pooled.drop(own_levels(pooled).index).dropna(subset="probe")
    probes = probes[probes["control"].notna() | (probes["family"] != NAME) & probes["train_condition"].notna()]
    levels = own.groupby("run_id")["condition"].first()
    keys = [*_CELL, "task_prediction", probes["run_id"].map(levels).rename("own_level")]
    for (_, split, shots, _, level), cell in probes.groupby(keys, sort=False):
        second = own[own["run_id"].isin(cell["run_id"]) & (own["split"] == split) & (own["shots"] == shots)]
        names = cell["condition"].where(cell["condition"] != level, cell["probe"])
        yield "test", [Pair(name, level, first, second) for name, first in cell.groupby(names, sort=False)]


def _task_prediction(rows: pd.DataFrame) -> Asked:
    for _, cell in rows.groupby(_CELL, sort=False):
        pairs = []
        for _, level in cell.groupby("condition", sort=False):
            if level["task_prediction"].nunique() == 2:
                sides = (level[level["task_prediction"] == flag] for flag in (True, False))
                pairs.append(Pair("task prediction", "no task prediction", *sides))
        yield "task_prediction", pairs


def _variants(rows: pd.DataFrame) -> Asked:
    """Set each variant that differs from the first in one key against that, level by level, with the most examples."""
    variants = list(at_most_shots(without_task_prediction(rows)).groupby("swept", sort=False))
    for swept, changed in variants[1:]:
        first_swept, first = variants[0]
        if len(new := set(swept) - set(first_swept)) == 1:
            ((key, value),) = new
            names = f"{key} = {value}", f"{key} = {dict(first_swept).get(key)}"
            for split, cell in changed.groupby("split"):
                others = dict(list(first[first["split"] == split].groupby("condition")))
                levels = [level for level in levels_in(cell) if level in others]
                yield "variant", [Pair(*names, cell[cell["condition"] == level], others[level]) for level in levels]


def _training(own: pd.DataFrame) -> Asked:
    """Compare the ways of training on a user's own rows, and each one's tests."""
    for _, study in own.groupby(["study", "task"], sort=False):
        arms = dict(list(study.groupby("training", sort=False)))
        for arm in arms.values():
            yield "test", _against(arm, arm["condition"] == FULL)
        yield "tuning", list(_against_the_untuned(arms))
        yield "anchor", [Pair(*names, *(as_trained(arms[name]) for name in names)) for names in _by_anchor(arms)]
        if WITH not in arms:
            continue
        if WITHOUT in arms and set(as_trained(arms[WITHOUT])["condition"]) == {BASELINE}:
            yield "instruction", [Pair(WITH, WITHOUT, as_trained(arms[WITH]), as_trained(arms[WITHOUT]))]
        for name, arm in arms.items():
            if arm["train_dropout"].between(0, 1, "neither").all():
                sides = [[rows[rows["condition"] == level] for rows in (arm, arms[WITH])] for level in (FULL, BASELINE)]
                yield "dropout", [Pair(name, WITH, *each) for each in sides if all(map(len, each))]


def _against_the_untuned(arms: Mapping[str, pd.DataFrame]) -> Iterator[Pair]:
    """A run asks the untuned model itself, unless it was told not to. A sweep may then have that as an arm."""
    for name, own in ((name, as_trained(arm)) for name, arm in arms.items() if name != UNTUNED):
        if (untuned := untuned_of(own)) is not None:
            yield Pair(name, UNTUNED, own, untuned)
        elif UNTUNED in arms:
            yield Pair(name, UNTUNED, own, as_trained(arms[UNTUNED]))


def _by_anchor(arms: Mapping[str, pd.DataFrame]) -> list[tuple[str, str]]:
    """Pair the names of arms that differ in their anchor alone, with the later one first."""
    kinds = {name: arm["unanchored"].iloc[0] for name, arm in arms.items()}
    return [(later, earlier) for earlier, later in combinations(arms, 2) if kinds[earlier] == kinds[later]]


def _listening(own: pd.DataFrame) -> Asked:
    """Set each arm against the untuned model in each part of the check, and some against each other in all of it."""
    for _, study in own.groupby("study", sort=False):
        arms = {name: arm for name, arm in study.groupby("training", sort=False) if arm["listening"].notna().any()}
        parts = {name: listening.by_part(arm) for name, arm in arms.items()}
        for name, arm in arms.items():
            untuned = listening.by_part(arm.assign(training=UNTUNED), "untuned_listening_scores")
            yield listening.LISTENING, [Pair(name, UNTUNED, rows, untuned[part]) for part, rows in parts[name].items()]
        for question, pairs in (("instruction", [(WITH, WITHOUT)]), ("anchor", _by_anchor(arms))):
            present = [names for names in pairs if set(names) <= arms.keys()]
            yield question, [Pair(*names, *(parts[name][listening.ALL] for name in names)) for names in present]
