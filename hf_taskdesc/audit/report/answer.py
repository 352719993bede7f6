"""Write the sentences that an audit opens with: its gate's outcome, which prompt to use, and which ones hurt."""

from collections import defaultdict

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.audit.report.wording import examples, on_model, where
from hf_taskdesc.audit.standings import Standings
from hf_taskdesc.audit.types import Audit, Compared
from hf_taskdesc.pages.sections import called, listed

_MOST_NAMED = 4
_OPENINGS = {"pass": "PASS:", "fail": "FAIL:", "unjudged": "FAIL: The gate could not be judged."}


def gate_lines(audit: Audit) -> list[str]:
    """Return the gate's first line and its further reasons, or nothing if there is no gate."""
    if not (gate := audit["gate"]):
        return []
    first, *further = gate["reasons"][:_MOST_NAMED]
    if more := len(gate["reasons"][_MOST_NAMED:]):
        further.append(f"audit.json has {more} more reasons.")
    return [f"{_OPENINGS[gate['status']]} {first}", *further]


def answer(audit: Audit) -> list[str]:
    """Return the advice. There is none where a gate has decided, since the two could disagree."""
    if audit["max_loss"] is not None or (audit["gate"] and audit["gate"]["status"] != "pass"):
        return []
    if audit["n_truncated"]:
        return ["The server cut some prompts, so these replies are no ground for any advice."]
    sentences = [_advice(audit, Standings(audit, audit))]
    if hurting := [row for row in audit["comparisons"] if (row["verdict"], row["kind"]) == ("hurts", "description")]:
        against = "" if audit["baseline"] == BASELINE else f" against '{audit['baseline']}'"
        worst = min(hurting, key=lambda row: row["difference"] or 0)
        scores = f"accuracy falls from {worst['baseline_accuracy']:.2f} to {worst['accuracy']:.2f}"
        sentences.append(
            f"{_clauses(audit, hurting, 'hurts' + against)}: {'at worst, ' if len(hurting) > 1 else ''}{scores}."
        )
    return sentences


def _advice(audit: Audit, standings: Standings) -> str:
    baseline = audit["baseline"]
    if row := standings.winner:
        rows = [row, *_as_good(standings, row)][:_MOST_NAMED]
        names = " or ".join(called(each["description"]) for each in rows)
        scores = listed([f"{each['accuracy']:.2f}" for each in rows])
        return (
            f"Use {names} {where(audit, row)}: {'they score' if len(rows) > 1 else 'it scores'} {scores}, against "
            f"{row['baseline_accuracy']:.2f} with {called(baseline)}."
        )
    if len(audit["models"]) > 1 and audit["recommendation"]:
        best = standings.advised
        doubt = "" if best["description"] == baseline else f" It does not clearly beat {called(baseline)} there."
        return f"Use {called(best['description'])} {where(audit, best)}: its {best['accuracy']:.2f} is the best.{doubt}"
    advice = f"Keep '{baseline}': nothing clearly beats it"
    if baseline == BASELINE:
        advice = "No description clearly beats having none"
    if helping := standings.helping:
        setting = where(audit, standings.best_of_baseline)
        return f"{advice} {setting}, where that does best. {_clauses(audit, helping, 'helps')}."
    if audit["recommendation"] is None:
        return "These replies are no ground for preferring any description, or none."
    return f"{advice}."


def _as_good(standings: Standings, leader: Compared) -> list[Compared]:
    """Return the other comparisons that help on the leader's model and number of examples, and may help as much."""
    return [
        row
        for row in standings.helping
        if row is not leader
        and (row["model"], row["shots"]) == (leader["model"], leader["shots"])
        and row["ci_high"] >= (leader["difference"] or 0)
    ]


def _clauses(audit: Audit, rows: list[Compared], verb: str) -> str:
    """Join the rows into clauses such as "'short' hurts with 0 and 2 examples"."""
    counts = defaultdict(list)
    for row in rows:
        counts[row["description"], row["model"]].append(row["shots"])
    clauses = []
    for (name, model), shots in counts.items():
        subject = "Having no description" if name == BASELINE else f"'{name}'"
        clauses.append(f"{subject} {verb} with {examples(audit, shots)}{on_model(audit, model)}")
    return _some_of(clauses)


def _some_of(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return "; ".join(items[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else "")
