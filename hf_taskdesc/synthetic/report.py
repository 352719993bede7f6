"""Write the synthetic family's own sections of a report, on kinds of task and on the paper's theory."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd

from data_builders.families.synthetic.levels import choose_level
from data_builders.families.synthetic.tasks import OPERATOR_NAMES
from hf_taskdesc.pages import tables
from hf_taskdesc.pages.plots import lines
from hf_taskdesc.pages.sections import Chart, Section, Table, count
from hf_taskdesc.results.rows import at_most_shots, without_task_prediction
from hf_taskdesc.synthetic import theory
from hf_taskdesc.synthetic.paper import beside_the_paper
from hf_taskdesc.synthetic.results import leaked_share, on_clean_tasks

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
        charts = [*_clean_curve(on_clean_tasks(without_task_prediction(results))), *_by_kind(trained)]
        yield Section(f"Unseen tasks in detail: {title}", _leakage(trained), charts, [_table(rows)])
        yield from beside_the_paper(title, results)
    if attention.empty:
        return
    p, shots = int(results["p"].iloc[0]), int(attention["shots"].max())
    if shots:
        yield Section(f"Attention and the theory: {title}", charts=[theorems(attention, p, shots)])
    if bounds := bounds_section(p):
        yield bounds


def _leakage(rows: pd.DataFrame) -> list[str]:
    if not rows["n_clean"].sum():
        return []
    if not rows["n_leaked"].sum():
        return ["No unseen task is leaked: none computes the same function as a training task."]
    if rows["memoriser"].isna().all():
        return []
    mean = rows.filter(regex="_(leaked|clean)$").mean()
    return [
        f"{leaked_share(rows):.0%} of the unseen episodes are leaked: a training task computes "
        f"the same function under another label. Accuracy over all levels is {mean['accuracy_leaked']:.2f} on those "
        f"and {mean['accuracy_clean']:.2f} on the clean ones. A pure memoriser of the training tasks scores "
        f"{mean['memoriser_leaked']:.2f} and {mean['memoriser_clean']:.2f}."
    ]


def _clean_curve(clean: pd.DataFrame) -> Iterator[Chart]:
    if clean["condition"].nunique() > 1:
        caption = "Accuracy against information, on those unseen tasks whose function no training task computes."
        yield lines("clean_tasks", caption, clean, "info_nats", "shots", panels=None)


def _table(rows: pd.DataFrame) -> Table:
    shown = {"true_info_nats": "True information", "accuracy": "Accuracy"}
    shown |= {f"accuracy_{name}": name.capitalize() for name in OPERATOR_NAMES.values()}
    shown |= {"accuracy_with_shortcut": "With the shortcut", "accuracy_without_shortcut": "Without it"}
    shown |= {"accuracy_a": "a predicted", "accuracy_b": "b predicted"}
    for part in ("leaked", "clean") if rows["train_shots"].notna().any() and rows["n_leaked"].sum() else ():
        shown |= {f"accuracy_{part}": f"Accuracy, {part}", f"memoriser_{part}": f"Memoriser, {part}"}
    caption = f"Unseen tasks, with {count(rows['shots'].max(), 'example')}"
    return tables.means("unseen_tasks", caption, rows, ["task_prediction", "condition"], shown)


def _by_kind(rows: pd.DataFrame) -> Iterator[Chart]:
    if rows["condition"].nunique() < 2 or rows["accuracy_plus"].isna().all():
        return
    kinds = {"By operator": [*OPERATOR_NAMES.values()]}
    kinds |= {"By the shortcut": ["with_shortcut", "without_shortcut"]} if rows["shortcut"].notna().all() else {}
    kinds |= {"By leakage": ["leaked", "clean"]} if rows["n_leaked"].sum() else {}
    levels = rows[["condition", "info_nats"]].assign(references="memoriser")
    scores = pd.concat(
        levels.assign(
            kind=kind,
            tasks=name.replace("_", " "),
            accuracy=rows[f"accuracy_{name}"],
            memoriser=rows.get(f"memoriser_{name}", np.nan),
        )
        for kind, names in kinds.items()
        for name in names
    )
    caption = "Accuracy on unseen tasks, by kind. With the shortcut, one example alone gives the answer."
    caption += " A leaked task computes the same function as some training task." * ("By leakage" in kinds)
    yield lines("by_task", caption, scores, "info_nats", "tasks", panels="kind")


def theorems(attention: pd.DataFrame, p: int, shots: int) -> Chart:
    """Chart the description's measured share of attention, and the curves that the theorems give."""
    inputs = (p - 1) ** 2
    points = []
    for nats in np.linspace(0, np.log(inputs), 61):
        arguments = inputs / np.exp(nats), shots, inputs
        points.append((nats, "Description's share", "description, in theory", theory.description_share(*arguments)))
        for title, of in (
            ("Theorem 1: relative gain", theory.relative_gains),
            ("Theorem 2: learning speed", theory.learning_speeds),
        ):
            for part, value in zip(("description", "examples"), of(*arguments), strict=True):
                points.append((nats, title, f"{part}, in theory", value))
    share = attention["description"] / (attention["description"] + attention["examples"])
    points += [
        (nats, "Description's share", "measured", each)
        for nats, each in zip(attention["info_nats"], share, strict=True)
    ]
    caption = "Measured attention, without the query's part, beside the appendix's two theorems."
    curves = pd.DataFrame(points, columns=["info_nats", "quantity", "of", "value"])
    chart = lines("theorems", caption, curves, "info_nats", "of", y="value", panels="quantity")
    for axis, linear in zip(chart.figure.axes[1:], (1, 1e-3), strict=True):
        axis.set_yscale("symlog", linthresh=linear)
        axis.yaxis.set_major_formatter("{x:g}")
    return chart


def bounds_section(p: int) -> Section | None:
    """Chart both sides of Equations 3 to 5 at every width of window, as a section. Return None if p is too large."""
    if p > _MAX_P:
        return None
    numbers = _both_sides(p)
    sides = pd.concat(
        numbers[["info_nats"]].assign(equation=equation, side=side, nats=numbers[key])
        for equation, keys in _SIDES.items()
        for key, side in keys.items()
    )
    caption = "Equation 3's lower bound (with no examples) and the upper bounds of Equations 4 and 5, by enumeration."
    gaps = [numbers["least_slack"], numbers["reconstruction_bound"] - numbers["reconstruction"]]
    gaps += [numbers["information"], numbers["entropy"] - numbers["information"]]
    verdict = "hold at all" if np.min(gaps) > -1e-9 else "do not hold at all of the"
    sentence = f"Equations 3 to 5 {verdict} {len(numbers)} widths of window."
    return Section(
        f"The paper's bounds at p = {p}",
        [sentence],
        [lines("bounds", caption, sides, "info_nats", "side", y="nats", panels="equation")],
    )


@cache
def _both_sides(p: int) -> pd.DataFrame:
    levels = [choose_level(p, widths=(width, width)) for width in range(1, p)]
    return pd.DataFrame(
        {"info_nats": level.nats} | theory.likelihood_bounds(p, level) | theory.information_bounds(p, level)
        for level in levels
    )
