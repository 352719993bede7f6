"""Read one record, in any of the shapes that fine-tuning data has, as a row with its conversation."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from data_builders import reasoning
from data_builders.episodes import INPUT
from data_builders.messages import Message, Tool, answer_of, as_messages, is_learnt, last_of, masked, paragraphs, said
from data_builders.user_files import chats
from data_builders.user_files.cells import as_value, cell_text, input_text, output_text
from data_builders.user_files.columns import ANSWERS, CONVERSATIONS, EARLIER, Columns, Shape, variable_for
from data_builders.user_files.left_out import Unusable
from data_builders.user_files.pairs import Pair
from data_builders.user_files.sameness import digest

SYSTEM, INSTRUCTION = ("system", "system_prompt"), ("instruction", "instructions")
_TOOLS, _MEDIA = ("tools", "functions"), ("image", "images", "audio", "audios", "video", "videos")
_OPTIONS, _LETTERED = ("choices", "options", "endings"), ("", "option_", "choice_")
_LABELS = ("label", "labels", "category", "categories", "tags")
# The columns that may be read beside the input and the output. Any other is sent only by a template.
READ = (*SYSTEM, *INSTRUCTION, "context", "history", *_TOOLS, "rejected", "kto_tag", variable_for(EARLIER))
NESTED = (*READ, *_MEDIA, *_OPTIONS, *CONVERSATIONS, *ANSWERS)  # those that may hold lists or objects

_PLACEHOLDER = re.compile("<(image|audio|video)>")


class _Record:
    """A record's cells, by what they mean."""

    def __init__(self, cells: Mapping[str, Any], shape: Shape) -> None:
        self.cells, self.shape = cells, shape

    def get(self, *names: str) -> Any:
        """Return the first of these columns' cells that is not empty."""
        keys = (self.shape.others[name] for name in names if name in self.shape.others)
        return next((self.cells[key] for key in keys if self.cells[key] not in (None, "", [])), None)

    def has(self, *names: str) -> bool:
        return any(name in self.shape.others for name in names)

    @property
    def is_of_a_table(self) -> bool:
        """Whether its input is a mere value, and no prompt that someone has written."""
        key = self.shape.others.get("history")
        has_instruction = self.has(*SYSTEM, *INSTRUCTION) or variable_for(str(self.shape.input)) in INSTRUCTION
        has_history = key is not None and isinstance(as_value(self.cells[key]), list)
        return not (self.shape.is_conversation or self.shape.is_prompt or has_instruction or has_history)

    @property
    def output(self) -> Any:
        return None if self.shape.output is None else self.cells[self.shape.output]


def read_row(cells: Mapping[str, Any], where: str, columns: Columns, prefix: str | None) -> Pair:
    """Return a record's row, or raise `Unusable`. With no `prefix`, only a mere table's inputs get the usual one."""
    cells = columns.with_nested(cells, where)
    record = _Record(cells, columns.shape_of(tuple(cells), conversation_in(cells, columns), where))
    shape, given = record.shape, None if record.shape.input is None else cells[record.shape.input]
    is_chat = shape.is_conversation
    _check_wanted(record)
    tools = chats.read_tools(record.get(*_TOOLS))
    if tools is None and is_chat:
        raise Unusable("have tools that are no JSON schemas of functions")

    # 1. The prompt, and the instruction that stands apart from it.
    instruction, role = input_text(record.get(*SYSTEM)), "system"
    if is_chat:
        prompt = chats.read(given) if shape.input else []
    else:
        prompt, own = _of_columns(record, given, columns)
        if own and (instruction or len(prompt) > 1):  # a description opens a prompt, and this does not
            prompt[-1] = said("user", paragraphs(own, prompt[-1]["content"]))
        elif not instruction:
            instruction, role = own, "user"

    # 2. The replies, up to the last one that is trained on.
    messages, alternatives = _answered(prompt, record, tools or ())
    while messages and not is_learnt(messages[-1]):
        messages.pop()
    if not messages or not answer_of(messages[-1]).strip():
        raise Unusable("have no answer")
    if messages[0]["role"] == "system":
        instruction, role = messages.pop(0)["content"], "system"
    if not any(each["role"] == "user" for each in messages):  # openai/evals may ask in the system message
        instruction, messages = "", [said("user", instruction), *messages]
    if not (instruction.strip() or columns.shown or any(each["content"].strip() for each in messages[:-1])):
        raise Unusable("have no input")

    if prefix is None:
        prefix = INPUT if record.is_of_a_table and not tools and len(messages) == 2 else ""
    if tools and "<tools>" in instruction and all(each["function"]["name"] in instruction for each in tools):
        tools = []  # the system message lists them already
    shown = _cells(record, messages, instruction, columns)
    more = {"where": where, "instruction": instruction, "role": role, "prefix": prefix, "tools": tools or ()}
    if len(shown) > 1:
        filled = sorted(str(cell) for cell in shown.values() if cell not in (None, ""))
        more["record"] = digest(*filled, answer_of(messages[-1]))
    return Pair.of_messages(messages, alternatives, cells=shown, **more)


def conversation_in(cells: Mapping[str, Any], columns: Columns) -> str | None:
    """Return the key under which a record has its conversation, if it has one."""
    if not any(map(chats.is_chat, cells.values())):
        return None
    filled = [key for key in columns.conversation_keys(cells) if cells[key] is not None]
    return filled[0] if filled and chats.is_chat(cells[filled[0]]) else None


def _check_wanted(record: _Record) -> None:
    """Refuse a row that shows a reply not to give, as KTO's data does, or that has more than text."""
    is_chat = record.shape.is_conversation
    is_disliked = record.shape.may_have_verdict and str(record.get("label")).strip().lower() == "false"
    if is_disliked or chats.is_false(record.get("kto_tag")):
        raise Unusable("are labelled false, as replies not to give")
    if (media := record.get(*_MEDIA)) and (is_chat or not isinstance(media, str) or _has_placeholder(record)):
        raise Unusable(chats.MEDIA)


def _has_placeholder(record: _Record) -> bool:
    return any(isinstance(cell, str) and _PLACEHOLDER.search(cell) for cell in record.cells.values())


def _of_columns(record: _Record, given: object, columns: Columns) -> tuple[list[Message], str]:
    """Return the prompt of a row that is no conversation, and its instruction."""
    if isinstance(given, list | Mapping) and not columns.is_shown(str(record.shape.input)):
        raise Unusable(f"hold a {type(given).__name__} where text is expected")
    query, instruction = input_text(given), input_text(record.get(*INSTRUCTION))
    if variable_for(str(record.shape.input)) in INSTRUCTION:  # the file has no other input
        query, instruction = "", query
    if not columns.shown:
        query = paragraphs(input_text(record.get("context")), query)
    _check_options(record, paragraphs(instruction, query), columns)
    history = as_value(record.get("history"))
    if not isinstance(history, list) or columns.is_shown("history"):  # a column like any other
        history = []
    if chats.is_chat(history):
        return [*chats.read(history), said("user", query)], instruction
    if not all(isinstance(turn, list) and len(turn) == 2 for turn in history):
        raise Unusable("have a 'history' that is no list of [message, reply] pairs")
    turns = [(input_text(asked), output_text(reply)) for asked, reply in history]
    return [*as_messages(turns), said("user", query)], instruction


def _check_options(record: _Record, asked: str, columns: Columns) -> None:
    """Whether an answer of 1 is the first option or the second, only the file's owner knows."""
    listed = [name for name in _OPTIONS if isinstance(as_value(record.get(name)), list | Mapping)]
    is_letter = len(cell_text(record.output).strip("().")) == 1
    lettered = [f"{start}a" for start in _LETTERED if is_letter and all(record.has(start + each) for each in "abc")]
    for name in [*listed, *lettered]:
        options = as_value(record.get(name))
        first = options[0] if isinstance(options, list) and options else options
        if not columns.is_shown(name) and cell_text(first) not in asked:
            prompt = "full: {user: '{{ input }} {{ " + name + " }}" + " …" * (name in lettered) + "'}"
            raise Unusable(
                f"have options in '{record.shape.others[name]}', which the model would not see (to send them, give "
                f"--descriptions a whole prompt that names them, as in `{prompt}`)"
            )


def _answered(prompt: list[Message], record: _Record, tools: Sequence[Tool]) -> tuple[list[Message], list[str]]:
    """Return the whole conversation, and any further right answers. A prompt's own replies are context, as in TRL."""
    output, is_preference = record.output, record.has("rejected")
    is_answered = bool(prompt) and prompt[-1]["role"] == "assistant"
    if output in (None, "", []) or (is_answered and record.shape.is_output_loose):
        # The last reply of a prompt's history is no answer to that prompt.
        is_whole = (is_answered or record.shape.output is None) and not is_preference
        return prompt if is_whole else [], []
    completion, alternatives = _completion(output, record, tools)
    if completion and completion[0]["role"] in ("system", "user"):  # it repeats the prompt
        if prompt and prompt[0]["role"] == "system" != completion[0]["role"]:
            completion = [prompt[0], *completion]
        return [*map(masked, completion[:-1]), completion[-1]] if is_preference else completion, []
    if not any(map(is_learnt, completion)):
        return [], []
    if record.shape.is_conversation:
        prompt = list(map(masked, prompt[:-1] if is_answered and not record.shape.is_prompt else prompt))
    return [*prompt, *completion], alternatives


def _completion(output: object, record: _Record, tools: Sequence[Tool]) -> tuple[list[Message], list[str]]:
    if chats.has_reply(output) or (record.shape.is_conversation and chats.is_chat(output)):
        return chats.read(output), []
    if record.has("rejected") and (dialogue := chats.read_dialogue(output)):
        return dialogue, []
    with suppress(Unusable):  # beside tools, a list of names and arguments is a call
        calls, names = chats.read_calls(output) if tools else [], {each["function"]["name"] for each in tools}
        if calls and all(each["function"]["name"] in names or each["function"]["arguments"] for each in calls):
            return [said("assistant", "", tool_calls=calls)], []
    first, *others = list(filter(None, map(output_text, output if isinstance(output, list) else [output]))) or [""]
    if others and variable_for(str(record.shape.output)) in _LABELS:
        raise Unusable(f"have a list of labels in '{record.shape.output}' (to use it, write it as one text)")
    return [said("assistant", first)] if first else [], [reasoning.split(each)[1] for each in others]


def _cells(record: _Record, messages: list[Message], instruction: str, columns: Columns) -> dict[str, Any]:
    """Return what a template may name: every column but the output, and the parts of a conversation."""
    shape = record.shape
    cells = {name: record.cells[key] for name, key in shape.names.items()}
    if not shape.is_conversation:
        return cells
    at = last_of("user", messages)
    parts = {"system": instruction, EARLIER: "\n".join(each["content"] for each in messages[:at])}
    return {columns.input: messages[at]["content"], **cells, **{name: text for name, text in parts.items() if text}}
