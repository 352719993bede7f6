"""Test whether a description hurts by making a model memorise, as docs/science.md sets out.

python benchmarks/dip_tests.py outputs/urns outputs/urns_controls
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import scipy

RISE = 0.05  # in the excess, at which the dip begins
FITTED, HELD_OUT = [32, 128, 512], 64


def read(folder):
    """The rows of unseen tasks with the most examples, with each model's `tasks`, `error` and `excess`."""
    rows = pd.read_json(Path(folder, "results.jsonl"), lines=True)
    rows = rows[(rows["split"] == "test") & (rows["shots"] == rows["shots"].max())]
    tasks = rows["task_options.tasks"].map(lambda tasks: np.inf if tasks == "fresh" else float(tasks))
    return rows.assign(tasks=tasks, error=rows["log_loss"], excess=rows["kl_bayes"])


def interval(by_seed):
    """The mean over seeds, with its uncorrected 95% interval."""
    values = by_seed.dropna()
    if values.empty:
        return f"undefined on all {len(by_seed)} seeds"
    if len(values) < 2:
        return f"{values.mean():+.3f} on {len(values)} of {len(by_seed)} seeds"
    margin = scipy.stats.t.ppf(0.975, len(values) - 1) * values.sem()
    scope = "" if len(values) == len(by_seed) else f" on {len(values)} of {len(by_seed)} seeds"
    return f"{values.mean():+.3f} [{values.mean() - margin:+.3f}, {values.mean() + margin:+.3f}]{scope}"


def onset(excess):
    """The information at which the excess, by level, has first risen by `RISE`. It is NaN if it never does."""
    risen = excess - excess[0]
    if not (risen >= RISE).any():
        return np.nan
    after = int(np.argmax(risen >= RISE))
    return np.interp(RISE, risen.iloc[after - 1 : after + 1], risen.index[after - 1 : after + 1])


def thresholds(grid):
    curves = grid.pivot(index=["seed", "tasks"], columns="info_nats", values="excess")
    onsets = curves.apply(onset, axis=1).unstack()  # [seed, tasks]
    print("The onset, in nats")
    for tasks in onsets:
        print(f"  {tasks:g} tasks: {interval(onsets[tasks])}")
    fitted, log_tasks = onsets[FITTED], np.log(FITTED)
    slopes = fitted.apply(lambda row: np.polyfit(log_tasks, row, 1)[0] if row.notna().all() else np.nan, axis=1)
    offsets = (log_tasks - fitted).mean(axis=1)
    predicted = np.log(HELD_OUT) - offsets
    print(f"Its slope against ln K: {interval(slopes)}")
    print(f"ln K − onset: {interval(offsets)}, so {np.exp(offsets.mean()):.1f} training tasks fit a description")
    print(f"At {HELD_OUT} tasks it is predicted at {predicted.mean():.2f} nats")
    print(f"  and the prediction is out by {interval(predicted - onsets[HELD_OUT])}")


def harms(grid):
    errors = grid.pivot(index=["tasks", "seed"], columns="info_nats", values="error")
    print("The error at each level, minus that at 0 nats")
    for tasks, part in errors.groupby("tasks"):
        print(f"  {tasks:g} tasks, where 0 nats has {part[0].mean():.3f}")
        for nats in part.columns[1:]:
            print(f"    {nats:6.3f} nats: {interval(part[nats] - part[0])}")


def controls(grid, controlled):
    (tasks,) = set(controlled["tasks"])
    plain = grid[grid["tasks"] == tasks].pivot(index="seed", columns="info_nats", values="error")
    print(f"With {tasks:g} tasks: the error minus that of a model that never had a description")
    for (nats, dropout), part in controlled.groupby(["train_info_nats", "train_dropout"]):
        shown, withheld = (part[part["probe"].isna() == flag].set_index("seed")["error"] for flag in (True, False))
        print(f"  {nats:.3f} nats, {f'dropout {dropout}' if dropout else 'arbitrary labels'}")
        print(f"    shown {interval(shown - plain[0])}, withheld {interval(withheld - plain[0])}")
        print(f"    shown, minus the plain model of that level: {interval(shown - plain[nats])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("grid", help="the folder of tasks × information")
    parser.add_argument("controls", nargs="?", help="the folder of labels and dropout")
    options = parser.parse_args()
    rows = read(options.grid)
    thresholds(rows)
    harms(rows)
    if options.controls:
        controls(rows, read(options.controls))
