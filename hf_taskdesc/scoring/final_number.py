"""Define the scorer `number`, which checks that a reply ends on the number that the answer ends on."""

import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from data_builders.episodes import Score
from data_builders.errors import TaskDescError

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
# A digit after a letter is part of a name, as in CO2, and a dash after a digit is no sign, as in 3-5.
_NUMBER = re.compile(
    rf"(?P<minus>(?<![\w)%])-[$€£]?)?(?<![A-Za-z\d^])(?<!\d\.)(?<!\.\.)"
    rf"(?P<digits>(?:{_DIGITS})(?:[eE][-+]?\d{{1,3}}\b)?)(?:/(?P<divisor>\d+)(?![\d/]|\.\d))?"
)
_MARKER = re.compile(
    r"####(?= *[-$]*\.?\d)(?! *\d+[.)] +\S)"  # GSM8K's, and not a numbered heading
    r"|\\boxed(?=\{)"
    r"|\banswer\b[* ]*is\b"
    r"|(?:^[#* ]*|[.!?] +\**|\bfinal )answer\b[* ]*[:=](?![*\s]*1[.)] +\S)",  # a heading, and not of a list of steps
    re.IGNORECASE | re.MULTILINE,
)
_BOX = re.compile(r"\{(?:[^{}]|\{[^{}]*\})*\}")
_SUM = re.compile(r"\d\s*(?:[-+*×÷]|\\times|\\cdot)\s*\$?\d")
_LATEX_THOUSANDS = re.compile(r"(?<=\d)(?:\{,\}|,\\!|\\,)(?=\d{3})")
_SECOND_THOUGHTS = re.compile(r"\d or -?\d|\b(?:wait|actually|correction)\b", re.IGNORECASE)
_ROUNDING = Fraction(1, 10**6)
_CLAUSE_END = re.compile(r"\n|[.!?;,](?:\s|$)|\b(?:because|since|as|when|if)\b|\s\(")
# A long dash is a sign only where it opens a number and follows no word, as in "—3".
_DASH = re.compile(r"[−–‐‑‒－]|(?<![^\s=:({*$])—(?=\.?\d)")
_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")


@dataclass(frozen=True)
class FinalNumber:
    """The scorer `number`, which compares a reply's final number with the answer's.

    It is right within `tolerance`, or within `relative_tolerance` as a share of the answer.
    With neither, it may be off by a millionth of the answer, and never by more than 0.000001.
    """

    tolerance: float | None = None
    relative_tolerance: float | None = None
    reads = "reply"

    def __post_init__(self) -> None:
        for name in ("tolerance", "relative_tolerance"):
            try:
                is_valid = Fraction(str(getattr(self, name) or 0)) >= 0
            except (ValueError, ZeroDivisionError):
                is_valid = False
            if not is_valid:
                raise TaskDescError(f"{name} must be a number from 0 up, not {getattr(self, name)!r}.")

    def __call__(self, prediction: str, answers: list[str]) -> Score:
        wanted = []
        for answer in answers:
            if (number := final_number(answer)) is None:
                raise TaskDescError(f"number scoring needs a number in each output, and {answer[:80]!r} has none.")
            wanted.append(number)
        given = final_number(prediction)
        if given is None:
            return Score(0.0, "The reply has no number.")
        is_near = any(abs(given - number) <= self._leeway(number) for number in wanted)
        return Score(float(is_near), f"Read as {Decimal(given.numerator) / given.denominator}.")

    def _leeway(self, number: Fraction) -> Fraction:
        if self.tolerance is None and self.relative_tolerance is None:
            return _ROUNDING * min(abs(number), Fraction(1))
        return max(Fraction(str(self.tolerance or 0)), Fraction(str(self.relative_tolerance or 0)) * abs(number))


def final_number(text: str) -> Fraction | None:
    """Return the number after the last `####`, `\\boxed` or "answer is" if it is left to stand, or else the last."""
    text = _LATEX_THOUSANDS.sub(",", _DASH.sub("-", text).replace("\\$", "$"))
    text = _FRACTION.sub(r"\1/\2", text)
    for marker in reversed(list(_MARKER.finditer(text))):
        rest = text[marker.end() :].lstrip(": *\n")
        if (number := _stated(rest)) is not None and not _SECOND_THOUGHTS.search(rest):
            return number
    numbers = _numbers_in(text)
    return numbers[-1] if numbers else None


def _stated(rest: str) -> Fraction | None:
    """Read the number in the box or clause after a marker. Of an equation, take the last side that is no sum."""
    box = _BOX.match(rest)
    clause = box[0] if box else _CLAUSE_END.split(rest[:500], maxsplit=1)[0]
    for side in reversed(clause.split("=")):
        if (numbers := _numbers_in(side)) and not _SUM.search(side):
            return numbers[0]
    return None


def _numbers_in(text: str) -> list[Fraction]:
    numbers = []
    for found in _NUMBER.finditer(text):
        with suppress(ValueError, ZeroDivisionError):  # thousands of digits, or 1/0
            value = Fraction(found["digits"].replace(",", "")) / int(found["divisor"] or 1)
            numbers.append(-value if found["minus"] else value)
    return numbers
