"""Render whole prompts: a system message and a user message, as Jinja templates over a row's columns."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TypeAlias

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError, first_line
from data_builders.pairs import Pair
from data_builders.user_files.columns import variable_for
from data_builders.user_files.records import as_json

PARTS = ("system", "user")
TAG = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)


def _written(value: object) -> object:
    return as_json(value) if isinstance(value, list | Mapping) else value


_SANDBOX = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined, finalize=_written)
_SANDBOX.globals.clear()  # so that every name is a column, `range` included


@dataclass(frozen=True)
class WholePrompt:
    """The templates of a system message and a user message.

    Either may be empty. Without `user`, the turns are those of a plain description.
    """

    system: str = ""
    user: str = ""

    def __str__(self) -> str:
        return f"{self.system}\n\n{self.user}".strip()

    @property
    def variables(self) -> list[str]:
        """The names of the columns that the prompt shows, in the order in which they first occur."""
        return list(dict.fromkeys([*variables_in(self.system), *variables_in(self.user)]))

    def messages_for(self, pair: Pair) -> tuple[str, str]:
        """Render the system message and the user message for one row."""
        return _rendered(self.system, pair), _rendered(self.user, pair)


Description: TypeAlias = str | WholePrompt


def described(episode: Episode, description: Description, pairs: Mapping[str, Pair]) -> Episode:
    """Return the episode with this description. `pairs` has its query and its examples, by their inputs."""
    if isinstance(description, str):
        return replace(episode, description=description)
    if episode.examples and description.user and not variables_in(description.user):
        raise TaskDescError(
            f"The user message {description.user[:60]!r} names no column, so all examples would look alike. Move the "
            "columns into it, or use --shots 0."
        )
    shown = [pairs[given] for given, _ in episode.examples] + [pairs[episode.query]]
    return replace(
        episode,
        description=_rendered(description.system, shown[-1]),
        description_role="system",
        user_messages=[_rendered(description.user, pair) for pair in shown]
        if description.user
        else episode.user_messages,
    )


def variables_of(descriptions: Iterable[Description]) -> tuple[str, ...]:
    """Return the variables of all the whole prompts among these descriptions."""
    prompts = (each for each in descriptions if isinstance(each, WholePrompt))
    return tuple(dict.fromkeys(name for prompt in prompts for name in prompt.variables))


@lru_cache(maxsize=4096)
def variables_in(template: str) -> list[str]:
    """Return the names that a template reads, or raise `jinja2.TemplateSyntaxError` if it is no template."""
    tree = _SANDBOX.parse(template)
    undeclared = meta.find_undeclared_variables(tree)
    return list(dict.fromkeys(node.name for node in tree.find_all(nodes.Name) if node.name in undeclared))


def seeming_column(text: str, columns: Iterable[str]) -> str | None:
    """Return a placeholder in literal text, such as {body} or {{ body }}, that names one of the columns, or None."""
    known = set(map(variable_for, columns))
    placeholders = re.finditer(r"\{\{?\s*(\w[\w -]{0,80})\}\}?", text)
    return next((found[0] for found in placeholders if variable_for(found[1]) in known), None)


@lru_cache(maxsize=4096)
def _compiled(template: str) -> jinja2.Template:
    return _SANDBOX.from_string(template)


def _rendered(template: str, pair: Pair) -> str:
    """Cells are values of the template, and so are never evaluated themselves."""
    try:
        return _compiled(template).render(pair.variables).strip()
    except Exception as error:  # an expression may raise anything
        raise TaskDescError(
            f"The template {template[:60]!r} fails on the row {pair.input[:60]!r}: {first_line(error)}"
        ) from error
