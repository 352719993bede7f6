"""Read messages and tools in Hugging Face's form, however a file spells them: OpenAI's way, ShareGPT's or others'."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from data_builders.messages import Message, Tool, masked, said, text_of
from data_builders.user_files.cells import as_json, as_value
from data_builders.user_files.left_out import Unusable

MEDIA = "have an image, a sound or a video"

_SPELLINGS = {
    "system": ("developer",),
    "user": ("human", "prompter"),
    "assistant": ("gpt", "chatgpt", "bing", "bard", "model", "bot", "ai"),
    "tool": ("function", "observation", "ipython", "function_response", "tool_response", "tool_result"),
    "call": ("function_call", "tool_call"),
}
_ROLES = {name: role for role, others in _SPELLINGS.items() for name in (role, *others)}
_ROLE_KEYS, _CONTENT_KEYS = ("role", "from", "speaker"), ("content", "value", "text", "parts")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
# A reply is not trained on if one of the first is false or 0, or one of the second is true or 1.
_TRAINS = ("weight", "loss_weight", "train", "training", "trainable", "loss", "loss_mask", "step_loss_mask")
_MASKS = ("masked", "mask")
_MEDIA_KEYS = re.compile("(?<![a-z])(image|audio|video|file|document|inline_?data)", re.IGNORECASE)
_SPEAKER = re.compile(r"(?:\A|\n\n)(Human|Assistant): ?")  # in Anthropic's preference data


def is_chat(cell: object) -> bool:
    """Return whether a cell holds a message, or a list of them."""
    if isinstance(cell, str):
        cell = as_value(cell) if cell.startswith("[{") else None
    if isinstance(cell, Mapping):  # an answer may be an object with a `role` of its own
        return _role_of(cell) in _ROLES and _says_something(cell)
    if not isinstance(cell, list):
        return False
    return all(isinstance(each, Mapping) and _role_of(each) for each in cell) and any(map(_says_something, cell))


def has_reply(cell: object) -> bool:
    """Return whether an output is messages, and no JSON answer that happens to have a `role` and a `text`."""
    if not is_chat(cell):
        return False
    value = as_value(cell)
    return any(
        _ROLES.get(_role_of(each)) in ("assistant", "call")
        for each in ([value] if isinstance(value, Mapping) else value)
    )


def read(cell: object) -> list[Message]:
    """Return the messages in a cell. Their text stays exactly as it is."""
    if not is_chat(cell):
        raise Unusable("have something else than messages where a conversation is expected" if cell else "are empty")
    value = as_value(cell) if isinstance(cell, str) else cell
    messages: list[Message] = []
    for given in [value] if isinstance(value, Mapping) else value:  # type: ignore[union-attr]
        for message in _messages_in(given):
            # Some files give each call a message of its own, where templates expect one reply with all of them.
            if _ROLES[_role_of(given)] == "call" and messages and messages[-1]["role"] == "assistant":
                before = dict(messages.pop())
                if not text_of(before).strip():  # it was masked only for being empty
                    del before["weight"]
                calls = [*before.get("tool_calls", ()), *message["tool_calls"]]
                message = {**message, **before, "tool_calls": calls}
            # Hermes's data has calls and results written out, and a template would put the tags around these again.
            if message["role"] == "tool" and message["content"].lstrip().startswith("<tool_response>"):
                asked = next((each for each in reversed(messages) if each["role"] == "assistant"), {})
                message = message if "tool_calls" in asked else said("user", message["content"])
            messages.append(message)
    return messages


def read_dialogue(text: object) -> list[Message]:
    """Return the messages of a text in which `Human:` and `Assistant:` take turns, or none if it is no such text."""
    before, *rest = _SPEAKER.split(text) if isinstance(text, str) else ["?"]
    turns = zip(rest[::2], rest[1::2], strict=True)
    return [] if before.strip() else [said(_ROLES[name.lower()], words.strip()) for name, words in turns]


def read_tools(cell: object) -> list[Tool] | None:
    """Return the schemas in a cell, or None if it holds something else."""
    value = as_value(cell) or []
    tools = [_tool(as_value(each)) for each in (value if isinstance(value, list) else [value])]
    return None if None in tools else list(filter(None, tools))


def read_calls(cell: object) -> list[dict[str, Any]]:
    """Return the tool calls in a cell, each with its arguments as a mapping."""
    value = as_value(cell)
    return [_call(as_value(each)) for each in (value if isinstance(value, list) else [value])]


def is_false(cell: object) -> bool:
    """Return whether a cell says no."""
    return str(cell).strip().lower() in ("false", "0", "0.0")


def _says_something(given: Mapping[str, Any]) -> bool:
    return any(key in given for key in (*_CONTENT_KEYS, "tool_calls", "function_call"))


def _role_of(given: Mapping[str, Any]) -> str:
    return str(_first(given, _ROLE_KEYS) or "").strip().casefold()


def _first(given: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    return next((given[key] for key in keys if given.get(key) is not None), None)


def _messages_in(given: Mapping[str, Any]) -> Iterator[Message]:
    """Yield one message. In Anthropic's form, a tool's results are parts of the user's next, and so come first."""
    if not (role := _ROLES.get(_role_of(given))):
        raise Unusable(f"have a message from '{_role_of(given)[:40]}', which is no role that we know")
    content = _first(given, _CONTENT_KEYS)
    calls = _first(given, ("tool_calls", "function_call")) or []
    if role == "call":
        role, content, calls = "assistant", "", calls or content or [None]
    texts, thoughts, calls = [], [_first(given, _REASONING_KEYS)], read_calls(calls)
    for part in _parts(content, is_result=role == "tool"):
        if part.get("type") == "tool_result":
            result = "".join(each["text"] for each in _parts(part.get("content"), is_result=True) if "text" in each)
            yield said("tool", result, **({"tool_call_id": part["tool_use_id"]} if "tool_use_id" in part else {}))
        elif part.get("type") == "tool_use":
            calls += read_calls(part)
        elif part.get("type") in ("thinking", "reasoning"):
            thoughts.append(_first(part, (*_REASONING_KEYS, "text")))
        else:
            texts.append(part["text"])
    if role == "user" and isinstance(content, list) and content and not texts:
        return
    message = said(role, "".join(texts).encode(errors="replace").decode())
    message |= {key: str(given[key]) for key in ("name", "tool_call_id") if given.get(key)}
    if role != "assistant":
        yield message
        return
    thought = "".join(each for each in thoughts if isinstance(each, str))
    message |= {key: value for key, value in (("reasoning_content", thought), ("tool_calls", calls)) if value}
    is_masked = any(is_false(given.get(key)) for key in _TRAINS)
    is_masked = is_masked or any(given.get(key) is not None and not is_false(given[key]) for key in _MASKS)
    yield masked(message) if is_masked or not (calls or message["content"].strip()) else message


def _parts(content: object, is_result: bool) -> list[Mapping[str, Any]]:
    """Return a message's content as parts. Any value that is no list of parts is the message's text, as JSON."""
    if not isinstance(content, list | Mapping):
        return (
            [{"text": as_json(content) if isinstance(content, bool) else str(content)}] if content is not None else []
        )
    parts: list[Mapping[str, Any]] = []
    for part in content if isinstance(content, list) else [content]:
        given = {key: part[key] for key in part if part[key] is not None} if isinstance(part, Mapping) else {}
        kind, text = str(given.get("type", "")), _first(given, ("text", "content", "value"))
        if kind in ("tool_use", "tool_result", "thinking", "reasoning"):
            parts.append(given)
        elif isinstance(text, str) and (kind.endswith("text") or given.keys() == {"text"}):
            parts.append({"text": text})
        elif isinstance(part, str) and not is_result and len(content) == 1:
            parts.append({"text": part})
        elif _MEDIA_KEYS.search(kind) or (len(given) == 1 and _MEDIA_KEYS.match(*given) and not is_result):
            raise Unusable(MEDIA)
        else:
            return [{"text": as_json(content)}]
    return parts


def _call(given: object) -> dict[str, Any]:
    call = given if isinstance(given, Mapping) else {}
    function = call.get("function") or call
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise Unusable("have a tool call with no name")
    arguments = as_value(_first(function, ("arguments", "parameters", "input", "args")) or {})
    if not isinstance(arguments, Mapping):
        raise Unusable("have a tool call whose arguments are no JSON object")
    id = {"id": str(call["id"])} if call.get("id") else {}
    return {**id, "type": "function", "function": {"name": function["name"], "arguments": arguments}}


def _tool(given: object) -> Tool | None:
    schema = as_value(given.get("function") or given) if isinstance(given, Mapping) else None
    if not isinstance(schema, Mapping) or "name" not in schema:
        return None
    names = {"input_schema": "parameters"}
    function = {names.get(key, key): value for key, value in schema.items() if key != "type"}
    if "parameters" in function:
        function["parameters"] = as_value(function["parameters"])
    return {"type": "function", "function": function}
