"""How an audit's names and numbers are written."""

from hf_taskdesc.audit.types import Audit, Compared, Place
from hf_taskdesc.pages.sections import count
from hf_taskdesc.statistics.paired import Sides


def where(audit: Audit, row: Place) -> str:
    """As in "with 2 examples", and with the model where there are several."""
    return f"with {count(row['shots'], 'example')}{on_model(audit, row['model'])}"


def on_model(audit: Audit, model: str) -> str:
    """The end of a phrase, which is empty where there is only one model."""
    return f" on {model}" if len(audit["models"]) > 1 else ""


def interval(row: Sides) -> str:
    """A difference with its bounds, which keep their signs however near 0 they are."""
    if row["difference"] is None:
        return "too few replies"
    return f"{row['difference']:+z.2f} [{row['ci_low']:+.2f}, {row['ci_high']:+.2f}]"


def verdict(audit: Audit, row: Compared) -> str:
    """`helps` and `hurts` are said of a description, and would be odd of a model."""
    if row["stopped"] == "negligible":
        return f"under {audit['min_effect']:g}"
    if is_between_models(audit, row):
        return {"helps": "better", "hurts": "worse"}.get(row["verdict"], row["verdict"])
    return row["verdict"]


def is_between_models(audit: Audit, row: Compared) -> bool:
    """A description may have a model's name, so `against` does not tell."""
    return any(row is each for each in audit["between_models"])
