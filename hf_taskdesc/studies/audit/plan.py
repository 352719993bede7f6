"""What an audit asks: its descriptions, queries and draws of examples."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass

import numpy as np

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.limits import check_limit
from data_builders.pairs import Draw, Pair, Pool
from data_builders.user_files.descriptions import BASELINE, irrelevant, without_each_sentence
from hf_taskdesc.analysis.verdicts import MIN_QUERIES, Variant
from hf_taskdesc.config.settings import AuditSettings
from hf_taskdesc.scoring.labels import label_set
from hf_taskdesc.scoring.scorers import CheckedScorer
from hf_taskdesc.studies.evaluate import Cell

MAX_CHOICES = 100


@dataclass(frozen=True)
class Plan:
    """Every variant is asked every query, with every draw of examples, at every shot count."""

    task: str
    variants: list[Variant]
    shots: list[int]
    queries: list[Pair]
    draws: list[Draw]
    scorer: CheckedScorer
    choices: list[str]
    labels: list[str]

    @classmethod
    def of(
        cls, task: str, pairs: list[Pair], described: Mapping[str, str], settings: AuditSettings, rank: bool
    ) -> "Plan":
        """Choose the queries and the draws. With `rank`, the outputs become a closed set of choices."""
        if len(pairs) < MIN_QUERIES:
            raise TaskDescError(f"An audit needs at least {MIN_QUERIES} different inputs, and there are {len(pairs)}.")
        choices = sorted({output for pair in pairs for output in pair.outputs}) if rank else []
        if len(choices) > MAX_CHOICES:
            raise TaskDescError(f"eval_method: rank takes at most {MAX_CHOICES} different outputs, not {len(choices)}.")
        rng, shots = np.random.default_rng(settings.seed), sorted(set(settings.shots))
        if not shots or shots[0] < 0:
            raise TaskDescError(f"shots must be one or more counts from 0 up, not {settings.shots}.")
        check_limit("draws", settings.draws)
        shuffled = [pairs[index] for index in rng.permutation(len(pairs))]
        queries, spare = shuffled[: settings.max_eval_samples], Pool(shuffled[settings.max_eval_samples :])
        # Where rows are left over, examples come from those. All queries of a draw then share one prompt prefix.
        pool = spare if len(spare.groups) >= max(settings.draws * shots[-1], 1) else Pool(shuffled)
        check_limit("examples to score", settings.draws * len(queries) * shots[-1], "draws × queries × shots")
        draws = [pool.draw(shots[-1], rng) for _ in range(settings.draws)]
        labels = label_set([pair.outputs for pair in pairs])
        scorer = CheckedScorer.named(settings.scoring)
        plan = cls(task, _variants(described, settings), shots, queries, draws, scorer, choices, labels)
        check_limit("calls in an audit", plan.calls)
        return plan

    @property
    def calls(self) -> int:
        """The number of prompts."""
        return len(self.variants) * len(self.queries) * sum(len(self._draws(shots)) for shots in self.shots)

    @property
    def fingerprint(self) -> str:
        """Of the queries, the examples and the choices."""
        content = json.dumps([self.queries, self.draws, self.choices], default=asdict)
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def cells(self) -> Iterator[Cell]:
        """One for each variant and shot count, with every query of one draw, and then of the next."""
        for shots in reversed(self.shots):  # the longest prompts first: if any do not fit, these will not
            for variant in self.variants:
                episodes, draws = [], []
                for index, draw in enumerate(self._draws(shots)):
                    episodes += self._episodes(variant, draw, shots)
                    draws += [index] * len(self.queries)
                keys = [(variant.name, shots, draw, each.id) for draw, each in zip(draws, episodes, strict=True)]
                yield Cell(episodes, keys, {"split": "test", "shots": shots, "draw": draws})

    def _episodes(self, variant: Variant, draw: Draw, shots: int) -> list[Episode]:
        return [
            Episode(
                id=f"query-{number}",
                task=self.task,
                condition=variant.name,
                description=variant.text,
                examples=draw.examples_for(query, shots),
                query=query.input,
                answers=query.outputs,
                choices=self.choices,
                scoring=self.scorer.name,
                scorer=self.scorer,
                label_set=self.labels,
            )
            for number, query in enumerate(self.queries)
        ]

    def _draws(self, shots: int) -> list[Draw]:
        return self.draws if shots else self.draws[:1]  # without examples, all draws are the same prompt


def _variants(described: Mapping[str, str], settings: AuditSettings) -> list[Variant]:
    variants = [Variant(BASELINE, "", "baseline")]
    for name, text in described.items():
        variants.append(Variant(name, text, "description"))
        for number, (sentence, rest) in enumerate(without_each_sentence(text) if settings.ablate else [], 1):
            variants.append(Variant(f"{name} without sentence {number}", rest, "ablation", name, sentence))
        if settings.controls:
            variants.append(Variant(f"{name} control", irrelevant(text), "control", name))
        check_limit("descriptions, with their ablations and controls", len(variants) - 1)
    names = [variant.name for variant in variants]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise TaskDescError(f"Rename the description '{repeated[0]}': an ablation or a control takes that name.")
    return variants
