"""Reduce text to the words, numbers and symbols that carry its meaning."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import regex

_PLAIN_MARKS = str.maketrans("−–‐‑‒‘’“”„«»「」『』。、।؟،", '-----\'\'""""""""".,.?,')
# Folding these to plain characters would make 10² into 102, and ℝ into R.
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<fraction>", "<font>", "<circle>", "<square>")

# Scripts in which a word may touch its neighbours. Each of their characters is a token.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(
    rf"""
    (?:(?<![\w.])\.)? \d+ (?:[.,:/]\d+)*                              # .5  1,000.5  3:30  1/2
    | [{_UNSPACED}] \p{{M}}*
    | [\p{{L}}--[{_UNSPACED}]] [[\p{{L}}\p{{M}}\d]--[{_UNSPACED}]]*   # went  h2o
      (?:'(?:t|d|m|ll|re|ve)\b)?                                      # won't, which does not name "won"
    | (?<=\w)'s\b                                                     # cat's, which names "cat" but not "s"
    | \X                                                              # any other symbol
    """,
    regex.VERBOSE | regex.VERSION1,
)
_PUNCTUATION = regex.compile(
    rf"""
    (?<!\d), | ,(?!\d) | [¿¡—]                                        # a, b   but not 1,5
    | (?<=[\w)\]}}%°#+'"*`$\p{{No}}\p{{So}}]) (?:[.!?]+|[:;])         # Yes! Note: it   but not a!=b or x[1:]
      (?=["'`*)]*(?:\s|$)|[{_UNSPACED}])
    | (?<=[{_UNSPACED}]) [.!?:;]++ (?!=)                              # 猫。狗
    | (?<=\w\s) (?:[.!:;](?=\s\w|$)|\?$)                              # Bonjour !   but not cd .. or a ? b
    | (?<=\p{{L}}{{2}}) - (?=\p{{L}}) | (?<=\p{{L}}) - (?=\p{{L}}{{2}})     # ninety-four  e-mail   but not x-y
    | (?<=\p{{L}}{{3}}) - (?=\d)                                      # covid-19
    """,
    regex.VERBOSE,
)
_QUOTED = regex.compile(r"""(?<![\w'])'(?=\S)(.{1,500}?)'(?![\w'])|"([^"]*)"|`+([^`]+)`+""")
_MATHS = regex.compile(
    r"""
    \\(?:boxed|text|textbf|mathrm|mathbf) \{ ((?:[^{}]|\{[^{}]*+\}){0,500}+) \}
    | \\\( (.{1,500}?) \\\) | \\\[ (.{1,500}?) \\\] | \$\$ ([^$]+) \$\$
    | (?<![\w$]) \$ (?=\S) ([^$]+) (?<=\S) \$ (?![\w$])               # $x$   but not $5 or $6
    """,
    regex.VERBOSE | regex.DOTALL,
)
_RESPELLINGS = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in {
        r"\\([%$#&])|\{(,)\}": r"\1\2",
        r"\\[dt]?frac\{(\w+)\}\{(\w+)\}": r"\1/\2",
        r"\\sqrt\{(\w+)\}": r"√\1",
        r"([_^])\{(\w+)\}": r"\1\2",
        r"(?<![^\s=:(*$`\"'])—(?=\.?\d)": "-",  # a long dash that opens a number is its sign
        r"-(\p{Sc})(?=\.?\d)": r"\1-",  # the sign of -$5 is the number's
    }.items()
]
_EMPHASIS = regex.compile(r"(?<![\w*]|\w\))(\*{1,3}|_{1,2})(?=[^\s*_])(.{1,500}?)(?<=\S)(?:(?<=:)\1|\1(?![\w*]))")
# (went)   B)   - went   \boxed{whatever}
_WHOLE_WRAPPER = regex.compile(r"\((?=.*\w)([^()]+)\)|(\w)\)|[-*•] (\p{L}{2}.*)|\\boxed\{(.+)\}")
_WRAPPERS = ('""', "''", "``", "**", "__", "$$")
_MOST_WRAPPERS = 24


class Token(NamedTuple):
    """A word, a number or a symbol."""

    text: str
    is_attached: bool  # no space or punctuation comes between it and the token before


def plain(text: str) -> str:
    """Fold the text's case, and use one character for each kind of dash, quote and space."""
    if not text.isascii():
        forms = (
            char
            if unicodedata.decomposition(char).startswith(_MEANINGFUL_FORMS)
            else unicodedata.normalize("NFKC", char)
            for char in text
        )
        text = unicodedata.normalize("NFC", "".join(forms)).translate(_PLAIN_MARKS)
    return text.casefold().strip()


def tokens(text: str) -> list[Token]:
    """Split text that has been through `plain` into tokens. Punctuation counts only where there is nothing else."""
    for pattern, replacement in _RESPELLINGS:
        text = pattern.sub(replacement, text)
    if regex.search(r"\w", text):
        text = _PUNCTUATION.sub(lambda mark: "\0" if mark[0] == "-" else " ", _without(_MATHS, text))
        text = _without(_QUOTED, text)
    found, end = [], -1
    for match in _TOKEN.finditer(text):
        if match[0] == "\0":  # a hyphen is no token, but it ties its words together
            end = match.end()
        elif not match[0].isspace():
            found.append(Token(match[0], match.start() == end))
            end = match.end()
    return found


@lru_cache(maxsize=4096)
def words(answer: str) -> tuple[str, ...]:
    """Return the tokens that `normalised` scoring keeps of an answer."""
    return tuple(token.text for token in tokens(bare(answer)))


def bare(answer: str) -> str:
    """Apply `plain` to an answer, and reduce an option such as (A) to its letter."""
    return regex.sub(r"^\((\p{L}+)\)$", r"\1", plain(answer))


def readings(text: str) -> Iterator[str]:
    """Yield the text, and what is left as each wrapper or final mark comes off. `**x*y**` must be able to mean x*y."""
    for _ in range(_MOST_WRAPPERS):
        yield text
        if len(text) > 2 and text[0] + text[-1] in _WRAPPERS:
            text = text[1:-1].strip()
        elif inner := _MATHS.fullmatch(text) or _WHOLE_WRAPPER.fullmatch(text):
            text = inner[inner.lastindex or 0].strip()
        elif len(text) > 1 and text[-1] in ".!?,;:" and text[-2] not in ".!?,;:":
            text = text[:-1].strip()
        else:
            return


def without_emphasis(text: str) -> str:
    """Remove Markdown's bold and italics, which a reply may put anywhere. In an answer, `__init__` is what it says."""
    for _ in range(2):  # one may be inside the other
        text = _EMPHASIS.sub(r"\2", text)
    return text


def _without(wrapper: regex.Pattern[str], text: str) -> str:
    for _ in range(3):  # as in $\boxed{\text{yes}}$
        text = wrapper.sub(lambda match: next(part for part in match.groups() if part is not None), text)
    return text
