"""Write an episode as chat messages, or as one text in a model's format. Users' text is only ever concatenated."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError


class Role(IntEnum):
    """The part of an episode that a token belongs to, in the order of a sequence.

    The label comes after the answer, so a causal model's answers never see it.
    """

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
    around_system: tuple[str, str] | None = None  # in place of `opening`, where there is a system message


PLAIN = Layout("", "\nOutput:", " ", "\n", "", "\nOutput:", around_system=("", "\n\n"))
# Vicuna v1.5 was trained on FastChat's format, with this system prompt. Its tokenizer has no chat template.
_VICUNA_SYSTEM = (
    "A chat between a curious user and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the user's questions."
)


def vicuna(end_token: str) -> Layout:
    """Return the layout of FastChat's format for Vicuna."""
    ask = " ASSISTANT:"
    return Layout(f"{_VICUNA_SYSTEM} USER: ", ask, " ", end_token, "USER: ", ask, around_system=("", " USER: "))


def turns(episode: Episode, answer: str | None = None, task_label: bool = False) -> list[Turn]:
    """Split an episode into turns. Each example is a turn of its own, unless more than the answer is asked for."""
    inputs = [*(given for given, _ in episode.examples), episode.query]
    *questions, query = episode.user_messages or [f"Input: {text}" for text in inputs]
    examples = [(question, output) for question, (_, output) in zip(questions, episode.examples, strict=True)]
    examples += episode.earlier_turns
    if episode.worked:
        shown = "".join(f"{question}\nOutput: {output}\n" for question, output in [*episode.fixed_turns, *examples])
        return [Turn(f"{shown}{query}\n\n{episode.worked.request}", Role.QUERY, answer, Role.ANSWER)]
    found = [Turn(question, Role.DESCRIPTION, output, Role.DESCRIPTION) for question, output in episode.fixed_turns]
    found += [Turn(question, Role.EXAMPLE, output, Role.EXAMPLE_ANSWER) for question, output in examples]
    found.append(Turn(query, Role.QUERY, answer, Role.ANSWER))
    if task_label:
        found.append(Turn("Which task is this?", Role.QUERY, episode.task, Role.LABEL))
    return found


def messages(episode: Episode) -> list[dict[str, str]]:
    """Write an episode as chat messages.

    By default the description opens the first message, since a system message would displace a template's own.
    """
    system = _system_message(episode)
    said = [{"role": "system", "content": system}] if system else []
    for turn in turns(episode):
        preamble = "" if said else _preamble(episode)
        said.append({"role": "user", "content": preamble + turn.question})
        if turn.answer is not None:
            said.append({"role": "assistant", "content": turn.answer})
    return said


def pieces(episode: Episode, conversation: list[Turn], layout: Layout) -> list[Piece]:
    """Return the pieces of a prompt: the description and the turns, with the layout's markup around them."""
    found = _opening(episode, layout)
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
    """Return the text that a model reads before it answers."""
    return "".join(piece.text for piece in pieces(episode, turns(episode), layout))


def _opening(episode: Episode, layout: Layout) -> list[Piece]:
    if not (system := _system_message(episode)):
        return [Piece(layout.opening, Role.OPENING, True), Piece(_preamble(episode), Role.DESCRIPTION)]
    if layout.around_system is None:
        raise TaskDescError(
            "This model's chat template has no place for a system message before the first turn. Put that text in "
            "the user message, or use prompt_format: plain."
        )
    before, after = layout.around_system
    return [Piece(before, Role.OPENING, True), Piece(system, Role.DESCRIPTION), Piece(after, Role.OPENING, True)]


def _system_message(episode: Episode) -> str:
    return episode.description.strip() if episode.description_role == "system" else ""


def _preamble(episode: Episode) -> str:
    description = episode.description.strip()
    # An instruction may be all that is said, as in Alpaca's rows that have no input.
    return f"{description}\n\n" if description and turns(episode)[0].question else description


SEGMENTS = {
    "description": (Role.DESCRIPTION,),
    "examples": (Role.EXAMPLE, Role.EXAMPLE_ANSWER),
    "query": (Role.QUERY,),
}
