"""How often an audit's verdict is wrong, in simulation with the default draws and 200 queries.

python benchmarks/audit_errors.py [AUDITS]
"""

import sys

import numpy as np

from hf_taskdesc.analysis.crossed import compare
from hf_taskdesc.config.settings import AuditSettings

CASES = {
    "No effect": {},
    "No effect, draw SD 0.05": {"draw_sd": 0.05},
    "No effect, draw SD 0.15": {"draw_sd": 0.15},
    "No effect, draw SD 0.05, errors repeat over draws": {"draw_sd": 0.05, "repeat": True},
    "0.50 against 0.65": {"effect": 0.15},
    "0.50 against 0.65, draw SD 0.05": {"effect": 0.15, "draw_sd": 0.05},
    "0.50 against 0.65, errors repeat over draws": {"effect": 0.15, "repeat": True},
}


def share_decided(audits, comparisons, effect=0.0, draw_sd=0.0, repeat=False, queries=200, seed=0):
    """Without an effect, the share of audits with any verdict. With one, the share that finds one given effect."""
    rng, draws = np.random.default_rng(seed), AuditSettings.draws

    def scores(accuracy):
        luck = rng.random((queries, 1 if repeat else draws))
        return (luck < accuracy * np.ones(draws)).astype(float)

    def decided():
        baseline = scores(0.5)
        tables = (scores(0.5 + effect + rng.normal(0, draw_sd, draws)) for _ in range(1 if effect else comparisons))
        verdicts = {compare(table, baseline, comparisons)["verdict"] for table in tables}
        return verdicts == {"helps"} if effect else verdicts != {"inconclusive"}

    return np.mean([decided() for _ in range(audits)])


if __name__ == "__main__":
    audits = int(sys.argv[1]) if sys.argv[1:] else 4000
    print("| Truth | 1 comparison | 9 comparisons |\n|---|---|---|")
    for name, case in CASES.items():
        print(f"| {name} |", *(f"{share_decided(audits, comparisons, **case):.1%} |" for comparisons in (1, 9)))
