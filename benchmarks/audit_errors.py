"""How often an audit's verdict or gate is wrong, how often it finds an effect, and its calls, in simulation.

python benchmarks/audit_errors.py [AUDITS]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from hf_taskdesc.statistics.paired import Paired, Replies, Stopping
from hf_taskdesc.statistics.schedule import Schedule

DESIGNS = {
    "1,000 queries": {"queries": 1000, "repeats": 1},
    "200 queries, 5 repeats": {},
    "200 queries, 2 repeats": {"repeats": 2},
    "30 queries, 5 repeats": {"queries": 30},
    "200 queries, no examples": {"draws": 1},
    "1,000 queries, `--sequential`": {"queries": 1000, "repeats": 1, "sequential": True},
    "200 queries, 5 repeats, `--sequential`": {"sequential": True},
    "200 queries, no examples, `--sequential`": {"sequential": True, "draws": 1},
}
# `flips` is the share of the queries that an edit breaks or mends, apart from any loss.
GATES = {
    "Margin 0.05, 2% flip": {"max_loss": 0.05, "flips": 0.02},
    "Margin 0.05, 10% flip": {"max_loss": 0.05, "flips": 0.1},
    "Margin 0.05, 30% flip": {"max_loss": 0.05, "flips": 0.3},
    "Margin 0.02, 10% flip": {"max_loss": 0.02, "flips": 0.1},
    "Margin 0.10, 30% flip": {"max_loss": 0.1, "flips": 0.3},
    "Margin 0.05, 10% flip, with examples": {"max_loss": 0.05, "flips": 0.1, "draws": None, "draw_sd": 0.02},
    "The same, with 5 repeats": {"max_loss": 0.05, "flips": 0.1, "draws": None, "draw_sd": 0.02, "repeats": 5},
}
NO_EFFECT = {
    "Plain": {},
    "Draw SD 0.05": {"draw_sd": 0.05},
    "Draw SD 0.15": {"draw_sd": 0.15},
    "Errors repeat": {"draw_sd": 0.05, "repeat": True},
    "Accuracy 0.95": {"accuracy": 0.95, "repeat": True},
    "Graded": {"draw_sd": 0.05, "graded": True},
}
EFFECTS = {
    "0.50 against 0.65": {"effect": 0.15},
    "The same, draw SD 0.05": {"effect": 0.15, "draw_sd": 0.05},
    "The same, errors repeat": {"effect": 0.15, "draw_sd": 0.05, "repeat": True},
    "0.30 against 0.70, draw SD 0.05": {"accuracy": 0.3, "effect": 0.4, "draw_sd": 0.05},
}


class Outcome(NamedTuple):
    decided: float  # without an effect, the share of audits with any verdict. With one, the share that find it.
    calls: float  # of one description, on average


def schedule_for(rng, queries=200, draws=None, repeats=5, sequential=False):
    if draws == 1:
        return Schedule.once(queries, sequential)
    return Schedule.spread(queries, repeats, rng, sequential)


def replies(schedule, rng, accuracy, draw_sd, repeat, graded):
    """With `repeat`, a query has the same luck in every draw. Graded scores are skewed, and partly repeat."""
    queries, draws = schedule.queries, schedule.draws
    # With no examples there is no draw to have an effect.
    chance = accuracy + rng.normal(0, draw_sd if draws.any() else 0, draws.max() + 1)[draws]
    own_luck, query_luck = rng.random(len(queries)), rng.random(queries.max() + 1)[queries]
    if graded:
        scores = np.clip(chance - 0.2 + 0.4 * (own_luck**3 + query_luck**3), 0, 1)
    else:
        scores = ((query_luck if repeat else own_luck) < chance).astype(float)
    return Replies(scores, np.full(len(scores), np.nan), queries, draws)


def simulate(audits, comparisons, design, accuracy=0.5, effect=0.0, draw_sd=0.0, repeat=False, graded=False, seed=0):
    """With no `min_effect`, so that a sequential audit takes every chance of a false verdict."""
    rng, decided, calls = np.random.default_rng(seed), [], []
    for _ in range(audits):
        schedule = schedule_for(rng, **design)
        baseline = replies(schedule, rng, accuracy, 0, repeat, graded)
        arms = [
            replies(schedule, rng, accuracy + effect, draw_sd, repeat, graded)
            for _ in range(1 if effect else comparisons)
        ]
        found = [Paired.followed(arm, baseline, schedule.looks, comparisons, Stopping()) for arm in arms]
        verdicts = {paired.comparison.verdict for paired in found}
        decided.append(verdicts == {"helps"} if effect else verdicts != {"inconclusive"})
        calls.append(found[0].calls)
    return Outcome(np.mean(decided), np.mean(calls))


def gated(rng, rows, loss, max_loss, flips, draws=1, repeats=1, draw_sd=0.0):
    """Run one gate, on a file of this many rows. A query has the same luck whenever it is asked."""
    schedule = schedule_for(rng, rows, draws, repeats, sequential=True)
    queries, draws = schedule.queries, schedule.draws
    luck, shift = rng.random(rows)[queries], rng.normal(0, draw_sd, draws.max() + 1)[draws]
    # The edit breaks the luckiest queries, and mends the unluckiest, which the baseline gets wrong.
    before, after = luck < 0.75, (luck > flips / 2 + loss + shift) & ((luck < 0.75) | (luck > 1 - flips / 2))
    sides = (Replies(each.astype(float), np.full(len(luck), np.nan), queries, draws) for each in (after, before))
    return Paired.followed(*sides, schedule.looks, 1, Stopping(max_loss=max_loss))


def passes(paired, max_loss):
    return paired.comparison.difference.low >= -max_loss


def wrong_passes(gates, rows, truth, seed=0):
    """The share of the gates that pass an edit whose true loss is the margin."""
    rng, max_loss = np.random.default_rng(seed), truth["max_loss"]
    return np.mean([passes(gated(rng, rows, max_loss, **truth), max_loss) for _ in range(gates)])


def with_rows_asked_for(gates, rows, truth, seed=0):
    """Gate a harmless edit on `rows`, and wherever that asks for more, again on a new file of that size."""
    rng, max_loss, found = np.random.default_rng(seed), truth["max_loss"], []
    while len(found) < gates:
        first = gated(rng, rows, 0, **truth)
        if not passes(first, max_loss) and (asked := first.queries_needed(max_loss)) > rows:
            second = gated(rng, asked, 0, **truth)
            found.append((asked, passes(second, max_loss), second.first.n_queries))
    asked, passed, used = np.transpose(found)
    return np.median(asked), passed.mean(), used.mean()


def gate_cells(gates, truth):
    cells = [" / ".join(f"{100 * wrong_passes(gates, rows, truth):.1f}" for rows in (100, 500, 5000))]
    for rows in (30, 100):
        asked, passed, used = with_rows_asked_for(gates, rows, truth)
        cells.append(f"{asked:,.0f} asked, {used:,.0f} used, {passed:.1%} pass")
    return cells


def error_cell(audits, design, truth):
    return " / ".join(f"{100 * simulate(audits, comparisons, design, **truth).decided:.1f}" for comparisons in (1, 9))


def power_cell(audits, design, truth):
    found = simulate(audits, 9, design, **truth)
    return f"{found.decided:.1%}, {found.calls:,.0f}"


def print_table(cell, audits, truths):
    print("| Design |", *(f"{name} |" for name in truths))
    print("|---" * (1 + len(truths)) + "|")
    with ProcessPoolExecutor() as pool:
        for name, design in DESIGNS.items():
            cells = [pool.submit(cell, audits, design, truth) for truth in truths.values()]
            print(f"| {name} |", *(f"{each.result()} |" for each in cells), flush=True)


if __name__ == "__main__":
    audits = int(sys.argv[1]) if sys.argv[1:] else 10_000
    print("Per cent of wrong passes on 100 / 500 / 5,000 rows. A harmless edit after a try on 30 rows, and on 100:\n")
    with ProcessPoolExecutor() as pool:
        for name, cells in zip(GATES, pool.map(partial(gate_cells, audits), GATES.values()), strict=True):
            print(f"| {name} |", *(f"{cell} |" for cell in cells), flush=True)
    print("\nPower with nine comparisons, and the calls of one description:\n")
    print_table(power_cell, audits, EFFECTS)
    print("\nPer cent of audits with a false verdict, with one comparison / with nine:\n")
    print_table(error_cell, audits, NO_EFFECT)
