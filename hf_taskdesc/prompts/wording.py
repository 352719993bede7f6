"""An episode in words: as chat messages, or as one text in a model's format. Users' text is only ever concatenated."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from data_builders.episodes import Episode


class Role(IntEnum):
    """In the order of a sequence. The label comes after the answer, so a causal model's answers never see it."""

    PAD = 0
    OPENING = 1  # a start token or a chat template's preamble
    DESCRIPTION = 2
    EXAMPLE = 3
    EXAMPLE_ANSWER = 4
    QUERY = 5
    ANSWER = 6
    LABEL = 7


class Turn(NamedTuple):
    """A question and its answer."""

    question: str
    role: Role
    answer: str | None  # None where the model is to go on
    answer_role: Role


class Piece(NamedTuple):
    """A stretch of a prompt that has one role."""

    text: str
    role: Role
    is_markup: bool = False  # only markup may hold special tokens


@dataclass(frozen=True)
class Layout:
    """The markup around the turns: opening, question, ask, lead, answer, end, between, question, ask, …"""

    opening: str
    ask: str
    lead: str
    end: str
    between: str
    last_ask: str  # some chat templates open the reply to come differently from earlier ones
    free_ask: str = ""  # in place of `last_ask`, where the template has the model think before it answers


PLAIN = Layout("", "\nOutput:", " ", "\n", "", "\nOutput:")
# Vicuna v1.5 was trained on FastChat's format, with this system prompt. Its tokenizer has no chat template.
_VICUNA_SYSTEM = (
    "A chat between a curious user and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the user's questions."
)


def vicuna(end_token: str) -> Layout:
    """FastChat's format for Vicuna."""
    return Layout(f"{_VICUNA_SYSTEM} USER: ", " ASSISTANT:", " ", end_token, "USER: ", " ASSISTANT:")


def turns(episode: Episode, answer: str | None = None, task_label: bool = False) -> list[Turn]:
    """Each example is a turn of its own, unless more than the answer is asked for."""
    query = f"Input: {episode.query}"
    if episode.worked:
        shown = "".join(f"Input: {given}\nOutput: {output}\n" for given, output in episode.examples)
        return [Turn(f"{shown}{query}\n\n{episode.worked.request}", Role.QUERY, answer, Role.ANSWER)]
    found = [Turn(f"Input: {given}", Role.EXAMPLE, output, Role.EXAMPLE_ANSWER) for given, output in episode.examples]
    found.append(Turn(query, Role.QUERY, answer, Role.ANSWER))
    if task_label:
        found.append(Turn("Which task is this?", Role.QUERY, episode.task, Role.LABEL))
    return found


def messages(episode: Episode) -> list[dict[str, str]]:
    """The description opens the first message. As a system message it would also displace a template's default one."""
    said: list[dict[str, str]] = []
    for turn in turns(episode):
        preamble = "" if said else _preamble(episode)
        said.append({"role": "user", "content": preamble + turn.question})
        if turn.answer is not None:
            said.append({"role": "assistant", "content": turn.answer})
    return said


def pieces(episode: Episode, conversation: list[Turn], layout: Layout) -> list[Piece]:
    """The description and the turns, with the layout's markup around them."""
    found = [Piece(layout.opening, Role.OPENING, True), Piece(_preamble(episode), Role.DESCRIPTION)]
    for number, turn in enumerate(conversation):
        if number:
            found.append(Piece(layout.between, turn.role, True))
        ask = layout.last_ask if turn.answer_role == Role.ANSWER else layout.ask
        found += [Piece(turn.question, turn.role), Piece(ask, turn.role, True)]
        if turn.answer is not None:
            # The end is part of the answer: the model must learn to stop, and "1" must not pass for the start of "10".
            found += [Piece(layout.lead + turn.answer, turn.answer_role), Piece(layout.end, turn.answer_role, True)]
    return [piece for piece in found if piece.text]


def prompt_text(episode: Episode, layout: Layout) -> str:
    """What a model reads before it answers."""
    return "".join(piece.text for piece in pieces(episode, turns(episode), layout))


def _preamble(episode: Episode) -> str:
    description = episode.description.strip()
    return f"{description}\n\n" if description else ""
