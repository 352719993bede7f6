"""Recognise the marks that thinking models put around their reasoning."""

import re

_OPENS = ("<think>", "<thinking>", "[THINK]", "<|channel>", "<|channel|>")
_CLOSES = ("</think>", "</thinking>", "[/THINK]", "<channel|>", "<|channel|>final<|message|>", "assistantfinal")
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


def left_open(markup: str) -> str:
    """Return the opening mark that a chat template's markup ends on, with its spacing, or "" if there is none."""
    return next((markup[markup.rindex(mark) :] for mark in _OPENS[:3] if markup.rstrip().endswith(mark)), "")


def closing_for(opening: str) -> str:
    """Return the text that closes this opening mark, and so leaves the reasoning empty."""
    mark = _CLOSES[_OPENS.index(opening.strip())]
    return f"\n{mark}\n\n" if opening.endswith("\n") else mark
