"""Write the requests for a proposer, and turn each reply into a description or discard it."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from data_builders import reasoning
from data_builders.user_files.ablations import sentences_in
from data_builders.user_files.pairs import Pair
from hf_taskdesc.pages.sections import cut_short

ROWS_TO_INDUCE = 5

# Replies are greedy, so variety comes from these wordings and from the rows that they show.
_TO_INDUCE = (
    'Here are examples of a task.\n\n{rows}\n\nDescribe the task in one general sentence that starts with "Given".',
    "{rows}\n\nName the task that these examples show. Then tell an assistant how to do it, in one or two general "
    "sentences. Reply with the instruction only.",
    "{rows}\n\nWhich task do these examples show? State it as one general instruction that starts with a verb. Do not "
    "mention any of the examples.",
)
_TO_REWRITE = (
    'A student was given this instruction:\n"{instruction}"\n\nThese are right answers.\n\n{rows}\n\n'
    "Write a clearer instruction for the task, {length}. Do not mention the examples."
)
_SHORT_TEXT = 300  # characters. A longer instruction must not be squeezed into two sentences.
_LONGEST_CELL = 500  # characters
_SHORTEST, _LONGEST = 4, 600  # of a proposal, unless the user's own text is longer
_FENCED = re.compile(r"```(?:text|plaintext|markdown)?\n(.*?)(?:```|\Z)", re.DOTALL)
_GREETING = re.compile(
    r"\A(?:(?:sure|certainly|okay|of course|here(?: is|'s| you go))\b[^\n]{0,100}\n+)+", re.IGNORECASE
)
# All before it is dropped. "Rule:" on a later line is part of the instruction.
_HEADING = re.compile(
    r"(?:^[#* ]*(?:(?:sure|certainly|okay|of course)\W+)?(?:here(?: is|'s) )?(?:(?:an?|the|my) )?"
    r"(?:(?:new|improved|revised|general|clearer|better) )*instruction|\A[#* ]*(?:the )?(?:general )?rule)"
    r"(?: for (?:the|this) task)?(?: is| [cw]ould be)?\**:\**\s*",
    re.IGNORECASE | re.MULTILINE,
)
_AFTERWORD = re.compile(
    r"\n\s*(?:I hope|Let me know|This (?:works|version|(?:\w+ )?instruction)|\**Explanation)\b", re.IGNORECASE
)
_AN_EXAMPLE = re.compile(r"^\W*(?:input|examples?(?: \d)?)\**:", re.IGNORECASE | re.MULTILINE)
_SUCH_AS = re.compile(r",? \(?(?:such as|for example|for instance|e\.g\.)", re.IGNORECASE)
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts that have no spaces between words


@dataclass(frozen=True)
class Request:
    """A prompt for the proposer. `rewritten` is the text that it is to improve, if any."""

    prompt: str
    shown: Sequence[Pair]
    rewritten: str = ""


def to_induce(rows: Sequence[Pair], number: int) -> Request:
    """Return a request for a description from examples alone. `number` chooses the wording."""
    return Request(_TO_INDUCE[number % len(_TO_INDUCE)].format(rows=_listed(rows)), rows)


def to_rewrite(instruction: str, rows: Sequence[Pair]) -> Request:
    """Return a request for a better description than this one."""
    length = "in one or two general sentences" if len(instruction) < _SHORT_TEXT else "in full and with no comment"
    return Request(_TO_REWRITE.format(instruction=instruction, rows=_listed(rows), length=length), rows, instruction)


def _listed(rows: Sequence[Pair]) -> str:
    cells = ((cut_short(row.input, _LONGEST_CELL), cut_short(row.outputs[0], _LONGEST_CELL)) for row in rows)
    return "\n\n".join(f"Input: {given}\nOutput: {answer}" for given, answer in cells)


@dataclass(frozen=True)
class Reader:
    """A reader of the proposer's replies, which keeps the answers of the open `rows` out of a description.

    `labels` and the user's `own_texts` may be quoted, since they give nothing away.
    """

    rows: Sequence[Pair]
    labels: Collection[str]
    own_texts: Sequence[str]

    def read(self, request: Request, reply: str, was_cut: bool) -> tuple[str, str | None]:
        """Return the description in a reply, and the reason to discard it, which is None if it can be used."""
        text = _instruction_in(reply, was_cut, request.rewritten)
        # Small models often state the rule, and then go through the examples.
        beginnings = [text[: place.stop] for place in sentences_in(text)]
        beginnings += [
            f"{text[: found.start()]}." for found in _SUCH_AS.finditer(text) if text[found.start() - 1] != "."
        ]
        harmless = max((each for each in beginnings if not self._quotes(each, request.shown)), key=len, default="")
        if text and not harmless:
            return text, "it quotes answers"
        if len(harmless) < _SHORTEST or harmless.startswith("```") or not re.search(r"[^\W\d]{2}", harmless):
            return reply, "it holds no instruction"
        if _words(harmless) in _words(request.prompt) and _words(harmless) not in _words(request.rewritten):
            return harmless, "it repeats the request"
        if len(harmless) > max(_LONGEST, *(2 * len(each) for each in (request.rewritten, *self.own_texts))):
            return harmless, "it is too long"
        return harmless, None

    def _quotes(self, text: str, shown: Sequence[Pair]) -> bool:
        """Say whether a text quotes an answer that the proposer was shown, or any open row's input with its answer."""
        said = _words(text)

        def is_new(part: str) -> bool:
            words = _words(part)
            return bool(words.strip()) and words in said and words not in self._own_words

        answers = (answer for row in shown for answer in row.outputs if answer not in self.labels and len(answer) > 1)
        if any(map(is_new, answers)):
            return True
        rows = (row for row, words in zip(self.rows, self._inputs, strict=True) if words in said and is_new(row.input))
        return any(_words(answer) in said for row in rows for answer in row.outputs)

    @cached_property
    def _own_words(self) -> str:
        return _words("\n".join(self.own_texts))

    @cached_property
    def _inputs(self) -> list[str]:
        return [_words(row.input) for row in self.rows]


def _words(text: str) -> str:
    """Return a text's words with a space on each side of every one, so that `in` finds whole words only."""
    words = re.findall(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+", text.casefold())
    return f" {' '.join(words)} "


def _instruction_in(reply: str, was_cut: bool, rewritten: str) -> str:
    """Strip a reply of reasoning, chatter, fences, quotation marks, examples, repeats and an unfinished sentence."""
    text = (reasoning.final_part(reply) or "").strip()
    if was_cut and (places := sentences_in(text)):
        text = text[: places[-1].start]
    text = _GREETING.sub("", text)
    # What the user's own text has is no chatter.
    if not _HEADING.search(rewritten):
        text = _HEADING.split(text, maxsplit=1)[-1]
    if fenced := _FENCED.match(text):
        text = fenced[1]
    for ending in (_AFTERWORD, _AN_EXAMPLE):
        if not ending.search(rewritten):
            text = ending.split(text)[0]
    text = text.strip()
    if quoted := re.fullmatch(r"[\"“]([^\"“”]*)[\"”]?\.?|\*\*(.*)\*\*", text):
        text = quoted[1] or quoted[2] or ""
    seen = set()
    for place in sentences_in(text):
        if text[place] in seen and " " in text[place]:
            return text[: place.start].strip()
        seen.add(text[place])
    return text
