"""Define the scorer `regex`: the outputs are patterns, or one pattern finds the answer in a reply."""

from dataclasses import dataclass

import regex

from data_builders.episodes import Score
from data_builders.errors import TaskDescError
from hf_taskdesc.scoring.query_accuracy.matching import is_correct

_LONGEST_SEARCH = 5  # seconds


@dataclass(frozen=True)
class Pattern:
    """The scorer `regex`.

    Without `pattern`, a reply is right if an accepted output, as a regular expression, is found in it.
    With it, the answer is the first group of its last match, which is compared as under `normalised`.
    """

    pattern: str | None = None
    reads = "reply"

    def __post_init__(self) -> None:
        if not isinstance(self.pattern, str | None):
            raise TaskDescError(f"pattern must be text, not {self.pattern!r}. Put it in quotes.")
        _matches(self.pattern or "", "")

    def __call__(self, prediction: str, answers: list[str]) -> Score:
        if not self.pattern:
            found = [_matches(answer, prediction) for answer in answers]
            return Score(float(any(found)))
        given = self._extracted(prediction)
        if given is None:
            return Score(0.0, "The pattern does not match the reply.")
        # An output may be written as a reply is, so that examples show the form.
        wanted = [*answers, *filter(None, map(self._extracted, answers))]
        return Score(float(is_correct(given, wanted, "normalised")), f"Read as {given[:80]!r}.")

    def _extracted(self, text: str) -> str | None:
        found = _matches(self.pattern or "", text)
        if not found:
            return None
        return next((group for group in found[-1].groups() if group is not None), found[-1][0])


def _matches(pattern: str, text: str) -> list[regex.Match[str]]:
    try:
        return list(regex.finditer(pattern, text, timeout=_LONGEST_SEARCH))
    except regex.error as error:
        raise TaskDescError(f"{pattern[:80]!r} is no regular expression: {error}.") from error
    except TimeoutError as error:
        raise TaskDescError(f"The pattern {pattern[:80]!r} takes too long on {text[:80]!r}. Simplify it.") from error
