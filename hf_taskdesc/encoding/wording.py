"""An episode in words: as chat messages, or as one text in a model's format. Users' text is only ever concatenated."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from data_builders.episodes import Episode, is_synthetic
from data_builders.errors import TaskDescError
from hf_taskdesc.settings import PromptSettings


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
    question: str
    role: Role
    answer: str | None  # None where the model is to go on
    answer_role: Role


class Piece(NamedTuple):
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
# Limits on a reply, in tokens, for when `reply_length` has cut one off and the user has set no limit.
MORE_ROOM = (1024, 8192)
_LAST_LINE = 'End with one line of the form "a = ?, b = ?, answer = ?".'
_REQUESTS = {
    "task_and_answer": f"Find a and b, and then the output. {_LAST_LINE}",
    "explanation": f"Find a and b, and then the output. Explain how you found them. {_LAST_LINE}",
}


def vicuna(end_token: str) -> Layout:
    return Layout(f"{_VICUNA_SYSTEM} USER: ", " ASSISTANT:", " ", end_token, "USER: ", " ASSISTANT:")


def turns(episode: Episode, reply: str = "answer", answer: str | None = None, task_label: bool = False) -> list[Turn]:
    """Each example is a turn of its own, unless more than the answer is asked for."""
    query = f"Input: {episode['query']}"
    examples = [(f"Input: {example['input']}", example["output"]) for example in episode["examples"]]
    if reply != "answer":
        if not is_synthetic(episode):
            raise TaskDescError(f"reply: {reply} asks for a and b, so it suits the synthetic task only.")
        shown = "".join(f"{question}\nOutput: {output}\n" for question, output in examples)
        return [Turn(f"{shown}{query}\n\n{_REQUESTS[reply]}", Role.QUERY, answer, Role.ANSWER)]
    return [
        *(Turn(question, Role.EXAMPLE, output, Role.EXAMPLE_ANSWER) for question, output in examples),
        Turn(query, Role.QUERY, answer, Role.ANSWER),
        *([Turn("Which task is this?", Role.QUERY, episode["task"], Role.LABEL)] if task_label else []),
    ]


def messages(episode: Episode, reply: str = "answer") -> list[dict[str, str]]:
    """The description opens the first message. As a system message it would also displace a template's default one."""
    said: list[dict[str, str]] = []
    for turn in turns(episode, reply):
        said.append({"role": "user", "content": ("" if said else _preamble(episode)) + turn.question})
        if turn.answer is not None:
            said.append({"role": "assistant", "content": turn.answer})
    return said


def pieces(episode: Episode, conversation: list[Turn], layout: Layout) -> list[Piece]:
    found = [Piece(layout.opening, Role.OPENING, True), Piece(_preamble(episode), Role.DESCRIPTION)]
    for number, turn in enumerate(conversation):
        ask = layout.last_ask if turn.answer_role == Role.ANSWER else layout.ask
        found += [Piece(layout.between * bool(number), turn.role, True), Piece(turn.question, turn.role)]
        found += [Piece(ask, turn.role, True)]
        if turn.answer is not None:
            # The end is part of the answer: the model must learn to stop, and "1" must not pass for the start of "10".
            found += [Piece(layout.lead + turn.answer, turn.answer_role), Piece(layout.end, turn.answer_role, True)]
    return [piece for piece in found if piece.text]


def prompt_text(episode: Episode, layout: Layout, reply: str = "answer") -> str:
    return "".join(piece.text for piece in pieces(episode, turns(episode, reply), layout))


def is_one_line(episode: Episode) -> bool:
    """Whether a reply's first line is all that counts. A JSON object may be laid out over several."""
    return not any("\n" in answer or answer.startswith('{"') for answer in episode["answers"])


def reply_length(episode: Episode, settings: PromptSettings) -> int:
    """The first limit on a reply, in tokens, of which a text never has more than it has bytes."""
    if settings.max_new_tokens or settings.reply != "answer":
        return settings.max_new_tokens or 512
    return max(len(answer.encode()) for answer in episode["answers"]) + (64 if episode["scoring"] == "contains" else 16)


def _preamble(episode: Episode) -> str:
    description = episode["description"].strip()
    return f"{description}\n\n" if description else ""
