"""Decide what an audit asks: the texts that it tries, its queries and its draws of examples."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from data_builders.errors import TaskDescError, check_limit
from data_builders.user_files.ablations import irrelevant, without_each_sentence
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.pairs import Draw, Pair, Pool
from data_builders.user_files.templates import Description, WholePrompt, as_stored, literal_text
from hf_taskdesc.audit.types import Arm, Kind, Text
from hf_taskdesc.audit.verdicts import MIN_QUERIES
from hf_taskdesc.results.evaluation import EpisodeSet
from hf_taskdesc.scoring.scorers import CheckedScorer
from hf_taskdesc.settings.audit_and_search_parts import AuditSettings
from hf_taskdesc.statistics.schedule import Schedule
from hf_taskdesc.user_data import Questions, named_text

# A model's errors repeat by query, so by default repeats get only the calls that the queries leave over.
_CALLS_AN_ARM, _MOST_REPEATS = 1000, 5


@dataclass(frozen=True)
class TestedText:
    """A text that an audit tries as the description."""

    name: str
    description: Description
    kind: Kind
    parent: str | None = None  # the description that an ablation or a control was made from
    left_out: str | None = None

    def as_text(self) -> Text:
        """Return this text in the form that `audit.json` holds."""
        named = named_text(self.name, self.description)
        return {**named, "kind": self.kind, "parent": self.parent, "left_out": self.left_out}


def texts_to_test(
    described: Mapping[str, Description], wanted: AuditSettings, with_none: bool
) -> dict[str, TestedText]:
    """Return the texts to try, by name: perhaps the empty one, and each description with its ablations and control."""
    texts = [TestedText(BASELINE, "", "baseline")] if with_none else []
    for name, description in described.items():
        texts.append(TestedText(name, description, "description"))
        for number, (sentence, rest) in enumerate(without_each_sentence(description) if wanted.ablate else (), 1):
            texts.append(TestedText(f"{name} without sentence {number}", rest, "ablation", name, sentence))
        if wanted.controls and (control := _control(description)):
            texts.append(TestedText(f"{name} control", control, "control", name))
        check_limit("descriptions, with their ablations and controls", len(texts) - with_none)
    ((commonest, times),) = Counter(text.name for text in texts).most_common(1)
    if times > 1:
        raise TaskDescError(f"Rename the description '{commonest}': an ablation or a control takes that name.")
    return {text.name: text for text in texts}


def _control(description: Description) -> Description | None:
    """A whole prompt's control has a system message as long as all of its own words, and the baseline's turns."""
    if isinstance(description, str):
        return irrelevant(description)
    words = literal_text(description)
    return WholePrompt(system=irrelevant(words)) if words else None


@dataclass(frozen=True)
class Plan:
    """Everything that an audit asks. At each number of examples, every text follows one schedule on every model."""

    task: str
    models: list[str]
    texts: Mapping[str, TestedText]
    settings: AuditSettings
    queries: list[Pair]
    draws: list[Draw]
    questions: Mapping[int, Questions]  # by the number of examples, in rising order
    scorer: CheckedScorer
    repeats: int

    @classmethod
    def of(
        cls,
        task: str,
        models: list[str],
        pairs: list[Pair],
        texts: Mapping[str, TestedText],
        settings: AuditSettings,
        rank: bool = False,
    ) -> "Plan":
        """Choose the queries and the draws. With `rank`, the outputs become a closed set of choices."""
        if len(pairs) < MIN_QUERIES:
            raise TaskDescError(f"An audit needs at least {MIN_QUERIES} different inputs, and there are {len(pairs)}.")
        rng, shots = np.random.default_rng(settings.seed), sorted(set(settings.shots))
        if not shots or shots[0] < 0:
            raise TaskDescError(f"shots must be one or more counts from 0 up, not {settings.shots}.")
        shuffled = [pairs[index] for index in rng.permutation(len(pairs))]
        queries = shuffled[: settings.max_eval_samples]
        repeats = settings.repeats or min(max(_CALLS_AN_ARM // len(queries), 1), _MOST_REPEATS)
        _check_size(repeats, len(queries), shots, len(models) * len(texts))

        with_examples = Schedule.spread(len(queries), repeats, rng, settings.sequential)
        without_examples = Schedule.once(len(queries), settings.sequential)
        schedules = {k: with_examples if k else without_examples for k in shots}
        n_draws = int(with_examples.draws.max()) + 1
        enough = min(n_draws * shots[-1], max(len(queries), 5 * shots[-1]))
        pool = _pool(shuffled, len(queries), enough)
        draws = [pool.draw(shots[-1], rng) for _ in range(n_draws)]

        scorer = CheckedScorer.named(settings.scoring, settings.scoring_options)
        questions = {
            k: Questions.of(task, queries, draws, schedule, k, pairs, scorer, settings.description_role, rank)
            for k, schedule in schedules.items()
        }
        questions[shots[-1]].check(text.description for text in texts.values())
        return cls(task, models, texts, settings, queries, draws, questions, scorer, repeats)

    @cached_property
    def schedules(self) -> dict[int, Schedule]:
        """The schedule for each number of examples, in rising order."""
        return {shots: questions.schedule for shots, questions in self.questions.items()}

    @property
    def arms(self) -> list[Arm]:
        """All arms, model by model. Those with the most examples come first, as they are the likeliest not to fit."""
        return [
            Arm(model, name, k) for model in self.models for k in reversed([*self.schedules]) for name in self.texts
        ]

    @property
    def calls(self) -> int:
        """The number of prompts, if nothing stops early."""
        return len(self.models) * len(self.texts) * sum(map(len, self.schedules.values()))

    @property
    def ablations(self) -> dict[str, list[list[object]]]:
        """Each description's sentences with what remains without them, since replies are stored by their number."""
        found: dict[str, list[list[object]]] = {
            name: [] for name, text in self.texts.items() if text.kind == "description"
        }
        for text in self.texts.values():
            if text.parent and text.left_out:
                found[text.parent].append([text.left_out, as_stored(text.description)])
        return found if self.settings.ablate else {}

    @property
    def fingerprint(self) -> str:
        """A hash of the queries, the examples and the choices. It identifies stored audits, so it must not change."""

        def stored(pairs: list[Pair]) -> list[object]:
            return [{"input": pair.input, "outputs": pair.outputs, "group": pair.group} for pair in pairs]

        choices = self.questions[min(self.questions)].choices
        content = json.dumps([stored(self.queries), [{"pairs": stored(draw.pairs)} for draw in self.draws], choices])
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    def episode_set(self, arm: Arm, calls: slice = slice(None)) -> EpisodeSet:
        """Return the episodes for these calls of an arm's schedule."""
        questions, description = self.questions[arm.shots], self.texts[arm.description].description
        numbers, draws = range(len(questions.schedule))[calls], questions.schedule.draws[calls].tolist()
        episodes = [questions.episode(call, arm.description, description) for call in numbers]
        name = arm if len(self.models) > 1 else (arm.description, arm.shots)
        keys = [(*name, draw, episode.id) for draw, episode in zip(draws, episodes, strict=True)]
        return EpisodeSet(episodes, keys, {"model": arm.model, "split": "test", "shots": arm.shots, "draw": draws})


def _check_size(repeats: int, queries: int, shots: list[int], prompts: int) -> None:
    check_limit("repeats", repeats)
    check_limit("examples to score", repeats * queries * shots[-1], "repeats × queries × shots")
    check_limit("calls in an audit", prompts * queries * sum(repeats if k else 1 for k in shots))


def _pool(shuffled: list[Pair], queries: int, enough: int) -> Pool:
    """Pool the spare rows if there are enough, since all queries of a draw then share a prefix. Else pool all rows."""
    spare = Pool(shuffled[queries:])
    return spare if len(spare.groups) >= max(enough, 1) else Pool(shuffled)
