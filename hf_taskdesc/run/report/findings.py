"""Compare results, and put what the numbers show into plain sentences."""

import numpy as np
import pandas as pd
import scipy

from hf_taskdesc.pages.sections import count
from hf_taskdesc.run.report.level_axis import level_name
from hf_taskdesc.run.report.rows import MIX, is_of_mix
from hf_taskdesc.statistics.intervals import (
    ALPHA,
    Comparison,
    Estimate,
    above_chance,
    difference_of_means,
    mean_of,
    mean_score,
    pooled_sd,
)
from hf_taskdesc.statistics.paired import paired_difference, paired_values


def compare(
    first: pd.DataFrame, second: pd.DataFrame, comparisons: int = 1, metric: str = "accuracy"
) -> Comparison | None:
    """Estimate `first` minus `second` in a metric, corrected for `comparisons`. Return None if they share no seed.

    A seed counts once, however many rows it has.
    Seeds that happen to agree do not make a few queries certain, so the interval also covers the one over queries.
    Where the results list each query's score, that one is paired, and only queries that both sides scored count.
    """
    seeds, alpha = sorted(set(first["seed"]) & set(second["seed"])), ALPHA / comparisons
    if not seeds:
        return None
    if metric != "accuracy":
        return _compare_means(first[first["seed"].isin(seeds)], second[second["seed"].isin(seeds)], comparisons, metric)
    if pairs := paired_values(first, second, "scores"):
        by_seed = np.array([values.mean(axis=1) for values in pairs]).T
        _, low, high = paired_difference(pairs, (-1, 1), alpha)
    else:
        sides = [rows[rows["seed"].isin(seeds)] for rows in (first, second)]
        by_seed = np.array([rows.groupby("seed")["accuracy"].mean() for rows in sides], dtype=float)
        apart = (_over_queries(rows, float(each.mean()), alpha) for rows, each in zip(sides, by_seed, strict=True))
        _, low, high = difference_of_means(*apart)
    means = [float(accuracies.mean()) for accuracies in by_seed]
    if len(seeds) > 1:
        over_seeds = mean_of(by_seed[0] - by_seed[1], alpha)
        low, high = min(low, over_seeds.low), max(high, over_seeds.high)
    return Comparison(means[0], means[1], Estimate(means[0] - means[1], low, high), comparisons, len(seeds))


def _compare_means(first: pd.DataFrame, second: pd.DataFrame, comparisons: int, metric: str) -> Comparison:
    """Compare an unbounded metric. With one seed and no spread over episodes, the interval is endless."""
    after, before = (rows.groupby("seed")[metric].mean() for rows in (first, second))
    margins, share = [], 1 - ALPHA / comparisons / 2
    if len(after) > 1:
        margins.append(scipy.stats.t.ppf(share, len(after) - 1) * (after - before).sem())
    if (sd := f"{metric}_sd") in first:
        variance = sum((rows[sd].astype(float) ** 2).mean() / _queries(rows) for rows in (first, second))
        margins.append(scipy.stats.norm.ppf(share) * np.sqrt(variance))
    value, margin = after.mean() - before.mean(), max(filter(np.isfinite, margins), default=np.inf)
    return Comparison(
        after.mean(), before.mean(), Estimate(value, value - margin, value + margin), comparisons, len(after)
    )


def _over_queries(rows: pd.DataFrame, mean: float, alpha: float) -> Estimate:
    weights = 1 / rows.groupby("seed")["n"].transform("size").to_numpy()  # as in the mean
    spread = pooled_sd(rows["accuracy"].to_numpy(), rows["score_sd"].to_numpy(), weights)
    return mean_score(mean, spread, _queries(rows), alpha)


def _queries(rows: pd.DataFrame) -> int:
    """An endless family draws new queries for each data seed. Any other data may ask every seed the same ones."""
    is_resampled = rows["resampled"].eq(True).all()
    return int(rows.groupby("data_seed")["n"].max().sum() if is_resampled else rows["n"].max())


def describe(difference: Estimate, seeds: int, correction: float = 1) -> str:
    """Put a difference and its interval into words."""
    kind = f"corrected for {correction} comparisons" if correction > 1 else "uncorrected"
    basis = f"over {seeds} seeds" if seeds > 1 else "over the episodes of one seed; another seed may differ"
    value, low, high = difference
    return f"difference {value:+z.2f}, 95% interval {low:+z.2f} to {high:+z.2f}, {kind}, {basis}"


def in_words(found: Comparison) -> str:
    """Put a comparison's difference into words."""
    return describe(found.difference, found.seeds, found.correction)


def effect(found: Comparison, otherwise: str = "makes no clear difference") -> str:
    """Give a comparison's verdict as the verb of a sentence."""
    return otherwise if found.verdict == "inconclusive" else found.verdict


def chance(rows: pd.DataFrame) -> list[str]:
    """Say which runs, if any, have learned nothing."""
    stuck = _stuck(rows)
    if stuck.empty:
        return []
    names = [
        f"{MIX if is_mix else level_name(row.condition)}, {count(row.shots, 'example')}, seed {row.seed}"
        + (", task prediction" if row.task_prediction and rows["task_prediction"].nunique() > 1 else "")
        for row, is_mix in zip(stuck.itertuples(), is_of_mix(stuck), strict=True)
    ]
    listed = "; ".join([*names[:6], f"and {len(names) - 6} more"] if len(names) > 6 else names)
    total, floors = count(rows["run_id"].nunique(), "run"), _floor(stuck)
    what = "left chance" if stuck["chance"].notna().all() else "clearly beat the commonest answer"
    sentence = f"{len(stuck)} of {total} never {what} ({floors.mean():.2f}): {listed}."
    if "bayes" in stuck and (hopeless := (stuck["bayes"].notna() & ~is_above_floor(stuck, "bayes")).sum()):
        sentence += f" In {hopeless} of them the prompt says too little for the Bayes-optimal learner too."
    return [sentence]


def _floor(rows: pd.DataFrame) -> pd.Series:
    return rows["chance"].fillna(rows["majority"])


def is_above_floor(rows: pd.DataFrame, column: str) -> np.ndarray:
    """Return, for each row, whether this column clearly beats chance or, if that is unknown, the commonest answer."""
    return np.array(list(map(above_chance, rows[column], _floor(rows), rows["n"])), dtype=bool)


def _stuck(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the row with most examples of each run that beats chance on no split and with no number of examples."""
    stuck = rows[~rows["run_id"].isin(rows["run_id"][is_above_floor(rows, "accuracy")])]
    return stuck.sort_values("shots", kind="stable").drop_duplicates("run_id", keep="last")


def task_prediction(rows: pd.DataFrame, split_title: str) -> list[str]:
    """Say what task prediction changes, over the results of one split that were run both with it and without."""
    rows = rows[rows.groupby(["condition", "shots", "seed"])["task_prediction"].transform("nunique") == 2]
    gain = compare(*(rows[rows["task_prediction"] == flag] for flag in (True, False)))
    if gain is None:
        return []
    scope = f"on {split_title.lower()}, averaged over descriptions and numbers of examples"
    if rows["seed"].nunique() == 1:
        return [
            f"Task prediction changes accuracy by {gain.difference.value:+z.2f} {scope}. One seed cannot confirm that."
        ]
    return [f"Task prediction {effect(gain, 'has no clear effect')} {scope} ({in_words(gain)})."]


def unparsed(rows: pd.DataFrame) -> list[str]:
    """Say how many replies had no answer in them, if any."""
    if not (number := int(rows["n_unparsed"].sum())):
        return []
    total = int(rows["n"].sum())
    if _is_graded(rows):
        return [f"Of {total:,} replies, {number:,} could not be parsed, and score 0."]
    right = round((rows["accuracy"] * rows["n"]).sum())
    return [
        f"Of {total:,} replies, it got {right:,} right and {total - right - number:,} wrong, and {number:,} could not "
        "be parsed. Accuracy is the share of all replies that were right."
    ]


def _is_graded(rows: pd.DataFrame) -> bool:
    """Scores of 0 and 1 alone have the largest variance that their mean allows."""
    return bool((rows["accuracy"] * (1 - rows["accuracy"]) - rows["score_sd"] ** 2 > 1e-9).any())


def method(rows: pd.DataFrame) -> list[str]:
    """Say what the figures' lines and bands are."""
    seeds = rows.groupby(["condition", "task_prediction"], dropna=False)["seed"].nunique()
    fewest, most = seeds.min(), seeds.max()
    counted = str(most) if fewest == most else f"{fewest} to {most}"
    sentence = (
        f"Lines are means over {counted} seeds, with bands of ± one standard deviation."
        if most > 1
        else "There is one seed, so bands are uncorrected 95% intervals over episodes and say nothing of other seeds."
    )
    if _is_graded(rows):
        sentence = f"Scores are graded, so accuracy is their mean. {sentence}"
    trained = rows.dropna(subset="train_shots")
    if rows["shots"].nunique() == 1:
        return [sentence]
    if not trained.empty and (trained["train_shots"] == trained["shots"]).all():
        sentence += " Each number of examples has a model of its own."
    elif not trained.empty:
        examples = count(int(trained["train_shots"].max()), "example")
        sentence += f" Each model was trained with {examples} and scored with each number shown."
    return [sentence]
