"""Apply a model's own chat template to a conversation, and find where its last reply begins and ends."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from os.path import commonprefix
from typing import TYPE_CHECKING

from data_builders import reasoning
from data_builders.errors import TaskDescError, first_line
from data_builders.messages import Message, Tool, reasoning_of, said
from data_builders.user_files.left_out import Unusable
from data_builders.wording import to_send
from hf_taskdesc.prompts import respelling

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Some templates tell the model today's date, which would change the prompts daily. This is Llama 3's own default.
TEMPLATE_DATE = datetime(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_HALF_A_TAG = re.compile(r"(<[^<>]*|\[[A-Z_/]*)\Z")
_HERE = "\ufdd0"  # Unicode keeps this character for a program's own use
_NO_REASONING = (
    "The chat template has no place for the replies' reasoning, so that is not trained on. To keep it, give "
    "chat_template_path a template that has one."
)


class Unwritable(Unusable):
    """The chat template refuses a conversation, or would lose a part of it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, f"Some prompts cannot be written, since they {reason}.")


@dataclass(frozen=True)
class Reply:
    """A conversation's text up to the end of its last reply, which is the model's to write from `start` on."""

    text: str
    start: int
    prompt: str  # what the template gives a model that is to write this reply
    agreed: str  # the same, without an ending that the template's own replies lack, such as an open `<think>`
    trailer: str  # what the template writes after a reply's end, where nothing follows


class ChatTemplate:
    """A chat template, with a fixed date. Thinking is on only for a reply that has reasoning."""

    def __init__(self, tokenizer: "PreTrainedTokenizerBase", source: str | None = None) -> None:
        """`source` is a template in place of the tokenizer's."""
        if not (source or tokenizer.chat_template):
            raise TaskDescError("This model's tokenizer has no chat template. Use prompt_format: plain, or vicuna.")
        self._tokenizer = tokenizer
        self.remarks: dict[str, None] = {}  # on what became of some conversations, for the user
        # A model may have a second template for prompts with tools.
        self.source = _with_fixed_date(tokenizer.get_chat_template(source))
        self._source_with_tools = _with_fixed_date(tokenizer.get_chat_template(source, tools=[{}]))
        self._find_ends()
        self._respellings = respelling.needed_by(self._shows, self.source)
        self.writes_several_calls = self._shows(self.respelt(respelling.TWO_CALLS))  # gpt-oss's drops all but one

    def respelt(self, messages: Sequence[Message]) -> list[Message]:
        """Return the messages in the form that this template takes."""
        for respell, remark in self._respellings:
            before, messages = messages, respell(messages)
            if remark and messages != before:
                self.remarks[remark] = None
        return list(messages)

    def text(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), thinks: bool = False, asks: bool = False
    ) -> str:
        """Return the template's text. If it `asks`, that ends where the next reply is to begin."""
        try:
            return self._tokenizer.apply_chat_template(
                to_send(messages),
                tools=list(tools) or None,
                chat_template=self._source_with_tools if tools else self.source,
                add_generation_prompt=asks,
                enable_thinking=thinks,
                tokenize=False,
            )
        except Exception as error:  # a template may raise anything
            raise Unwritable(f"are refused by the chat template ({first_line(error)[:200]})") from error

    def through_reply(self, messages: Sequence[Message], tools: Sequence[Tool]) -> tuple[str, str]:
        """Return the text up to the end of the last reply, and the template's trailer after that."""
        text = self.text(messages, tools, bool(reasoning_of(messages[-1])))
        if self._next_turn:
            return text + self._next_turn["tool_calls" in messages[-1]], ""
        return (text.removesuffix(self._trailer), self._trailer) if text.endswith(self._trailer) else (text, "")

    def last_reply(self, messages: Sequence[Message], tools: Sequence[Tool]) -> Reply:
        """Find the last reply. It begins where the template's prompt for it ends."""
        thought = reasoning_of(messages[-1])
        text, trailer = self.through_reply(messages, tools)
        # A space that ends a prompt is part of the reply's first token.
        prompt = self.text(messages[:-1], tools, bool(thought), asks=True).rstrip(" ")
        start, agreed = len(prompt), prompt
        if not text.startswith(prompt):  # compare the two from the end of the message before, which both have
            *earlier, before, reply = messages
            marked = [*earlier, {**before, "content": before["content"] + _HERE}]
            ask = self.text(marked, tools, bool(thought), asks=True).rstrip(" ").rpartition(_HERE)[2]
            _, is_shown, rest = self.through_reply([*marked, reply], tools)[0].rpartition(_HERE)
            if not is_shown:
                raise Unwritable(dropped(before))
            shared = len(_shared_start(ask, rest).rstrip(" "))
            start, agreed = len(text) - len(rest) + shared, prompt[: len(prompt) - len(ask) + shared]
        if thought and thought.strip()[-40:] not in text[start:]:
            self.remarks[_NO_REASONING] = None
        return Reply(text, start, prompt, agreed, trailer)

    def _find_ends(self) -> None:
        """Find what ends a last reply and an earlier one, from a conversation of which we know every word."""
        chat = [said(role, f"@{number}@") for number, role in enumerate(("user", "assistant") * 2)]
        try:
            short, long, asked = self.text(chat[:2]), self.text(chat), self.text(chat[:2], asks=True)
        except Unwritable as error:
            raise TaskDescError(
                f"This model's chat template fails: {first_line(error.__cause__ or error)} Use prompt_format: plain."
            ) from error
        if any(long.count(message["content"]) != 1 for message in chat):
            raise TaskDescError("This model's chat template does not show each message once. Use prompt_format: plain.")
        last, between = short.partition("@1@")[2], long.partition("@1@")[2].partition("@2@")[0]
        self._next_turn: tuple[str, str] | None = None
        if not last:  # GLM ends a reply with the token that opens the user's turn, or a tool's
            self.end = self._first_mark(between)
            self._next_turn = self.end, self._after_call() or self.end
        elif asked == short:  # the trailer may be a prompt for the next reply
            self.end = self._first_mark(last)
        else:
            self.end = _shared_start(last, between).rstrip() or last.rstrip() or last[0]
        self._trailer = last[len(self.end) :]
        self.earlier_end = self.end if between.startswith(self.end) else self._first_mark(between)
        self.sample, self.markup = long, len(long.encode())  # no fewer bytes than it adds to a plain exchange

    def _after_call(self) -> str:
        with suppress(Unwritable):
            before, after = self.text(respelling.TOOL_USE[:2]), self.text(respelling.TOOL_USE[:3])
            return self._first_mark(after.removeprefix(before)) if after.startswith(before) else ""
        return ""

    def _first_mark(self, markup: str) -> str:
        """Return the markup up to the end of its first tag or special token, or of its line if that comes sooner."""
        marks = [*map(re.escape, self._tokenizer.get_added_vocab()), r"<[^<>]+>", "\n"]
        return markup[: found.end()] if (found := re.search("|".join(marks), markup)) else markup

    def _shows(self, messages: Sequence[Message]) -> bool:
        """Return whether the template writes every word of a trial conversation, which stand between @ signs."""
        with suppress(Unwritable):
            text = self.text(messages, thinks=True)
            return all(word in text for word in re.findall(r"@\w+@", json.dumps(messages)))
        return False

    @property
    def may_think(self) -> bool:
        """Whether the template has reasoning in it."""
        return reasoning.occurs_in(self.source)


def dropped(message: Message) -> str:
    """Return why a row is left out, if the template does not show this message of it."""
    if message["role"] == "tool" or "tool_calls" in message:
        return "use tools in a way that the chat template cannot write (chat_template_path takes another template)"
    return f"have a message of the role '{message['role']}' that the chat template drops"


def _with_fixed_date(source: str) -> str:
    return _TODAY.sub(lambda call: json.dumps(TEMPLATE_DATE.strftime(call[2])), source)


def _shared_start(first: str, second: str) -> str:
    """Return what two texts begin with, without a tag that only opens alike in both."""
    shared = commonprefix([first, second])
    return shared if shared in (first, second) else _HALF_A_TAG.sub("", shared)
