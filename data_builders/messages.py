"""Work with chat messages in Hugging Face's form, which may hold reasoning, tool calls and a `weight` of 0."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from data_builders import reasoning

Message = Mapping[str, Any]
Tool = Mapping[str, Any]  # a function's JSON schema

TOOL_CALL = "tool_call"  # the scoring of a reply that calls tools
_WRITTEN_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


def said(role: str, content: str, **more: Any) -> dict[str, Any]:
    """Make a message."""
    return {"role": role, "content": content, **more}


def as_messages(turns: Iterable[Sequence[str]], **more: Any) -> list[Message]:
    """Write (user, assistant) pairs as messages, each of which also gets these keys."""
    return [said(role, text, **more) for turn in turns for role, text in zip(("user", "assistant"), turn, strict=True)]


def paragraphs(*texts: str) -> str:
    """Join the texts that are not empty into one message's content."""
    return "\n\n".join(filter(None, texts))


def is_learnt(message: Message) -> bool:
    """Return whether a message is a reply to train on."""
    return message["role"] == "assistant" and message.get("weight") != 0


def masked(message: Message) -> Message:
    """Return the message as mere context."""
    return {**message, "weight": 0} if is_learnt(message) else message


def calls_of(message: Message) -> list[dict[str, Any]]:
    """Return the `name` and the `arguments` of each of a message's tool calls."""
    return [call["function"] for call in message.get("tool_calls", ())]


def is_call(reply: Message) -> bool:
    """Return whether a reply calls a tool, also in its content, as in Hermes's data."""
    written = _WRITTEN_CALL.search(reply["content"])
    with suppress(ValueError, RecursionError, AttributeError):
        if written and json.loads(written[1]).keys() >= {"name", "arguments"}:
            return True
    return "tool_calls" in reply


def reasoning_of(message: Message) -> str:
    """Return a reply's reasoning, whether that has a key of its own or opens the content."""
    return message.get("reasoning_content") or reasoning.split(message["content"])[0]


def answer_of(reply: Message) -> str:
    """Return what a reply is scored by: its tool calls as a JSON list, or else what follows its reasoning."""
    calls = calls_of(reply)
    return json.dumps(calls, ensure_ascii=False) if calls else reasoning.split(reply["content"])[1]


def text_of(message: Message) -> str:
    """Return what a message says, with any tool calls."""
    return message["content"] + (answer_of(message) if "tool_calls" in message else "")


def last_of(role: str, messages: Sequence[Message]) -> int:
    """Return the index of the last message that has this role."""
    return next(at for at in reversed(range(len(messages))) if messages[at]["role"] == role)


def with_query(messages: Sequence[Message], query: str) -> list[Message]:
    """Return the messages with another text in the user's last."""
    at = last_of("user", messages)
    return [*messages[:at], {**messages[at], "content": query}, *messages[at + 1 :]]


def with_arguments_as_text(messages: Sequence[Message]) -> list[Message]:
    """Write each call's arguments as a JSON string, as OpenAI's API and DeepSeek's templates want them."""

    def respelt(call: Mapping[str, Any]) -> dict[str, Any]:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        return {**call, "function": {**call["function"], "arguments": arguments}}

    return [
        {**each, "tool_calls": list(map(respelt, each["tool_calls"]))} if "tool_calls" in each else each
        for each in messages
    ]


def with_call_ids(messages: Sequence[Message]) -> list[Message]:
    """Give each call and its result an id of nine characters, which suits OpenAI's API and Mistral's templates."""
    found: list[Message] = []
    waiting: list[tuple[str | None, str]] = []  # the calls that have no result yet, each with its old id and its new
    count = 0
    for message in messages:
        if calls := message.get("tool_calls"):
            waiting = [(call.get("id"), f"call{count + number:05d}") for number, call in enumerate(calls)]
            count += len(calls)
            message = {**message, "tool_calls": [{**c, "id": id} for c, (_, id) in zip(calls, waiting, strict=True)]}
        elif message["role"] == "tool" and waiting:
            at = next((at for at, (old, _) in enumerate(waiting) if old == message.get("tool_call_id")), 0)
            message = {**message, "tool_call_id": waiting.pop(at)[1]}
        found.append(message)
    return found
