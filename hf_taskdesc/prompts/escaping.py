"""Keep users' text from being read as special tokens: "</s>" in someone's description is just characters."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from data_builders import reasoning
from data_builders.messages import Message

_STAND_INS = "".join(map(chr, range(0xFDD3, 0xFDF0)))  # Unicode keeps these for a program's own use


class Escaper:
    """Replaces the first character of each special token in users' text, so that no template or tokenizer sees one.

    The text keeps its length, so what has an escaped character at a token's place is known to be users' text.
    """

    def __init__(self, special_tokens: Collection[str]) -> None:
        tokens = [token for token in special_tokens if token.strip()]
        self._stand_ins = dict(zip(sorted({token[0] for token in tokens}), _STAND_INS, strict=False))
        self._back = str.maketrans({stand_in: first for first, stand_in in self._stand_ins.items()})
        self._in_prompts = _any_of(tokens)
        self._in_replies = _any_of([token for token in tokens if not reasoning.is_mark(token)])

    def messages(self, messages: Sequence[Message]) -> list[Message]:
        """Escape every text of the messages. In a reply, the marks around its reasoning are meant as tokens."""
        return [
            self.value(each) | {"content": self._text(each["content"], self._in_replies)}
            if each["role"] == "assistant"
            else self.value(each)
            for each in messages
        ]

    def value(self, value: Any) -> Any:
        """Escape every text in a JSON value."""
        if isinstance(value, Mapping):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.value, value))
        return self._text(value, self._in_prompts) if isinstance(value, str) else value

    def restored(self, text: str) -> str:
        """Return escaped text as it was."""
        return text if text.isascii() else text.translate(self._back)

    def _text(self, text: str, tokens: re.Pattern[str]) -> str:
        return tokens.sub(lambda found: self._stand_ins.get(found[0][0], found[0][0]) + found[0][1:], text)


def _any_of(tokens: Collection[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, tokens)) or "(?!)")
