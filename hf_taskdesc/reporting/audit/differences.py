"""The plot of an audit's differences. The page draws it, so that its text wraps on a narrow screen."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hf_taskdesc.analysis.audit.types import Audit, Comparison
from hf_taskdesc.reporting.audit.phrases import called, interval, is_between_models, verdict, where
from hf_taskdesc.reporting.sections import cut_short


class Line(NamedTuple):
    """One comparison. `places` are the interval's ends and its middle, in per cent of the axis."""

    name: str
    setting: str
    figures: str
    verdict: str
    colour: str
    places: tuple[float, float, float] | None


class Plot(NamedTuple):
    """Its axis runs from −`reach` to +`reach`."""

    title: str
    reach: float
    lines: list[Line]


def plots(audit: Audit) -> Iterator[Plot]:
    """One for each kind of comparison, all on one scale."""
    own = [row for row in audit["comparisons"] if row["kind"] in ("description", "baseline")]
    parts = {
        f"Change in accuracy against {called(audit['baseline'])}": own,
        "Ablations and controls, against their description": audit["against_description"],
        "One model against another": audit["between_models"],
    }
    ends = (max(-row["ci_low"], row["ci_high"]) for rows in parts.values() for row in rows)
    reach = math.ceil(10 * max(ends)) / 10 or 0.1
    for title, rows in parts.items():
        if rows:
            yield Plot(title, reach, [_line(audit, row, reach) for row in rows])


def _line(audit: Audit, row: Comparison, reach: float) -> Line:
    def place(value: float) -> float:
        return round(50 + 50 * value / reach, 1)

    name, setting = row["description"], where(audit, row)
    if is_between_models(audit, row):
        setting += f", against {row['against']}"
    elif row["kind"] == "ablation":
        left_out = next(each["left_out"] for each in audit["descriptions"] if each["name"] == name)
        name = f"{row['against']} without “{cut_short(str(left_out), 48)}”"
    difference = row["difference"]
    places = None if difference is None else (place(row["ci_low"]), place(difference), place(row["ci_high"]))
    return Line(name, setting, interval(row), verdict(audit, row), row["verdict"], places)
