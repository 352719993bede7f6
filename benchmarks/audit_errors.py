"""How often an audit's verdict is wrong, how often it finds an effect, and the calls that it takes, in simulation.

python benchmarks/audit_errors.py [AUDITS]
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

from hf_taskdesc.settings.parts import AuditSettings
from hf_taskdesc.statistics.paired import Paired, Replies
from hf_taskdesc.statistics.schedule import Schedule

DESIGNS = {
    "The default": {},
    "`--repeats 2`": {"repeats": 2},
    "1,000 queries, `--repeats 1`": {"queries": 1000, "repeats": 1},
    "30 queries": {"queries": 30},
    "No examples": {"draws": 1},
    "`--sequential`": {"sequential": True},
    "`--sequential`, no examples": {"sequential": True, "draws": 1},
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


def schedule_for(
    rng, queries=AuditSettings.max_eval_samples, draws=None, repeats=AuditSettings.repeats, sequential=False
):
    if draws:
        return Schedule.shared(queries, draws, sequential)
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
        found = [Paired.followed(arm, baseline, schedule.looks, comparisons, min_effect=0) for arm in arms]
        verdicts = {paired.comparison.verdict for paired in found}
        decided.append(verdicts == {"helps"} if effect else verdicts != {"inconclusive"})
        calls.append(found[0].calls)
    return Outcome(np.mean(decided), np.mean(calls))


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
    print("Power with nine comparisons, and the calls of one description:\n")
    print_table(power_cell, audits, EFFECTS)
    print("\nPer cent of audits with a false verdict, with one comparison / with nine:\n")
    print_table(error_cell, audits, NO_EFFECT)
