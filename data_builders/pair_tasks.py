"""Offer a user's own pairs as a task family, of one task or of many."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from data_builders.episodes import SPLITS, Episode
from data_builders.errors import TaskDescError, check_limit, one_of
from data_builders.family import TaskFamily
from data_builders.pairs import Pair, Pool, bare, transcript
from data_builders.user_files.templates import Description, WholePrompt, described, has_messages

MOST_SHOTS_BY_DEFAULT = 10

Descriptions = Mapping[str, Mapping[str, Description]]  # by level, and then by task
# One task's part of a split: its name, its queries, and the pairs that their examples come from.
Part = tuple[str, list[Pair], Pool]


class PairTasks(TaskFamily):
    """Each query's examples come from its own task, and never include a held-out query of a training task."""

    def __init__(self, parts: Mapping[str, list[Part]], descriptions: Descriptions, scoring: str) -> None:
        self.parts, self.descriptions, self.scoring = parts, descriptions, scoring
        self.levels, self.splits = list(descriptions), list(parts)

    def shots_for(self, wanted: int | None) -> int:
        """Return the number of examples, checked against every task: by default as many as all can give, up to ten."""
        if wanted is None and has_messages(each for level in self.descriptions.values() for each in level.values()):
            wanted = 0
        every_part = [part for parts in self.parts.values() for part in parts]
        task, _, smallest = min(every_part, key=lambda part: len(part[2].groups))
        possible = max(len(smallest.groups) - 1, 0)
        shots = min(MOST_SHOTS_BY_DEFAULT, possible) if wanted is None else wanted
        check_limit("shots", shots)
        check_limit("examples to score", sum(len(queries) for _, queries, _ in every_part) * shots, "rows × shots")
        if shots > possible or not smallest.groups:
            raise TaskDescError(
                f"shots = {shots} is too many: there are {len(smallest.groups)} different inputs of '{task}' to draw "
                "examples from, and the query is one of them."
            )
        return shots

    def episodes(self, split: str, shots: int, rng: np.random.Generator) -> list[Episode]:
        episodes = []
        for task, queries, pool in self.parts[split]:
            episodes += pool.episodes(queries, f"{task}-{split}", shots, rng, task, self.scoring)
        return episodes

    def describe(self, episode: Episode, level: str) -> str | Episode:
        description = self.descriptions[level][episode.task]
        return (
            description if isinstance(description, str) else described(episode, description, self._pairs[episode.task])
        )

    @cached_property
    def _pairs(self) -> dict[str, dict[str, Pair]]:
        """Every pair, by task and then by input. The queries suffice, since each example is one in some split."""
        found: dict[str, dict[str, Pair]] = defaultdict(dict)
        for task, queries, _ in chain.from_iterable(self.parts.values()):
            found[task] |= {pair.input: pair for pair in queries}
        return found


class OneTask(PairTasks):
    """`test` has new queries of the task. They occur nowhere in `train`."""

    def __init__(
        self, task: str, pairs: list[Pair], texts: Mapping[str, Description], scoring: str, test_share: float, seed: int
    ) -> None:
        self._rng, groups = np.random.default_rng(seed), Pool(pairs).groups
        held_out = set(self._rng.permutation(len(groups))[: max(1, round(test_share * len(groups)))].tolist())
        train = [pair for number, group in enumerate(groups) if number not in held_out for pair in group]
        test = [pair for number, group in enumerate(groups) if number in held_out for pair in group]
        parts = {"train": [(task, train, Pool(train))], "test": [(task, test, Pool(train))]}
        super().__init__(parts, {level: {task: text} for level, text in texts.items()}, scoring)

    def episodes(self, split: str, shots: int, rng: np.random.Generator) -> list[Episode]:
        """Return a split's episodes. Both splits use the stream that divided them: build each once, `train` first."""
        ((task, queries, pool),) = self.parts[split]
        return pool.episodes(queries, split, shots, self._rng, task, self.scoring)


def grouped_as_shown(pairs: list[Pair], descriptions: Iterable[Description]) -> list[Pair]:
    """Put pairs that any one prompt shows alike into one group, so that a split never parts them."""
    prompts = [each for each in descriptions if isinstance(each, WholePrompt) and each.variables]
    groups, first_to_show = DisjointSet(pair.group for pair in pairs), dict[tuple[int, str], str]()
    for pair in pairs:
        shown = [
            pair.input,
            *(transcript(pair.earlier_turns) + "\n".join(each.messages_for(pair)) for each in prompts if each.user),
        ]
        for way in enumerate(map(bare, shown)):
            groups.merge(first_to_show.setdefault(way, pair.group), pair.group)
    return [replace(pair, group=groups[pair.group]) for pair in pairs]


def split_tasks(
    tasks: Mapping[str, list[Pair]], test_share: float, test_tasks: Sequence[str] | None, seed: int
) -> dict[str, list[Part]]:
    """Split the tasks: `test` gets whole unseen ones, and `test_seen` a share of each training task's inputs."""
    rng, names = np.random.default_rng(seed), sorted(tasks)
    if test_tasks:
        unseen = {one_of("task", name, names) for name in test_tasks}
    elif test_share == 1:
        unseen = set(names)
    elif len(names) < 2:
        raise TaskDescError(f"There is only the task '{names[0]}', so none can be held out. Leave out task_column.")
    else:
        unseen = {names[index] for index in rng.permutation(len(names))[: _held_out(len(names), test_share)]}

    # One order for all tasks, so that those that share their inputs hold out the same ones.
    groups = sorted({pair.group for pairs in tasks.values() for pair in pairs})
    place = dict(zip(groups, rng.permutation(len(groups)).tolist(), strict=True))
    parts: dict[str, list[Part]] = {split: [] for split in SPLITS}
    for task in names:
        pairs = tasks[task]
        if task in unseen:
            parts["test"].append((task, pairs, Pool(pairs)))
            continue
        inputs = sorted({pair.group for pair in pairs}, key=place.__getitem__)
        if len(inputs) < 2:
            raise TaskDescError(f"The task '{task}' has one input. It needs one to train on and one to test on.")
        held_out = set(inputs[: _held_out(len(inputs), test_share)])
        train = [pair for pair in pairs if pair.group not in held_out]
        parts["train"].append((task, train, pool := Pool(train)))
        parts["test_seen"].append((task, [pair for pair in pairs if pair.group in held_out], pool))
    return {split: found for split, found in parts.items() if found}


def _held_out(total: int, share: float) -> int:
    """Return how many to hold out, which is at least one and never all."""
    return min(max(1, round(share * total)), total - 1)
