"""What an audit asks: its descriptions, queries and draws of examples."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from data_builders.episodes import episode
from data_builders.errors import TaskDescError
from data_builders.limits import check_limit
from data_builders.pairs import Draw, Pair, Pool
from data_builders.user_files.descriptions import BASELINE, irrelevant, without_each_sentence
from hf_taskdesc.analysis.verdicts import MIN_QUERIES, Variant
from hf_taskdesc.evaluation.labels import label_set
from hf_taskdesc.settings import AuditSettings

MAX_CHOICES = 100


@dataclass(frozen=True)
class Plan:
    task: str
    variants: list[Variant]
    shots: list[int]
    queries: list[Pair]
    draws: list[Draw]
    scoring: str
    choices: list[str]
    labels: list[str]

    @classmethod
    def of(
        cls, task: str, pairs: list[Pair], described: Mapping[str, str], settings: AuditSettings, rank: bool
    ) -> "Plan":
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
        plan = cls(task, _variants(described, settings), shots, queries, draws, settings.scoring, choices, labels)
        check_limit("calls in an audit", plan.calls)
        return plan

    @property
    def calls(self) -> int:
        return len(self.variants) * len(self.queries) * sum(len(self._draws(shots)) for shots in self.shots)

    @property
    def fingerprint(self) -> str:
        content = json.dumps([self.queries, self.draws, self.choices], default=asdict)
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def cells(self) -> Iterator[tuple[str, int, list[dict[str, Any]]]]:
        """Each variant's name and shot count, with its episodes: every query of one draw, then of the next."""
        for shots in reversed(self.shots):  # the longest prompts first: if any do not fit, these will not
            for variant in self.variants:
                common: dict[str, Any] = {"task": self.task, "condition": variant.name, "description": variant.text}
                common |= {"scoring": self.scoring, "choices": self.choices}
                episodes = [
                    episode(
                        f"query-{number}",
                        examples=draw.examples_for(query, shots),
                        query=query.input,
                        answers=query.outputs,
                        **common,
                    )
                    | {"draw": index, "label_set": self.labels}
                    for index, draw in enumerate(self._draws(shots))
                    for number, query in enumerate(self.queries)
                ]
                yield variant.name, shots, episodes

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
