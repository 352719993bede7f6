"""Text as the words, numbers and symbols that carry its meaning."""

import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import regex

_PLAIN_MARKS = str.maketrans("−–‐‑‒‘’“”„«»「」『』。、।؟،", '-----\'\'""""""""".,.?,')
# Folding these to plain characters would make 10² into 102, and ℝ into R.
_MEANINGFUL_FORMS = ("<super>", "<sub>", "<fraction>", "<font>", "<circle>", "<square>")

# Scripts in which a word may touch its neighbours. Each of their characters is a token.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(
    rf"""
    (?:(?<![\w.])\.)? \d+ (?:[.,:/]\d+)*                    # a number, with its separators
    | [{_UNSPACED}] \p{{M}}*
    | [\p{{L}}--[{_UNSPACED}]] [[\p{{L}}\p{{M}}\d]--[{_UNSPACED}]]*   # a word
    | \X                                                    # a symbol
    """,
    regex.VERBOSE | regex.VERSION1,
)
_PUNCTUATION = regex.compile(
    rf"""
    (?<!\d), | ,(?!\d) | [¿¡] | —
    | (?<=[\w)\]}}%°#+'"*`$\p{{No}}\p{{So}}]) (?:[.!?]+|[:;]) (?=["'`*)]*(?:\s|$)|[{_UNSPACED}])   # it ends a clause
    | (?<=[{_UNSPACED}]) [.!?:;]++ (?!=)
    | (?<=") :
    | (?<=\w\s) [.!?]+ (?=\s|$) (?!\s*[^\s\w]|\s*\w+\s:)     # set off by a space, as in French
    | (?<=\p{{L}}{{2}}) - (?=\w) | (?<=\p{{L}}) - (?=\p{{L}}{{2}})   # a hyphen, where x-y is a minus
    """,
    regex.VERBOSE,
)
_QUOTED = regex.compile(r"""(?<![\w'])'(?=\S)(.{1,500}?)'(?![\w'])|"([^"]*)"|`+([^`]+)`+""")
_MATHS = regex.compile(
    r"\\(?:boxed|text|textbf|mathrm|mathbf)\{((?:[^{}]++|\{(?1)\})*+)\}"
    r"|\\\((.{1,500}?)\\\)|\\\[(.{1,500}?)\\\]|\$\$([^$]+)\$\$|(?<![\w$])\$(?=\S)([^$]+)(?<=\S)\$(?![\w$])",
    regex.DOTALL,
)
_EMPHASIS = regex.compile(r"(?<![\w*]|\w\))(\*{1,3}|_{1,2})(?=[^\s*_])(.{1,500}?)(?<=\S)\1(?![\w*])")
_WRAPPERS = ('""', "''", "``", "**", "__", "$$")
_MOST_WRAPPERS = 24


class Token(NamedTuple):
    text: str
    is_attached: bool  # no space or punctuation comes between it and the token before


def plain(text: str) -> str:
    """Without case, and with one character for each kind of dash, quote and space."""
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
    """Of text that is `plain`. Punctuation counts only where there is nothing else."""
    text = regex.sub(r"-(\p{Sc})(?=\.?\d)", r"\1-", text)  # the sign of -$5 is the number's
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


def readings(text: str) -> Iterator[str]:
    """The text, and what is left as each wrapper or final mark comes off. `**x*y**` must be able to mean x*y."""
    for _ in range(_MOST_WRAPPERS):
        yield text
        if len(text) > 2 and text[0] + text[-1] in _WRAPPERS:
            text = text[1:-1].strip()
        elif inner := _MATHS.fullmatch(text) or regex.fullmatch(r"\((?=.*\w)([^()]+)\)|(\w)\)|\\boxed\{(.+)\}", text):
            text = inner[inner.lastindex or 0].strip()
        elif len(text) > 1 and text[-1] in ".!?,;:" and text[-2] not in ".!?,;:":
            text = text[:-1].strip()
        else:
            return


def without_emphasis(text: str) -> str:
    """Markdown's bold and italics, which a reply may put anywhere. In an answer, `__init__` is what it says."""
    for _ in range(2):  # one may be inside the other
        text = _EMPHASIS.sub(r"\2", text)
    return text


def _without(wrapper: regex.Pattern[str], text: str) -> str:
    for _ in range(3):  # as in $\boxed{\text{yes}}$
        text = wrapper.sub(lambda match: next(part for part in match.groups() if part is not None), text)
    return text
