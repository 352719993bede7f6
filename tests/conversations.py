"""Conversations for tests, and what a dry run makes of them."""

import json
import re

from data_builders.messages import said as said
from data_builders.user_files.columns import Columns
from data_builders.user_files.rows import read_row

WORDS = ["apple", "bird", "cloud", "dune", "echo", "fern", "gate", "hill", "iris", "jade"]
_PARAMETERS = {
    "place": {"type": "string", "description": "Where."},
    "days": {"type": "integer", "description": "When."},
}
_TIDE = {"name": "tide", "description": "Gives the height of the tide."}
_TIDE |= {"parameters": {"type": "object", "properties": _PARAMETERS, "required": ["place"]}}
TOOLS = [{"type": "function", "function": _TIDE}]


def chat(*texts):
    """Messages in which the user and the assistant take turns."""
    return [said(("user", "assistant")[n % 2], text) for n, text in enumerate(texts)]


def call(place, **more):
    function = {"name": "tide", "arguments": {"place": place, "days": 2}}
    return said("assistant", "", tool_calls=[{**more, "type": "function", "function": function}])


def result(text, id=None):
    return said("tool", text, **({"name": "tide", "tool_call_id": id} if id else {}))


def tool_use(place):
    return [said("user", f"Tide at {place}?"), call(place), result("HEIGHT=4"), said("assistant", "Four metres.")]


def row_of(record):
    return read_row(record, "row 1", Columns("input", "output"), "")


def episode_of(messages, tools=()):
    row = row_of({"messages": messages, "tools": list(tools)})
    return row.episode([], "normalised", description=row.instruction)


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def in_loss(printed):
    """The stretches of a dry run's example that are trained on."""
    return re.findall("⟦(.*?)⟧", printed.replace("⟦ and ⟧", ""), re.DOTALL)
