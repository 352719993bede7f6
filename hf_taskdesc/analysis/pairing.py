"""Differences between rows of results that were asked the same queries, query by query."""

import numpy as np
import pandas as pd

from hf_taskdesc.analysis.audit.crossed import Bounds, Crossed
from hf_taskdesc.analysis.statistics import Estimate


def paired_difference(
    first: pd.DataFrame, second: pd.DataFrame, column: str, bounds: Bounds, alpha: float
) -> Estimate | None:
    """first − second in a column of `BY_QUERY`, over the seeds of both. None where some queries cannot be paired.

    Seeds may share their queries, so more seeds do not narrow the interval: it is the mean of theirs.
    """
    estimates = []
    for seed in sorted(set(first["seed"]) & set(second["seed"])):
        sides = [rows[rows["seed"] == seed] for rows in (first, second)]
        both = pd.concat(sides)
        if both[["queries_hash", column]].isna().any(axis=None) or both["queries_hash"].nunique() > 1:
            return None
        with_it, without = (np.array(rows[column].tolist(), dtype=float).mean(axis=0) for rows in sides)
        differences = with_it - without
        if len(differences) < 2 or np.isnan(differences).any():
            return None
        queries = np.arange(len(differences))
        estimates.append(Crossed.of(differences, queries, np.zeros_like(queries), bounds).estimate(alpha))
    return Estimate(*np.mean(estimates, axis=0).tolist()) if estimates else None
