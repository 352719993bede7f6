"""Recognise the marks that thinking models put around their reasoning."""

import re

_PAIRS = {"<think>": "</think>", "<thinking>": "</thinking>", "[THINK]": "[/THINK]"}
_OPENS = (*_PAIRS, "<|channel>", "<|channel|>", "to=self<|message|>", "<|content_thinking|>")
_CLOSES = (
    *_PAIRS.values(),
    *("<channel|>", "<|channel|>final<|message|>", "assistantfinal", "to=user<|message|>", "<|content_text|>"),
    *("to=functions.", "<|content_invoke_tool_json|>"),  # a tool call ends the reasoning too
)
_CLOSING = re.compile("|".join(map(re.escape, _CLOSES)))


def is_mark(token: str) -> bool:
    """Return whether a special token must stay in a decoded reply, for its reasoning to be told from its answer."""
    return token in (*_OPENS, *_CLOSES, "<|message|>")


def occurs_in(text: str) -> bool:
    """Return whether a text, such as a chat template, has any mark that opens or closes reasoning."""
    return any(mark in text for mark in (*_OPENS, *_CLOSES))


def final_part(reply: str) -> str | None:
    """Return what follows a reply's reasoning, or None while that goes on. A reply may have the closing mark alone."""
    rest = _CLOSING.split(reply)[-1]
    return None if rest.lstrip().startswith(_OPENS) else rest


def split(text: str) -> tuple[str, str]:
    """Return the reasoning and the answer of a reply in someone's data. One that merely names a mark is all answer."""
    for opening, closing in _PAIRS.items():
        thought, found, answer = text.partition(closing)
        if found and (thought.lstrip().startswith(opening) or thought.endswith("\n") or answer.startswith("\n")):
            return thought.strip().removeprefix(opening).strip(), answer.strip()
    return "", text


def left_open(prompt: str) -> str:
    """Return the opening mark that a prompt ends on, with its spacing, or "" if there is none."""
    return next((prompt[prompt.rindex(mark) :] for mark in _PAIRS if prompt.rstrip().endswith(mark)), "")
