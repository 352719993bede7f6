"""Decide when two rows are the same, for splits, audits and the record of what a model was trained on."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from data_builders.messages import Message, answer_of, is_learnt, text_of

FEW = 8  # An input that more instructions than this share, such as "N/A", does not say what is asked.

_QUOTES = re.compile("[\"'`‘’‚“”„«»「」『』\u200b\ufeff]")
_PAUSES = re.compile(r"[,，、。？！¿¡]|[.?!]+(?=\s|$)")
_TOKEN = re.compile(r"\w+|\S")


def gist(text: str) -> str:
    """Return a text's words and symbols, without the case, spacing, quotes, commas and full stops around them."""
    folded = unicodedata.normalize("NFC", text.casefold())
    return " ".join(_TOKEN.findall(_PAUSES.sub(" ", _QUOTES.sub("", folded))) or folded.split())


def bare(text: str) -> str:
    """Return a text without case, extra spacing or a closing mark. Rows are put in order by this."""
    return " ".join(text.casefold().split()).rstrip(" .?!。？！")


def digest(*texts: str) -> str:
    """Return a short hash of some texts, such as a task's label."""
    return hashlib.sha256(repr([bare(str(text)) for text in texts]).encode()).hexdigest()[:16]


class Exchange(NamedTuple):
    """Hashes of what was asked, with its instruction and alone, and the gist of the answer."""

    prompt: str
    question: str  # empty where the instruction is all that is asked
    answer: str

    @classmethod
    def of(cls, instruction: str, question: str, answer: str) -> "Exchange":
        """Make the exchange of one question, which may be a conversation's transcript."""
        asked = _Asked(instruction)
        asked.add(question)
        return asked.answered(answer)

    @property
    def digests(self) -> list[str]:
        """What the exchange is known by: its answer with its prompt, and last with its question alone."""
        return [_short(f"{asked} {self.answer}") for asked in (self.prompt, self.question) if asked]


class _Asked:
    """Running hashes of a conversation, so that all of its exchanges take no longer than reading it once."""

    def __init__(self, instruction: str) -> None:
        self._prompt, self._question, self._is_empty = hashlib.sha256(), hashlib.sha256(), True
        self._prompt.update(_words(instruction))

    def add(self, text: str) -> None:
        words = _words(text)
        self._prompt.update(words)
        self._question.update(words)
        self._is_empty = self._is_empty and not words

    def answered(self, answer: str) -> Exchange:
        question = "" if self._is_empty else self._question.hexdigest()[:16]
        return Exchange(self._prompt.hexdigest()[:16], question, gist(str(answer)))


def exchanges_in(instruction: str, messages: Sequence[Message]) -> Iterator[Exchange]:
    """Yield an exchange for each reply that is trained on."""
    asked = _Asked(instruction)
    for message in messages:
        if is_learnt(message):
            yield asked.answered(answer_of(message))
        asked.add(text_of(message))


def digests_of(instruction: str, question: str, answers: Iterable[str]) -> set[str]:
    """Return the digests of a row. If `trained_digests` has any of them, the row is no new one."""
    return {each for answer in answers for each in Exchange.of(instruction, question, answer).digests}


def trained_digests(exchanges: Iterable[Exchange]) -> set[str]:
    """Return the digests of training rows. A row is known under any other instruction too, unless its input is mute."""
    prompts, distinct = defaultdict(set), set(exchanges)
    for exchange in distinct:
        if exchange.prompt != exchange.question:
            prompts[exchange.question].add(exchange.prompt)
    mute = {question for question, its in prompts.items() if len(its) > FEW}
    return {each for exchange in distinct for each in exchange.digests[: 1 if exchange.question in mute else 2]}


def _words(text: str) -> bytes:
    return f"{found} ".encode(errors="replace") if (found := gist(str(text))) else b""


def _short(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
