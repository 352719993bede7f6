"""Read records that hold a conversation, as in fine-tuning files, TRL's datasets and openai/evals."""

from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from data_builders.errors import TaskDescError

QUESTIONS = ("messages", "conversations", "conversation", "prompt")
ANSWERS = ("ideal", "completion")
_ROLES = {"human": "user", "developer": "system"} | dict.fromkeys(
    ("gpt", "chatgpt", "bing", "bard", "model"), "assistant"
)


class Chat(NamedTuple):
    """A conversation, up to its last reply."""

    system: str
    earlier_turns: list[tuple[str, str]]  # what the user said, and the reply
    question: str
    answer: Any


def read(messages: list[Mapping[str, Any]], answer: Any, where: str, for_training: bool) -> Chat:
    """Divide a conversation. Its `answer` defaults to its last message or, `for_training`, to its last reply."""
    turns = _turns(messages, where)
    if any(message.get("tool_calls") or message.get("function_call") for message in messages):
        raise TaskDescError(f"{where} calls a tool. Only text can be sent.")
    is_unwanted = any(str(message.get("weight")) in ("0", "0.0") for message in messages)
    if for_training and (is_unwanted or ("assistant", "") in turns):
        raise TaskDescError(f"{where} has a reply that is empty, or is not to be trained on.")
    if strange := next((role for role, _ in turns if role not in ("system", "user", "assistant")), None):
        raise TaskDescError(f"{where} has a message from '{strange}'. Only system, user and assistant can be sent.")
    system = [text for role, text in turns if role == "system"]
    said = [turn for turn in turns if turn[0] != "system"]
    said = [(role, "\n\n".join(text for _, text in run)) for role, run in groupby(said, key=itemgetter(0))]
    if for_training and answer is None and said and said[-1][0] == "user":
        said.pop()
    last_reply = said.pop()[1] if said and said[-1][0] == "assistant" else None
    if is_chat(answer):
        answer = _turns(answer, where)[-1][1]
    elif answer is None:
        answer = last_reply
    if answer is None:
        raise TaskDescError(
            f"{where} has no answer: neither a last message from the assistant, nor 'output' or 'ideal'."
        )
    if not (said or system):
        raise TaskDescError(f"{where} has no message from the user right before its answer.")
    if not said:  # openai/evals may put the whole question into the system message
        return Chat("", [], "\n".join(system), answer)
    *before, question = [""] * (said[0][0] == "assistant") + [text for _, text in said]
    return Chat("\n".join(system), list(zip(before[::2], before[1::2], strict=True)), question, answer)


def is_chat(cell: object) -> bool:
    """Return whether a cell holds a list of messages."""
    if not isinstance(cell, list) or not cell:
        return False
    return all(isinstance(turn, Mapping) and ("role" in turn or {"from", "value"} <= set(turn)) for turn in cell)


def _turns(messages: list[Mapping[str, Any]], where: str) -> list[tuple[str, str]]:
    turns = []
    for message in messages:
        role, content = str(message.get("role", message.get("from"))), message.get("content", message.get("value"))
        if isinstance(content, list):
            if not all(isinstance(part, Mapping) and isinstance(part.get("text"), str) for part in content):
                raise TaskDescError(f"{where} has a message that is not all text.")
            content = "".join(part["text"] for part in content)
        role = role.strip().casefold()
        turns.append((_ROLES.get(role, role), "" if content is None else str(content)))
    return turns
