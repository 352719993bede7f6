"""The marks that thinking models put around their reasoning."""

import re

_OPENS = ("<think>", "<thinking>", "[THINK]", "<|channel>", "<|channel|>")
_CLOSES = ("</think>", "</thinking>", "[/THINK]", "<channel|>", "<|channel|>final<|message|>", "assistantfinal")
_CLOSING = re.compile("|".join(map(re.escape, _CLOSES)))


def is_mark(token: str) -> bool:
    """Whether a special token must stay in a decoded reply, for its reasoning to be told from its answer."""
    return token in (*_OPENS, *_CLOSES, "<|message|>")


def occurs_in(text: str) -> bool:
    """Whether a text, such as a chat template, has any of the marks."""
    return any(mark in text for mark in (*_OPENS, *_CLOSES))


def final_part(reply: str) -> str | None:
    """What follows the reasoning, or None while it goes on. A reply may have the closing mark alone."""
    rest = _CLOSING.split(reply)[-1]
    return None if rest.lstrip().startswith(_OPENS) else rest


def left_open(markup: str) -> str:
    """The opening mark that a chat template ends on, if any, with its spacing."""
    return next((markup[markup.rindex(mark) :] for mark in _OPENS[:3] if markup.rstrip().endswith(mark)), "")


def closing_for(opening: str) -> str:
    """What makes that opening into empty reasoning."""
    mark = _CLOSES[_OPENS.index(opening.strip())]
    return f"\n{mark}\n\n" if opening.endswith("\n") else mark
