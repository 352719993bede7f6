"""Spell a conversation in another way, for a chat template that refuses or misreads the usual one."""

from collections.abc import Callable, Sequence

from data_builders import reasoning
from data_builders.messages import Message, is_learnt, paragraphs, said, with_arguments_as_text, with_call_ids

Respell = Callable[[Sequence[Message]], list[Message]]

_ASKED, _ANSWERED = said("user", "@question@"), said("assistant", "@answer@")
_CALL = {"type": "function", "function": {"name": "@name@", "arguments": {"key": "@value@"}}}
TOOL_USE = [_ASKED, said("assistant", "", tool_calls=[_CALL]), said("tool", "@result@", name="@name@"), _ANSWERED]
_OTHER_CALL = {"type": "function", "function": {"name": "@name@", "arguments": {"key": "@other@"}}}
TWO_CALLS = [_ASKED, said("assistant", "", tool_calls=[_CALL, _OTHER_CALL])]


def needed_by(shows: Callable[[Sequence[Message]], bool], source: str) -> list[tuple[Respell, str]]:
    """Return the respellings without which a template does not show a trial, each with what to tell the user."""
    trials: list[tuple[Sequence[Message], Respell, str]] = [
        (
            [said("system", "@system@"), _ASKED, _ANSWERED],
            _system_in_user_message,
            "The chat template has no place for a system message, so that opens the next user message.",
        ),
        (
            [_ASKED, said("user", "@more@"), _ANSWERED],
            _neighbours_joined,
            "The chat template needs turns that alternate, so messages of one role in a row are joined.",
        ),
        ([said("assistant", "@greeting@"), _ASKED, _ANSWERED], _user_first, ""),
        (TOOL_USE, with_arguments_as_text, ""),
        (TOOL_USE, with_call_ids, ""),
    ]
    needed = [(respell, remark) for trial, respell, remark in trials if not shows(trial) and shows(respell(trial))]
    if "</think>" not in source and shows([_ASKED, {**_ANSWERED, "reasoning_content": "@thought@"}]):
        needed.append((_reasoning_apart, ""))  # it has a form of its own, and would take `<think>` for the answer
    return needed


def _system_in_user_message(messages: Sequence[Message]) -> list[Message]:
    found: list[Message] = []
    for message in messages:
        if found and found[-1]["role"] == "system" and message["role"] in ("system", "user"):
            message = {**message, "content": paragraphs(found.pop()["content"], message["content"])}
        found.append(message)
    return [{**each, "role": "user"} if each["role"] == "system" else each for each in found]


def _neighbours_joined(messages: Sequence[Message]) -> list[Message]:
    found: list[Message] = []
    for message in messages:
        if found and _kind(found[-1]) == _kind(message) and message["role"] != "tool" and "tool_calls" not in message:
            message = {**message, "content": paragraphs(found.pop()["content"], message["content"])}
        found.append(message)
    return found


def _kind(message: Message) -> tuple[object, ...]:
    return message["role"], is_learnt(message), "tool_calls" in message


def _user_first(messages: Sequence[Message]) -> list[Message]:
    at = next(at for at, message in enumerate(messages) if message["role"] != "system")
    return [*messages[:at], *[said("user", "")] * (messages[at]["role"] == "assistant"), *messages[at:]]


def _reasoning_apart(messages: Sequence[Message]) -> list[Message]:
    found: list[Message] = []
    for message in messages:
        thought, answer = reasoning.split(message["content"])
        is_inline = message["role"] == "assistant" and answer != message["content"]
        found.append({"reasoning_content": thought or None, **message, "content": answer} if is_inline else message)
    return found
