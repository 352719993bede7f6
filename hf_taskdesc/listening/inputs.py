"""Take a user's inputs out of their prompts, so that they can be asked under other instructions."""

from collections.abc import Sequence
from os.path import commonprefix
from typing import NamedTuple

import regex

from data_builders import wording
from data_builders.episodes import Episode

_FEWEST_SHARED = 8  # bytes at the start or the end of every input, to be taken for an instruction


class Input(NamedTuple):
    """A row's input, and all that the row says of what to do with it."""

    text: str
    instructions: list[str]


def inputs_of(episodes: Sequence[Episode]) -> list[Input]:
    """Return each episode's input, without any instruction that is written into all of them. It may be empty."""
    texts = list(map(_input_of, episodes))
    start, end = _shared(texts)
    said = ([each.instruction, each.description, start, end] for each in episodes)
    return [
        Input(text.removeprefix(start).removesuffix(end).strip(), list(filter(None, instructions)))
        for text, instructions in zip(texts, said, strict=True)
    ]


def asking(*messages: str) -> Episode:
    """Return an episode of these messages alone, in which user and assistant take turns."""
    examples = list(zip(messages[:-1:2], messages[1::2], strict=True))
    return Episode(query=messages[-1], answers=["?"], examples=examples, user_messages=messages[::2])


def _input_of(episode: Episode) -> str:
    """Of a conversation, only the opening stands by itself."""
    if not (episode.earlier_turns or episode.conversation):
        return episode.query
    said = [each["content"] for each in wording.own_messages(episode) if each["role"] == "user"]
    return said[0] if len(said) > 1 or len(episode.conversation) > 2 else episode.query


def _shared(texts: Sequence[str]) -> tuple[str, str]:
    """Return the whole words with which all of the texts start, and those with which they end."""
    if len(different := set(filter(None, texts))) < 2:
        return "", ""
    start = regex.sub(r"\w+$", "", commonprefix(list(different)))
    end = regex.sub(r"^\w+", "", commonprefix([text[::-1] for text in different])[::-1])
    return start * (len(start.encode()) >= _FEWEST_SHARED), end * (len(end.encode()) >= _FEWEST_SHARED)
