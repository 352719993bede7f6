"""A grid of runs, side by side, and then its report."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import pandas as pd

from data_builders.errors import TaskDescError, at_least
from data_builders.terminal import notice, progress_bar, say, say_table
from hf_taskdesc import runs
from hf_taskdesc.grid import Config, load_grid
from hf_taskdesc.recipe import Recipe, output_folder
from hf_taskdesc.reporting.report import write_report
from hf_taskdesc.studies.ledger import Ledger
from hf_taskdesc.studies.worker import Worker, plan_workers


def run_sweep(
    config: Config = None, *, dry_run: bool = False, workers: int | None = None, **overrides: Any
) -> pd.DataFrame:
    """Run every cell of a recipe's grid that is not finished yet, as `taskdesc sweep` does.

    Returns the rows of `results.jsonl`; with `dry_run`, the cells and their cost, and nothing is written. `workers`
    is how many cells run at once. If cells fail, the others still run and are reported before the error is raised.
    """
    if workers is not None:
        at_least(1, workers=workers)
    grid = load_grid(config, overrides)
    if "output_dir" in grid.swept:
        raise TaskDescError("output_dir cannot be swept: each cell gets a folder inside it.")
    recipes, axes = grid.recipes(), grid.swept
    if dry_run:
        ledger = Ledger.open(output_folder(grid.base), axes, recipes) if grid.base.get("output_dir") else None
        return _preview(recipes, axes, ledger, workers)

    folder = output_folder(grid.base)
    Ledger.open(folder, axes, recipes)  # refuses a foreign folder before the lock is put into it
    with runs.claimed(folder):
        ledger = Ledger.open(folder, axes, recipes)
        todo = [recipe for recipe in recipes if ledger.has_work(recipe.run_id)]
        notice(f"{len(recipes)} cells, of which {len(recipes) - len(todo)} are finished already.")
        ledger.save()
        try:
            if todo:
                _run_cells(todo, ledger, _workers(todo, workers))
        finally:
            ledger.gather()
        report = write_report(folder)

    if failed := [recipe.run_id for recipe in todo if ledger.cells[recipe.run_id]["status"] == "failed"]:
        raise TaskDescError(
            f"{len(failed)} of {len(recipes)} cells failed, and {report} lists them apart. "
            f"The first, logged in {ledger.log_of(failed[0])}: {ledger.cells[failed[0]]['error']}"
        )
    return pd.DataFrame(runs.read_rows(folder / runs.RESULTS))


def _run_cells(recipes: list[Recipe], ledger: Ledger, workers: list[Worker]) -> None:
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)
    # Longer prompts and more steps take longer, which the estimate of the time left should know.
    weights = {recipe.run_id: max(recipe["max_steps"], 1) * (recipe.data.shots + 3) for recipe in recipes}
    done, lock = dict.fromkeys(weights, 0.0), threading.Lock()
    bar = progress_bar(f"{len(recipes)} cells, {len(workers)} at a time", sum(weights.values()))

    def advance(run_id: str, fraction: float) -> None:
        with lock:
            bar.update(min(weights[run_id] * (fraction - done[run_id]), bar.total - bar.n))
            done[run_id] = fraction

    def run(recipe: Recipe) -> str | None:
        run_id, worker = recipe.run_id, idle.get()
        ledger.folder_of(run_id).mkdir(parents=True, exist_ok=True)
        values = recipe.values | {"output_dir": str(ledger.folder_of(run_id)), "disable_tqdm": True}
        if recipe["push_to_hub"]:
            values["hub_model_id"] = f"{recipe['hub_model_id'] or ledger.folder.resolve().name}-{run_id}"
        try:
            return worker.run(values, ledger.log_of(run_id), lambda fraction: advance(run_id, fraction))
        finally:
            idle.put(worker)

    with bar, ThreadPoolExecutor(len(workers)) as pool:
        try:
            futures = {pool.submit(run, recipe): recipe.run_id for recipe in recipes}
            for count, future in enumerate(as_completed(futures), 1):
                run_id, error = futures[future], future.result()
                advance(run_id, 1.0)
                ledger.record(run_id, error)
                ledger.save()
                outcome = f"FAILED: {error}" if error else "finished"
                notice(f"[{count}/{len(recipes)}] {Path(ledger.cells[run_id]['folder']).name} {outcome}")
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.stop()


def _workers(recipes: list[Recipe], workers: int | None) -> list[Worker]:
    # An endpoint's load is set by `concurrency`, and should not grow with this machine's cores.
    remote = any(recipe["endpoint"] for recipe in recipes)
    return plan_workers(len(recipes), workers or (1 if remote else None), any(recipe["use_cpu"] for recipe in recipes))


def _preview(recipes: list[Recipe], axes: list[str], ledger: Ledger | None, workers: int | None) -> pd.DataFrame:
    from hf_taskdesc.studies.cost import Estimator

    estimator, rows, todo = Estimator(), [], []
    for recipe in recipes:
        status = ledger.cells[recipe.run_id]["status"] if ledger else "pending"
        rows.append({**{key: recipe[key] for key in axes}, "status": status, **estimator.cost(recipe)})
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
