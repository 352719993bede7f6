"""`taskdesc sweep --dry_run`: the cells, and what they will cost."""

import heapq
import math
from collections.abc import Iterable

import pandas as pd
import torch

from data_builders.store.secrets import without_secrets
from data_builders.terminal import progress_bar, say, say_table
from hf_taskdesc.config.recipe import Recipe
from hf_taskdesc.studies.sweep.cost import Estimator
from hf_taskdesc.studies.sweep.ledger import Ledger
from hf_taskdesc.studies.sweep.pool import workers_for


def preview(recipes: list[Recipe], axes: list[str], ledger: Ledger | None, workers: int | None) -> pd.DataFrame:
    """Print a row for each cell, and the totals of those that are left. Returns the rows."""
    states = [ledger.cells[ledger.id_of(recipe)]["status"] if ledger else "pending" for recipe in recipes]
    todo = [recipe for recipe, state in zip(recipes, states, strict=True) if state != "finished"]
    team = workers_for(todo, workers)
    rows = []
    for recipe, state, cost in zip(recipes, states, _costs(recipes, team[0].threads), strict=True):
        shown = without_secrets(recipe.values)
        rows.append({**{key: shown[key] for key in axes}, "status": state, **cost})
    say_table(
        [*axes, "status", "tokens", "time"],
        ([*(row[key] for key in [*axes, "status"]), _tokens(row["tokens"]), _duration(row["seconds"])] for row in rows),
    )
    cells = pd.DataFrame(rows)
    left = cells[cells["status"] != "finished"]
    say(
        f"{len(cells)} cells, {len(todo)} to run, with {left['prompts'].sum():,.0f} prompts to score at most. Tokens "
        f"in all: {_tokens(left['tokens'].sum(skipna=False))}. Time here, {len(team)} at a time: "
        f"{_duration(time_in_all(left['seconds'], len(team)))}, without start-up and the report."
    )
    if (~left["timed"] & left["seconds"].notna()).any():
        say("Some cells were not tried out. Their time is a rough one, from a count of operations.")
    return cells


def time_in_all(seconds: Iterable[float], workers: int) -> float:
    """Each cell goes to the first worker that is free."""
    free_at = [0.0] * workers
    for each in seconds:
        if math.isnan(each):
            return math.nan
        heapq.heapreplace(free_at, free_at[0] + each)
    return max(free_at)


def _costs(recipes: list[Recipe], threads: int) -> list[dict[str, float]]:
    estimator, own_threads, costs = Estimator(), torch.get_num_threads(), []
    torch.set_num_threads(threads)
    try:
        with progress_bar("Timing", len(recipes)) as bar:
            for recipe in recipes:
                costs.append(estimator.cost(recipe))
                bar.update()
    finally:
        torch.set_num_threads(own_threads)
    estimator.check_any_loads(len(recipes))
    return costs


def _tokens(tokens: float) -> str:
    return "unknown" if math.isnan(tokens) else f"{tokens:,.0f}"


def _duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "unknown"
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} s"
