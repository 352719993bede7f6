"""Read records that hold a conversation, as in fine-tuning files, TRL's datasets and openai/evals."""

from collections.abc import Mapping
from typing import Any

from data_builders.errors import TaskDescError

QUESTIONS = ("messages", "conversations", "conversation", "prompt")
ANSWERS = ("ideal", "completion")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


def pair_of(messages: list[Mapping[str, Any]], answer: Any, where: str) -> tuple[str, Any, dict[str, str]]:
    """Return the last user message, its answer and what came before. `answer` defaults to the last message."""
    turns = _turns(messages, where)
    last_reply = turns.pop()[1] if turns[-1][0] == "assistant" else None
    if is_chat(answer):
        answer = _turns(answer, where)[-1][1]
    elif answer is None:
        answer = last_reply
    if answer is None:
        raise TaskDescError(
            f"{where} has no answer: neither a last message from the assistant, nor 'output' or 'ideal'."
        )
    if not turns or (turns[-1][0] != "user" and len(turns) > 1):
        raise TaskDescError(f"{where} has no message from the user right before its answer.")
    *before, (_, question) = turns
    system = "\n".join(text for role, text in before if role == "system")
    earlier = "\n".join(text for role, text in before if role != "system")
    return question, answer, {"system": system, "earlier messages": earlier}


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
        turns.append((_ROLES.get(role, role), "" if content is None else str(content)))
    return turns
