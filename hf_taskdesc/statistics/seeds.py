"""Compare two sets of results, each of which may have several seeds."""

import math
from statistics import NormalDist

import numpy as np
import pandas as pd

from hf_taskdesc.statistics.crossed import Bounds, Crossed
from hf_taskdesc.statistics.intervals import (
    ALPHA,
    Comparison,
    Estimate,
    difference_of_means,
    mean_of,
    mean_score,
    pooled_sd,
)

_BY_QUERY = {"accuracy": "scores", "answer_logprob": "answer_logprobs"}  # the column that lists a metric's values
_ENDLESS = Estimate(0, -math.inf, math.inf)


def compare(first: pd.DataFrame, second: pd.DataFrame, metric: str, correction: int) -> Comparison | None:
    """Estimate `first` minus `second` on the seeds that both have, or return None if they share none.

    Seeds that happen to agree do not make a few queries certain, so the interval covers both the one over seeds and the
    one over queries. With one seed and no spread over queries, it is endless.
    """
    seeds, alpha = sorted(set(first["seed"]) & set(second["seed"])), ALPHA / correction
    if not seeds:
        return None
    sides = [rows[rows["seed"].isin(seeds)] for rows in (first, second)]
    bounds = (-1, 1) if metric == "accuracy" else None
    if pairs := _paired(pd.concat(sides, keys=[0, 1]), metric):
        by_seed, n = np.array([values.mean(axis=1) for values in pairs]).T, max(values.shape[1] for values in pairs)
        intervals = [paired_difference(pairs, bounds, alpha)]
    else:
        by_seed, n = np.array([rows.groupby("seed")[metric].mean() for rows in sides]), min(map(_queries, sides))
        intervals = _unpaired(sides, by_seed.mean(axis=1), metric, alpha)
    if len(seeds) > 1:
        intervals.append(mean_of(by_seed[0] - by_seed[1], alpha, bounds))
    _, lows, highs = zip(*intervals or [_ENDLESS], strict=True)
    after, before = by_seed.mean(axis=1).tolist()
    return Comparison(after, before, Estimate(after - before, min(lows), max(highs)), len(seeds), n)


def paired_difference(by_seed: list[np.ndarray], bounds: Bounds, alpha: float) -> Estimate:
    """Estimate the first side minus the second, from a [side, query] array for each seed.

    Seeds may share their queries, so more seeds do not narrow the interval: it is the mean of theirs.
    """
    estimates = []
    for with_it, without in by_seed:
        queries = np.arange(len(with_it))
        estimates.append(Crossed.of(with_it - without, queries, np.zeros_like(queries), bounds).estimate(alpha))
    return Estimate(*np.mean(estimates, axis=0).tolist())


def _paired(both: pd.DataFrame, metric: str) -> list[np.ndarray]:
    """Return each seed's [side, query] values, for the queries that both sides have. All seeds are paired, or none."""
    column, by_seed = _BY_QUERY.get(metric), []
    if not column or both[["queries_hash", column]].isna().any(axis=None):
        return []
    for _, rows in both[["seed", "queries_hash", column]].groupby("seed"):
        if rows["queries_hash"].nunique() > 1:
            return []
        values = np.array([np.array(rows.loc[side, column].tolist(), dtype=float).mean(axis=0) for side in (0, 1)])
        by_seed.append(values[:, ~np.isnan(values).any(axis=0)])
    return by_seed if all(values.shape[1] > 1 for values in by_seed) else []


def _unpaired(sides: list[pd.DataFrame], means: np.ndarray, metric: str, alpha: float) -> list[Estimate]:
    """Return the interval over queries, if the results have the metric's spread."""
    if metric == "accuracy":
        return [difference_of_means(*(_accuracy(rows, mean, alpha) for rows, mean in zip(sides, means, strict=True)))]
    variance = sum(np.square(rows.get(f"{metric}_sd", np.nan), dtype=float).mean() / _queries(rows) for rows in sides)
    value, margin = means[0] - means[1], NormalDist().inv_cdf(1 - alpha / 2) * math.sqrt(variance)
    return [Estimate(value, value - margin, value + margin)] if math.isfinite(margin) else []


def _accuracy(rows: pd.DataFrame, mean: float, alpha: float) -> Estimate:
    weights = 1 / rows.groupby("seed")["n"].transform("size").to_numpy()  # a seed counts once, as in the mean
    spread = pooled_sd(rows["accuracy"].to_numpy(), rows["score_sd"].to_numpy(), weights)
    return mean_score(mean, spread, _queries(rows), alpha)


def _queries(rows: pd.DataFrame) -> int:
    """An endless family draws new queries for each data seed. Any other data may ask every seed the same ones."""
    is_resampled = rows["resampled"].eq(True).all()
    return int(rows.groupby("data_seed")["n"].max().sum() if is_resampled else rows["n"].max())
