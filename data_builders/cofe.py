"""CoFE as the paper uses it: 12 tasks, each a category of recombination and one slot of the semantic parse."""

import itertools
import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from data_builders.episodes import TEXT_CONDITIONS, Splits, episode
from data_builders.errors import TaskDescError, one_of
from data_builders.files import Folder
from data_builders.sources import Upstream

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
CONDITIONS = TEXT_CONDITIONS[:3]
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
    """The first clause's predicate and arguments. A nested argument counts as its preposition."""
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
    return UPSTREAM.read(f"cofe/{one_of('variant', variant, VARIANTS)}.json", source, parse_cases)


def describe(category: str, target: str, condition: str) -> str:
    parts = [f"The last input recombines the examples by {category.lower()}.", f"Name the {target} of the main clause."]
    return " ".join(parts[: {"full": 2, "partial": 1, "none": 0}[one_of("condition", condition, CONDITIONS)]])


def cofe_splits(cases: list[Case], condition: str, shots: int, seed: int) -> Splits:
    """Four training tasks that cover every target and category, on half of each category's queries."""
    if shots > MAX_SHOTS:
        raise TaskDescError(f"shots = {shots} is too many: a CoFE row has {MAX_SHOTS} examples.")
    rng = np.random.default_rng(seed)
    drawn = rng.permutation([*CATEGORIES, rng.choice(CATEGORIES)]).tolist()
    training_tasks = set(zip(drawn, TARGETS, strict=True))

    held_out: set[str] = set()
    for category in CATEGORIES:
        queries = sorted({case.query for case in cases if case.category == category})
        held_out.update(rng.permutation(queries)[: len(queries) // 2].tolist())
    # In some variants a query may be another row's example. Training must not show a test query that way either.
    held_out -= {sentence for case in cases for sentence, _ in case.examples}

    splits: dict[str, list[dict[str, Any]]] = {"train": [], "test": []}
    for case, (slot, target) in itertools.product(cases, enumerate(TARGETS)):
        is_training_task = (case.category, target) in training_tasks
        if is_training_task == (case.query not in held_out):
            # The useful examples come last, so the others go first.
            examples = [(sentence, slots[slot]) for sentence, slots in case.examples[::-1][:shots][::-1]]
            row = episode(
                f"{case.number}-{target}",
                task=f"{case.category}, {target}",
                condition=condition,
                description=describe(case.category, target, condition),
                examples=examples,
                query=case.query,
                answers=[case.slots[slot]],
            )
            splits["train" if is_training_task else "test"].append(row | {"category": case.category, "target": target})
    return splits
