"""Vary a description to show what in it matters: leave out one sentence, or make an irrelevant text as long."""

import re
from dataclasses import replace
from itertools import accumulate, cycle, islice

from data_builders.errors import check_limit
from data_builders.user_files.templates import PARTS, TAG, Description

_PIECE = re.compile(r".*?(?:[.!?][\"')\]”’]*\s+|[。！？\n]\s*|\Z)")
_NO_END = re.compile(r"(\b(e\.g|i\.e|vs|cf|Mr|Mrs|Ms|Dr|St|No)|^\s*\d+)\.$")
_MERE_MARKUP = re.compile(r"(?:```|~~~)\w*|\W+")  # a fence, a brace or a rule says nothing by itself
_BULLET = re.compile(r"(?:[-*•>]|\d+[.)]|#+)[ \t]+")
_IRRELEVANT = (
    "The harbour is quiet early in the morning.",
    "Gulls sit on the rail.",
    "A ferry crosses to the island twice on weekdays, unless the wind is strong.",
    "Neighbouring villages celebrate midsummer differently.",
    "It is a mile or so to the old mill.",
    "Moss grows slowly on northern walls.",
)


def sentences_in(text: str) -> list[slice]:
    """Return where each sentence or line stands in the text, without the space around it."""
    found, start = [], 0
    for piece in _PIECE.finditer(text):
        goes_on = "\n" not in piece[0] and piece.end() < len(text) and _NO_END.search(piece[0].rstrip())
        if goes_on:
            continue
        written = text[start : piece.end()]
        if written.strip():
            found.append(slice(piece.end() - len(written.lstrip()), start + len(written.rstrip())))
        start = piece.end()
    return found


def without_each_sentence(description: Description) -> list[tuple[str, Description]]:
    """Return each sentence or line with the description that remains without it. A template's tags always stay."""
    if isinstance(description, str):
        rests = [(sentence, rest.strip()) for sentence, rest in _without_each(description)]
        return [(sentence, rest) for sentence, rest in rests if rest]
    found: list[tuple[str, Description]] = []
    for part in PARTS:
        template = getattr(description, part)
        for sentence, rest in _without_each(template):
            ablated = replace(description, **{part: rest.strip()})
            keeps_a_question = ablated.user if description.user else ablated.system
            if TAG.findall(rest) == TAG.findall(template) and keeps_a_question:
                found.append((sentence, ablated))
    return found


def _without_each(text: str) -> list[tuple[str, str]]:
    places = sentences_in(text)
    check_limit("descriptions, with their ablations and controls", len(places))
    return [(text[place], _without(text, place)) for place in places if not _MERE_MARKUP.fullmatch(text[place])]


def _without(text: str, place: slice) -> str:
    """Cut this place out of the text. The other lines keep their breaks, indents and bullets."""
    before, after = text[: place.start], text[place.stop :]
    gap_before, gap_after = before[len(before.rstrip()) :], after[: len(after) - len(after.lstrip())]
    starts_line, ends_line = "\n" in gap_before or not before.strip(), "\n" in gap_after or not after.strip()
    if not starts_line:
        return before.rstrip() + after
    if not ends_line:
        bullet = _BULLET.match(text[place])
        return before + (bullet[0] if bullet else "") + after.lstrip()
    breaks = "\n" * max(gap_before.count("\n"), gap_after.count("\n"))
    next_indent = gap_after.rpartition("\n")[2]
    return before.rstrip() + breaks + next_indent + after.lstrip()


def irrelevant(description: str) -> str:
    """Return text about something else, as near as can be to the description's length in characters and words."""
    size, words = len(description), len(description.split())
    options = []
    for start in range(len(_IRRELEVANT)):
        filler = list(islice(cycle(" ".join(_IRRELEVANT[start:] + _IRRELEVANT[:start]).split()), size))
        for count, length in enumerate(accumulate(len(word) + 1 for word in filler), 1):
            options.append(
                (2 * abs(length - size) / size + abs(count - words) / max(words, size / 8), count, start, filler)
            )
    _, count, _, filler = min(options)
    return " ".join(filler[:count]).rstrip(",.") + "."
