"""An audit's scores → its comparisons and its recommendation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.analysis.crossed import Crossed, compare

MIN_QUERIES = 4  # two to choose on, and two to confirm on

# (description's name, shots) → [query, draw]: a score from 0 to 1, or NaN for a reply that failed or was cut off
Scores = Mapping[tuple[str, int], np.ndarray]


@dataclass(frozen=True)
class Variant:
    """A text that an audit tries as the description."""

    name: str
    text: str
    kind: Literal["baseline", "description", "ablation", "control"]
    parent: str | None = None  # the description that an ablation or a control was made from
    left_out: str | None = None


def judge(variants: Sequence[Variant], shots: Sequence[int], scores: Scores) -> dict[str, Any]:
    """Each variant meets the baseline, and ablations and controls their description too. All are one family."""
    tested = [(variant, k) for variant in variants if variant.kind != "baseline" for k in shots]
    derived = [(variant, k) for variant, k in tested if variant.parent]
    family = len(tested) + len(derived)

    def rows(pairs: list[tuple[Variant, int]], to_parent: bool) -> list[dict[str, Any]]:
        found = []
        for variant, k in pairs:
            against = str(variant.parent) if to_parent else BASELINE
            names = {"description": variant.name, "kind": variant.kind, "against": against, "shots": k}
            found.append(names | _comparison(scores[variant.name, k], scores[against, k], family))
        return found

    accuracies = [{"description": name, "shots": k, **_accuracy(table)} for (name, k), table in scores.items()]
    return {
        "family_size": family,
        "accuracies": accuracies,
        "comparisons": rows(tested, False),
        "against_description": rows(derived, True),
        "recommendation": recommend([variant for variant in variants if not variant.parent], shots, scores),
    }


def recommend(variants: Sequence[Variant], shots: Sequence[int], scores: Scores) -> dict[str, Any] | None:
    """The best on the first half of the queries, which come shuffled. A tie goes to the shorter prompt.

    There is none where too few queries are complete, or where no reply to them was right.
    """
    options = sorted((k, len(variant.text), variant.name) for variant in variants for k in shots)
    whole = np.flatnonzero(~np.isnan(np.hstack([scores[name, k] for k, _, name in options])).any(axis=1))
    if len(whole) < MIN_QUERIES or not any(scores[name, k][whole].any() for k, _, name in options):
        return None
    choosing, confirming = np.split(whole, [len(whole) // 2])
    ranked = sorted(((name, k) for k, _, name in options), key=lambda key: -scores[key][choosing].mean().round(9))
    name, k = ranked[0]
    # A description must beat having none. Having none must beat the best description.
    rival = BASELINE if name != BASELINE else next(other for other, n in ranked if n == k and other != BASELINE)
    check = _comparison(scores[name, k][confirming], scores[rival, k][confirming], 1)
    return {
        "description": name,
        "shots": k,
        "n_choosing": len(choosing),
        "accuracy_choosing": float(scores[name, k][choosing].mean()),
        "confirmation": {"against": rival, **check},
        "confirmed": check["verdict"] == "helps",
    }


def _accuracy(table: np.ndarray) -> dict[str, Any]:
    (table,) = _complete(table)
    estimate = Crossed.of(table, (0, 1)).estimate() if len(table) > 1 else (None, None, None)
    return {"n": len(table), **dict(zip(("accuracy", "ci_low", "ci_high"), estimate, strict=True))}


def _comparison(first: np.ndarray, second: np.ndarray, family: int) -> dict[str, Any]:
    first, second = _complete(first, second)
    if len(first) < 2:
        unknown = dict.fromkeys(("accuracy", "baseline_accuracy", "difference"))
        widest = {
            "ci_low": -1.0,
            "ci_high": 1.0,
            "p_adjusted": 1.0,
            "verdict": "inconclusive",
            "could_have_missed": 1.0,
        }
        return {"n": len(first), **unknown, **widest}
    found: dict[str, Any] = compare(first, second, family)
    missed = max(-found["ci_low"], found["ci_high"]) if found["verdict"] == "inconclusive" else None
    sides = {"n": len(first), "accuracy": float(first.mean()), "baseline_accuracy": float(second.mean())}
    return sides | found | {"could_have_missed": missed}


def _complete(*tables: np.ndarray) -> list[np.ndarray]:
    """A query with a missing score on either side is left out of both."""
    kept = ~np.isnan(np.hstack(tables)).any(axis=1)
    return [table[kept] for table in tables]
