"""A generated reply → its answer. Local models and endpoints are read alike."""

import re
from collections.abc import Iterable

from data_builders.episodes import Episode
from hf_taskdesc.encoding import reasoning
from hf_taskdesc.encoding.wording import is_one_line, reply_length
from hf_taskdesc.evaluation.labels import labels_of
from hf_taskdesc.evaluation.predictor import Prediction
from hf_taskdesc.evaluation.query_accuracy.matching import is_correct
from hf_taskdesc.evaluation.query_accuracy.mentions import named_in
from hf_taskdesc.evaluation.worked import cites_example, stated
from hf_taskdesc.settings import PromptSettings

_WRAPPER_LENGTH = 16  # characters
# Where a model has finished its reply and begun to invent the next question.
_NEXT_TURN = re.compile(r"\nInput:|\n\s*USER:|USER: Input:")
_HEADING = re.compile(r"[#*_ ]*(?:output|(?:final )?answer)[*_]*:(?:[*_]{1,2}(?=\s|$))?", re.IGNORECASE)
_OPENING_FENCE = re.compile(r"(```|~~~|\$\$|\\\[)(?:(?<=[`~])[\w+#-]*)?[ \t]*(?:\n|$)")


def parse_reply(episode: Episode, raw: str, reply: str = "answer", was_cut: bool = False) -> Prediction:
    """`unparsed` is a reply that is empty or, where the answers are a closed set, names no single one of them.

    `was_cut` says that a token limit ended the reply. It is then `cut_off`, if the rest could have changed its score.
    """
    if was_cut and not _is_settled(episode, raw, reply):
        return Prediction(None, "cut_off", raw)
    if reply == "answer":
        text, _ = answer_text(episode, raw)
        answer = _choice(text, episode["choices"]) if episode["choices"] else text or None
        return Prediction(answer, "unparsed" if answer is None else "ok", raw)

    # A worked reply may well quote "Input:", so it is read whole.
    text = reasoning.final_part(raw) or ""
    a, b, answer = (stated(name, text) for name in ("a", "b", "answer"))
    answer = answer or stated("output", text) or _choice(text, episode["choices"])
    task = f"{a} {b} {episode['op']}" if a and b else ""
    cites = cites_example(episode, raw) if reply == "explanation" else None
    return Prediction(answer, "unparsed" if answer is None else "ok", raw, task, cites_example=cites)


def answer_text(episode: Episode, raw: str) -> tuple[str, bool]:
    """The part of a reply that is scored, and whether the reply has gone past it.

    Reasoning, a heading, a code fence and an invented next turn are dropped, unless an answer has the like itself.
    """
    answers, text = episode["answers"], reasoning.final_part(raw)
    if any(reasoning.occurs_in(answer) for answer in answers):
        text = raw
    if text is None:
        return "", False
    has_ended = False
    if (next_turn := _NEXT_TURN.search(text)) and not any(map(_NEXT_TURN.search, answers)):
        text, has_ended = text[: next_turn.start()], True
    text = text.lstrip()
    if (heading := _HEADING.match(text)) and not any(map(_HEADING.match, answers)):
        if episode["scoring"] == "contains" and len(text[heading.end() :].split()) > 1:
            return text.strip(), has_ended  # the heading marks the answer among the rest
        text = text[heading.end() :].lstrip()
        if heading[0].count("**") == 1:  # the whole line was bold
            text = f"**{text}"
    if episode["scoring"] == "contains":
        return text.strip(), has_ended
    if (fence := _OPENING_FENCE.match(text)) and not any(map(_OPENING_FENCE.match, answers)):
        text, closing, _ = text[fence.end() :].partition(fence[1].replace("[", "]"))
        text, has_ended = text.lstrip(), has_ended or bool(closing)
    if is_one_line(episode):
        text, line_end, _ = text.partition("\n")
        has_ended = has_ended or bool(line_end)
    return text.strip(), has_ended


def needs_more_room(episode: Episode, raw: str, reply: str, may_think: bool) -> bool:
    """Whether a reply that our own limit ended should be asked for again, with a higher one.

    A model that `may_think` can send its reasoning with no opening mark, so any wrong reply may be the start of that.
    """
    prediction = parse_reply(episode, raw, reply, was_cut=True)
    if prediction.status == "cut_off":
        return True
    if reply == "answer" and _NEXT_TURN.search(raw):
        return False
    if prediction.is_correct(episode):
        return not answer_text(episode, raw)[1]
    return may_think and reasoning.final_part(raw) == raw


def may_be_incomplete(episode: Episode, raw: str, settings: PromptSettings, is_remote: bool) -> bool:
    """For a reply that was stored with no record of why it ended: whether it may count as wrong for that reason."""
    if is_remote and not raw.strip():
        return True
    if len(raw.encode()) < reply_length(episode, settings):
        return False
    if parse_reply(episode, raw, settings.reply).is_correct(episode):
        return False
    return needs_more_room(episode, raw, settings.reply, may_think=False)


def _is_settled(episode: Episode, raw: str, reply: str) -> bool:
    """Whether the start of a reply decides its score."""
    if reply != "answer":
        return False
    text, has_ended = answer_text(episode, raw)
    if has_ended:
        return True
    if episode["scoring"] == "contains":
        return False
    if parse_reply(episode, raw).is_correct(episode):
        # With a limit of one token, "yes" is an answer. "1" is not, where it may be the start of "10".
        rivals = [label for label in labels_of(episode) if label not in episode["answers"]]
        return not _starts_any(text, rivals)
    whole = reasoning.final_part(raw)
    if whole and not _letters(whole):  # spaces and marks alone, which may be the start of a wrapper
        return len(whole) >= max(map(len, episode["answers"])) + _WRAPPER_LENGTH
    if episode["choices"]:  # a choice is found anywhere in the line
        named = named_in(text, episode["choices"])
        return len(named) > 1 or (bool(named) and not _starts_any(text.split()[-1], episode["answers"]))
    if episode["scoring"] == "word_set":
        wanted = _letters(" ".join(episode["answers"]))
        return not all(_letters(word) in wanted for word in text.split())
    return not _starts_any(
        text.replace("\\boxed", ""), [*episode["answers"], "output", "answer", "final answer", "boxed"]
    )


def _starts_any(start: str, texts: Iterable[str]) -> bool:
    return any(_letters(text).startswith(_letters(start)) for text in texts)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def _choice(text: str, choices: list[str]) -> str | None:
    for candidate, scoring in ((text, "exact"), (text, "normalised"), (stated("answer", text), "exact")):
        found = [choice for choice in choices if candidate and is_correct(candidate, [choice], scoring)]
        if len(found) == 1:
            return found[0]
    found = named_in(text, choices)
    return found[0] if len(found) == 1 else None
