"""The paper's theorems beside measured attention, and its bounds on the exact task distribution."""

from functools import cache

import numpy as np
import pandas as pd

from data_builders.synthetic.levels import choose_level
from hf_taskdesc.reporting import plots
from hf_taskdesc.reporting.plots import NATS
from hf_taskdesc.reporting.sections import Chart, Section
from hf_taskdesc.synthetic import bounds, theory

_MAX_P = 23  # beyond it, the sums take minutes
_SIDES = {
    "Equation 3": {"log_likelihood": "left side", "elbo": "bound"},
    "Equation 4": {"reconstruction": "left side", "reconstruction_bound": "bound"},
    "Equation 5": {"information": "left side", "entropy": "bound"},
}


def theorems(attention: pd.DataFrame, p: int, shots: int) -> Chart:
    """The description's measured share of attention, and the curves that the theorems give."""
    inputs = (p - 1) ** 2
    curve = pd.DataFrame({"info_nats": np.linspace(0, np.log(inputs), 61)})
    arguments = [(inputs / np.exp(nats), shots, inputs) for nats in curve["info_nats"]]
    curve["theorem_1_share"] = [theory.description_share(*each) for each in arguments]
    curve[["gain_description", "gain_examples"]] = [theory.relative_gains(*each) for each in arguments]
    curve[["speed_description", "speed_examples"]] = [theory.learning_speeds(*each) for each in arguments]
    share = attention["description"] / (attention["description"] + attention["examples"])
    measured = plots.over_seeds(attention.assign(measured_share=share), ["info_nats"], "measured_share")

    titles = ["Description's share", "Theorem 1: relative gain", "Theorem 2: learning speed"]
    figure, ((shares, gains, speeds),) = plots.panels(1, titles, NATS, "", sharey=False)
    plots.line(shares, measured, "info_nats", "measured_share", color="black", label="measured")
    shares.plot(curve["info_nats"], curve["theorem_1_share"], color=plots.colour(0))
    for axis, kind, linear in ((gains, "gain", 1), (speeds, "speed", 1e-3)):
        for index, name in enumerate(("description", "examples")):
            axis.plot(
                curve["info_nats"], curve[f"{kind}_{name}"], color=plots.colour(index), label=f"{name}, in theory"
            )
        axis.set_yscale("symlog", linthresh=linear)
        axis.yaxis.set_major_formatter("{x:g}")
    plots.legend(figure)
    return Chart(
        "theorems",
        "Measured attention, without the query's part, beside the appendix's two theorems.",
        figure,
        pd.concat([measured, curve]),
    )


def bounds_section(p: int) -> Section | None:
    """Both sides of Equations 3 to 5, at every width of window. None where p is too large."""
    if p > _MAX_P:
        return None
    numbers = _both_sides(p)
    figure, axes = plots.panels(1, list(_SIDES), NATS, "Nats", shares=False, sharey=False)
    for axis, sides in zip(axes[0], _SIDES.values(), strict=True):
        for index, (key, label) in enumerate(sides.items()):
            axis.plot(
                numbers["info_nats"], numbers[key], "--" if index else "o-", color=plots.colour(index), label=label
            )
    plots.legend(figure)
    caption = "Equation 3's lower bound (with no examples) and the upper bounds of Equations 4 and 5, by enumeration."
    gaps = [numbers["least_slack"], numbers["reconstruction_bound"] - numbers["reconstruction"]]
    gaps += [numbers["information"], numbers["entropy"] - numbers["information"]]
    verdict = "hold at all" if np.min(gaps) > -1e-9 else "do not hold at all of the"
    sentence = f"Equations 3 to 5 {verdict} {len(numbers)} widths of window."
    return Section(f"The paper's bounds at p = {p}", [sentence], [Chart("bounds", caption, figure, numbers)])


@cache
def _both_sides(p: int) -> pd.DataFrame:
    levels = [choose_level(p, widths=(width, width)) for width in range(1, p)]
    return pd.DataFrame(
        {"info_nats": level.nats} | bounds.likelihood_bounds(p, level) | bounds.information_bounds(p, level)
        for level in levels
    )
