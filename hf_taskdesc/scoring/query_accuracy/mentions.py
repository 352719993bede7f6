"""Find which of some labels a reply names, anywhere in its sentences."""

from collections import defaultdict
from collections.abc import Sequence

import regex

from .symbols import Token, plain, tokens, without_emphasis, words

# Attached to a label, these make it something else: -7, not_entailment, non-toxic, √2, C#, 10², yes/no.
_WORD = r"[\p{Latin}\p{Cyrillic}\p{Greek}].*"
_BINDS_BEFORE = regex.compile(rf"[-_+*/^~¬!√.\\]|{_WORD}")
_BINDS_AFTER = regex.compile(rf"[-_+*/^#♯♭.\p{{No}}]|{_WORD}")
_UNIT = regex.compile(r"/?\p{L}{2}|[^\P{L}xyznkπ]")  # 5cm and 5/month name 5, and 5x does not
_TOUCHES_NEIGHBOURS = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]")
# "It is a cat", "A close call" and "I think", as against "A is right" and "Option A fits".
_LETTER_AS_WORD = regex.compile(
    r"""(?: (?<![\w(]) [aI] | (?<=^|[.!?]\s+|\n) A ) (?=\ +["'*`]*(?!(?:is|or|and|because|since)\b)\p{L}{2})""",
    regex.VERBOSE,
)
# What follows the last "answer is" or the like, up to the end of its clause. A later "Output:" may be a quote.
_MARKER = regex.compile(r"(?r)(?:\b(?:answer|label|category)|^\W*output)\b[*\s]*(?:is\b:?|[:=])[*\s]*|(?=\\boxed)")
_CLAUSE_END = regex.compile(r"\n|[.!?;。](?:\s|$)|\b(?:because|since|though)\b|, (?:but|not)\b| [-—(] ?\p{L}{2}")
_OPENING = regex.compile(r"(.{1,200}?)[,.:;!\n]\s*(?:(?:or|and)\s)?([^\s,.]*)")


def named_in(reply: str, labels: Sequence[str]) -> list[str]:
    """Return all the labels that a reply names or, where it plainly concludes with or opens with some, only those."""
    if any(words(label) in (("a",), ("i",)) for label in labels) and all(len(words(label)) == 1 for label in labels):
        reply = _LETTER_AS_WORD.sub(" ", reply)
    text = plain(reply)
    if marker := _MARKER.search(text):
        conclusion = _CLAUSE_END.split(text[marker.end() :][:500], maxsplit=1)[0]
        concluded = _named(conclusion, labels)
        # Numbers are no closed set, so it is any number here that overrules those in the working.
        if concluded or (are_numbers(labels) and regex.search(r"\d", conclusion)):
            return concluded
    named = _named(text, labels)
    if len(named) > 1 and (opening := _OPENING.match(text)):
        # "Yes, there is no doubt" has answered. "Yes, no or maybe" has not.
        first, following = words(without_emphasis(opening[1])), words(opening[2])[:1]
        if not any(words(label)[:1] == following for label in labels):
            return [label for label in named if words(label) == first] or named
    return named


def are_numbers(labels: Sequence[str]) -> bool:
    """Return whether every label is a number, an amount or a fraction."""
    return all(regex.fullmatch(r"[-+$\d.,%/ ]+", label) for label in labels)


def _named(text: str, labels: Sequence[str]) -> list[str]:
    """A label inside a longer one, as "spam" is in "not spam", is not named."""
    if all(without_emphasis(label) == label for label in labels):
        text = without_emphasis(text)
    said = tokens(text)
    values = [_value(token.text) for token in said]
    found = [(label, span) for label in dict.fromkeys(labels) for span in _spans(said, values, label)]
    covering = defaultdict(list)  # by position
    for _, span in found:
        for position in span:
            covering[position].append(span)

    def is_inside_another(span: range) -> bool:
        return any(other != span and span[-1] in other for other in covering[span[0]])

    return list(dict.fromkeys(label for label, span in found if not is_inside_another(span)))


def _spans(said: Sequence[Token], values: list[str], label: str) -> list[range]:
    wanted = [_value(word) for word in words(label)]
    starts = [start for start, value in enumerate(values) if [value] == wanted[:1]]
    spans = [range(start, start + len(wanted)) for start in starts if values[start : start + len(wanted)] == wanted]
    return [span for span in spans if not _is_bound_before(said, span[0]) and not _is_bound_after(said, span[-1])]


def _is_bound_before(said: Sequence[Token], first: int) -> bool:
    if not said[first].is_attached or _TOUCHES_NEIGHBOURS.match(said[first].text):
        return False
    return bool(_BINDS_BEFORE.fullmatch(said[first - 1].text))


def _is_bound_after(said: Sequence[Token], last: int) -> bool:
    following = said[last + 1 : last + 3]
    if not following or not following[0].is_attached or _TOUCHES_NEIGHBOURS.match(said[last].text):
        return False
    if said[last].text[-1].isdigit() and _UNIT.match("".join(token.text for token in following if token.is_attached)):
        return False
    return bool(_BINDS_AFTER.fullmatch(following[0].text))


def _value(word: str) -> str:
    """In a sentence, 7,250.00 names 7250."""
    if regex.fullmatch(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?", word):
        word = word.replace(",", "")
    return word.rstrip("0").rstrip(".") if regex.fullmatch(r"\d+\.\d+", word) else word
