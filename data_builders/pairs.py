"""Hold input/output pairs, and draw examples from them that never include the query."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError, check_limit


@dataclass(frozen=True)
class Pair:
    """An input with its accepted outputs."""

    input: str
    outputs: list[str]  # alternatives; an example shows the first
    group: str  # a pair is never an example for a query of its own group
    variables: Mapping[str, object] = field(default_factory=dict, compare=False)  # what templates show of its row
    cells: Mapping[str, str] = field(default_factory=dict, compare=False)  # its row's other columns
    earlier_turns: Sequence[tuple[str, str]] = field(default=(), compare=False)  # `input` begins with their transcript

    @classmethod
    def of(cls, input: str, outputs: list[str], group: str | None = None) -> "Pair":
        """Make a pair. By default, inputs are of one group if they differ only in case and spacing."""
        return cls(input, outputs, " ".join((group or input).casefold().split()))

    def with_its_turns(self, episode: Episode) -> Episode:
        """Give an episode that asks this pair the earlier turns of its conversation, if it has any."""
        if not self.earlier_turns:
            return episode
        said = [*(f"Input: {given}" for given, _ in episode.examples), last_message(self.input, self.earlier_turns)]
        return replace(episode, user_messages=said, earlier_turns=self.earlier_turns)


def transcript(turns: Iterable[tuple[str, str]]) -> str:
    """Write the earlier turns of a conversation as the start of its input."""
    return "".join(f"{said}\n{reply}\n" for said, reply in turns)


def last_message(given: str, earlier_turns: Iterable[tuple[str, str]]) -> str:
    """Return an input without the transcript that it begins with."""
    return given.removeprefix(transcript(earlier_turns))


def bare(text: str) -> str:
    """Return the text without case, extra spacing or a closing mark, none of which makes it another question."""
    return " ".join(text.casefold().split()).rstrip(" .?!。？！")


def distinct(pairs: Iterable[Pair]) -> list[Pair]:
    """Return one pair for each input. The outputs of its repeats become alternatives."""
    firsts: dict[str, Pair] = {}
    outputs: dict[str, list[str]] = defaultdict(list)
    for pair in pairs:
        firsts.setdefault(pair.input, pair)
        outputs[pair.input] += pair.outputs
    return [replace(first, outputs=list(dict.fromkeys(outputs[text]))) for text, first in firsts.items()]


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
        spare, *others = self.pairs
        shown = (spare if pair.group == query.group else pair for pair in others[len(others) - shots :])
        return [(pair.input, pair.outputs[0]) for pair in shown]


class Pool:
    """The pairs that examples are drawn from."""

    def __init__(self, pairs: Iterable[Pair]) -> None:
        groups = defaultdict(list)
        for pair in pairs:
            groups[pair.group].append(pair)
        self.groups = list(groups.values())

    def episodes(
        self, queries: Iterable[Pair], id_prefix: str, shots: int, rng: np.random.Generator, task: str, scoring: str
    ) -> list[Episode]:
        """Return an episode for each query, with a draw of examples of its own."""
        episodes = []
        for number, query in enumerate(queries):
            examples = self.draw(shots, rng).examples_for(query, shots)
            episode = Episode(
                id=f"{id_prefix}-{number}",
                task=task,
                examples=examples,
                query=query.input,
                answers=query.outputs,
                scoring=scoring,
            )
            episodes.append(query.with_its_turns(episode))
        return episodes

    def draw(self, shots: int, rng: np.random.Generator) -> Draw:
        """Draw `shots` examples and a spare, so that the draw suits any query."""
        check_limit("shots", shots)
        if shots >= len(self.groups):
            raise TaskDescError(
                f"shots = {shots} is too many: there are {len(self.groups)} different inputs to draw examples from, "
                "and the query is one of them."
            )
        groups = (self.groups[index] for index in rng.choice(len(self.groups), shots + 1, replace=False))
        return Draw([group[rng.integers(len(group))] for group in groups])
