"""Write an episode as chat messages, and define the chat templates `plain` and `vicuna`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cache

import jinja2

from data_builders import reasoning
from data_builders.episodes import INPUT, Episode
from data_builders.errors import TaskDescError
from data_builders.messages import (
    Message,
    answer_of,
    as_messages,
    is_learnt,
    last_of,
    masked,
    paragraphs,
    said,
    text_of,
    with_query,
)


class Role(IntEnum):
    """The part of an episode that a token belongs to, in the order of a sequence.

    The label comes after the answer, so a causal model's answers never see it.
    """

    PAD = 0
    OPENING = 1  # a start token or a chat template's preamble
    DESCRIPTION = 2
    EXAMPLE = 3
    EXAMPLE_ANSWER = 4
    QUERY = 5
    ANSWER = 6
    LABEL = 7


SEGMENTS = {
    "description": (Role.DESCRIPTION,),
    "examples": (Role.EXAMPLE, Role.EXAMPLE_ANSWER),
    "query": (Role.QUERY,),
}

# What `conversation` adds to a message: the `Role` of its tokens and, for an earlier reply of the episode's own that
# is trained on, its index in `own_messages`.
PART, INDEX = "part", "index"
OUR_KEYS = (PART, INDEX)

# Vicuna v1.5 was trained on FastChat's format, with this system prompt. Its tokenizer has no chat template.
_VICUNA_SYSTEM = (
    "A chat between a curious user and an artificial intelligence assistant. "
    "The assistant gives helpful, detailed, and polite answers to the user's questions."
)
_NO_TOOLS = r"""
{%- for message in messages if message.role not in ["system", "user", "assistant"] or message.tool_calls -%}
  {{ raise_exception("This template has no place for tools.") }}
{%- endfor -%}
"""
_PLAIN = r"""
{%- for message in messages -%}
  {%- if message.role == "assistant" -%}
    {{ "\nOutput: " + message.content + "\n" }}
  {%- else -%}
    {{ "\n\n" if loop.previtem is defined and loop.previtem.role != "assistant" else "" }}{{ message.content }}
  {%- endif -%}
{%- endfor -%}
{{ "\nOutput:" if add_generation_prompt else "" }}"""
_VICUNA = r"""
{{- "" if messages[0].role == "system" else "SYSTEM " }}
{%- for message in messages -%}
  {%- if message.role == "assistant" -%}
    {{ "ASSISTANT: " + message.content + eos_token }}
  {%- else -%}
    {{ "USER: " if message.role == "user" else "" }}{{ message.content + " " }}
  {%- endif -%}
{%- endfor -%}
{{ "ASSISTANT:" if add_generation_prompt else "" }}""".replace("SYSTEM", _VICUNA_SYSTEM)
TEMPLATES = {"plain": _NO_TOOLS + _PLAIN, "vicuna": _NO_TOOLS + _VICUNA}


def own_messages(episode: Episode) -> list[Message]:
    """Return the messages that follow the examples: any earlier ones, the query, and the reply that is scored."""
    query = episode.user_messages[-1] if episode.user_messages else INPUT + episode.query
    if episode.conversation:
        return with_query(episode.conversation, query)
    return as_messages([*episode.earlier_turns, (query, episode.answers[0])])


def conversation(episode: Episode) -> list[Message]:
    """Write an episode as chat messages with `OUR_KEYS`, up to the reply that is scored.

    By default the description opens the first message, since a system message would displace a template's own.
    """
    found = as_messages(episode.fixed_turns, part=Role.DESCRIPTION)
    for question, (_, output) in zip(_asked_in_examples(episode), episode.examples, strict=True):
        found += [said("user", question, part=Role.EXAMPLE), said("assistant", output, part=Role.EXAMPLE_ANSWER)]
    *earlier, reply = own_messages(episode)
    query = last_of("user", earlier)
    for index, message in enumerate(earlier):
        if is_learnt(message):
            found.append({**message, PART: Role.EXAMPLE_ANSWER, INDEX: index})
        else:
            found.append({**message, PART: Role.EXAMPLE if index < query else Role.QUERY})
    if episode.worked:  # more than the answer is asked for, which the examples do not show
        shown = "".join(
            f"\nOutput: {each['content']}\n" if each["role"] == "assistant" else each["content"] for each in found
        )
        found = [said("user", f"{shown}\n\n{episode.worked.request}", part=Role.QUERY)]
    return [*_described(episode, found), {**reply, PART: Role.ANSWER}]


def _asked_in_examples(episode: Episode) -> Sequence[str]:
    return episode.user_messages[:-1] or [INPUT + given for given, _ in episode.examples]


def _described(episode: Episode, messages: list[Message]) -> list[Message]:
    if not (description := episode.description.strip()):
        return messages
    if episode.description_role == "system":
        is_rows_own = episode.description == episode.instruction  # and so is sent to the letter
        return [said("system", episode.description if is_rows_own else description, part=Role.DESCRIPTION), *messages]
    at = next(at for at, message in enumerate(messages) if message["role"] == "user")
    # An instruction may be all that is said, as in Alpaca's rows that have no input.
    opened = {**messages[at], "content": paragraphs(description, messages[at]["content"])}
    return [*messages[:at], opened, *messages[at + 1 :]]


def messages(episode: Episode) -> list[Message]:
    """Return the messages that a model is sent."""
    return to_send(conversation(episode)[:-1])


def to_send(conversation: Sequence[Message]) -> list[Message]:
    """Return messages without the keys that only training reads."""
    return [{key: each[key] for key in each if key not in (*OUR_KEYS, "weight")} for each in conversation]


def with_reasoning_apart(episode: Episode) -> Episode:
    """Return an episode whose answers open with reasoning as one that has that in its reply, and is scored without."""
    answers = [reasoning.split(answer)[1] or answer for answer in episode.answers]
    if answers == list(episode.answers):
        return episode
    return replace(episode, answers=answers, conversation=own_messages(episode))


def with_only(episode: Episode, replies: Collection[int]) -> Episode:
    """Return the episode up to the last of these replies, which index `own_messages`. The others become context."""
    *earlier, reply = own_messages(episode)[: max(replies) + 1]
    kept = [each if index in replies else masked(each) for index, each in enumerate(earlier)]
    user_messages = [*_asked_in_examples(episode), kept[last_of("user", kept)]["content"]]
    return replace(episode, conversation=[*kept, reply], user_messages=user_messages, answers=[answer_of(reply)])


def prompt_text(episode: Episode, form: str) -> str:
    """Return the text that a model reads in the format `plain` or `vicuna`, without any start token."""

    def refuse(reason: str) -> None:
        raise TaskDescError(f"prompt_format: {form} cannot write episode {episode.id}. {reason}")

    options = {"add_generation_prompt": True, "eos_token": "</s>", "raise_exception": refuse}
    return _compiled(form).render(messages=messages(episode), **options)


def preview(episode: Episode) -> str:
    """Return an episode's prompt for people to read: in the format `plain`, unless that has no place for it."""
    return shown(episode) if episode.conversation or episode.tools else prompt_text(episode, "plain")


def shown(episode: Episode) -> str:
    """Return the messages that a model is sent, as text for people to read."""
    return "\n".join(f"[{each['role']}]\n{text_of(each)}" for each in messages(episode))


@cache
def _compiled(form: str) -> jinja2.Template:
    return jinja2.Environment(trim_blocks=True).from_string(TEMPLATES[form])
