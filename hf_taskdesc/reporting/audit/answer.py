"""The sentences that an audit opens with: which prompt to use, which ones hurt, and what fails the gate."""

from collections import defaultdict

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.analysis.audit.types import Audit, Comparison, Recommendation
from hf_taskdesc.reporting.audit.phrases import called, listed, on_model, where

_MOST_NAMED = 4


def answer(audit: Audit) -> list[str]:
    """A description is advised only where its own verdict is `helps`."""
    sentences = [_advice(audit)]
    if hurting := _with_verdict(audit, "hurts", "description"):
        against = "" if audit["baseline"] == BASELINE else f" against '{audit['baseline']}'"
        worst = min(hurting, key=lambda row: row["difference"] or 0)
        scores = f"accuracy falls from {worst['baseline_accuracy']:.2f} to {worst['accuracy']:.2f}"
        sentences.append(
            f"{_clauses(audit, hurting, 'hurts' + against)}: {'at worst, ' if len(hurting) > 1 else ''}{scores}."
        )
    if below := audit["below_min_accuracy"]:
        named = [f"'{row['description']}' {where(audit, row)} ({row['accuracy']:.3f})" for row in below]
        sentences.append(f"Below the minimum accuracy of {audit['min_accuracy']:g}: {_some_of(named)}.")
    return sentences


def winner(audit: Audit) -> Comparison | None:
    """What clearly beats the baseline on the recommended model and shot count. The recommendation comes first."""
    best = audit["recommendation"]
    if best is None:
        return None
    there = _helping_at(audit, best)
    return max(there, key=lambda row: (row["description"] == best["description"], row["accuracy"]), default=None)


def _advice(audit: Audit) -> str:
    best, baseline = audit["recommendation"], audit["baseline"]
    if best is None:
        return "These replies are no ground for preferring any description, or none."
    if row := winner(audit):
        others = [called(each["description"]) for each in _helping_at(audit, best) if each is not row]
        also = f" ({_some_of(others)} did better than that too)" if others else ""
        return (
            f"Use {called(row['description'])} {where(audit, row)}: it scores {row['accuracy']:.2f}, against "
            f"{row['baseline_accuracy']:.2f} with {called(baseline)}{also}."
        )
    verdict = "No description clearly beats having none" if baseline == BASELINE else f"Keep '{baseline}'"
    reason = "" if baseline == BASELINE else ": nothing clearly beats it"
    if helping := _helping(audit):
        return f"{verdict}{reason} {where(audit, best)}, the recommended setting. {_clauses(audit, helping, 'helps')}."
    return f"{verdict}{reason}."


def _helping(audit: Audit) -> list[Comparison]:
    return _with_verdict(audit, "helps", "description", "baseline")


def _helping_at(audit: Audit, place: Recommendation) -> list[Comparison]:
    return [row for row in _helping(audit) if (row["model"], row["shots"]) == (place["model"], place["shots"])]


def _with_verdict(audit: Audit, verdict: str, *kinds: str) -> list[Comparison]:
    return [row for row in audit["comparisons"] if row["verdict"] == verdict and row["kind"] in kinds]


def _clauses(audit: Audit, rows: list[Comparison], verb: str) -> str:
    """As in "'short' hurts with 0 and 2 examples"."""
    counts = defaultdict(list)
    for row in rows:
        counts[row["description"], row["model"]].append(row["shots"])
    clauses = []
    for (name, model), shots in counts.items():
        subject, noun = "Having no description" if name == BASELINE else f"'{name}'", "example" + "s" * (shots != [1])
        clauses.append(f"{subject} {verb} with {listed(shots)} {noun}{on_model(audit, model)}")
    return _some_of(clauses)


def _some_of(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return "; ".join(items[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")
