"""Read a generated reply's answer, and decide whether the reply needs more tokens. Every predictor's is read alike."""

import re
from collections.abc import Iterable, Sequence

from data_builders import reasoning
from data_builders.episodes import Episode
from hf_taskdesc.scoring.prediction import Prediction
from hf_taskdesc.scoring.query_accuracy.matching import is_correct
from hf_taskdesc.scoring.query_accuracy.mentions import named_in
from hf_taskdesc.scoring.scorers import is_right, labels_of, scorer_of
from hf_taskdesc.settings.predictor_parts import PromptSettings

WHOLE = "whole"  # as a scorer's `reads`: all that follows the reasoning

# Where a model has finished its reply and begun to invent the next question.
NEXT_TURN = re.compile(r"\nInput:|\n\s*USER:|USER: Input:")
_LOOP = re.compile(r"\nOutput:.*?\nOutput:", re.DOTALL)  # one such heading may only mark the answer
_WRAPPER_LENGTH = 16  # characters
_HEADING = re.compile(r"[#*_ ]*(?:output|(?:final )?answer)[*_]*:(?:[*_]{1,2}(?=\s|$))?", re.IGNORECASE)
_OPENING_FENCE = re.compile(r"(```|~~~|\$\$|\\\[)(?:(?<=[`~])[\w+#-]*)?[ \t]*(?:\n|$)")

_MARKUP = re.compile(r"\\(?:text\w*|math\w+)|\\[,;:!()\[\] ]|[{}*$`\"&#]")
_STATEMENT_END = re.compile(r"[,;\n]|\.(?!\d)|\b(?:and|as|because|since|which|where)\b|\b(?:a|b|answer) *[=:]", re.I)

# Limits on a reply, in tokens, for when `reply_length` has cut one off and the user has set no limit.
HIGHER_LIMITS = (1024, 8192)
_WORKED_LENGTH = 512
BY_OVERLAP = ("rouge_l", "chrf")


def parse_reply(episode: Episode, raw: str, was_cut: bool = False) -> Prediction:
    """Read the answer in a reply, and return it as a prediction with a status.

    `unparsed` is a reply that is empty or, where the answers are a closed set, names no single one of them.
    `was_cut` says that a token limit ended the reply. It is then `cut_off`, if the rest could have changed its score.
    Free text that is graded by its overlap scores what it has so far.
    """
    has_free_text = was_cut and episode.scoring in BY_OVERLAP and not episode.worked and answer_text(episode, raw)[0]
    if was_cut and not (has_free_text or _is_settled(episode, raw)):
        return Prediction(None, "cut_off", raw)
    if episode.worked is None:
        text, _ = answer_text(episode, raw)
        answer = _choice(text, episode.choices) if episode.choices else text or None
        return Prediction(answer, "unparsed" if answer is None else "ok", raw)

    # A worked reply may well quote "Input:", so it is read whole.
    conclusion = reasoning.final_part(raw) or ""
    working = episode.worked.read(episode, conclusion, raw)
    answer = working.answer or _choice(conclusion, episode.choices)
    return Prediction(
        answer, "unparsed" if answer is None else "ok", raw, working.task, cites_example=working.cites_example
    )


def answer_text(episode: Episode, raw: str) -> tuple[str, bool]:
    """Return the part of a reply that is scored, and whether the reply has gone past it.

    Reasoning, a heading, a code fence and an invented next turn are dropped, unless an answer has the like itself.
    """
    answers, reads, text = episode.answers, scorer_of(episode).reads, reasoning.final_part(raw)
    if any(reasoning.occurs_in(answer) for answer in answers):
        text = raw
    if text is None:
        return "", False
    if reads == WHOLE:
        return text.strip(), False
    has_ended = False
    if (next_turn := NEXT_TURN.search(text)) and not any(map(NEXT_TURN.search, answers)):
        text, has_ended = text[: next_turn.start()], True
    text = text.lstrip()
    if reads == "answer" and (loop := _LOOP.search(text)) and not any(map(_LOOP.search, answers)):
        text, has_ended = text[: loop.start()], True
    if (heading := _HEADING.match(text)) and not any(map(_HEADING.match, answers)):
        if reads == "reply" and len(text[heading.end() :].split()) > 1:
            return text.strip(), has_ended  # the heading marks the answer among the rest
        text = text[heading.end() :].lstrip()
        if heading[0].count("**") == 1:  # the whole line was bold
            text = f"**{text}"
    if reads == "reply":
        return text.strip(), has_ended
    if (fence := _OPENING_FENCE.match(text)) and not any(map(_OPENING_FENCE.match, answers)):
        text, closing, _ = text[fence.end() :].partition(fence[1].replace("[", "]"))
        text, has_ended = text.lstrip(), has_ended or bool(closing)
    if reads == "line" and not any(map(_may_span_lines, answers)):
        text, line_end, _ = text.partition("\n")
        has_ended = has_ended or bool(line_end)
    return text.strip(), has_ended


def _may_span_lines(answer: str) -> bool:
    """Return whether an answer may take several lines, as a JSON object may."""
    return "\n" in answer or answer.startswith('{"')


def _is_settled(episode: Episode, raw: str) -> bool:
    """Return whether the start of a reply decides its score."""
    if episode.worked:
        return False
    scorer, (text, has_ended) = scorer_of(episode), answer_text(episode, raw)
    if has_ended:
        return True
    if scorer.reads != "line" or not scorer.is_matcher:
        return False
    if is_right(episode, parse_reply(episode, raw)):
        # With a limit of one token, "yes" is an answer. "1" is not, where it may be the start of "10".
        rivals = [label for label in labels_of(episode) if label not in episode.answers]
        return not _starts_any(text, rivals)
    whole = reasoning.final_part(raw)
    if whole and not _letters(whole):  # spaces and marks alone, which may be the start of a wrapper
        return len(whole) >= max(map(len, episode.answers)) + _WRAPPER_LENGTH
    if episode.choices:  # a choice is found anywhere in the line
        named = named_in(text, episode.choices)
        return len(named) > 1 or (bool(named) and not _starts_any(text.split()[-1], episode.answers))
    if episode.scoring == "word_set":
        wanted = _letters(" ".join(episode.answers))
        return not all(_letters(word) in wanted for word in text.split())
    openings = [*episode.answers, "output", "answer", "final answer", "boxed"]
    return not _starts_any(text.replace("\\boxed", ""), openings)


def _starts_any(start: str, texts: Iterable[str]) -> bool:
    return any(_letters(text).startswith(_letters(start)) for text in texts)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def _choice(text: str, choices: Sequence[str]) -> str | None:
    for candidate, scoring in ((text, "exact"), (text, "normalised"), (stated("answer", text), "exact")):
        found = [choice for choice in choices if candidate and is_correct(candidate, [choice], scoring)]
        if len(found) == 1:
            return found[0]
    found = named_in(text, choices)
    return found[0] if len(found) == 1 else None


def stated(name: str, text: str) -> str | None:
    """Return the last whole number given as `name = 3`, `name: 3` or `name is 3`. `name = 2 + 1 = 3` gives 3 too."""
    text = re.sub(r"(=[ $]*)?\\boxed", lambda box: box[1] or " answer = ", text)
    text = _MARKUP.sub(" ", text).replace("−", "-").replace("\\equiv", "=").replace("≡", "=")
    starts = re.finditer(rf"(?<![-+/×] )(?<![-+/×])\b{name}\b *(?:=|:|is\b:?|\n)\s*", text, re.IGNORECASE)
    for start in reversed(list(starts)):
        statement = _STATEMENT_END.split(text[start.end() :][:200], maxsplit=1)[0]
        if number := re.match(r"\s*(-?\d+)(?!\d|\.\d|\s*[-+/×]\s*\d)", statement.rpartition("=")[2]):
            return number[1]
    return None


def reply_length(episode: Episode, settings: PromptSettings) -> int:
    """Return a reply's first token limit. It goes by the answers' bytes, since no text has more tokens than bytes."""
    if settings.max_new_tokens:
        return settings.max_new_tokens
    if episode.worked:
        return _WORKED_LENGTH
    spare = 16 if scorer_of(episode).reads == "line" else 64
    return max(len(answer.encode()) for answer in episode.answers) + spare


def needs_more_tokens(episode: Episode, raw: str, may_think: bool) -> bool:
    """Return whether a reply that our own token limit ended should be asked for again, with a higher one.

    A model that `may_think` can send its reasoning with no opening mark, so any wrong reply may be the start of that.
    """
    if not _is_settled(episode, raw):
        return True
    if NEXT_TURN.search(raw):
        return False
    # A user's scorer may be paid for, so it is not asked.
    if scorer_of(episode).is_built_in and is_right(episode, parse_reply(episode, raw)):
        _, has_ended = answer_text(episode, raw)
        return not has_ended
    return may_think and reasoning.final_part(raw) == raw
