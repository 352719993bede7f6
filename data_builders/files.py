"""Reading YAML as people write it, and writing files whole or not at all."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from data_builders.errors import TaskDescError

Folder = str | os.PathLike[str]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to write to, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def contents(folder: Path, ignored: Collection[str] = ()) -> list[str]:
    """The names in a folder, without hidden ones and those with an `ignored` suffix."""
    return sorted(path.name for path in folder.glob("[!.]*") if path.suffix not in ignored)


def check_empty(folder: Path, ignored: Collection[str] = ()) -> None:
    """Refuse an output folder with anything in it that could be overwritten."""
    if folder.exists() and not folder.is_dir():
        raise TaskDescError(f"{folder} is a file. Choose a folder as output_dir.")
    if others := ", ".join(contents(folder, ignored)[:3]):
        raise TaskDescError(f"{folder} already holds something else ({others}). Choose another output_dir.")


def cannot_be_hub_id(name: str) -> bool:
    return name.startswith((".", "/", "~")) or name.count("/") > 1


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def read_text(path: Path) -> str:
    """UTF-8, UTF-16 or Windows-1252, with or without a byte order mark."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TaskDescError(f"Cannot read {path}: {error.strerror}.") from error
    head = data[:200]
    if head[:2] in (b"\xff\xfe", b"\xfe\xff"):
        encodings = ["utf-32" if head[2:4] == b"\0\0" else "utf-16"]
    elif head.count(0) > len(head) / 8:
        encodings = ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    raise TaskDescError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")


def tidy(text: str) -> str:
    """Without the differences that nobody sees: line endings, no-break spaces, stray marks and composed accents."""
    text = re.sub(r"\r\n?", "\n", text.encode(errors="replace").decode())
    return unicodedata.normalize("NFC", re.sub("[\0\ufeff\u200b]", "", text).replace("\xa0", " ")).strip()


class TextLoader(yaml.SafeLoader):
    """YAML whose scalars all stay text, except for null. A repeated key is an error, not a silent loss."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' occurs twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class SettingsLoader(TextLoader):
    """Adds YAML 1.2's numbers and booleans: `1e-4` is a number, and `no` stays a word."""


for _tag, _pattern in {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
}.items():
    SettingsLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def parse_yaml(text: str, source: object, loader: type[TextLoader] = SettingsLoader) -> Any:
    try:
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = " ".join(part for part in (error.context, error.problem) if part)
        raise TaskDescError(f"{source}{line} is not valid YAML: {cause}.") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise TaskDescError(f"{source} is not valid YAML: {error}") from error
