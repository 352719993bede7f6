"""Run a grid's cells side by side and then write their report, for `taskdesc sweep`."""

import threading
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from data_builders.errors import TaskDescError, at_least
from data_builders.store.folder import SWEEP
from data_builders.store.migration import check_may_go_on
from data_builders.store.records import read_rows
from data_builders.store.secrets import secrets_in
from data_builders.support.plugins import is_in_memory
from data_builders.support.terminal import notice, progress_bar, status
from hf_taskdesc.run.command import with_dataset
from hf_taskdesc.settings.grid import Config, load_grid
from hf_taskdesc.settings.recipe import Recipe, output_folder
from hf_taskdesc.settings.unused import run_rules, unused_keys, unused_settings
from hf_taskdesc.store import runs
from hf_taskdesc.sweep.pool import Outcomes, run_cells, workers_for
from hf_taskdesc.sweep.record import SweepRecord, check_cells
from hf_taskdesc.sweep.slurm import executor_for, run_as_jobs

if TYPE_CHECKING:
    from hf_taskdesc.data.dataset import InMemory


def run_sweep(
    config: Config = None,
    *,
    dataset: "InMemory | None" = None,
    dry_run: bool = False,
    workers: int | None = None,
    slurm: Mapping[str, object] | None = None,
    **overrides: Any,
) -> pd.DataFrame:
    """Run every cell of a recipe's grid that is not finished yet, as `taskdesc sweep` does.

    Returns the rows of `results.jsonl`. If cells fail, the others run and are reported before the error is raised.

    Args:
        config: A recipe's path, or a mapping of its keys.
        dataset: As for `run_train`.
        dry_run: Write nothing, and return the cells with their prompts and tokens.
        workers: How many cells run at once.
        slurm: Job options, with which the cells run as a job array.
        **overrides: Recipe keys. A list of values makes a key an axis of the grid.
    """
    if workers is not None:
        at_least(1, workers=workers)
    grid = load_grid(config, with_dataset(overrides, dataset))
    if "output_dir" in grid.swept:
        raise TaskDescError("output_dir cannot be swept: each cell gets a folder inside it.")
    if "metric" in grid.swept:
        raise TaskDescError("A report has one metric. For another, run `taskdesc report DIR --metric COLUMN`.")
    recipes, axes = grid.recipes(), grid.swept
    named = list(dict.fromkeys(name for recipe in recipes for name in recipe.plugins))
    for name in filter(is_in_memory, named):
        raise TaskDescError(
            f"A sweep's workers cannot import {name}. Put it in a file, and name it as in file.py:Name."
        )
    for sentence in _unused_in_every_cell(recipes):
        notice(sentence)
    output_dir = recipes[0].training.output_dir
    if dry_run:
        sweep = SweepRecord.open(output_folder(output_dir), axes, recipes) if output_dir else None
        if sweep:
            check_cells(sweep.folder, sweep.started(), recipes[0].data.source, named)
        from hf_taskdesc.sweep.dry_run import preview  # it imports torch

        return preview(recipes, axes, sweep)

    folder = output_folder(output_dir)
    if slurm is not None:
        for values in [{"slurm": slurm}, *(recipe.flat for recipe in recipes)]:
            _check_no_secret(values)
    executor = None if slurm is None else executor_for(folder, slurm, workers)
    if (folder / SWEEP).exists():
        sweep = SweepRecord.open(folder, axes, recipes)
        check_cells(sweep.folder, sweep.started(), recipes[0].data.source, named)
        if any(sweep.has_work(sweep.id_of(recipe)) for recipe in recipes):
            check_may_go_on(sweep.folder.read(), folder)
    with SweepRecord.joined(folder, axes, recipes) as sweep:
        todo = [recipe for recipe in recipes if sweep.has_work(sweep.id_of(recipe))]
        status(f"{len(recipes)} cells, of which {len(recipes) - len(todo)} are finished already.")
        try:
            if todo and executor:
                _follow(todo, sweep, "on Slurm", partial(run_as_jobs, executor))
            elif todo:
                team = workers_for(todo, workers)
                _follow(todo, sweep, f"{len(team)} at a time", partial(run_cells, team))
        finally:
            with sweep.editing():
                sweep.gather()
        from hf_taskdesc.run.report.page import draw_report  # the first cells need not wait for this import

        report = draw_report(folder, named)

    if failed := [run_id for run_id in map(sweep.id_of, todo) if sweep.cells[run_id]["status"] == "failed"]:
        raise TaskDescError(
            f"{len(failed)} of {len(recipes)} cells failed, and {report} lists them apart. "
            f"The first, logged in {sweep.log_of(failed[0])}: {sweep.cells[failed[0]]['error']}"
        )
    return pd.DataFrame(read_rows(folder / runs.RESULTS))


def _check_no_secret(values: Mapping[str, object]) -> None:
    for key, value in values.items():
        if isinstance(value, Mapping) and secrets_in(value):
            raise TaskDescError(f"Slurm jobs are stored on disk, so {key} may hold no key. Put it in the environment.")


def _unused_in_every_cell(recipes: list[Recipe]) -> list[str]:
    """A setting that serves only some cells, as beside an untuned model, is no mistake."""
    used, sentences = set[str](), []
    for recipe in recipes:
        used |= recipe.changed.keys() - unused_keys(recipe.changed, run_rules(recipe)).keys()
    for recipe in recipes:
        sentences += unused_settings([key for key in recipe.changed if key not in used], run_rules(recipe))
    return list(dict.fromkeys(sentences))


def _follow(recipes: list[Recipe], sweep: SweepRecord, where: str, run: Callable[..., Outcomes]) -> None:
    # Longer prompts and more steps take longer, which the estimate of the time left should know.
    weights = {sweep.id_of(recipe): max(recipe.training.max_steps, 1) * (recipe.data.shots + 3) for recipe in recipes}
    done, lock = dict.fromkeys(weights, 0.0), threading.Lock()
    bar = progress_bar(f"{len(recipes)} cells, {where}", sum(weights.values()))

    def advance(run_id: str, fraction: float) -> None:
        with lock:
            bar.update(min(weights[run_id] * (fraction - done[run_id]), bar.total - bar.n))
            done[run_id] = fraction

    with bar, closing(run(recipes, sweep, advance)) as outcomes:
        for count, (run_id, error) in enumerate(outcomes, 1):
            advance(run_id, 1.0)
            with sweep.editing():
                sweep.update_status(run_id, error)
            outcome = f"FAILED: {error}" if error else "finished"
            (notice if error else status)(f"[{count}/{len(recipes)}] {sweep.folder_of(run_id).name} {outcome}")
