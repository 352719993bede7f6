"""Write a dataset's card, whose front matter also tells `load_dataset` of the configs and their files."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from data_builders.support.files import cannot_be_hub_id
from data_builders.support.plugins import is_plugin_name
from data_builders.support.terminal import printable

PAPER = '"Insufficient Task Description Can Impair In-Context Learning: A Study from Information Perspective"'
FIELDS = {
    "id": "Names the episode. The same id is the same query in every config.",
    "task": "The task's label.",
    "condition": "How much the description says. It is the config's name.",
    "description": "The task description. Empty for none.",
    "examples": "A list of `{input, output}`. For fewer, drop from the front.",
    "query": "The input to answer.",
    "answers": "The accepted answers, as alternatives.",
    "scoring": "A built-in scorer, such as `exact` or `normalised`, or the name of another.",
    "choices": "The closed set of answers. Empty where there is none.",
    "description_role": "`system` where the description is the system message.",
    "user_messages": "If not empty, the user's message for each example, and last that for the query.",
    "earlier_turns": "A list of `{input, output}`: the conversation that comes right before the query.",
    "fixed_turns": "A list of `{input, output}`: the prompt's own turns, which come before the examples.",
    "conversation_json": "If not empty, the `messages` that follow the examples, and the `tools`, as JSON.",
    "messages": "A list of `{role, content}`: the description, the examples, the query and its first accepted answer.",
    "tools": "The schemas of the functions that the model may call, as JSON.",
    "info_nats": "The information in a description of this level.",
}


@dataclass(frozen=True)
class Card:
    """What a builder has to say of its dataset."""

    title: str
    method: str
    licence: str  # the Hub's identifier
    credit: str
    fields: Mapping[str, str] = field(default_factory=dict)  # what each column of metadata means
    baselines: str = ""  # by default, what the commonest answer scores
    configs: Sequence[str] = ()  # the levels, with the dataset's default first. By default in the family's order.
    builder: str = ""
    settings: Mapping[str, object] = field(default_factory=dict)  # the options of `taskdesc build` that decide the rows


@dataclass(frozen=True)
class Written:
    """The files that were written for one config, with their numbers of rows and a hash of their content."""

    rows: dict[str, int]  # by split
    files: dict[str, list[str]]
    content_hash: str


def render(card: Card, configs: Mapping[str, Written], sample: Mapping[str, object], usage: str) -> str:
    """Return the text of the dataset's README.md. `sample` is a row to show, and `usage` a section on other tools."""
    first, meanings = next(iter(configs)), {**FIELDS, **card.fields}
    header = {
        "pretty_name": card.title,
        "license": card.licence,
        "task_categories": ["text-generation"],
        "tags": ["hf-taskdesc", "in-context-learning"],
        "configs": [
            {
                "config_name": name,
                "default": name == ("default" if "default" in configs else first),  # `datasets` reserves that name
                # `datasets` caches a local folder by its name and this front matter, and not by its rows.
                "description": f"Content hash {config.content_hash}",
                "data_files": [{"split": split, "path": files} for split, files in config.files.items()],
            }
            for name, config in configs.items()
        ],
    }
    sizes = [[name, *(f"{rows:,}" for rows in config.rows.values())] for name, config in configs.items()]
    shown = {key: _for_a_card(key, value) for key, value in card.settings.items()}
    if "task_options" in shown and not is_plugin_name(shown["task_family"]):  # a built-in's hold no text of a user's
        shown["task_options"] = json.dumps(card.settings["task_options"])
    options = [word for key, value in shown.items() for word in (f"--{key}", *_words(value))]
    row = "one prompt: a description, some examples, a query and its accepted answers"
    if "query" not in sample:
        row = "one conversation: a description, some examples, a query and its answer"
    sections = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {escaped(card.title)}",
        f"Episodes for asking whether a task description helps or hurts in-context learning. Each row is {row}.",
        fenced("python", f'from datasets import load_dataset\n\nload_dataset("REPO_OR_FOLDER", "{first}")'),
        "## Configs",
        markdown_table(["Config", *configs[first].rows], sizes),
        "## Fields",
        "\n".join(f"- {_code(key)}: {meanings.get(key, 'Metadata of the family.')}" for key in sample),
        "## A sample row",
        fenced("json", _one_field_a_line(sample)),
        usage,
        "## How it was built",
        card.method,
        fenced("sh", shlex.join(["taskdesc", "build", card.builder, *options, "--output_dir", "DIR"])),
        "## Baselines",
        card.baselines,
        "## Licence and credit",
        card.credit,
    ]
    return printable("\n\n".join(sections)) + "\n"


def _for_a_card(key: str, value: object) -> object:
    """Return a setting without any local path, or a user's options."""
    return "OPTIONS" if key.endswith("_options") else without_folder(value) if isinstance(value, str) else value


def without_folder(name: str) -> str:
    """Return the last part of a local path, or of a plug-in's. A Hub id, or any other text, stays whole."""
    with suppress(OSError, ValueError):  # it is no path at all
        if cannot_be_hub_id(name) or ".py:" in name or Path(name).exists():
            return Path(name).name or Path(name).resolve().name
    return name


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table that shows every cell as it is."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(escaped(str(cell)) for cell in line) + " |" for line in lines)


def escaped(text: str) -> str:
    """Return the text as one line that Markdown shows as it is."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def fenced(language: str, code: str) -> str:
    """Return a Markdown code block, whose fence is longer than any in the code."""
    fence = "`" * (1 + max(map(len, ["``", *re.findall("`+", code)])))
    return f"{fence}{language}\n{code}\n{fence}"


def _code(name: str) -> str:
    return f"`{name}`" if name.isidentifier() else escaped(name)


def _one_field_a_line(row: Mapping[str, object]) -> str:
    lines = [f"  {json.dumps(key)}: {json.dumps(value, ensure_ascii=False, default=str)}" for key, value in row.items()]
    return "{\n" + ",\n".join(lines) + "\n}"


def _words(value: object) -> list[str]:
    """Return a setting's value as the words that are typed on the command line."""
    values = value if isinstance(value, list) else [value]
    return [json.dumps(item) if isinstance(item, bool | dict) else str(item) for item in values]
