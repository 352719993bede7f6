"""Define the scorers `rouge_l` and `chrf`, which grade free text by how much of it an answer shares."""

import unicodedata
from collections.abc import Callable

import regex
from rapidfuzz.distance import LCSseq

# Scripts that put no spaces between words. Line_Break=SA is Thai, Lao, Khmer, Burmese and their like.
_UNSPACED = r"[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Yi}\p{Line_Break=SA}]"
_LETTER = r"[\p{L}\p{N}]"
_SPACED_LETTER = rf"[{_LETTER}--{_UNSPACED}]"
_WORD = regex.compile(rf"(?:{_SPACED_LETTER}\p{{M}}*)+|{_LETTER}\p{{M}}*", regex.VERSION1)
_CHARACTER = regex.compile(r"(?!\s)\X")


def rouge_l(prediction: str, answers: list[str]) -> float:
    """Score the F-measure of the longest common subsequence of words, without case or punctuation."""
    return _best(_rouge_l, prediction, answers)


def chrf(prediction: str, answers: list[str]) -> float:
    """Score the F-measure of shared character n-grams, as sacreBLEU's chrF2 does, but from 0 to 1."""
    return _best(_chrf, prediction, answers)


def _best(measure: Callable[[str, str], float], prediction: str, answers: list[str]) -> float:
    said = _composed(prediction)
    accepted = [_composed(answer) for answer in answers]
    if said in accepted:
        return 1.0
    return max(measure(said, answer) for answer in accepted) if said else 0.0


def _composed(text: str) -> str:
    """Write each accented letter in one way."""
    return unicodedata.normalize("NFC", text).strip()


def _rouge_l(prediction: str, answer: str) -> float:
    token = _WORD if _WORD.search(answer) else _CHARACTER
    said, wanted = token.findall(prediction.casefold()), token.findall(answer.casefold())
    common = LCSseq.similarity(said, wanted)
    return 2 * common / (len(said) + len(wanted)) if common else 0.0


def _chrf(prediction: str, answer: str) -> float:
    from sacrebleu.metrics import CHRF

    return CHRF().sentence_score(prediction, [answer]).score / 100
