"""Write the sentences that an audit opens with: which prompt to use, which ones hurt, and what fails the gate."""

from collections import defaultdict

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.audit.report.wording import examples, on_model, where
from hf_taskdesc.audit.types import Accuracy, Audit, Compared, arm_of
from hf_taskdesc.pages.sections import called, listed

_MOST_NAMED = 4


def answer(audit: Audit) -> list[str]:
    """Return the opening sentences, with what fails the minimum first. A description is advised only if it `helps`."""
    sentences = [_advice(audit), *_better_model(audit)]
    if hurting := _with_verdict(audit, "hurts", "description"):
        against = "" if audit["baseline"] == BASELINE else f" against '{audit['baseline']}'"
        worst = min(hurting, key=lambda row: row["difference"] or 0)
        scores = f"accuracy falls from {worst['baseline_accuracy']:.2f} to {worst['accuracy']:.2f}"
        sentences.append(
            f"{_clauses(audit, hurting, 'hurts' + against)}: {'at worst, ' if len(hurting) > 1 else ''}{scores}."
        )
    if below := audit["below_min_accuracy"]:
        named = [f"'{row['description']}' {where(audit, row)} ({row['accuracy']:.3f})" for row in below]
        sentences.insert(0, f"Below the minimum accuracy of {audit['min_accuracy']:g}: {_some_of(named)}.")
    return sentences


def winner(audit: Audit) -> Compared | None:
    """Return the comparison of the prompt to advise, or None.

    That is the recommendation if it helps, or else the best that helps, unless the baseline does better somewhere else.
    """
    helping, best = _helping(audit), audit["recommendation"]
    if best and (recommended := [row for row in helping if arm_of(row) == arm_of(best)]):
        return recommended[0]
    leader = max(helping, key=lambda row: (row["accuracy"], -row["shots"]), default=None)
    if leader and (leader["accuracy"] or 0) >= (_best_of_baseline(audit)["accuracy"] or 0):
        return leader
    return None


def _advice(audit: Audit) -> str:
    baseline = audit["baseline"]
    if row := winner(audit):
        rows = [row, *_as_good(audit, row)][:_MOST_NAMED]
        names = " or ".join(called(each["description"]) for each in rows)
        scores = listed([f"{each['accuracy']:.2f}" for each in rows])
        return (
            f"Use {names} {where(audit, row)}: {'they score' if len(rows) > 1 else 'it scores'} {scores}, against "
            f"{row['baseline_accuracy']:.2f} with {called(baseline)}."
        )
    advice = f"Keep '{baseline}': nothing clearly beats it"
    if baseline == BASELINE:
        advice = "No description clearly beats having none"
    if helping := _helping(audit):
        setting = where(audit, _best_of_baseline(audit))
        return f"{advice} {setting}, where that does best. {_clauses(audit, helping, 'helps')}."
    if audit["recommendation"] is None:
        return "These replies are no ground for preferring any description, or none."
    return f"{advice}."


def _as_good(audit: Audit, leader: Compared) -> list[Compared]:
    """Return the other comparisons that help on the leader's model and number of examples, and may help as much."""
    return [
        row
        for row in _helping(audit)
        if row is not leader
        and (row["model"], row["shots"]) == (leader["model"], leader["shots"])
        and row["ci_high"] >= (leader["difference"] or 0)
    ]


def _better_model(audit: Audit) -> list[str]:
    """Advise any model that won a comparison and lost none, unless a prompt is advised, which names its own model."""
    won, lost = set(), set()
    for row in audit["between_models"]:
        if row["verdict"] != "inconclusive":
            pair = row["model"], row["against"]
            better, worse = pair if row["verdict"] == "helps" else reversed(pair)
            won.add(better)
            lost.add(worse)
    leaders = [model for model in audit["models"] if model in won - lost]
    return [f"Of the models, prefer {' or '.join(leaders)}."] if leaders and not winner(audit) else []


def _best_of_baseline(audit: Audit) -> Accuracy:
    own = [row for row in audit["accuracies"] if row["description"] == audit["baseline"]]
    return max(own, key=lambda row: (row["accuracy"] or 0, -row["shots"]))


def _helping(audit: Audit) -> list[Compared]:
    return _with_verdict(audit, "helps", "description", "baseline")


def _with_verdict(audit: Audit, verdict: str, *kinds: str) -> list[Compared]:
    return [row for row in audit["comparisons"] if row["verdict"] == verdict and row["kind"] in kinds]


def _clauses(audit: Audit, rows: list[Compared], verb: str) -> str:
    """Join the rows into clauses such as "'short' hurts with 0 and 2 examples"."""
    counts = defaultdict(list)
    for row in rows:
        counts[row["description"], row["model"]].append(row["shots"])
    clauses = []
    for (name, model), shots in counts.items():
        subject = "Having no description" if name == BASELINE else f"'{name}'"
        clauses.append(f"{subject} {verb} with {examples(shots)}{on_model(audit, model)}")
    return _some_of(clauses)


def _some_of(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return "; ".join(items[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")
