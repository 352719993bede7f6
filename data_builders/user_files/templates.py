"""Render whole prompts, whose messages are Jinja templates over a row's columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias

import jinja2
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError, first_line
from data_builders.user_files.cells import as_json
from data_builders.user_files.columns import variable_for
from data_builders.user_files.pairs import Pair
from data_builders.user_files.sameness import gist

PARTS = ("system", "user")
FIXED = re.compile(r"\{% *fixed *%\}.*?\{% *endfixed *%\}", re.DOTALL)  # text that no edit may touch
_FIXED_MARK = re.compile(r"^\{% *(?:end)?fixed *%\}\n|\{% *(?:end)?fixed *%\}", re.MULTILINE)  # with its own line
# Fixed text counts as one tag, so whatever keeps a template's tags keeps it too.
TAG = re.compile(FIXED.pattern + r"|\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)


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
        return "\n\n".join(template for _, template in self.messages)

    @property
    def messages(self) -> list[tuple[str, str]]:
        """The role and the template of each message that is not empty."""
        return [(role, template) for role, template in (("system", self.system), ("user", self.user)) if template]

    @property
    def variables(self) -> list[str]:
        """The names of the columns that the prompt shows, in the order in which they first occur."""
        return list(dict.fromkeys(name for _, template in self.messages for name in variables_in(template)))

    def messages_for(self, pair: Pair) -> list[str]:
        """Render each message for one row."""
        return [_rendered(template, pair) for _, template in self.messages]


@dataclass(frozen=True)
class MessagesPrompt(WholePrompt):
    """A prompt that was written as a list of messages. It gets no more examples unless they are asked for."""

    turns: tuple[tuple[str, str], ...] = ()  # the user's and the assistant's templates, between `system` and `user`

    @classmethod
    def of(cls, messages: Sequence[tuple[str, str]]) -> "MessagesPrompt":
        """Make a prompt of (role, template) pairs, which go as `messages` gives them."""
        *turns, last = (template for role, template in messages if role != "system")
        return cls(dict(messages).get("system", ""), last, tuple(zip(turns[::2], turns[1::2], strict=True)))

    @property
    def messages(self) -> list[tuple[str, str]]:
        *system, last = super().messages
        between = (message for turn in self.turns for message in zip(("user", "assistant"), turn, strict=True))
        return [*system, *between, last]

    def gives_away(self, pair: Pair) -> bool:
        """Say whether one of the fixed turns asks this very row."""
        asked = {gist(pair.input), gist(_rendered(self.user, pair))}
        return any(gist(_rendered(said, pair)) in asked for said, _ in self.turns if not variables_in(said))


Description: TypeAlias = str | WholePrompt
Stored: TypeAlias = str | dict[str, Any]


def as_stored(description: Description) -> Stored:
    """Return a description in the form that a record holds, which is also how a user writes it."""
    if isinstance(description, MessagesPrompt):
        return {"messages": [{"role": role, "content": template} for role, template in description.messages]}
    return description if isinstance(description, str) else asdict(description)


def has_messages(descriptions: Iterable[Description]) -> bool:
    """Say whether any of the descriptions is a list of messages."""
    return any(isinstance(each, MessagesPrompt) for each in descriptions)


def literal_text(description: Description) -> str:
    """Return the words that a description always sends, without any template's tags."""
    return description if isinstance(description, str) else TAG.sub("", _unmarked(str(description))).strip()


def takes_examples(descriptions: Iterable[Description], pairs: Iterable[Pair]) -> bool:
    """Return whether examples are added by default. A list of messages, or a conversation, is sent as it stands."""
    return not has_messages(descriptions) and all(pair.is_one_exchange for pair in pairs)


def described(episode: Episode, description: Description, shown: Sequence[Pair]) -> Episode:
    """Return the episode with this description. `shown` has the rows of its examples, and last that of its query."""
    if isinstance(description, str):
        return replace(episode, description=description)
    if episode.examples and description.user and not variables_in(description.user):
        raise TaskDescError(
            f"The user message {description.user[:60]!r} names no column, so all examples would look alike. Move the "
            "columns into it, or use --shots 0."
        )
    turns = description.turns if isinstance(description, MessagesPrompt) else ()
    return replace(
        episode,
        description=_rendered(description.system, shown[-1]),
        description_role="system",
        fixed_turns=[(_rendered(said, shown[-1]), _rendered(reply, shown[-1])) for said, reply in turns] or (),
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
    tree = _SANDBOX.parse(_unmarked(template))
    undeclared = meta.find_undeclared_variables(tree)
    return list(dict.fromkeys(node.name for node in tree.find_all(nodes.Name) if node.name in undeclared))


def seeming_column(text: str, columns: Iterable[str]) -> str | None:
    """Return a placeholder in literal text, such as {body} or {{ body }}, that names one of the columns, or None."""
    known = set(map(variable_for, columns))
    placeholders = re.finditer(r"\{\{?\s*(\w[\w -]{0,80})\}\}?", text)
    return next((found[0] for found in placeholders if variable_for(found[1]) in known), None)


@lru_cache(maxsize=4096)
def _compiled(template: str) -> jinja2.Template:
    return _SANDBOX.from_string(_unmarked(template))


def _unmarked(template: str) -> str:
    return _FIXED_MARK.sub("", template)


def _rendered(template: str, pair: Pair) -> str:
    """Cells are values of the template, and so are never evaluated themselves."""
    try:
        return _compiled(template).render(pair.variables).strip()
    except Exception as error:  # an expression may raise anything
        raise TaskDescError(
            f"The template {template[:60]!r} fails on the row {pair.input[:60]!r}: {first_line(error)}"
        ) from error
