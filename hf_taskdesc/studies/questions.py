"""A user's rows as episodes: which query is asked with which examples. Audits and searches both ask these."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.pairs import Draw, Pair
from data_builders.user_files.templates import Description, WholePrompt, described
from hf_taskdesc.analysis.audit.schedule import Schedule
from hf_taskdesc.scoring.labels import label_set
from hf_taskdesc.scoring.scorers import CheckedScorer

MAX_CHOICES = 100


@dataclass(frozen=True)
class Questions:
    """The calls of one schedule at one shot count, under any description."""

    task: str
    queries: list[Pair]
    draws: list[Draw]
    schedule: Schedule
    shots: int
    scorer: CheckedScorer
    role: Literal["user", "system"]
    choices: list[str]
    labels: list[str]

    @classmethod
    def of(
        cls,
        task: str,
        queries: list[Pair],
        draws: list[Draw],
        schedule: Schedule,
        shots: int,
        known: Sequence[Pair],
        scorer: CheckedScorer,
        role: Literal["user", "system"],
        rank: bool,
    ) -> "Questions":
        """The `known` rows' outputs give any labels and, with `rank`, a closed set of choices."""
        choices = sorted({output for pair in known for output in pair.outputs}) if rank else []
        if len(choices) > MAX_CHOICES:
            raise TaskDescError(f"eval_method: rank takes at most {MAX_CHOICES} different outputs, not {len(choices)}.")
        labels = label_set([pair.outputs for pair in known])
        return cls(task, queries, draws, schedule, shots, scorer, role, choices, labels)

    def query_of(self, call: int) -> Pair:
        """The row that a call asks about."""
        return self.queries[self.schedule.queries[call]]

    def episode(self, call: int, name: str, description: Description) -> Episode:
        """One call of the schedule."""
        query = self.query_of(call)
        episode = Episode(
            id=f"query-{self.schedule.queries[call]}",
            task=self.task,
            condition=name,
            description_role=self.role,
            examples=self.draws[self.schedule.draws[call]].examples_for(query, self.shots),
            query=query.input,
            answers=query.outputs,
            choices=self.choices,
            metadata=query.cells,
            scoring=self.scorer.name,
            scorer=self.scorer,
            label_set=self.labels,
        )
        return described(episode, description, self._pairs)

    def check(self, descriptions: Iterable[Description]) -> None:
        """A row that the scorer or a template cannot take must show before anything is paid for."""
        self.scorer.check_answers(pair.outputs for pair in self._pairs.values())
        for description in descriptions:
            if isinstance(description, WholePrompt):
                self.episode(0, "", description)
                for pair in self._pairs.values():
                    description.messages_for(pair)

    @cached_property
    def _pairs(self) -> dict[str, Pair]:
        """All that may be shown, by their inputs."""
        examples = [pair for draw in self.draws for pair in draw.pairs] if self.shots else []
        return {pair.input: pair for pair in (*self.queries, *examples)}
