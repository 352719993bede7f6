"""Hold the rows of a task, and draw examples from them that never include the query."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from data_builders.episodes import INPUT, Episode
from data_builders.errors import TaskDescError, check_limit
from data_builders.messages import (
    TOOL_CALL,
    Message,
    Tool,
    answer_of,
    as_messages,
    is_call,
    is_learnt,
    last_of,
    masked,
    text_of,
    with_query,
)
from data_builders.user_files.left_out import LeftOut, Unusable
from data_builders.user_files.sameness import gist


@dataclass(frozen=True, slots=True)
class Pair:
    """One row: an input with its accepted outputs. A conversation's input is all that is said before its last reply."""

    input: str
    outputs: list[str]  # alternatives; an example shows the first
    group: str  # a split never parts a group, and a pair is never an example for a query of its own
    where: str = ""  # its place in the user's file
    instruction: str = ""
    role: Literal["user", "system"] = "user"  # of the message that holds a description
    prefix: str = INPUT  # what the user's message has before the input
    messages: Sequence[Message] = ()  # after the instruction, unless the input and the first output say it all
    tools: Sequence[Tool] = ()
    record: str = field(default="", compare=False)  # a digest of its cells, if a prompt may show only some of them
    cells: Mapping[str, Any] = field(default_factory=dict, compare=False)  # its row's other columns
    variables: Mapping[str, object] = field(default_factory=dict, compare=False)  # what templates show of its row

    @classmethod
    def of(cls, input: str, outputs: list[str], group: str | None = None, **more: Any) -> "Pair":
        """Make a pair. By default, inputs are of one group if they differ only in case and spacing."""
        return cls(input, outputs, " ".join((group or input).casefold().split()), **more)

    @classmethod
    def of_messages(cls, messages: Sequence[Message], alternatives: Sequence[str] = (), **more: Any) -> "Pair":
        """Make a pair of a conversation that ends in a reply."""
        given, answer = "\n".join(map(text_of, messages[:-1])), answer_of(messages[-1])
        says_more = list(messages) != as_messages([(given, answer)])
        return cls.of(given, [answer, *alternatives], messages=messages if says_more else (), **more)

    def with_messages(self, messages: Sequence[Message], alternatives: Sequence[str] = ()) -> "Pair":
        """Return the same row with another conversation."""
        kept = ("where", "instruction", "role", "prefix", "tools", "record", "cells", "variables")
        return self.of_messages(messages, alternatives, **{name: getattr(self, name) for name in kept})

    def with_query(self, query: str) -> "Pair":
        """Return the row with another text in the user's last message."""
        return self.with_messages(with_query(self.conversation, query), self.outputs[1:])

    @property
    def conversation(self) -> Sequence[Message]:
        """The messages after the instruction, up to the last reply."""
        return self.messages or as_messages([(self.input, self.outputs[0])])

    @property
    def query(self) -> str:
        """The user's last message."""
        return self.messages[last_of("user", self.messages)]["content"] if self.messages else self.input

    @property
    def is_call(self) -> bool:
        """Whether the last reply calls a tool."""
        return is_call(self.conversation[-1])

    @property
    def is_one_exchange(self) -> bool:
        """Whether the row is one message and one reply in words, as an example is."""
        return len(self.messages) <= 2 and not self.uses_tools

    @property
    def uses_tools(self) -> bool:
        """Whether any of its replies has `tool_calls`."""
        return any("tool_calls" in each for each in self.messages)

    @property
    def asked(self) -> tuple[str, str, str]:
        """All that the model is given: the instruction, the input and the tools."""
        return self.instruction, self.input, repr(list(self.tools))

    def to_score(self) -> list["Pair"]:
        """Return the row itself, after the conversation up to its last call, if that is not its last reply."""
        # A template's variables are those of the user's last message.
        first = last_of("user", self.conversation) if self.variables else 0
        calls = [at for at, each in enumerate(self.messages) if at > first and is_learnt(each) and is_call(each)]
        if self.is_call or not calls or not any(each["role"] == "user" for each in self.messages[: calls[-1]]):
            return [self]
        return [self.with_messages([*map(masked, self.messages[: calls[-1]]), self.messages[calls[-1]]]), self]

    def episode(self, examples: Sequence[tuple[str, str]], scoring: str, **fields: Any) -> Episode:
        """Return the episode that asks this row. Training, audits, searches and builds all get it here."""
        said: Sequence[str] = ()
        turns, conversation = _turns_of(self.messages)
        if self.prefix != INPUT or len(self.messages) > 2:
            query = self.query if len(self.messages) > 2 else self.prefix + self.query
            said = [*(self.prefix + given for given, _ in examples), query]
        return Episode(
            examples=examples,
            query=self.input,
            answers=self.outputs,
            scoring=TOOL_CALL if self.is_call else scoring,
            instruction=self.instruction,
            record=self.record,
            description_role=self.role,
            user_messages=said,
            earlier_turns=turns,
            conversation=conversation,
            tools=self.tools,
            **fields,
        )


def _turns_of(messages: Sequence[Message]) -> tuple[Sequence[tuple[str, str]], Sequence[Message]]:
    """Return the earlier turns, if user and assistant take turns, and the messages, if those say more."""
    if [each["role"] for each in messages] != ["user", "assistant"] * (len(messages) // 2) or not messages:
        return (), messages
    texts = [each["content"] for each in messages]
    turns = list(zip(texts[:-2:2], texts[1:-2:2], strict=True))
    is_plain = list(messages) == as_messages([*turns, (texts[-2], answer_of(messages[-1]))])
    return turns or (), () if is_plain else messages


def distinct(pairs: Iterable[Pair]) -> list[Pair]:
    """Return one pair for each input. The outputs of its repeats become alternatives."""
    firsts: dict[object, Pair] = {}
    outputs: dict[object, list[str]] = defaultdict(list)
    for pair in pairs:
        firsts.setdefault(key := pair.asked, pair)
        outputs[key] += pair.outputs
    return [replace(first, outputs=list(dict.fromkeys(outputs[key]))) for key, first in firsts.items()]


def without_twins(pairs: Sequence[Pair], left_out: LeftOut, reason: str) -> list[Pair]:
    """Return `distinct` pairs, without one that has the gist of another's input and answers.

    Each row that goes is counted under `reason`. "Polish" and "polish" with different answers both stay, in one group.
    """
    found, groups, answers = [], dict[object, str](), defaultdict[object, set[str]](set)
    for pair in distinct(pairs):
        key, own = tuple(map(gist, pair.asked)), set(map(gist, pair.outputs))
        if not own <= answers[key]:
            found.append(replace(pair, group=groups.setdefault(key, pair.group)))
        answers[key] |= own
    kept = {pair.where for pair in found}
    for pair in pairs:
        if pair.where not in kept:
            left_out.add(Unusable(reason), pair.where)
    return found


def sample_of(pairs: list[Pair], most: int | None, rng: np.random.Generator) -> list[Pair]:
    """Return at most `most` of the pairs, chosen at random and kept in their order."""
    if most is None or most >= len(pairs):
        return pairs
    return [pairs[index] for index in sorted(rng.choice(len(pairs), most, replace=False))]


@dataclass(frozen=True)
class Draw:
    """Examples from different groups. The first is a spare, for the query that is itself among the others."""

    pairs: list[Pair]

    def examples_for(self, query: Pair, shots: int) -> list[tuple[str, str]]:
        """Return the last `shots` examples, with the spare in place of any that would give the query away."""
        if not shots:
            return []
        spare, *others = self.pairs
        shown = (spare if pair.group == query.group else pair for pair in others[len(others) - shots :])
        return [(pair.input, pair.outputs[0]) for pair in shown]


class Pool:
    """The pairs that examples are drawn from."""

    def __init__(self, pairs: Iterable[Pair]) -> None:
        groups = defaultdict(list)
        for pair in pairs:
            if not pair.uses_tools:
                groups[pair.group].append(pair)
        self.groups = list(groups.values())

    def episodes(
        self, queries: Iterable[Pair], id_prefix: str, shots: int, rng: np.random.Generator, task: str, scoring: str
    ) -> list[Episode]:
        """Return an episode for each query, with a draw of examples of its own."""
        return [
            query.episode(self.draw(shots, rng).examples_for(query, shots), scoring, id=f"{id_prefix}-{n}", task=task)
            for n, query in enumerate(queries)
        ]

    def draw(self, shots: int, rng: np.random.Generator) -> Draw:
        """Draw `shots` examples and a spare, so that the draw suits any query."""
        check_limit("shots", shots)
        self.check(shots)
        chosen = rng.choice(len(self.groups), shots + 1, replace=False) if self.groups else ()
        return Draw([group[rng.integers(len(group))] for group in (self.groups[index] for index in chosen)])

    def check(self, shots: int, whose: str = "") -> None:
        """Refuse more examples than can be drawn."""
        if shots and shots >= len(self.groups):
            raise TaskDescError(
                f"shots = {shots} is too many: there are {len(self.groups)} different inputs{whose} to draw examples "
                "from, and the query is one of them. A row with a tool call is no example."
            )
