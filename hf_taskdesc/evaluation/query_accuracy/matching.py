"""When a prediction counts as an answer. Only case, spacing, sentence punctuation and wrappers are ever ignored."""

from collections.abc import Sequence
from functools import lru_cache

import regex

from .symbols import Token, plain, readings, tokens, without_emphasis

SCORINGS = ("exact", "normalised", "word_set", "contains")

# Attached to an answer, these make it something else: -7, not_entailment, 1/2, C#, 10².
_BINDS_BEFORE = regex.compile(r"[-_+*/^~¬!√.\\]|[\p{Latin}\p{Cyrillic}\p{Greek}].*")
_BINDS_AFTER = regex.compile(r"[-_+*/^#♯♭.\p{No}]|[\p{Latin}\p{Cyrillic}\p{Greek}].*")
_LETTER_AS_WORD = regex.compile(r"(?<![\w(])[ai](?='\w| +(?!(?:is|or|and|because)\b)\p{L}{2})")
_CONCLUSION = regex.compile(r"(?r)\b(?:answer|output|label|category)\b[*\s]*(?:is\b|[:=])|\\boxed")


def is_correct(prediction: str, answers: Sequence[str], scoring: str = "exact", labels: Sequence[str] = ()) -> bool:
    """`labels` are a closed set of outputs. Under `contains`, naming another of them as well is wrong."""
    if scoring not in SCORINGS:
        raise ValueError(f"scoring is one of {', '.join(SCORINGS)}, not {scoring!r}.")
    if any(prediction.strip() == answer.strip() for answer in answers):
        return True
    if scoring == "exact":
        return False
    if any(_is_same(plain(prediction), answer, scoring == "word_set") for answer in answers):
        return True
    if scoring != "contains":
        return False
    named = {words(label) for label in named_in(prediction, [*answers, *labels])}
    return bool(named) and named <= {words(answer) for answer in answers}


@lru_cache(maxsize=4096)
def words(answer: str) -> tuple[str, ...]:
    """What `normalised` scoring keeps of an answer."""
    return _texts(tokens(_bare(answer)))


def named_in(reply: str, labels: Sequence[str]) -> list[str]:
    """The labels that a reply names. Of several, those after its last "answer is" or the like, if any come there."""
    text = plain(reply)
    named = _named(text, labels)
    if len(named) > 1 and (conclusion := _CONCLUSION.search(text)):
        return _named(text[conclusion.start() :], labels) or named
    return named


def _bare(answer: str) -> str:
    """An option such as (A) is its letter."""
    return regex.sub(r"^\((\p{L}+)\)$", r"\1", plain(answer))


def _is_same(reply: str, answer: str, in_any_order: bool) -> bool:
    wanted = _bare(answer)
    if regex.search(r"(?:\d|\)|(?<!\S)[kmnx])!$", wanted) and "!" not in reply:  # a factorial
        return False
    forms = [*readings(reply), *readings(without_emphasis(reply))]
    pairs = [(form, wanted) for form in dict.fromkeys(forms)]
    if "," in wanted:  # [1,2] is [1, 2]
        pairs += [(form.replace(",", ", "), wanted.replace(",", ", ")) for form, _ in pairs]
    for form, expected in pairs:
        said, meant = tokens(form), tokens(expected)
        if _texts(said) == _texts(meant) or (in_any_order and _word_set(said) == _word_set(meant)):
            return True
    return False


def _texts(found: Sequence[Token]) -> tuple[str, ...]:
    return tuple(token.text for token in found)


def _word_set(found: Sequence[Token]) -> set[str]:
    return set("".join(token.text if token.is_attached else f" {token.text}" for token in found).split())


def _named(text: str, labels: Sequence[str]) -> list[str]:
    """A label inside a longer one, as "spam" is in "not spam", is not named."""
    # The letters a and i would be found in most English sentences.
    has_letter_label = any(words(label) in (("a",), ("i",)) for label in labels)
    if has_letter_label and not any(len(words(label)) > 1 and {"a", "i"} & {*words(label)} for label in labels):
        text = _LETTER_AS_WORD.sub(" ", text)
    if all(without_emphasis(label) == label for label in labels):
        text = without_emphasis(text)
    said = tokens(text)
    values = [_value(token.text) for token in said]
    found = [(label, span) for label in labels for span in _spans(said, values, label)]
    longer = {span for _, span in found if len(span) > 1}

    def is_inside_another(span: range) -> bool:
        return any(other != span and span[0] in other and span[-1] in other for other in longer)

    return list(dict.fromkeys(label for label, span in found if not is_inside_another(span)))


def _spans(said: Sequence[Token], values: list[str], label: str) -> list[range]:
    wanted = [_value(word) for word in words(label)]
    starts = [start for start, value in enumerate(values) if [value] == wanted[:1]]
    spans = [range(start, start + len(wanted)) for start in starts if values[start : start + len(wanted)] == wanted]
    return [span for span in spans if _stands_alone(said, span)]


def _stands_alone(said: Sequence[Token], span: range) -> bool:
    first, last = said[span[0]], said[span[-1]]
    if first.is_attached and _BINDS_BEFORE.fullmatch(said[span[0] - 1].text) and _can_bind(first):
        return False
    following = said[span.stop] if span.stop < len(said) else Token("", False)
    is_unit = last.text[-1].isdigit() and following.text[:1].isalpha()  # 5cm names 5
    return not (following.is_attached and _BINDS_AFTER.fullmatch(following.text) and _can_bind(last) and not is_unit)


def _can_bind(token: Token) -> bool:
    """Chinese, for one, touches whatever is next to it."""
    return not regex.match(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]", token.text)


def _value(word: str) -> str:
    """In a sentence, 7,250.00 names 7250."""
    if regex.fullmatch(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?", word):
        word = word.replace(",", "")
    return word.rstrip("0").rstrip(".") if regex.fullmatch(r"\d+\.\d+", word) else word
