"""Decide whether an audit passes its gate, and say why."""

from collections.abc import Iterator

from hf_taskdesc.audit.report.wording import loss_of, where
from hf_taskdesc.audit.types import Accuracy, Arm, Audit, Compared, Gate, Place, PromptUsage, against_arm, arm_of
from hf_taskdesc.audit.verdicts import gated_arms
from hf_taskdesc.pages.sections import called, count

# Replies are far longer if a measure is over twice the baseline's and this much more, since "No." is not long.
_SLACK_CHARACTERS, _SLACK_TOKENS, _SLACK_SHARE = 20, 5, 0.1


def gate_of(audit: Audit) -> Gate | None:
    """Judge the audit by its `max_loss` and its `min_accuracy`. Without either, it has no gate.

    A fault that is certain comes first. What a missing reply could have changed is not held against a prompt.
    """
    if audit["max_loss"] is None and audit["min_accuracy"] is None:
        return None
    arms = gated_arms(audit)
    edits = [row for row in audit["comparisons"] if loss_of(audit, row)]
    judged = [*arms, *map(against_arm, edits)]
    if truncated := sum(row["n_truncated"] for row in _accuracies(audit, judged)):
        advice = "Give it a longer context, and use another output_dir."
        return {"status": "unjudged", "reasons": [f"The server cut {count(truncated, 'prompt')}. {advice}"]}
    if faults := [*_cut_off(audit, arms), *_losses(audit, edits), *_too_low(audit), *_too_long(audit, edits)]:
        return {"status": "fail", "reasons": faults}
    if obstacles := list(_obstacles(audit, judged)):
        return {"status": "unjudged", "reasons": obstacles}
    if doubts := list(_doubts(audit, edits)):
        return {"status": "fail", "reasons": doubts}
    return {"status": "pass", "reasons": [*_assurances(audit, arms, edits), *_falling_fields(audit, edits)]}


def _cut_off(audit: Audit, arms: list[Arm]) -> Iterator[str]:
    for row in _accuracies(audit, arms):
        if row["n_cut_off"]:
            yield f"{_subject(audit, row)} has {row['n_cut_off']:,} of its replies cut off."


def _losses(audit: Audit, edits: list[Compared]) -> Iterator[str]:
    for row in edits:
        if loss_of(audit, row) == "over":
            yield f"{_subject(audit, row)} loses more than {audit['max_loss']:g}: {_difference(row)}."


def _too_low(audit: Audit) -> Iterator[str]:
    for row in audit["below_min_accuracy"]:
        yield f"{_subject(audit, row)} {_score(row)}, below the minimum of {audit['min_accuracy']:g}."


def _too_long(audit: Audit, edits: list[Compared]) -> Iterator[str]:
    usage = {arm_of(row): row for row in audit["usage"]["by_prompt"]}
    for row in edits:
        if excess := next(_excesses(usage[arm_of(row)], usage[against_arm(row)]), None):
            yield f"{_subject(audit, row)} has far longer replies than {called(row['against'])}: {excess}."


def _excesses(new: PromptUsage, old: PromptUsage) -> Iterator[str]:
    """Tokens also count hidden reasoning. Of a reply that we ended, we know only that it would have gone on."""
    for now, was, slack, wording in (
        (new["characters"], old["characters"], _SLACK_CHARACTERS, "{:,.0f} characters against {:,.0f}"),
        (new["completion_tokens"], old["completion_tokens"], _SLACK_TOKENS, "{:,.0f} tokens against {:,.0f}"),
        (new["unfinished"], old["unfinished"], _SLACK_SHARE, "{:.0%} go on past their answer, against {:.0%}"),
    ):
        if now is not None and was is not None and now > 2 * was + slack:
            yield wording.format(now, was)


def _obstacles(audit: Audit, arms: list[Arm]) -> Iterator[str]:
    rows = _accuracies(audit, arms)
    if failed := sum(row["n_failed"] for row in rows):
        yield f"{count(failed, 'request')} failed. Run the same command again."
    for row in rows:
        if row["n_cut_off"]:
            yield f"The baseline has {row['n_cut_off']:,} of its replies cut off {where(audit, row)}."
    with_right_replies = {where(audit, row) for row in rows if row["accuracy"]}
    for setting in dict.fromkeys(where(audit, row) for row in rows):
        if setting not in with_right_replies:
            yield f"No reply was right {setting}."


def _doubts(audit: Audit, edits: list[Compared]) -> Iterator[str]:
    for row in edits:
        if loss_of(audit, row) == "open":
            said = f"{_subject(audit, row)} may lose more than {audit['max_loss']:g}: {_difference(row)}."
            if (needed := row["rows_needed"]) and needed > row["n"]:
                said += f" The rows are too few to tell. About {needed:,} would do, for an edit that loses nothing."
            yield said


def _assurances(audit: Audit, arms: list[Arm], edits: list[Compared]) -> Iterator[str]:
    for row in sorted(edits, key=lambda row: row["ci_low"]):
        yield f"{_subject(audit, row)} loses no more than {audit['max_loss']:g}: {_difference(row)}."
    if audit["min_accuracy"] is not None:
        lowest = min(_accuracies(audit, arms), key=lambda row: row["accuracy"] or 0)
        yield f"{_subject(audit, lowest)} {_score(lowest)}, and nothing is below {audit['min_accuracy']:g}."


def _falling_fields(audit: Audit, edits: list[Compared]) -> Iterator[str]:
    """A JSON answer's score is a mean over its fields, in which the loss of one may be hard to see."""
    scores = {(arm_of(row), row["field"]): row["accuracy"] for row in audit["fields"]}
    for row in edits:
        for field in (field for arm, field in scores if arm == arm_of(row)):
            was, now = scores.get((against_arm(row), field), 0), scores[arm_of(row), field]
            if was - now > (audit["max_loss"] or 0):
                fall = f"{field} falls from {was:.2f} to {now:.2f}"
                yield f"That is a mean over fields. Under {_subject(audit, row)}, {fall}."


def _accuracies(audit: Audit, arms: list[Arm]) -> list[Accuracy]:
    return [row for row in audit["accuracies"] if arm_of(row) in arms]


def _subject(audit: Audit, row: Place) -> str:
    """Name the model and the number of examples only where the audit has several."""
    is_only_setting = len(audit["models"]) == len(audit["looks"]) == 1
    return f"'{row['description']}'" + ("" if is_only_setting else f" {where(audit, row)}")


def _score(row: Accuracy) -> str:
    return f"scores {row['accuracy']:.3f} on {row['n']:,} rows"


def _difference(row: Compared) -> str:
    return (
        f"on {row['n']:,} rows, its difference from {called(row['against'])} is "
        f"{row['difference']:+z.3f} [{row['ci_low']:+.3f}, {row['ci_high']:+.3f}]"
    )
