"""Lay out the difference plots and the shaded descriptions. An audit's page draws them itself, so their text wraps."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from statistics import mean
from typing import NamedTuple

from data_builders.user_files.ablations import sentences_in
from hf_taskdesc.audit.report.wording import interval, is_between_models, loss_of, verdict, where
from hf_taskdesc.audit.types import Audit, Compared, Text
from hf_taskdesc.pages import prompts
from hf_taskdesc.pages.sections import called, cut_short
from hf_taskdesc.user_data import from_stored

_COLOURS = {"within": "helps", "over": "hurts", "open": "inconclusive"}
_FULL_SHADE = 0.4  # an effect of this size gets the darkest
_FAINTEST_CLEAR, _DARKEST_CLEAR, _DARKEST_UNCLEAR = 0.25, 0.55, 0.16


class Line(NamedTuple):
    """One comparison in a plot. `places` are the interval's low end, middle and high end, in per cent of the axis."""

    name: str
    setting: str
    figures: str
    verdict: str
    colour: str
    places: list[float]
    is_off_scale: bool


class Plot(NamedTuple):
    """A plot of differences, whose axis runs from −`reach` to +`reach`. `limit` is the place of the gate's margin."""

    title: str
    reach: float
    lines: list[Line]
    limit: float | None


def difference_plots(audit: Audit) -> Iterator[Plot]:
    """Yield a plot for each kind of comparison."""
    own = [row for row in audit["comparisons"] if row["kind"] in ("description", "baseline")]
    yield _plot(audit, f"Change in accuracy against {called(audit['baseline'])}", own, audit["max_loss"])
    if rows := audit["against_description"]:
        yield _plot(audit, "Ablations and controls, against their description", rows)
    if rows := audit["between_models"]:
        yield _plot(audit, "One model against another", rows)


def _plot(audit: Audit, title: str, rows: list[Compared], max_loss: float | None = None) -> Plot:
    """Having no description may lie so far off that it would squeeze the prompts into a dot, so it sets no scale."""
    scaled = [row for row in rows if row["kind"] != "baseline"] or rows
    farthest = max(1.2 * (max_loss or 0), *(max(-row["ci_low"], row["ci_high"]) for row in scaled))
    reach = max(math.ceil(20 * farthest), 1) / 20
    limit = None if max_loss is None else _place(-max_loss, reach)
    return Plot(title, reach, [_line(audit, row, reach) for row in rows], limit)


def _place(value: float, reach: float) -> float:
    return round(min(max(50 + 50 * value / reach, 0), 100), 1)


def _line(audit: Audit, row: Compared, reach: float) -> Line:
    name, setting = row["description"], where(audit, row)
    if is_between_models(audit, row):
        setting += f", against {row['against']}"
    elif row["kind"] == "ablation":
        left_out = next(each["left_out"] for each in audit["descriptions"] if each["name"] == name)
        name = f"{row['against']} without “{cut_short(str(left_out), 48)}”"
    difference = row["difference"]
    places = [] if difference is None else [_place(each, reach) for each in (row["ci_low"], difference, row["ci_high"])]
    colour = _COLOURS[loss] if (loss := loss_of(audit, row)) else row["verdict"]
    return Line(name, setting, interval(row), verdict(audit, row), colour, places, abs(difference or 0) > reach)


class Stretch(NamedTuple):
    """A sentence that was ablated, or the text between two such."""

    text: str
    colour: str = ""  # helps or hurts
    opacity: float = 0.0
    is_clear: bool = False
    note: str = ""


class Shaded(NamedTuple):
    """A description, as its messages under their roles. A plain one has one part, with no role."""

    name: str
    parts: list[tuple[str, list[Stretch]]]
    edits: list[tuple[str, str]]  # how it differs from the baseline, if that is a description


def shaded_descriptions(audit: Audit) -> Iterator[Shaded]:
    """Yield the user's descriptions and any controls, with each ablated sentence shaded by its effect."""
    results = defaultdict(list)
    for row in audit["against_description"]:
        if row["difference"] is not None:
            results[row["description"]].append(row)
    baseline = next(from_stored(each) for each in audit["descriptions"] if each["name"] == audit["baseline"])
    for text in audit["descriptions"]:
        if text["kind"] not in ("description", "control"):
            continue
        ablations = deque(each for each in audit["descriptions"] if each["parent"] == text["name"] and each["left_out"])
        description = from_stored(text)
        messages = [("", description)] if isinstance(description, str) else description.messages
        parts = [
            (role.capitalize(), list(_stretches(audit, template, ablations, results)))
            if role == "system" or number == len(messages)
            else (role.capitalize(), [Stretch(template)])  # a fixed turn
            for number, (role, template) in enumerate(messages, 1)
        ]
        is_edit = baseline and text["kind"] == "description" and text["name"] != audit["baseline"]
        yield Shaded(text["name"], parts, list(prompts.edits(baseline, description)) if is_edit else [])


def _stretches(
    audit: Audit, text: str, ablations: deque[Text], results: dict[str, list[Compared]]
) -> Iterator[Stretch]:
    """Split a text at its ablated sentences. `ablations` are in the order of their sentences, and are used up."""
    done = 0
    for place in sentences_in(text):
        if ablations and ablations[0]["left_out"] == text[place] and (rows := results[ablations.popleft()["name"]]):
            yield Stretch(text[done : place.start])
            yield _shaded(audit, text[place], rows)
            done = place.stop
    yield Stretch(text[done:])


def _shaded(audit: Audit, sentence: str, rows: list[Compared]) -> Stretch:
    """Shade a sentence by its largest clear effect or, faintly, by its mean effect where none is clear."""

    def effect(row: Compared) -> float:
        return -(row["difference"] or 0)

    clear = [row for row in rows if row["verdict"] != "inconclusive"]
    size = max(map(effect, clear), key=abs) if clear else mean(map(effect, rows))
    depth = min(abs(size) / _FULL_SHADE, 1)
    if clear:
        opacity = _FAINTEST_CLEAR + depth * (_DARKEST_CLEAR - _FAINTEST_CLEAR)
        note = "; ".join(f"{effect(row):+z.2f} {where(audit, row)}" for row in clear)
    else:
        opacity, note = depth * _DARKEST_UNCLEAR, f"{size:+z.2f}, not clear"
    return Stretch(sentence, "helps" if size > 0 else "hurts", round(opacity, 2), bool(clear), note)
