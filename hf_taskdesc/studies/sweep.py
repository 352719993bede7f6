"""A grid of runs, side by side, and then its report."""

import math
import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import pandas as pd

from data_builders.errors import TaskDescError, at_least
from data_builders.terminal import notice, progress_bar, say, say_table
from hf_taskdesc import runs
from hf_taskdesc.grid import Config, load_grid
from hf_taskdesc.identity import secrets_in, without_secrets
from hf_taskdesc.recipe import Recipe, output_folder
from hf_taskdesc.studies import inputs, job_array
from hf_taskdesc.studies.ledger import Ledger
from hf_taskdesc.studies.pool import Outcomes, Worker, plan_workers, run_cells
from hf_taskdesc.unused import unused_settings


def run_sweep(
    config: Config = None,
    *,
    dry_run: bool = False,
    workers: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    **overrides: Any,
) -> pd.DataFrame:
    """Run every cell of a recipe's grid that is not finished yet, as `taskdesc sweep` does.

    Returns the rows of `results.jsonl`; with `dry_run`, the cells and their cost, and nothing is written. `workers`
    is how many cells run at once. With `slurm`, a mapping of job options, they run as a job array. If cells fail,
    the others still run and are reported before the error is raised.
    """
    if workers is not None:
        at_least(1, workers=workers)
    grid = load_grid(config, overrides)
    if "output_dir" in grid.swept:
        raise TaskDescError("output_dir cannot be swept: each cell gets a folder inside it.")
    recipes, axes = grid.recipes(), grid.swept
    for sentence in dict.fromkeys(
        each for recipe in recipes for each in unused_settings(recipe.identity, recipe.values)
    ):
        notice(sentence)
    if dry_run:
        ledger = Ledger.open(output_folder(grid.base), axes, recipes) if grid.base.get("output_dir") else None
        if ledger:
            inputs.check_cells(ledger.folder, ledger.started(), recipes[0]["source"])
        return _preview(recipes, axes, ledger, workers)

    folder = output_folder(grid.base)
    if slurm is not None and any(list(secrets_in(recipe["request_options"])) for recipe in recipes):
        raise TaskDescError("Slurm jobs are stored on disk, so request_options may hold no key. Use api_key_env.")
    executor = None if slurm is None else job_array.executor_for(folder, slurm, workers)
    if (folder / runs.SWEEP).exists():
        from hf_taskdesc.studies.rescore import bring_up_to_date

        inputs.check_cells(folder, Ledger.open(folder, axes, recipes).started(), recipes[0]["source"])
        bring_up_to_date(folder)
    with Ledger.joined(folder, axes, recipes) as ledger:
        todo = [recipe for recipe in recipes if ledger.has_work(recipe.run_id)]
        notice(f"{len(recipes)} cells, of which {len(recipes) - len(todo)} are finished already.")
        try:
            if todo and executor:
                _follow(todo, ledger, "on Slurm", partial(job_array.run_cells, executor))
            elif todo:
                team = _workers(todo, workers)
                _follow(todo, ledger, f"{len(team)} at a time", partial(run_cells, team))
        finally:
            with ledger.editing():
                ledger.gather()
        from hf_taskdesc.reporting.report import draw_report  # the first cells need not wait for this import

        with ledger.editing():
            report = draw_report(folder)

    if failed := [recipe.run_id for recipe in todo if ledger.cells[recipe.run_id]["status"] == "failed"]:
        raise TaskDescError(
            f"{len(failed)} of {len(recipes)} cells failed, and {report} lists them apart. "
            f"The first, logged in {ledger.log_of(failed[0])}: {ledger.cells[failed[0]]['error']}"
        )
    return pd.DataFrame(runs.read_rows(folder / runs.RESULTS))


def _follow(recipes: list[Recipe], ledger: Ledger, where: str, run: Callable[..., Outcomes]) -> None:
    # Longer prompts and more steps take longer, which the estimate of the time left should know.
    weights = {recipe.run_id: max(recipe["max_steps"], 1) * (recipe.data.shots + 3) for recipe in recipes}
    done, lock = dict.fromkeys(weights, 0.0), threading.Lock()
    bar = progress_bar(f"{len(recipes)} cells, {where}", sum(weights.values()))

    def advance(run_id: str, fraction: float) -> None:
        with lock:
            bar.update(min(weights[run_id] * (fraction - done[run_id]), bar.total - bar.n))
            done[run_id] = fraction

    with bar, closing(run(recipes, ledger, advance)) as outcomes:
        for count, (run_id, error) in enumerate(outcomes, 1):
            advance(run_id, 1.0)
            with ledger.editing():
                ledger.record(run_id, error)
            outcome = f"FAILED: {error}" if error else "finished"
            notice(f"[{count}/{len(recipes)}] {ledger.folder_of(run_id).name} {outcome}")


def _workers(recipes: list[Recipe], workers: int | None) -> list[Worker]:
    # An endpoint's load is set by `concurrency`, and should not grow with this machine's cores.
    remote = any(recipe["endpoint"] for recipe in recipes)
    return plan_workers(len(recipes), workers or (1 if remote else None), any(recipe["use_cpu"] for recipe in recipes))


def _preview(recipes: list[Recipe], axes: list[str], ledger: Ledger | None, workers: int | None) -> pd.DataFrame:
    from hf_taskdesc.studies.cost import Estimator

    estimator, rows, todo = Estimator(), [], []
    for recipe in recipes:
        status = ledger.cells[recipe.run_id]["status"] if ledger else "pending"
        shown = without_secrets(recipe.values)
        rows.append({**{key: shown[key] for key in axes}, "status": status, **estimator.cost(recipe)})
        todo += [recipe] * (status != "finished")
    say_table(
        [*axes, "status", "tokens", "time"],
        ([*(row[key] for key in [*axes, "status"]), _tokens(row["tokens"]), _duration(row["seconds"])] for row in rows),
    )
    cells = pd.DataFrame(rows)
    left = cells.loc[cells["status"] != "finished", ["prompts", "tokens", "seconds"]].sum(skipna=False)
    at_once = len(_workers(todo, workers))
    say(
        f"{len(cells)} cells, {len(todo)} to run, with {left['prompts']:,.0f} prompts to score at most. Tokens in all: "
        f"{_tokens(left['tokens'])}. Rough time here, {at_once} at a time: {_duration(left['seconds'] / at_once)}."
    )
    return cells


def _tokens(tokens: float) -> str:
    return "unknown" if math.isnan(tokens) else f"{tokens:,.0f}"


def _duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "unknown"
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} s"
