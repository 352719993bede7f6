"""A dataset's card. Its front matter is also what tells `load_dataset` of the configs and their files."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

FIELDS = {
    "id": "Names the episode. The same id is the same query in every config.",
    "task": "The task's label.",
    "condition": "How much the description says. It is the config's name.",
    "description": "The task description. Empty for none.",
    "examples": "A list of `{input, output}`. For fewer, drop from the front.",
    "query": "The input to answer.",
    "answers": "The accepted answers, as alternatives.",
    "scoring": "`exact`, `normalised`, `word_set` or `contains`.",
    "choices": "The closed set of answers. Empty where there is none.",
    "p": "The prime modulus.",
    "a": "The coefficient of x.",
    "b": "The coefficient of y.",
    "op": "`+`, `-` or `/`.",
    "window": "`[a_low, a_high, b_low, b_high]`: what the description says of a and b.",
    "info_nats": "The level's information, ln((p−1)² / (Ra·Rb)) for windows of widths Ra and Rb.",
    "leaked": "A test task that computes the same function as a training task.",
    "repeated_query": "The query is also among the examples.",
    "category": "How the query recombines the examples.",
    "target": "The slot asked for: `predicate`, `agent`, `theme` or `recipient`.",
}


@dataclass(frozen=True)
class Card:
    builder: str
    settings: dict[str, Any]  # the options of `taskdesc build` that decide the rows
    title: str
    method: str
    baselines: str
    licence: str  # the Hub's identifier
    credit: str


def render(card: Card, configs: Mapping[str, Mapping[str, Any]], sample: Mapping[str, Any]) -> str:
    first = next(iter(configs))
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
                "description": f"Content hash {config['hash']}",
                "data_files": [{"split": split, "path": files} for split, files in config["files"].items()],
            }
            for name, config in configs.items()
        ],
    }
    sizes = [[name, *(f"{rows:,}" for rows in config["rows"].values())] for name, config in configs.items()]
    options = [word for key, value in card.settings.items() for word in (f"--{key}", *_words(value))]
    sections = [
        f"---\n{yaml.safe_dump(header, sort_keys=False)}---",
        f"# {escaped(card.title)}",
        "Episodes for asking whether a task description helps or hurts in-context learning. Each row is one prompt: "
        "a description, some examples, a query and its accepted answers.",
        fenced("python", f'from datasets import load_dataset\n\nload_dataset("REPO_OR_FOLDER", "{first}")'),
        "## Configs",
        markdown_table(["Config", *configs[first]["rows"]], sizes),
        "## Fields",
        "\n".join(f"- `{key}`: {FIELDS[key]}" for key in sample),
        "## A sample row",
        fenced("json", _one_field_a_line(sample)),
        "## How it was built",
        card.method,
        fenced("sh", shlex.join(["taskdesc", "build", card.builder, *options, "--output_dir", "DIR"])),
        "## Baselines",
        card.baselines,
        "## Licence and credit",
        card.credit,
    ]
    return "\n\n".join(sections) + "\n"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(escaped(str(cell)) for cell in line) + " |" for line in lines)


def escaped(text: str) -> str:
    """As one line that Markdown shows as it is."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))


def fenced(language: str, code: str) -> str:
    fence = "`" * (1 + max(map(len, ["``", *re.findall("`+", code)])))
    return f"{fence}{language}\n{code}\n{fence}"


def _one_field_a_line(row: Mapping[str, Any]) -> str:
    return "{\n" + ",\n".join(f'  "{key}": {json.dumps(row[key], ensure_ascii=False)}' for key in row) + "\n}"


def _words(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [str(item).lower() if isinstance(item, bool) else str(item) for item in values]
