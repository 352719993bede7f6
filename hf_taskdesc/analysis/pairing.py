"""Differences between rows of results that were asked the same queries, query by query."""

import numpy as np
import pandas as pd

from hf_taskdesc.analysis.audit.crossed import Bounds, Crossed
from hf_taskdesc.analysis.statistics import Estimate


def paired_values(first: pd.DataFrame, second: pd.DataFrame, column: str) -> list[np.ndarray]:
    """For each seed of both, a [side, query] array of a column of `BY_QUERY`. Empty where some seed cannot be paired.

    A query that has no value on one side is left out of both.
    """
    by_seed = []
    for seed in sorted(set(first["seed"]) & set(second["seed"])):
        sides = [rows[rows["seed"] == seed] for rows in (first, second)]
        both = pd.concat(sides)
        if both[["queries_hash", column]].isna().any(axis=None) or both["queries_hash"].nunique() > 1:
            return []
        values = np.array([np.array(rows[column].tolist(), dtype=float).mean(axis=0) for rows in sides])
        is_known = ~np.isnan(values).any(axis=0)
        if is_known.sum() < 2:
            return []
        by_seed.append(values[:, is_known])
    return by_seed


def paired_difference(by_seed: list[np.ndarray], bounds: Bounds, alpha: float) -> Estimate:
    """The first side minus the second, in `paired_values` that are not empty.

    Seeds may share their queries, so more seeds do not narrow the interval: it is the mean of theirs.
    """
    estimates = []
    for with_it, without in by_seed:
        queries = np.arange(len(with_it))
        estimates.append(Crossed.of(with_it - without, queries, np.zeros_like(queries), bounds).estimate(alpha))
    return Estimate(*np.mean(estimates, axis=0).tolist())
