"""Find which characters of a chat template's text belong to which message, and which are the model's to write."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from data_builders.messages import Message, Tool, answer_of, calls_of, reasoning_of
from data_builders.wording import INDEX, PART, Role
from hf_taskdesc.prompts.template import ChatTemplate, Reply, Unwritable, dropped

# Unicode keeps these characters for a program's own use. They go around a message's words, with its number.
_OPEN, _CLOSE = "\ufdd0{}\ufdd1", "\ufdd0{}\ufdd2"
_MARK = re.compile("\ufdd0([0-9]+)([\ufdd1\ufdd2])")
_NO_TOOLS = "The chat template does not show the model its tools. chat_template_path takes another template."

Span = tuple[int, int]


@dataclass(frozen=True)
class Rendered:
    """A conversation as its template writes it."""

    reply: Reply
    stretches: list[tuple[int, Role]]  # where each ends, in order, and its role
    rewritten: list[int]  # the `INDEX` of each earlier reply that the text does not show as the model wrote it


def rendered(
    template: ChatTemplate, messages: Sequence[Message], tools: Sequence[Tool], described: int = 0
) -> Rendered:
    """Render messages that have `wording`'s keys. The first `described` characters of theirs are the description."""
    reply = template.last_reply(messages, tools)
    if tools and tools[0]["function"]["name"] not in reply.prompt:
        template.remarks[_NO_TOOLS] = None
    words = _words_in(template, messages, tools, reply.text)
    earlier, rewritten = _EarlierReplies(template, messages, tools, reply.text, words), []

    stretches = []
    if words:
        start = words[min(words)][0]
        blank_line = 2 * bool(described and reply.text.startswith("\n\n", start + described))
        stretches += [(start, Role.OPENING), (start + described + blank_line, Role.DESCRIPTION)]
        if messages[0]["role"] == "system" and 1 in words:
            stretches.append((words[1][0], Role.OPENING))
    for at, message in enumerate(messages[:-1]):
        span = None
        if INDEX in message:
            if not (span := earlier.span_of(at)):
                rewritten += [message[INDEX]] * earlier.can_be_asked(at)
        elif message["role"] == "assistant" and at in words:  # an example's answer is trained as the prompt shows it
            start, stop = words[at]
            ending = template.earlier_end if reply.text.startswith(template.earlier_end, stop) else ""
            span = start - (reply.text[start - 1] == " "), stop + len(ending)
        elif message.get(PART) == Role.EXAMPLE_ANSWER and not (span := earlier.span_of(at)):
            raise Unwritable("have examples whose answers cannot be found in the chat template's text")
        if span:
            stretches += [(span[0], messages[at - 1].get(PART, Role.EXAMPLE)), (span[1], message[PART])]
    stretches += [(reply.start, Role.QUERY), (len(reply.text), Role.ANSWER)]
    return Rendered(reply, _in_order(stretches), rewritten)


def _words_in(template: ChatTemplate, messages: Sequence[Message], tools: Sequence[Tool], text: str) -> dict[int, Span]:
    """Return where the text has the words of each message but the conversation's own replies. Refuse any loss.

    They are found by rendering the conversation again, with marks around them. If the marks change anything else,
    as where a template looks at how a message ends, the result is empty.
    """
    marked = [_marked(message, at) if _is_given(message) else message for at, message in enumerate(messages)]
    first, *rest = _MARK.split(template.through_reply(marked, tools)[0])
    pieces, position, starts, words = [first], len(first), dict[int, int](), dict[int, Span]()
    for number, kind, piece in zip(map(int, rest[::3]), rest[1::3], rest[2::3], strict=True):
        if kind == _OPEN[-1]:
            starts[number] = position
        else:  # where a template drops a reply's reasoning, the first mark goes with that
            words[number] = starts.get(number, position - len(answer_of(messages[number]))), position
        pieces.append(piece)
        position += len(piece)
    unmarked = "".join(pieces)
    for at, message in enumerate(messages):
        if _is_given(message) and at not in words:
            raise Unwritable(dropped(message))
        if names := [call["name"] for call in calls_of(message)]:
            start, stop = _gap(words, at, len(messages), len(unmarked))
            is_named = all(unmarked.find(name, start, stop) >= 0 for name in names)
            if not is_named or (len(names) > 1 and not template.writes_several_calls):
                raise Unwritable(dropped(message))
    return words if unmarked == text else {}


def _is_given(message: Message) -> bool:
    """Return whether a message has words that are part of the prompt as they stand."""
    is_example = message.get(PART) in (Role.DESCRIPTION, Role.EXAMPLE_ANSWER) and INDEX not in message
    has_words = bool(message["content"].strip()) or message["role"] == "tool"  # an empty result has a place too
    return (message["role"] != "assistant" or is_example) and has_words


def _marked(message: Message, number: int) -> Message:
    """The marks go inside any space around the words, which a template may trim."""
    words = message["content"].strip()
    return {
        **message,
        "content": message["content"].replace(words, _OPEN.format(number) + words + _CLOSE.format(number), 1),
    }


def _gap(words: dict[int, Span], at: int, count: int, length: int) -> Span:
    """Return the stretch between the nearest known words before a reply and those after it."""
    start = next((words[before][1] for before in range(at - 1, -1, -1) if before in words), 0)
    return start, next((words[after][0] for after in range(at + 1, count) if after in words), length)


class _EarlierReplies:
    """Finds the replies that a conversation's text shows just as they were written, after the same context.

    That takes the text up to each reply. So that the time stays in proportion to the turns, what holds for one reply
    is taken to hold for later ones of its kind that have the same markup around them.
    """

    def __init__(
        self,
        template: ChatTemplate,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        text: str,
        words: dict[int, Span],
    ) -> None:
        self._template, self._messages, self._tools, self._text, self._words = template, messages, tools, text, words
        self._around: dict[tuple[object, ...], tuple[str, str] | None] = {}  # by kind. None if it is rewritten.
        self._turn_has_reasoning, has_reasoning = [], False
        for message in messages:
            has_reasoning = bool(reasoning_of(message)) or (has_reasoning and message["role"] != "user")
            self._turn_has_reasoning.append(has_reasoning)

    def span_of(self, at: int) -> Span | None:
        """Return where the text has a reply, or None if it has it otherwise than a model would write it."""
        if not (at - 1 in self._words and at + 1 in self._words):
            return self._looked_up(at)
        before, reply, after = self._messages[at - 1 : at + 2]
        kind = (
            before["role"],
            after["role"],
            "tool_calls" in reply,
            bool(reasoning_of(reply)),
            self._turn_has_reasoning[at],
        )
        start, stop = self._words[at - 1][1], self._words[at + 1][0]
        if kind in self._around:
            if not (around := self._around[kind]):
                return None
            if self._text.startswith(around[0], start) and self._text.endswith(around[1], 0, stop):
                return start + len(around[0]), stop - len(around[1])
        span = self._looked_up(at)
        self._around[kind] = span and (self._text[start : span[0]], self._text[span[1] : stop])
        return span

    def can_be_asked(self, at: int) -> bool:
        """Return whether there is a prompt for a reply. A greeting that opens a conversation has none."""
        return any(each["role"] == "user" and each["content"] for each in self._messages[:at])

    def _looked_up(self, at: int) -> Span | None:
        with suppress(Unwritable):
            alone = self._template.last_reply(self._messages[: at + 1], self._tools) if at else None
            if alone and self._text.startswith(alone.text):
                return alone.start, len(alone.text)
        return None


def _in_order(stretches: list[tuple[int, Role]]) -> list[tuple[int, Role]]:
    """Drop the stretches that are empty, or that a template has moved."""
    kept = [stretches[-1]]
    for stop, role in reversed(stretches[:-1]):
        if stop == kept[-1][0]:
            kept.pop()
        if not kept or stop < kept[-1][0]:
            kept.append((stop, role))
    return kept[::-1]
