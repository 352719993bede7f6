"""An audit's scores → its comparisons and its recommendation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.analysis.audit_types import Accuracy, Comparison, Effect, Kind, Recommendation, Sides, Verdicts
from hf_taskdesc.analysis.crossed import Crossed, compare

MIN_QUERIES = 4  # two to choose on, and two to confirm on
_UNKNOWN = Effect(difference=None, ci_low=-1.0, ci_high=1.0, p_adjusted=1.0, verdict="inconclusive")

# (description's name, shots) → [query, draw]: a score from 0 to 1, or NaN for a reply that failed or was cut off
Scores = Mapping[tuple[str, int], np.ndarray]


@dataclass(frozen=True)
class Variant:
    """A text that an audit tries as the description."""

    name: str
    text: str
    kind: Kind
    parent: str | None = None  # the description that an ablation or a control was made from
    left_out: str | None = None


def judge(variants: Sequence[Variant], shots: Sequence[int], scores: Scores) -> Verdicts:
    """Each variant meets the baseline, and ablations and controls their description too. All are one family."""
    tested = [(variant, k) for variant in variants if variant.kind != "baseline" for k in shots]
    derived = [(variant, k) for variant, k in tested if variant.parent]
    family = len(tested) + len(derived)

    def compared(variant: Variant, k: int, against: str) -> Comparison:
        sides = _sides(scores[variant.name, k], scores[against, k], against, family)
        return {"description": variant.name, "kind": variant.kind, "shots": k, **sides}

    return {
        "family_size": family,
        "accuracies": [_accuracy(name, k, table) for (name, k), table in scores.items()],
        "comparisons": [compared(variant, k, BASELINE) for variant, k in tested],
        "against_description": [compared(variant, k, str(variant.parent)) for variant, k in derived],
        "recommendation": recommend([variant for variant in variants if not variant.parent], shots, scores),
    }


def recommend(variants: Sequence[Variant], shots: Sequence[int], scores: Scores) -> Recommendation | None:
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
    check = _sides(scores[name, k][confirming], scores[rival, k][confirming], rival, 1)
    return {
        "description": name,
        "shots": k,
        "n_choosing": len(choosing),
        "accuracy_choosing": float(scores[name, k][choosing].mean()),
        "confirmation": check,
        "confirmed": check["verdict"] == "helps",
    }


def _accuracy(name: str, shots: int, table: np.ndarray) -> Accuracy:
    (table,) = _complete(table)
    mean, low, high = Crossed.of(table, (0, 1)).estimate() if len(table) > 1 else (None, None, None)
    return {"description": name, "shots": shots, "n": len(table), "accuracy": mean, "ci_low": low, "ci_high": high}


def _sides(first: np.ndarray, second: np.ndarray, against: str, family: int) -> Sides:
    first, second = _complete(first, second)
    is_known = len(first) >= 2
    effect = compare(first, second, family) if is_known else _UNKNOWN
    return {
        "against": against,
        "n": len(first),
        "accuracy": float(first.mean()) if is_known else None,
        "baseline_accuracy": float(second.mean()) if is_known else None,
        **effect,
        "could_have_missed": max(-effect["ci_low"], effect["ci_high"]) if effect["verdict"] == "inconclusive" else None,
    }


def _complete(*tables: np.ndarray) -> list[np.ndarray]:
    """A query with a missing score on either side is left out of both."""
    kept = ~np.isnan(np.hstack(tables)).any(axis=1)
    return [table[kept] for table in tables]
