"""Put the table of comparisons into the sentence that a report opens with, and say what qualifies it."""

from collections.abc import Iterator

import pandas as pd

from hf_taskdesc.pages.keys import level_name, name_of, split_title
from hf_taskdesc.pages.sections import count, listed
from hf_taskdesc.results.comparisons import worst_first
from hf_taskdesc.results.rows import (
    floor_of,
    has_nats,
    is_above_floor,
    is_of_mix,
    swept_keys,
    with_shared_baseline,
    without_task_prediction,
)
from hf_taskdesc.store.columns import ACCURACY

_EFFECTS = {"helps": "helps", "hurts": "hurts", "inconclusive": "makes no clear difference"}
_MOST_NAMED = 4
_CELL = ["study", "split", "shots", "task_prediction"]


def answer(rows: pd.DataFrame, table: pd.DataFrame, metric: str) -> str:
    """Say whether a description helps or hurts, on `test` if it was scored, and with the most examples."""
    split = rows["split"].min()
    tested = _at_own_most_shots(without_task_prediction(rows[rows["split"] == split]))
    cells = tested[_CELL].drop_duplicates()
    found = table[(table["question"] == "level") & (table["metric"] == metric)].astype(cells.dtypes).merge(cells)
    measure = f"{name_of(metric)} on {split_title(rows, split).lower()}"
    if tested["shots"].nunique() == 1:
        measure += f" with {count(tested['shots'].max(), 'example')}"
    if found.empty:
        return _range(tested, metric, measure)
    if not is_above_floor(rows[rows["split"] == split]).any() and metric == ACCURACY:
        floor = "chance" if tested["chance"].notna().all() else "the commonest answer's"
        return f"{_scope(found['seeds'])}, no description takes {measure} above {floor}, so the question stays open."
    found, names = worst_first(found), short_names(tested)
    if found["study"].nunique() > 1:
        return _of_many(names, found, measure, tested[metric].notna().all())
    return _of_one_study(tested, found, measure) + f" That is for {names[found['study'].iloc[0]]}." * (len(names) > 1)


def caveats(rows: pd.DataFrame, metric: str) -> Iterator[str]:
    """Yield what a reader must know before trusting the answer."""
    tested = _at_own_most_shots(rows[rows["split"] == rows["split"].min()])
    if lacking := len(tested[tested[metric].isna()].drop_duplicates(["study", "condition"])):
        yield f"That leaves out {count(lacking, 'setting')} where {name_of(metric)} is infinite or unknown."
    if len(stuck := _at_own_most_shots(rows[~rows["run_id"].isin(rows["run_id"][is_above_floor(rows)])])):
        stuck = stuck.drop_duplicates("run_id")
        levels = stuck["condition"].map(level_name).mask(is_of_mix(stuck), "a mix of levels")
        if rows["study"].nunique() > 1:
            levels = stuck["study"].map(short_names(rows)) + ", " + levels
        what = "chance" if stuck["chance"].notna().all() else "the commonest answer"
        named = _some_of([f"{level}, seed {seed}" for level, seed in zip(levels, stuck["seed"], strict=True)])
        total, floor = count(rows["run_id"].nunique(), "run"), floor_of(stuck).mean()
        yield f"{len(stuck)} of {total} did not clearly beat {what} ({floor:.2f}): {named}."
    if rows["seed"].nunique() == 1 and rows["condition"].nunique() > 1:
        seeds = " ".join(str(rows["seed"].iloc[0] + more) for more in range(5))
        yield f"Other seeds can give another answer. To add some, run taskdesc sweep with --seeds {seeds}."
    if len(with_shared_baseline(rows)) > len(rows):
        yield "Dropout changes nothing where there is no information, so the variants share that baseline."
    has_logprobs = rows["answer_logprob"].notna().all()  # an endpoint gives none
    if rows["condition"].nunique() > 1 and not has_nats(rows) and rows["shots"].min() > 0 and has_logprobs:
        yield "To draw accuracy against the information in each description, add 0 to eval_shots."
    if rows["task_prediction"].nunique() > 1:
        yield "The answer, and each figure that does not name task prediction, is for the runs without it."


def _of_one_study(rows: pd.DataFrame, found: pd.DataFrame, measure: str) -> str:
    """Name the worst level short of the fullest, and the fullest. `found` goes from the worst level to the best."""
    is_fullest = found["arm"].isin(rows["condition"][rows["is_last_level"].eq(True)])
    partial, fullest = found[~is_fullest], found[is_fullest]
    worst = (partial if len(partial) else fullest).iloc[0]
    # An unfinished sweep may have the fullest level on other seeds.
    fullest = fullest[fullest["baseline_score"] == worst["baseline_score"]]
    named, said, scores = has_nats(rows), [], [f"{worst['baseline_score']:.2f} with no information"]
    several = f"the worst of {len(partial)} partial descriptions" if len(partial) > 1 else "a partial description"
    for lines, subject in ((partial, several), (fullest, "a full one" if len(partial) else "a full description")):
        for line in lines[:1].itertuples():
            said.append(f"{subject if named else repr(line.arm)} {_EFFECTS[line.verdict]}")
            scores.append(f"{line.score:.2f} {_at(line.arm)}")
    return f"{_scope([worst['seeds']])}, {', and '.join(said)}: {measure} is {listed(scores)}."


def _of_many(names: dict[str, str], found: pd.DataFrame, measure: str, is_whole: bool) -> str:
    worst = found.iloc[0]
    harmed = [name for study, name in names.items() if study in set(found["study"][found["verdict"] == "hurts"])]
    studies = f"{found['study'].nunique()} variants"
    said = f"some description hurts in {len(harmed)} of {studies} ({_some_of(harmed)})"
    if not harmed:  # one seed may give no interval, and a setting that is left out may be the worst
        is_judged = is_whole and (found["high"] - found["low"] < float("inf")).any()
        said = f"no description clearly hurts in any of {studies}" if is_judged else "no description can be judged"
    better = found[(found["arm"] == worst["arm"]) & (found["score"] > worst["score"]) & (found["verdict"] != "hurts")]
    cure = [
        f" That level gives {line.score:.2f} against {line.baseline_score:.2f} for {names[line.study]}."
        for line in better[-1:].itertuples()
        if worst["verdict"] == "hurts"
    ]
    return (
        f"{_scope(found['seeds'])}, {said}. At worst, {measure} is {worst['score']:.2f} {_at(worst['arm'])} against "
        f"{worst['baseline_score']:.2f} with no information, for {names[worst['study']]}.{''.join(cure)}"
    )


def _range(rows: pd.DataFrame, metric: str, measure: str) -> str:
    means = rows.groupby(["study", "condition"])[metric].mean().dropna()
    scope, names = _scope([rows["seed"].nunique()]), short_names(rows)
    if means.nunique() < 2:
        return f"{scope}, {measure} is {f'{means.iloc[0]:.2f}' if len(means) else 'unknown'}."
    low, high = (
        f"{means[study, level]:.2f} {_at(level)}" + f" ({names[study]})" * (len(names) > 1)
        for study, level in (means.idxmin(), means.idxmax())
    )
    return f"{scope}, {measure} ranges from {low} to {high}."


def short_names(rows: pd.DataFrame) -> dict[str, str]:
    """Name each study by the swept keys in which it differs from the others, if those tell them all apart."""
    keys, studies = swept_keys(rows), rows.drop_duplicates("study")
    names = [", ".join(f"{key} = {value}" for key, value in swept if key in keys) for swept in studies["swept"]]
    return dict(zip(studies["study"], names if len(set(names)) == len(names) else studies["study"], strict=True))


def _at_own_most_shots(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["shots"] == rows.groupby("study")["shots"].transform("max")]


def _at(level: str) -> str:
    return f"with '{level}'" if level_name(level) == level else f"at {level_name(level)}"


def _scope(seeds: "pd.Series | list[int]") -> str:
    fewest, most = min(seeds), max(seeds)
    return "In this one seed" if most == 1 else f"Over {most if fewest == most else f'{fewest} to {most}'} seeds"


def _some_of(items: list[str]) -> str:
    return "; ".join(items[:_MOST_NAMED]) + f"; and {len(items) - _MOST_NAMED} more" * (len(items) > _MOST_NAMED)
