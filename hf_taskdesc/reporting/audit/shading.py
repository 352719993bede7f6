"""Each description once, with its sentences shaded by what leaving them out did."""

from collections import defaultdict, deque
from collections.abc import Iterator
from statistics import mean
from typing import NamedTuple

from data_builders.user_files.variations import sentences_in
from hf_taskdesc.analysis.audit.types import Audit, Comparison, Text
from hf_taskdesc.reporting.audit.phrases import where

_FULL_SHADE = 0.4  # an effect of this size gets the darkest
_FAINTEST_CLEAR, _DARKEST_CLEAR, _DARKEST_UNCLEAR = 0.25, 0.55, 0.16


class Stretch(NamedTuple):
    """A sentence that was ablated, or the text between two such."""

    text: str
    colour: str = ""  # helps or hurts
    opacity: float = 0.0
    is_clear: bool = False
    note: str = ""


class Shaded(NamedTuple):
    """A description, as its parts under their headings. A plain one has one part, with no heading."""

    name: str
    parts: dict[str, list[Stretch]]


def shaded_descriptions(audit: Audit) -> Iterator[Shaded]:
    """The user's own, and any controls."""
    results = defaultdict(list)
    for row in audit["against_description"]:
        if row["difference"] is not None:
            results[row["description"]].append(row)
    for text in audit["descriptions"]:
        if text["kind"] not in ("description", "control"):
            continue
        ablations = deque(each for each in audit["descriptions"] if each["parent"] == text["name"] and each["left_out"])
        parts = {"System": text["system"], "User": text["user"]} if "system" in text else {"": text["text"]}
        shaded = {title: list(_stretches(audit, part, ablations, results)) for title, part in parts.items() if part}
        yield Shaded(text["name"], shaded)


def _stretches(
    audit: Audit, text: str, ablations: deque[Text], results: dict[str, list[Comparison]]
) -> Iterator[Stretch]:
    """`ablations` are in the order of their sentences, and are used up."""
    done = 0
    for place in sentences_in(text):
        if ablations and ablations[0]["left_out"] == text[place] and (rows := results[ablations.popleft()["name"]]):
            yield Stretch(text[done : place.start])
            yield _shaded(audit, text[place], rows)
            done = place.stop
    yield Stretch(text[done:])


def _shaded(audit: Audit, sentence: str, rows: list[Comparison]) -> Stretch:
    """By its largest clear effect or, faintly, by its mean effect where none is clear."""

    def effect(row: Comparison) -> float:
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
