"""Plain sentences about results, computed from the numbers."""

import math
from dataclasses import dataclass

import pandas as pd

from hf_taskdesc.analysis import statistics
from hf_taskdesc.analysis.statistics import ALPHA, Estimate
from hf_taskdesc.reporting.page import count
from hf_taskdesc.reporting.plots import SPLITS
from hf_taskdesc.reporting.synthetic_figures import level_name


@dataclass(frozen=True)
class Comparison:
    """Two accuracies on the seeds that both sides have."""

    first: float
    second: float
    difference: Estimate
    basis: str  # what the interval covers

    def __str__(self) -> str:
        return describe(self.difference, self.basis)


def compare(first: pd.DataFrame, second: pd.DataFrame, comparisons: int = 1) -> Comparison | None:
    """first − second, corrected for `comparisons`. A seed counts once, however many rows it has.

    Seeds that happen to agree do not make a few queries certain, so the interval also covers the one over queries.
    """
    seeds, alpha = sorted(set(first["seed"]) & set(second["seed"])), ALPHA / comparisons
    if not seeds:
        return None
    sides = [rows[rows["seed"].isin(seeds)] for rows in (first, second)]
    by_seed = [rows.groupby("seed")["accuracy"].mean() for rows in sides]
    means = [float(accuracies.mean()) for accuracies in by_seed]
    sizes = [_distinct_queries(rows) for rows in sides]
    _, low, high = statistics.difference_of_proportions(
        *(statistics.proportion(round(mean * n), n, alpha) for mean, n in zip(means, sizes, strict=True))
    )
    basis = "over the episodes of one seed; another seed may differ"
    if len(seeds) > 1:
        over_seeds = statistics.mean_of((by_seed[0] - by_seed[1]).to_numpy(), alpha)
        low, high, basis = min(low, over_seeds.low), max(high, over_seeds.high), f"over {len(seeds)} seeds"
    return Comparison(means[0], means[1], Estimate(means[0] - means[1], low, high), basis)


def _distinct_queries(rows: pd.DataFrame) -> int:
    """The synthetic task draws new queries for each data seed. Any other data may ask every seed the same ones."""
    is_sampled = (rows["dataset"] == "synthetic").all()
    return int(rows.groupby("data_seed")["n"].max().sum() if is_sampled else rows["n"].max())


def describe(estimate: Estimate, basis: str) -> str:
    return f"difference {estimate.value:+.2f}, 95% interval {estimate.low:+.2f} to {estimate.high:+.2f} {basis}"


def stuck_at_chance(rows: pd.DataFrame) -> pd.DataFrame:
    """Each run's row with most examples, for the runs that are above chance on no split and with no shot count."""
    above = [statistics.above_chance(row.accuracy, row.chance, row.n) for row in rows.itertuples()]
    stuck = rows[~rows["run_id"].isin(rows["run_id"][above])]
    return stuck.sort_values("shots", kind="stable").drop_duplicates("run_id", keep="last")


def chance(rows: pd.DataFrame) -> list[str]:
    stuck = stuck_at_chance(rows)
    if stuck.empty:
        return []
    names = [
        f"{level_name(row.condition)}, {count(row.shots, 'example')}, seed {row.seed}" for row in stuck.itertuples()
    ]
    listed = "; ".join(names[:6]) + f"; and {len(names) - 6} more" * (len(names) > 6)
    total = count(rows["run_id"].nunique(), "run")
    sentence = f"{len(stuck)} of {total} never left chance ({stuck['chance'].iloc[0]:.2f}): {listed}."
    if hopeless := sum(not statistics.above_chance(row.bayes, row.chance, row.n) for row in stuck.itertuples()):
        sentence += f" In {hopeless} of them the prompt says too little for the Bayes-optimal learner too."
    return [sentence]


def dip(rows: pd.DataFrame) -> list[str]:
    """Does a partial description do worse than none, and does an exact one recover? Judged at the most examples."""
    rows = rows[rows["shots"] == rows["shots"].max()]
    exact = (rows["info_nats"] + 2 * rows["chance"].map(math.log)).abs() < 1e-3
    none, partial = rows[rows["info_nats"] == 0], rows[(rows["info_nats"] > 0) & ~exact]
    if none.empty or partial.empty:
        return ["A dip cannot be judged here: that takes results at 0 nats and at a partial level."]
    sentences = []
    for split in reversed(SPLITS):
        base, others, full = (part[part["split"] == split] for part in (none, partial, rows[exact]))
        levels = others.groupby("condition")
        found = {level: result for level, part in levels if (result := compare(part, base, len(levels)))}
        if not found:
            continue
        worst = min(found, key=lambda level: (found[level].difference.high >= 0, found[level].difference.value))
        lowest = found[worst]
        numbers = f"{lowest.first:.2f} at {level_name(worst)} against {lowest.second:.2f} at 0 nats"
        if lowest.difference.high < 0:
            verdict = f"there is a dip. Accuracy is {numbers} ({lowest})."
        elif lowest.difference.value > -0.005:
            verdict = f"there is no dip. The worst partial description scores {numbers}."
        else:
            verdict = f"there is no dip beyond the noise. Accuracy is {numbers} ({lowest})."
        if len(stuck_at_chance(base)) == len(base):
            verdict += " Accuracy at 0 nats is at chance, so there was no room for one."
        if recovery := compare(full, base):
            verdict += f" An exact description scores {recovery.first:.2f}"
            verdict += ", so it does not recover." if recovery.difference.high < 0 else "."
        sentences.append(f"{SPLITS[split]}, {count(rows['shots'].max(), 'example')}: {verdict}")
    return sentences


def leakage(rows: pd.DataFrame) -> list[str]:
    rows = rows[(rows["split"] == "test") & (rows["shots"] == rows["shots"].max()) & rows["train_shots"].notna()]
    if not rows["n_leaked"].sum() or not rows["n_clean"].sum() or rows["memoriser"].isna().all():
        return []
    mean = rows.filter(regex="_(leaked|clean)$").astype(float).mean()
    return [
        f"{rows['n_leaked'].sum() / rows['n'].sum():.0%} of the unseen episodes are leaked: a training task computes "
        f"the same function under another label. Accuracy over all levels is {mean['accuracy_leaked']:.2f} on those "
        f"and {mean['accuracy_clean']:.2f} on the clean ones. A pure memoriser of the training tasks scores "
        f"{mean['memoriser_leaked']:.2f} and {mean['memoriser_clean']:.2f}."
    ]


def task_prediction(rows: pd.DataFrame) -> list[str]:
    """Over the cells of one split that were run both with it and without."""
    rows = rows[rows.groupby(["condition", "shots", "seed"])["task_prediction"].transform("nunique") == 2]
    gain = compare(*(rows[rows["task_prediction"] == flag] for flag in (True, False)))
    if gain is None:
        return []
    scope = f"on {SPLITS[rows['split'].iloc[0]].lower()}, averaged over descriptions and shot counts"
    if rows["seed"].nunique() == 1:
        return [
            f"Task prediction changes accuracy by {gain.difference.value:+.2f} {scope}. One seed cannot confirm that."
        ]
    _, low, high = gain.difference
    verdict = "helps" if low > 0 else "hurts" if high < 0 else "has no clear effect"
    return [f"Task prediction {verdict} {scope} ({gain})."]


def unparsed(rows: pd.DataFrame) -> list[str]:
    if not (number := int(rows["n_unparsed"].sum())):
        return []
    total = int(rows["n"].sum())
    right = round((rows["accuracy"] * rows["n"]).sum())
    return [
        f"Of {total:,} replies, {right:,} were right, {total - right - number:,} were wrong, and {number:,} could not "
        "be parsed. Accuracy is the share of all replies that were right."
    ]


def method(rows: pd.DataFrame) -> list[str]:
    seeds = rows["seed"].nunique()
    sentence = (
        f"Lines are means over {seeds} seeds, with bands of ± one standard deviation."
        if seeds > 1
        else "There is one seed, so bands are 95% intervals over episodes and say nothing of other seeds."
    )
    trained = rows.dropna(subset="train_shots")
    if rows["shots"].nunique() == 1:
        return [sentence]
    if not trained.empty and (trained["train_shots"] == trained["shots"]).all():
        sentence += " Each shot count has a model of its own."
    elif not trained.empty:
        examples = count(int(trained["train_shots"].max()), "example")
        sentence += f" Each model was trained with {examples} and scored at every shot count shown."
    return [sentence]
