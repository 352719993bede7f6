"""Offer the spelling tasks of Honovich et al. (2022), under descriptions that say more or less."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from data_builders.episodes import Episode
from data_builders.families.instructions.family import UPSTREAM
from data_builders.family import USUAL_LEVELS, Level, TaskFamily
from data_builders.publishing.cards import Card, markdown_table
from data_builders.support.files import Folder
from data_builders.user_files.pairs import Pair, Pool, distinct


@dataclass(frozen=True)
class Task:
    """A task's description at each level, and its scoring."""

    full: str
    partial: str
    vague: str  # true but incomplete, where `partial` arguably describes another task
    scoring: str = "exact"
    none: str = ""


# The first two tasks' full and partial instructions are the paper's.
TASKS = {
    "second_word_letter": Task(
        "Extract the second letter of the input word.",
        "Extract letter of the input word.",
        "Extract one particular letter of the input word.",
    ),
    "orthography_starts_with": Task(
        "Extract the words starting with a given letter from the input sentence.",
        "Extract words from the input sentence.",
        "Extract the words that meet a certain condition from the input sentence.",
        scoring="word_set",
    ),
    "first_word_letter": Task(
        "Extract the first letter of the input word.",
        "Extract letter of the input word.",
        "Extract one particular letter of the input word.",
    ),
    "letters_list": Task(
        "Write the letters of the input word in order, separated by spaces.",
        "Write letters of the input word.",
        "Write the letters of the input word in a particular format.",
    ),
}

Files = dict[str, tuple[list[Pair], list[Pair]]]  # task → its `induce` and `execute` pairs


def parse_pairs(text: str) -> list[Pair]:
    """Parse one of upstream's files into pairs. A sentence asked about with another letter is in the same group."""
    examples = json.loads(text)["examples"].values()
    return [Pair.of(row["input"], [row["output"]], group=row.get("sentence")) for row in examples]


def read_files(source: Folder | None = None) -> Files:
    """Read every task's pairs from the local copy of upstream at `source`, or else from a download."""

    def read(part: str, task: str) -> list[Pair]:
        return UPSTREAM.read(f"data/raw/{part}/{task}.json", source, parse_pairs)

    return {task: (read("induce", task), read("execute", task)) for task in TASKS}


class Spelling(TaskFamily):
    """Four spelling tasks. `test` has new queries of the training tasks."""

    levels = USUAL_LEVELS
    splits = ("train", "test")

    def __init__(self, seed: int = 0, source: Folder | None = None) -> None:
        self.seed, self.source = seed, source
        self._by_shots: dict[int, dict[str, list[Episode]]] = {}

    def episodes(self, split: str, shots: int, rng: np.random.Generator) -> list[Episode]:
        if shots not in self._by_shots:  # both splits draw their examples from one stream
            self._by_shots[shots] = spelling_splits(self._files, shots, self.seed)
        return self._by_shots[shots][split]

    def describe(self, episode: Episode, level: str) -> str:
        return getattr(TASKS[episode.task], level)

    def card(self, levels: Sequence[Level], shots: int) -> Card:
        instructions = [[name, task.full, task.partial, task.vague] for name, task in TASKS.items()]
        return Card(
            "Spelling tasks with full, partial, vague and no instructions",
            "`test` has upstream's `execute` queries. `train` has the same four tasks on its `induce` inputs, which "
            "also supply all examples. No test word or sentence occurs in `train` or in any example. The first two "
            "tasks' full and partial instructions are the paper's, and the others are this project's.\n\n"
            + markdown_table(["Task", "full", "partial", "vague"], instructions),
            "apache-2.0",
            UPSTREAM.credit("Apache-2.0", "The inputs and outputs are by Honovich et al. (2022)."),
            configs=("full", "partial", "none", "vague"),
        )

    @cached_property
    def _files(self) -> Files:
        return read_files(self.source)


def spelling_splits(files: Files, shots: int, seed: int) -> dict[str, list[Episode]]:
    """Make `test` of upstream's `execute` queries, and `train` of its `induce` ones, which supply all examples."""
    rng = np.random.default_rng(seed)
    held_out = {pair.group for _, execute in files.values() for pair in execute}
    splits: dict[str, list[Episode]] = {"train": [], "test": []}
    for task, (induce, execute) in files.items():
        known = distinct([pair for pair in induce if pair.group not in held_out])
        pool = Pool(known)
        for split, queries in (("train", known), ("test", execute)):
            splits[split] += pool.episodes(queries, f"{task}-{split}", shots, rng, task, TASKS[task].scoring)
    return splits
