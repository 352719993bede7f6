"""Define the episode that every task family yields, its dataset row, and the protocols of what judges a reply."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from data_builders.errors import TaskDescError, first_line
from data_builders.messages import TOOL_CALL, Message, Tool

MATCHINGS = ("exact", "normalised", "word_set", "contains")  # right or wrong, by the `evaluate` metric's rules
SCORINGS = (*MATCHINGS, "json", "number", "regex", "rouge_l", "chrf", TOOL_CALL)
SPELLINGS = {"normalized": "normalised", "word-set": "word_set"}
TEST_SPLITS = ("test", "test_seen")
SPLITS = ("train", *TEST_SPLITS)
INPUT = "Input: "  # what the user says before an input, unless the episode has messages of its own

# The columns that every dataset of episodes has. Any others are the episodes' metadata.
SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "task": pa.string(),
        "condition": pa.string(),
        "description": pa.string(),
        "examples": pa.list_(pa.struct({"input": pa.string(), "output": pa.string()})),
        "query": pa.string(),
        "answers": pa.list_(pa.string()),
        "scoring": pa.string(),
        "choices": pa.list_(pa.string()),
    }
)
COLUMNS = tuple(SCHEMA.names)
# Only the rows of a whole prompt have these.
_TURN_COLUMNS = ("earlier_turns", "fixed_turns")
CONVERSATION = "conversation_json"  # only where some row needs it. Arguments and schemas fit no one type of column.
PROMPT_COLUMNS = ("description_role", "user_messages", *_TURN_COLUMNS, CONVERSATION)

Row = Mapping[str, Any]  # an episode as a dataset holds it


@dataclass(frozen=True)
class Score:
    """A value from 0 to 1. Its reason is stored beside the prediction."""

    value: float
    reason: str | None = None


class Scorer(Protocol):
    """A function that says how right a prediction is.

    If it also has a parameter named `episode`, it is given the whole `Episode`. An attribute `reads` says how much
    of a reply the prediction is: its answer's first `"line"`, its whole `"answer"` (the default), which has no
    heading or code fence, or the `"reply"` with those.
    """

    def __call__(self, prediction: str, answers: list[str], /) -> float | Score:
        """Score a prediction from 0 to 1. `answers` are the accepted ones, as alternatives."""


class Working(NamedTuple):
    """The answer and the task that a worked reply states, and whether it cites an example."""

    answer: str | None
    task: str  # the task's label, or "" where the reply names none
    cites_example: bool | None = None


class WorkedReply(Protocol):
    """A way to ask for more than the answer."""

    @property
    def request(self) -> str:
        """The sentences that follow the query."""

    def read(self, episode: "Episode", conclusion: str, raw: str) -> Working:
        """Return what a reply states. `raw` is all of it, and `conclusion` what follows any marked reasoning."""


@dataclass(frozen=True, kw_only=True)
class Episode:
    """One prompt, with what counts as its answer.

    Attributes:
        query: The input to answer.
        answers: The accepted answers, as alternatives. Training uses the first.
        examples: (input, output) pairs. Where fewer are wanted, the last ones are kept.
        task: The task's label, which task prediction learns to give.
        choices: The closed set of answers, if there is one. A local model then ranks them.
        scoring: A built-in scorer, such as `exact` or `json`, or the name of your own, as in `scorer.py:score`.
        metadata: Any other plain values. Each becomes a column of the dataset and of the predictions.
        description: The task description, or "" for none. A family leaves it to its `describe`.
        condition: The name of the description's level.
        id: The same in every level for the same query.
        description_role: Whether the description opens the first `user` message, or is the `system` message.
        user_messages: If not empty, what is said for each example and last for the query, in place of `Input: …`.
        earlier_turns: (user, assistant) messages that come right before the query, whatever the number of examples.
        fixed_turns: (user, assistant) messages that belong to the description. They come before the examples, and
            are not trained on.
        conversation: If not empty, the messages that follow the examples, up to the reply that is scored. They are
            for what `earlier_turns` cannot hold: tool calls and their results, reasoning, and replies of `weight` 0.
        tools: The JSON schemas of the functions that the model may call.
    """

    query: str
    answers: Sequence[str]
    examples: Sequence[tuple[str, str]] = ()
    task: str = ""
    choices: Sequence[str] = ()
    scoring: str = "exact"
    metadata: Mapping[str, Any] = field(default_factory=dict)
    description: str = ""
    condition: str = ""
    id: str = ""
    description_role: Literal["user", "system"] = "user"
    user_messages: Sequence[str] = ()
    earlier_turns: Sequence[tuple[str, str]] = ()
    fixed_turns: Sequence[tuple[str, str]] = ()
    conversation: Sequence[Message] = ()
    tools: Sequence[Tool] = ()

    # Filled in just before an episode is asked, and never stored.
    instruction: str = field(default="", repr=False)  # that of a user's row, whatever the level
    record: str = field(default="", repr=False)  # a digest of that row, whatever the prompt shows of it
    scorer: Scorer | None = field(default=None, repr=False)  # `scoring`, where that is the user's own
    label_set: Sequence[str] = field(default=(), repr=False)  # all outputs of a classification task
    worked: WorkedReply | None = field(default=None, repr=False)  # where more than the answer is asked for

    @classmethod
    def from_row(cls, row: Row) -> "Episode":
        """Make an episode of a dataset's row. Any column that is not an episode's field becomes metadata."""
        if missing := [key for key in ("query", "answers") if key not in row]:
            raise TaskDescError(
                f"The data does not hold episodes: it lacks {', '.join(missing)}. `taskdesc build pairs` makes "
                "episodes from inputs and outputs."
            )
        if isinstance(row["answers"], str):
            raise TaskDescError(f"`answers` is a list of texts, as in [{row['answers']!r}].")
        if row["query"] is None or row["answers"] is None or not len(row["answers"]) or None in row["answers"]:
            lacking = "query" if row["query"] is None else "answer"
            raise TaskDescError(
                f"The episode {row.get('id') or row['query']!r} has no {lacking}. Give one, or delete it."
            )
        own = (*COLUMNS, *PROMPT_COLUMNS) if "description_role" in row else COLUMNS
        filled = {key: row[key] for key in own if row.get(key) is not None}
        filled["examples"] = [_pair(example) for example in filled.get("examples", ())]
        for key in _TURN_COLUMNS:
            if turns := filled.pop(key, None):
                filled[key] = list(map(_pair, turns))
        if stored := filled.pop(CONVERSATION, None):
            filled["conversation"], filled["tools"] = map(json.loads(stored).get, ("messages", "tools"))
        return cls(**filled, metadata={key: value for key, value in row.items() if key not in own})

    def to_row(self) -> dict[str, Any]:
        """Return the episode as a dataset's row."""
        row = {key: getattr(self, key) for key in COLUMNS}
        row["examples"] = _as_stored(self.examples)
        return {**row, "answers": list(self.answers), "choices": list(self.choices), **self._more_columns()}

    def with_shots(self, shots: int) -> "Episode":
        """Return the episode with only the `shots` examples nearest to its query."""
        if shots >= len(self.examples):
            return self
        examples = self.examples[len(self.examples) - shots :]
        return replace(self, examples=examples, user_messages=self.user_messages[-shots - 1 :])

    @property
    def is_whole_prompt(self) -> bool:
        """Whether the episode has a system message, user messages of its own, or further turns."""
        more = self.user_messages or self.earlier_turns or self.fixed_turns or self.conversation or self.tools
        return self.description_role != "user" or bool(more)

    def _more_columns(self) -> Mapping[str, Any]:
        if not self.is_whole_prompt:
            return self.metadata
        prompt = {"description_role": self.description_role, "user_messages": list(self.user_messages)}
        turns = {key: _as_stored(getattr(self, key)) for key in _TURN_COLUMNS if getattr(self, key)}
        conversation = {CONVERSATION: stored} if (stored := _conversation_json(self)) else {}
        return {**prompt, **turns, **conversation, **self.metadata}


def _conversation_json(episode: Episode) -> str:
    if not (episode.conversation or episode.tools):
        return ""
    return json.dumps({"messages": list(episode.conversation), "tools": list(episode.tools)}, ensure_ascii=False)


def _as_stored(pairs: Sequence[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"input": given, "output": output} for given, output in pairs]


def _pair(example: Any) -> tuple[str, str]:
    """A row's example is a mapping, and people also write it as a pair."""
    return (example["input"], example["output"]) if isinstance(example, Mapping) else example


def as_episodes(rows: Iterable[Episode | Row]) -> list[Episode]:
    """Return a list of episodes, given episodes or a dataset's rows."""
    return [row if isinstance(row, Episode) else Episode.from_row(row) for row in rows]


def prompt_columns(episodes: Iterable[Episode]) -> Sequence[str]:
    """Return those of `PROMPT_COLUMNS` that a table of these episodes needs."""
    whole = [episode for episode in episodes if episode.is_whole_prompt]
    if any(episode.conversation or episode.tools for episode in whole):
        return PROMPT_COLUMNS
    return PROMPT_COLUMNS[:-1] if whole else ()


def to_table(episodes: Sequence[Episode], columns: Sequence[str] = ()) -> pa.Table:
    """Return the episodes as a table of dataset rows.

    `columns` are the `prompt_columns` of all splits of the config, since each split needs the same ones.
    """
    table = pa.Table.from_pylist([episode.to_row() for episode in episodes], SCHEMA)
    if columns := columns or prompt_columns(episodes):
        messages = pa.array([list(episode.user_messages) for episode in episodes], pa.list_(pa.string()))
        table = table.append_column("description_role", pa.array([episode.description_role for episode in episodes]))
        table = table.append_column("user_messages", messages)
        for key in _TURN_COLUMNS:
            turns = [_as_stored(getattr(episode, key)) for episode in episodes]
            table = table.append_column(key, pa.array(turns, SCHEMA.field("examples").type))
    if CONVERSATION in columns:
        table = table.append_column(CONVERSATION, pa.array(map(_conversation_json, episodes), pa.string()))
    for key, column in metadata_columns(episodes).items():
        table = table.append_column(key, column)
    return table


def metadata_columns(episodes: Sequence[Episode]) -> dict[str, pa.Array]:
    """Return a column for each key of the episodes' metadata. Refuse values that a table cannot hold."""
    columns = {}
    for key in dict.fromkeys(key for episode in episodes for key in episode.metadata):
        try:
            columns[key] = pa.array([episode.metadata.get(key) for episode in episodes])
        except (pa.ArrowException, OverflowError) as error:
            raise TaskDescError(
                f"The metadata '{key}' must hold plain values of one type, such as numbers, text or lists of them: "
                f"{first_line(error)}"
            ) from error
    return columns


def commonest(answers: Sequence[Sequence[str]]) -> str:
    """Return the answer that most queries accept. Each item holds one query's accepted answers."""
    return Counter(answer for accepted in answers for answer in dict.fromkeys(accepted)).most_common(1)[0][0]


def majority(answers: Sequence[Sequence[str]]) -> float:
    """Return the accuracy of always giving the commonest answer."""
    guess = commonest(answers)
    return sum(guess in list(accepted) for accepted in answers) / len(answers)


def credit_for_likeliest(probabilities: np.ndarray, is_right: np.ndarray) -> np.ndarray:
    """Return what picking the likeliest choice scores, where a tie is a toss. The choices are the last axis."""
    is_best = probabilities >= probabilities.max(axis=-1, keepdims=True) * (1 - 1e-9)
    return (is_best & is_right).sum(axis=-1) / is_best.sum(axis=-1)
