"""Read and write the JSON files of an output folder. Each object carries the format's version."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NoReturn

from data_builders.errors import TaskDescError
from data_builders.support.files import write_text

FORMAT_VERSION = 3

Record = dict[str, Any]  # a stored JSON object

# What prepares the images or sounds of a model that takes more than text.
PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")
# The names under which transformers and peft save a model and its tokenizer.
MODEL_FILES = (
    *("config.json", "generation_config.json", "adapter_config.json", "training_args.bin"),
    *("model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json", "adapter_model.safetensors"),
    *("pytorch_model.bin", "pytorch_model-*-of-*.bin", "pytorch_model.bin.index.json", "adapter_model.bin"),
    *("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.json", "merges.txt", "chat_template.jinja", "additional_chat_templates/*.jinja"),
    *("modeling_*.py", "configuration_*.py", "tokenization_*.py", *PROCESSOR_FILES),
)
REPORT_FILES = (
    *("report.html", "comparisons.jsonl", "summary.md", "changed_queries.csv"),
    *("figures/*.png", "figures/*.pdf", "figures/*.csv", "figures/*.txt", "tables/*.csv", "tables/*.tex"),
)


class MissingKey(TaskDescError, KeyError):
    """A stored file lacks a key that every release has written."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


class Stored(Record):
    """A stored JSON object, which names its file when it is asked for a key that it lacks."""

    def __init__(self, content: Mapping[str, Any], source: object) -> None:
        super().__init__(content)
        self._source = source

    def __missing__(self, key: str) -> NoReturn:
        raise MissingKey(f"{self._source} is damaged: it lacks '{key}'.")


def files_matching(folder: Path, patterns: Iterable[str]) -> list[str]:
    """Return the sorted names of the files that match any of the patterns, relative to the folder."""
    found = {path for pattern in patterns for path in folder.glob(pattern) if path.is_file()}
    return sorted(path.relative_to(folder).as_posix() for path in found)


def as_json(content: Mapping[str, Any]) -> str:
    """Return the text of a JSON object with the format's version."""
    return json.dumps({**content, "format_version": FORMAT_VERSION}, indent=2) + "\n"


def as_json_lines(rows: Iterable[Mapping[str, Any]]) -> str:
    """Return rows as JSON Lines, each with the format's version. A row from another file keeps its own."""
    versioned = ({**row, "format_version": row.get("format_version", FORMAT_VERSION)} for row in rows)
    return "".join(json.dumps(row, allow_nan=False) + "\n" for row in versioned)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write a JSON object, whole or not at all."""
    write_text(path, as_json(content))


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows as JSON Lines, whole or not at all."""
    write_text(path, as_json_lines(rows))


def read_json(path: Path) -> Record:
    """Read what `write_json` wrote. A damaged file, or a later release's, is an error."""
    return _parse(_stored_text(path), path)


def read_rows(path: Path) -> list[Record]:
    """Read what `write_rows` wrote."""
    lines = enumerate(_stored_text(path).split("\n"), 1)
    return [_parse(line, f"{path}, line {number}") for number, line in lines if line.strip()]


def not_ours(source: object) -> TaskDescError:
    """Return the error for a file that does not hold what its name promises."""
    return TaskDescError(f"{source} is damaged, or was not written by hf-taskdesc.")


def _stored_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise TaskDescError(f"Cannot read {path}: {error.strerror}.") from error


def _parse(text: str, source: object) -> Record:
    try:
        content = json.loads(text)
        version = int(content["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise not_ours(source) from error
    if version > FORMAT_VERSION:
        raise TaskDescError(f"{source} has format_version {version}. Upgrade hf-taskdesc to read it.")
    return Stored(content, source)
