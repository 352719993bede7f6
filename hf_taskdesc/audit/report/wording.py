"""Word the names and numbers in an audit's report."""

from hf_taskdesc.audit.types import Audit, Compared, Place
from hf_taskdesc.pages.sections import listed
from hf_taskdesc.statistics.paired import Loss, Sides, loss_in


def where(audit: Audit, row: Place) -> str:
    """Return a phrase such as "with 2 examples", which also names the model where there are several."""
    return f"with {examples(audit, [row['shots']])}{on_model(audit, row['model'])}"


def on_model(audit: Audit, model: str) -> str:
    """Return " on MODEL" to end a phrase with, or an empty string where the audit has only one model."""
    return f" on {model}" if len(audit["models"]) > 1 else ""


def interval(row: Sides) -> str:
    """Format a difference with its bounds, which keep their signs however near 0 they are."""
    if row["difference"] is None:
        return "too few replies"
    return f"{row['difference']:+z.2f} [{row['ci_low']:+.2f}, {row['ci_high']:+.2f}]"


def verdict(audit: Audit, row: Compared) -> str:
    """Word a comparison's verdict. A model is "better" or "worse", since "helps" and "hurts" suit only descriptions."""
    if audit["n_truncated"] or (audit["gate"] and audit["gate"]["status"] == "unjudged"):
        return "unjudged"
    if loss := loss_of(audit, row):
        wording = {"within": "loses at most", "over": "loses over", "open": "may lose over"}
        return "helps" if row["verdict"] == "helps" else f"{wording[loss]} {audit['max_loss']:g}"
    if row["stopped"] == "negligible":
        return f"under {audit['min_effect']:g}"
    if is_between_models(audit, row):
        return {"helps": "better", "hurts": "worse"}.get(row["verdict"], row["verdict"])
    return row["verdict"]


def loss_of(audit: Audit, row: Compared) -> Loss | None:
    """Say how a comparison's loss stands to `max_loss`, or return None if it is not held to that."""
    if audit["max_loss"] is None or row["kind"] != "description" or is_between_models(audit, row):
        return None
    return loss_in(row["ci_low"], row["ci_high"], audit["max_loss"])


def is_between_models(audit: Audit, row: Compared) -> bool:
    """Say whether a row compares two models. `against` does not tell, since a description may have a model's name."""
    return any(row is each for each in audit["between_models"])


def examples(audit: Audit, counts: list[int]) -> str:
    """Write numbers of examples, as in "0 and 2 examples". A list of messages may have more of its own."""
    added = " added" if any("messages" in text for text in audit["descriptions"]) else ""
    return f"{listed(counts)}{added} example{'' if counts == [1] else 's'}"
