"""Write the synthetic family's own sections of a report, on kinds of task and on the paper's theory."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from data_builders.synthetic.levels import choose_level
from data_builders.synthetic.tasks import OPERATOR_NAMES
from hf_taskdesc.pages import plots
from hf_taskdesc.pages.plots import NATS
from hf_taskdesc.pages.sections import Chart, Section, Table, count, filled_columns, mean_and_spread
from hf_taskdesc.run.report import dip
from hf_taskdesc.run.report.level_axis import level_name
from hf_taskdesc.run.report.levels import against_information
from hf_taskdesc.run.report.rows import at_most_shots, without_task_prediction
from hf_taskdesc.statistics.intervals import mean_score
from hf_taskdesc.synthetic import theory

_FEWEST_CLEAN = 30  # episodes, below which a verdict on them would only mislead

_MAX_P = 23  # beyond it, the sums take minutes
_SIDES = {
    "Equation 3": {"log_likelihood": "left side", "elbo": "bound"},
    "Equation 4": {"reconstruction": "left side", "reconstruction_bound": "bound"},
    "Equation 5": {"information": "left side", "entropy": "bound"},
}


def sections(title: str, results: pd.DataFrame, attention: pd.DataFrame) -> Iterator[Section]:
    """Yield the report's sections for one model's rows of results and of attention."""
    rows = at_most_shots(results[results["split"] == "test"])
    if not rows.empty:
        # To a model that was never trained here, no task is leaked.
        trained = without_task_prediction(rows).dropna(subset="train_shots")
        clean = _clean_rows(without_task_prediction(results[results["split"] == "test"]))
        sentences, charts = [*_leakage(trained), *_clean_verdict(clean)], [*_clean_curve(clean), *_by_kind(trained)]
        yield Section(f"Unseen tasks in detail: {title}", sentences, charts, [_table(rows)])
    if attention.empty:
        return
    p, shots = int(results["p"].iloc[0]), int(attention["shots"].max())
    if shots:
        yield Section(f"Attention and the theory: {title}", charts=[theorems(attention, p, shots)])
    if bounds := bounds_section(p):
        yield bounds


def _leakage(rows: pd.DataFrame) -> list[str]:
    if not rows["n_leaked"].sum() or not rows["n_clean"].sum() or rows["memoriser"].isna().all():
        return []
    mean = rows.filter(regex="_(leaked|clean)$").mean()
    return [
        f"{rows['n_leaked'].sum() / rows['n'].sum():.0%} of the unseen episodes are leaked: a training task computes "
        f"the same function under another label. Accuracy over all levels is {mean['accuracy_leaked']:.2f} on those "
        f"and {mean['accuracy_clean']:.2f} on the clean ones. A pure memoriser of the training tasks scores "
        f"{mean['memoriser_leaked']:.2f} and {mean['memoriser_clean']:.2f}."
    ]


def _clean_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a trained model's rows as they would be with no leaked task. There are no rows if no task is leaked."""
    rows = rows[rows["train_shots"].notna() & (rows["n_leaked"] > 0) & (rows["n_clean"] >= _FEWEST_CLEAN)]
    rows = rows.assign(**{key: rows[f"{key}_clean"] for key in ("n", "accuracy", "bayes", "memoriser")})
    rows = rows.assign(score_sd=np.sqrt(rows["accuracy"] * (1 - rows["accuracy"])))
    bounds = [mean_score(row.accuracy, row.score_sd, int(row.n)) for row in rows.itertuples()]
    return rows.assign(ci_low=[each.low for each in bounds], ci_high=[each.high for each in bounds])


def _clean_verdict(clean: pd.DataFrame) -> list[str]:
    verdict = None if clean.empty else dip.verdict(clean, "test")
    return [f"Clean tasks alone, {count(clean['shots'].max(), 'example')}: {verdict}"] if verdict else []


def _clean_curve(clean: pd.DataFrame) -> list[Chart]:
    if not (chart := against_information(clean)):
        return []
    chart.figure.axes[0].set_title("Clean unseen tasks")
    caption = "Accuracy against information, on those unseen tasks whose function no training task computes."
    return [replace(chart, name="clean_tasks", caption=caption)]


def _table(rows: pd.DataFrame) -> Table:
    shown = {"accuracy": "Accuracy", "accuracy_a": "a predicted", "accuracy_b": "b predicted"}
    for part in ("leaked", "clean") if rows["train_shots"].notna().any() else ():
        shown |= {f"accuracy_{part}": f"Accuracy, {part}", f"memoriser_{part}": f"Memoriser, {part}"}
    lines = []
    for (has_label, _, condition), level in rows.groupby(["task_prediction", "info_nats", "condition"]):
        line = {"Level": level_name(condition), "True information": f"{level['true_info_nats'].mean():.3f}"}
        if rows["task_prediction"].any():
            line["Task prediction"] = "yes" if has_label else "no"
        lines.append(line | {title: mean_and_spread(level[key]) for key, title in shown.items()})
    return Table("unseen_tasks", f"Unseen tasks, with {count(rows['shots'].max(), 'example')}", filled_columns(lines))


def _by_kind(rows: pd.DataFrame) -> list[Chart]:
    if rows["condition"].nunique() < 2 or rows["accuracy_plus"].isna().all():
        return []
    kinds = {"Unseen tasks, by operator": [*OPERATOR_NAMES.values()], "Unseen tasks, by leakage": ["leaked", "clean"]}
    figure, axes = plots.panels(1, list(kinds), plots.NATS)
    numbers: list[pd.DataFrame] = []
    for axis, names in zip(axes[0], kinds.values(), strict=True):
        for name in names:
            colour = plots.colour(len(numbers))
            part = rows[["info_nats"]].assign(
                accuracy=rows[f"accuracy_{name}"], memoriser=rows.get(f"memoriser_{name}")
            )
            part = part.astype(float).assign(references="memoriser")
            numbers.append(plots.over_seeds(part, ["info_nats"]).assign(tasks=name))
            plots.line(axis, numbers[-1], "info_nats", color=colour, label=name)
            plots.references(axis, numbers[-1], "info_nats", colour)
    plots.legend(figure)
    caption = "Accuracy by kind of task. A leaked task computes the same function as some training task."
    return [Chart("by_task", caption, figure, pd.concat(numbers))]


def theorems(attention: pd.DataFrame, p: int, shots: int) -> Chart:
    """Chart the description's measured share of attention, and the curves that the theorems give."""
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
    """Chart both sides of Equations 3 to 5 at every width of window, as a section. Return None if p is too large."""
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
        {"info_nats": level.nats} | theory.likelihood_bounds(p, level) | theory.information_bounds(p, level)
        for level in levels
    )
