"""Read upstream's instruction tasks, and offer them as a family in which some are held out."""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from importlib.resources import files
from typing import Any, Literal

import numpy as np

from data_builders.episodes import SPLITS, Episode
from data_builders.errors import TaskDescError, one_of
from data_builders.families.instructions.tasks import TASKS
from data_builders.families.upstream import Upstream
from data_builders.family import USUAL_LEVELS, WRONG, Level, TaskFamily
from data_builders.publishing.cards import Card, escaped, markdown_table
from data_builders.support.files import Folder
from data_builders.user_files.pairs import Pair, Pool, distinct, sample_of

_LISTED = (line.split() for line in files(__package__).joinpath("SHA256SUMS").read_text().splitlines())
UPSTREAM = Upstream(
    "instruction-induction",
    "orhonovich/instruction-induction",
    "f7304ae0a35239c9819a08f93fd58426f6b4e4c1",
    {path: checksum for checksum, path in _LISTED},
)
_FURTHER_ANSWERS = ("possible_translations", "other_rhymes", "possible_outputs")

TEST_SHARE = 0.3
TRAINING_QUERIES = 1000  # of each task at most, so that the large tasks do not swamp the others


def read_pairs(part: Literal["induce", "execute"], task: str, source: Folder | None) -> list[Pair]:
    """Return a pair for each of a task's inputs, except any that is its own right answer, as a French `place` is."""
    rows = UPSTREAM.read(f"data/raw/{part}/{task}.json", source, lambda text: json.loads(text)["examples"].values())
    pairs = distinct(_pair(task, row, number) for number, row in enumerate(rows))
    return [pair for pair in pairs if pair.input.casefold() not in map(str.casefold, pair.outputs)]


def _pair(task: str, row: Mapping[str, Any], number: int) -> Pair:
    if task == "cause_and_effect":
        # The cause comes first in every other row, so that its place gives nothing away.
        first, second = (row["effect"], row["cause"]) if number % 2 else (row["cause"], row["effect"])
        return Pair.of(f"Sentence 1: {first} Sentence 2: {second}", [row["cause"]])

    given, output = row["input"].strip(), row["output"].strip()
    further = [answer for key in _FURTHER_ANSWERS for answer in row.get(key, ())]
    if task == "rhymes":
        further = [word for word in further if word != given]  # upstream lets a word rhyme with itself
    if task == "sentence_similarity":
        further = [output.partition(" ")[0]]  # "3" for "3 - probably"
    return Pair.of(given, [output, *further], _group(task, given, output, row))


def _group(task: str, given: str, output: str, row: Mapping[str, Any]) -> str:
    """Rows that would give each other's answers away are of one group."""
    if task in ("antonyms", "synonyms"):
        return ", ".join(sorted([given, output]))
    if task == "larger_animal":
        return ", ".join(sorted(given.split(", ")))
    return row.get("sentence", given)  # the same sentence may be asked about with another letter


class Instructions(TaskFamily):
    """Instruction-induction tasks. `test` has unseen tasks, and `test_seen` new queries of the training tasks."""

    levels = (WRONG, *USUAL_LEVELS)

    def __init__(
        self,
        seed: int = 0,
        source: Folder | None = None,
        test_share: float = TEST_SHARE,
        test_tasks: Sequence[str] | None = None,
    ) -> None:
        """Hold some of the 22 tasks out.

        Args:
            test_share: The share of the tasks that is held out. With 1, the only split is `test`.
            test_tasks: The tasks to hold out, in place of a random share.
        """
        self.seed, self.source = seed, source
        self.test_tasks = _held_out(test_share, test_tasks, seed)
        self.training_tasks = [task for task in TASKS if task not in self.test_tasks]
        self.splits = SPLITS if self.training_tasks else ("test",)

    def episodes(self, split: str, shots: int, rng: np.random.Generator) -> Iterator[Episode]:
        for task in self.test_tasks if split == "test" else self.training_tasks:
            # A stream for each task, so that its prompts do not depend on which tasks are held out.
            own_rng = np.random.default_rng([self.seed, list(TASKS).index(task), split == "train"])
            known = self.known[task]
            queries = sample_of(known, TRAINING_QUERIES, own_rng) if split == "train" else self._queries[task]
            prefix = f"{task}-{'train' if split == 'train' else 'test'}"
            try:
                yield from Pool(known).episodes(queries, prefix, shots, own_rng, task, TASKS[task].scoring)
            except TaskDescError as error:
                raise TaskDescError(f"{task}: {error}") from error

    def describe(self, episode: Episode, level: str) -> str:
        return self.descriptions[episode.task][level]

    def card(self, levels: Sequence[Level], shots: int) -> Card:
        described = ("full", "partial", "vague", WRONG)
        rows = [[task, *(texts[level] for level in described)] for task, texts in self.descriptions.items()]
        method = [
            "`test` has upstream's `execute` queries of the unseen tasks, and `test_seen` those of the training tasks. "
            f"`train` has up to {TRAINING_QUERIES:,} `induce` inputs of each training task. All examples are `induce` "
            "rows of the query's own task. No test query occurs in `train` or in any example, and neither does its "
            "reverse. A row whose input is its own right answer is left out, so echoing the query scores 0.",
            f"The unseen tasks: {escaped(', '.join(self.test_tasks))}.",
            "`vague` is true of a task and of many others, `partial` of fewer, and `full` states it. `wrong` states "
            "another task on the same inputs.",
            markdown_table(["Task", *described], rows),
        ]
        authors = (
            "The inputs and outputs are by Honovich et al. (2022), and the `full` instructions by that dataset's "
            "annotators. The `vague`, `partial` and `wrong` descriptions are model-written, for hf-taskdesc."
        )
        title = "Instruction-induction tasks with full, partial, vague, wrong and no descriptions"
        credit = UPSTREAM.credit("Apache-2.0", authors)
        return Card(title, "\n\n".join(method), "apache-2.0", credit, configs=(*described, "none"))

    @cached_property
    def descriptions(self) -> dict[str, dict[str, str]]:
        """The descriptions, by task and then by level."""
        found = {}
        for name, task in TASKS.items():
            annotated = UPSTREAM.read(f"data/annotations/{name}.json", self.source, json.loads)
            full = annotated["annotations"][task.annotation]
            found[name] = {"none": "", "vague": task.vague, "partial": task.partial, "full": full, WRONG: task.wrong}
        return found

    @cached_property
    def _queries(self) -> dict[str, list[Pair]]:
        """Each task's test queries."""
        return {task: read_pairs("execute", task, self.source) for task in TASKS}

    @cached_property
    def known(self) -> dict[str, list[Pair]]:
        """The pairs that examples and training may show, by task.

        Tasks share inputs, so this excludes the test queries of every task.
        """
        queries = [pair for pairs in self._queries.values() for pair in pairs]
        held_out = {pair.group for pair in queries} | {pair.input for pair in queries}
        return {
            task: [
                pair
                for pair in read_pairs("induce", task, self.source)
                if pair.group not in held_out and pair.input not in held_out
            ]
            for task in TASKS
        }


def _held_out(share: float, named: Sequence[str] | None, seed: int) -> list[str]:
    """Return the named tasks, or else a random share, in the order of `TASKS`."""
    if named:
        chosen = {one_of("task", name, TASKS) for name in ([named] if isinstance(named, str) else named)}
    elif 0 < share <= 1:
        shuffled = np.random.default_rng(seed).permutation(list(TASKS))
        chosen = set(shuffled[: max(1, round(share * len(TASKS)))].tolist())
    else:
        raise TaskDescError(f"test_share must be above 0 and at most 1, not {share!r}.")
    return [task for task in TASKS if task in chosen]
