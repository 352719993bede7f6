"""Offer a user's own pairs as a task family, of one task or of many."""

from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np

from data_builders.episodes import SPLITS, Episode
from data_builders.errors import TaskDescError, check_limit, one_of
from data_builders.family import TaskFamily
from data_builders.user_files.pairs import Pair, Pool
from data_builders.user_files.splitting import hold_out, random_places
from data_builders.user_files.templates import Description, described, takes_examples

MOST_SHOTS_BY_DEFAULT = 10

Descriptions = Mapping[str, Mapping[str, Description]]  # by level, and then by task
# One task's part of a split: its name, its queries, and the pairs that their examples come from.
Part = tuple[str, list[Pair], Pool]


class PairTasks(TaskFamily):
    """Each query's examples come from its own task, and never include a held-out query of a training task."""

    def __init__(self, parts: Mapping[str, list[Part]], descriptions: Descriptions, scoring: str) -> None:
        self.parts, self.descriptions, self.scoring = parts, descriptions, scoring
        self.levels, self.splits = list(descriptions), list(parts)
        # The queries are all the pairs that there are, since each example is one in some split.
        self._pairs = {(task, pair.input): pair for task, queries, _ in chain(*parts.values()) for pair in queries}

    def shots_for(self, wanted: int | None) -> int:
        """Return the number of examples, checked against every task: by default as many as all can give, up to ten."""
        every_part = [part for parts in self.parts.values() for part in parts]
        prompts = (each for level in self.descriptions.values() for each in level.values())
        if wanted is None and not takes_examples(prompts, (pair for _, pairs, _ in every_part for pair in pairs)):
            wanted = 0
        task, _, smallest = min(every_part, key=lambda part: len(part[2].groups))
        possible = max(len(smallest.groups) - 1, 0)
        shots = min(MOST_SHOTS_BY_DEFAULT, possible) if wanted is None else wanted
        check_limit("shots", shots)
        check_limit("examples to score", sum(len(queries) for _, queries, _ in every_part) * shots, "rows × shots")
        smallest.check(shots, f" of '{task}'")
        return shots

    def episodes(self, split: str, shots: int, rng: np.random.Generator) -> list[Episode]:
        episodes = []
        for task, queries, pool in self.parts[split]:
            episodes += pool.episodes(queries, f"{task}-{split}", shots, rng, task, self.scoring)
        return episodes

    def describe(self, episode: Episode, level: str) -> str | Episode:
        description = self.descriptions[level][episode.task]
        if isinstance(description, str):
            return description
        inputs = [*(given for given, _ in episode.examples), episode.query]
        return described(episode, description, [self._pairs[episode.task, given] for given in inputs])


def split_rows(task: str, pairs: list[Pair], test_share: float, seed: int) -> dict[str, list[Part]]:
    """Split one task: `test` gets new queries, which occur nowhere in `train`."""
    train, test = _apart(task, pairs, test_share, random_places(pairs, np.random.default_rng(seed)))
    return {"train": [(task, train, pool := Pool(train))], "test": [(task, test, pool)]}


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
        count = min(max(1, round(test_share * len(names))), len(names) - 1)
        unseen = {names[index] for index in rng.permutation(len(names))[:count]}

    # One order for all tasks, so that those that share their inputs hold out the same ones.
    places = random_places(chain.from_iterable(tasks.values()), rng)
    parts: dict[str, list[Part]] = {split: [] for split in SPLITS}
    for task in names:
        pairs = tasks[task]
        if task in unseen:
            parts["test"].append((task, pairs, Pool(pairs)))
            continue
        train, test = _apart(task, pairs, test_share, places)
        parts["train"].append((task, train, pool := Pool(train)))
        parts["test_seen"].append((task, test, pool))
    return {split: found for split, found in parts.items() if found}


def _apart(task: str, pairs: list[Pair], share: float, places: Mapping[str, int]) -> tuple[list[Pair], list[Pair]]:
    train, test = hold_out(pairs, share, places)
    if not test:
        raise TaskDescError(f"The task '{task}' has one input. It needs one to train on and one to test on.")
    return train, test
