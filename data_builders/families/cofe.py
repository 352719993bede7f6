"""Offer CoFE as the paper uses it: 12 tasks, each a category of recombination and one slot of the semantic parse."""

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError, one_of
from data_builders.families.upstream import Upstream
from data_builders.family import Level, TaskFamily
from data_builders.publishing.cards import Card
from data_builders.support.files import Folder

if TYPE_CHECKING:
    from datasets import Dataset

VARIANTS = (
    *("only_primitive_coverage", "full_similarity", "rough_structural_similarity"),
    *("high_diversity", "low_complexity", "high_complexity"),
)
UPSTREAM = Upstream(
    "cofe",
    "microsoft/ContextualSP",
    "369743e32ccfb47a7e2eefa7ac2d9be46d874696",
    {"cofe/only_primitive_coverage.json": "d224411354297713c11282e3c9674cce088a92c6f0eb7553826d6f6536a7300f"},
)
CATEGORIES = ("Primitive Substitution", "Primitive Structural Alternation", "Phrase Recombination")
TARGETS = ("predicate", "agent", "theme", "recipient")
LEVELS = ("none", "partial", "full")
MAX_SHOTS = 10
# A bare word is an agent, unless it is a verb. Upstream's only bare verb is CRAWL.
_BARE_VERBS = {"CRAWL"}


@dataclass(frozen=True)
class Case:
    """One row of upstream's file. Each sentence comes with its four slots, in the order of TARGETS."""

    number: int
    category: str
    examples: list[tuple[str, list[str]]]
    query: str
    slots: list[str]


def slots_of(parse: str) -> list[str]:
    """Return the first clause's predicate and arguments. A nested argument counts as its preposition."""
    tokens = re.findall(r"[(),]|[^\s(),]+", parse)
    if len(tokens) == 1:
        return [tokens[0], *["NONE"] * 3] if tokens[0] in _BARE_VERBS else ["NONE", tokens[0], "NONE", "NONE"]
    slots, depth = tokens[:1], 0
    for previous, token in itertools.pairwise(tokens):
        if depth == 1 and previous in "(,":
            slots.append(token)
        depth += (token == "(") - (token == ")")
        if depth == 0:
            break
    if len(slots) != 4 or depth or set(slots) & set("(),"):
        raise ValueError(f"'{parse}' is not PREDICATE ( AGENT , THEME , RECIPIENT )")
    return slots


def parse_cases(text: str) -> list[Case]:
    """Parse upstream's JSON Lines, and return the rows of the paper's three categories."""
    cases = []
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip() and (row := json.loads(line))["category"] in CATEGORIES:
                *sentences, query = re.findall(r"^input: *(.*\S)", row["context"], re.MULTILINE)
                parses = re.findall(r"^output: *(.*\S)", row["context"], re.MULTILINE)
                examples = list(zip(sentences, map(slots_of, parses), strict=True))
                cases.append(Case(number, row["category"], examples, query, slots_of(row["ground_truth"])))
        except (ValueError, KeyError) as error:
            raise ValueError(f"line {number}: {error}") from error
    if missing := set(CATEGORIES) - {case.category for case in cases}:
        raise ValueError(f"it has no row of {', '.join(sorted(missing))}")
    return cases


def read_cases(variant: str = VARIANTS[0], source: Folder | None = None) -> list[Case]:
    """Read one of CoFE's files from the local copy of upstream at `source`, or else from a download."""
    return UPSTREAM.read(f"cofe/{one_of('variant', variant, VARIANTS)}.json", source, parse_cases)


def description_of(category: str, target: str, level: str) -> str:
    """Return a task's description at this level: `partial` names the category, and `full` the slot too."""
    parts = [f"The last input recombines the examples by {category.lower()}.", f"Name the {target} of the main clause."]
    return " ".join(parts[: LEVELS.index(level)])


def is_cofe(metadata: Mapping[str, object]) -> bool:
    """Return whether an episode's metadata, or a dataset's row, is CoFE's."""
    return metadata.get("category") in CATEGORIES and metadata.get("target") in TARGETS


class Cofe(TaskFamily):
    """CoFE's 12 tasks: four for training, and eight unseen ones."""

    levels = LEVELS
    splits = ("train", "test", "test_seen")
    scored_splits = ("test",)  # as in the paper
    most_shots = MAX_SHOTS

    def __init__(self, seed: int = 0, source: Folder | None = None, variant: str = VARIANTS[0]) -> None:
        """Choose CoFE's file.

        Args:
            variant: Which of upstream's six files.
        """
        self.seed, self.source, self.variant = seed, source, variant

    def episodes(self, split: str, shots: int, rng: np.random.Generator) -> list[Episode]:
        return cofe_splits(self._cases, shots, self.seed)[split]

    def describe(self, episode: Episode, level: str) -> str:
        return description_of(episode.metadata["category"], episode.metadata["target"], level)

    def card(self, levels: Sequence[Level], shots: int) -> Card:
        trained = "; ".join(sorted({episode.task for episode in cofe_splits(self._cases, 0, self.seed)["train"]}))
        return Card(
            "CoFE with full, partial and no task descriptions",
            "A task is a category of recombination and a slot of the first clause's semantic parse. A nested "
            "argument's answer is its preposition. `full` names the category and the slot, `partial` the category, "
            f"and `none` neither. `train` has four tasks ({trained}) and `test` the other eight, on the other half of "
            "the queries. `test_seen` has the four on those queries too. The labels are CoFE's, including some that "
            "confuse agent and theme, which COGS later corrected.",
            "mit",
            UPSTREAM.credit("MIT", "CoFE is by An et al. (2023), and is built on COGS (Kim and Linzen, 2020)."),
            {
                "category": "How the query recombines the examples.",
                "target": "The slot asked for: `predicate`, `agent`, `theme` or `recipient`.",
            },
            configs=LEVELS[::-1],
        )

    @classmethod
    def for_dataset(cls, splits: Mapping[str, "Dataset"]) -> Self | None:
        rows = next(iter(splits.values()))
        return cls() if len(rows) and is_cofe(rows[0]) else None

    @cached_property
    def _cases(self) -> list[Case]:
        return read_cases(self.variant, self.source)


def cofe_splits(cases: list[Case], shots: int, seed: int) -> dict[str, list[Episode]]:
    """Split the cases into episodes of `train` and `test`, which share no task and no query.

    Training has four tasks that cover every target and category, on half of each category's queries. `test_seen` has
    them on the other half.
    """
    if shots > MAX_SHOTS:
        raise TaskDescError(f"shots = {shots} is too many: a CoFE row has {MAX_SHOTS} examples.")
    rng = np.random.default_rng(seed)
    drawn = rng.permutation([*CATEGORIES, rng.choice(CATEGORIES)]).tolist()
    training_tasks = set(zip(drawn, TARGETS, strict=True))

    held_out: set[str] = set()
    for category in CATEGORIES:
        queries = sorted({case.query for case in cases if case.category == category})
        held_out.update(rng.permutation(queries)[: len(queries) // 2].tolist())
    # In some of CoFE's files a query is another row's example. Training must not show a test query that way either.
    held_out -= {sentence for case in cases for sentence, _ in case.examples}

    splits: dict[str, list[Episode]] = {split: [] for split in Cofe.splits}
    for case, target in itertools.product(cases, TARGETS):
        is_training_task = (case.category, target) in training_tasks
        if case.query in held_out:
            splits["test_seen" if is_training_task else "test"].append(episode_of(case, target, shots))
        elif is_training_task:
            splits["train"].append(episode_of(case, target, shots))
    return splits


def episode_of(case: Case, target: str, shots: int) -> Episode:
    """Return the episode that asks for one slot of a case, with its last examples, which are the useful ones."""
    slot = TARGETS.index(target)
    kept = case.examples[max(len(case.examples) - shots, 0) :]
    return Episode(
        id=f"{case.number}-{target}",
        task=f"{case.category}, {target}",
        examples=[(sentence, slots[slot]) for sentence, slots in kept],
        query=case.query,
        answers=[case.slots[slot]],
        metadata={"category": case.category, "target": target},
    )
