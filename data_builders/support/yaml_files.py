"""Read YAML as people write it: nothing is silently converted or lost, and nothing can exhaust memory."""

import itertools
import math
import re
from pathlib import Path
from typing import Any

import yaml

from data_builders.errors import TaskDescError
from data_builders.support.files import read_text

MAX_YAML_BYTES, MAX_YAML_VALUES = 1_000_000, 25_000


def read_yaml_text(path: Path, encoding: str | None = None) -> str:
    """Return the text of a user's YAML file, and refuse one that is too large."""
    if path.is_file() and path.stat().st_size > MAX_YAML_BYTES:
        raise TaskDescError(f"{path} is larger than {MAX_YAML_BYTES // 10**6} MB, the limit for a YAML file.")
    return read_text(path, encoding)


class _TooLarge(Exception):
    pass


class TextLoader(yaml.SafeLoader):
    """A YAML loader whose scalars all stay text, except for null. A repeated key is an error, not a silent loss."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    _values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._values += 1
        if self._values > MAX_YAML_VALUES:
            raise _TooLarge(f"it has more than {MAX_YAML_VALUES:,} keys and values, which is the limit")
        return super().compose_node(parent, index)

    def construct_document(self, node: yaml.Node) -> Any:
        if _expanded_size(node, {}) > 2 * MAX_YAML_BYTES:
            raise _TooLarge(f"its aliases expand beyond the limit of {2 * MAX_YAML_BYTES:,} characters")
        return super().construct_document(node)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (LookupError, ValueError, TypeError, AttributeError) as error:  # as `!!bool x` gives
            problem = f"its value is no {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' occurs twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _expanded_size(node: yaml.Node, known: dict[int, float]) -> float:
    """Estimate a node's size in characters, with each alias counted as a copy."""
    if id(node) not in known:
        known[id(node)] = math.inf  # for a node that holds itself
        if isinstance(node, yaml.ScalarNode):
            known[id(node)] = len(node.value) + 1
        else:
            children = itertools.chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            known[id(node)] = 1 + sum(_expanded_size(child, known) for child in children)
    return known[id(node)]


class SettingsLoader(TextLoader):
    """A loader that also reads YAML 1.2's numbers and booleans: `1e-4` is a number, and `no` stays a word."""


for _tag, _pattern in {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
}.items():
    SettingsLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def parse_yaml(text: str, source: object, loader: type[TextLoader] = SettingsLoader) -> Any:
    """Parse YAML text, and refuse it if it is invalid or too large. `source` names it in a message."""
    try:
        return yaml.load(text, loader)
    except _TooLarge as error:
        raise TaskDescError(f"{source} is too large: {error}.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = " ".join(part for part in (error.context, error.problem) if part)
        raise TaskDescError(f"{source}{line} is not valid YAML: {cause}.") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise TaskDescError(f"{source} is not valid YAML: {error}") from error
