"""Records that hold a conversation, as in fine-tuning files, TRL's datasets and openai/evals."""

from collections.abc import Mapping
from typing import Any

from data_builders.errors import TaskDescError

_QUESTIONS = ("messages", "conversations", "conversation", "prompt")
_ANSWERS = ("ideal", "completion")
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}


def pair_of(record: Mapping[str, Any], input: str, output: str, where: str) -> tuple[Any, Any, dict[str, str]] | None:
    """The last user message, its answer, and what came before them. None if the record is no conversation."""
    if input in record and not _is_chat(record[input]):
        return (record[input], record["ideal"], {}) if "ideal" in record and output not in record else None
    key = next((key for key in (input, *_QUESTIONS) if _is_chat(record.get(key))), None)
    if key is None:
        return None
    turns = _turns(record[key], where)
    last_reply = turns.pop()[1] if turns[-1][0] == "assistant" else None
    answer: Any = next((record[name] for name in (output, *_ANSWERS) if name in record), last_reply)
    if _is_chat(answer):
        answer = _turns(answer, where)[-1][1]
    if answer is None:
        raise TaskDescError(
            f"{where} has no answer: neither a last message from the assistant, nor '{output}' or 'ideal'."
        )
    if not turns or (turns[-1][0] != "user" and len(turns) > 1):
        raise TaskDescError(f"{where} has no message from the user right before its answer.")
    *before, (_, question) = turns
    system = "\n".join(text for role, text in before if role == "system")
    earlier = "\n".join(text for role, text in before if role != "system")
    return question, answer, {"system": system, "earlier messages": earlier}


def _is_chat(cell: Any) -> bool:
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
