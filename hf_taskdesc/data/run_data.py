"""Hold one run's training, test and probe episodes, and stream fresh ones for training."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import cast

from data_builders.capabilities import EpisodeSampler
from data_builders.episodes import Episode
from data_builders.families.controls import take
from data_builders.family import TaskFamily

Tests = dict[str, list[Episode]]  # by split

_SAMPLE = 64


@dataclass(frozen=True)
class Probe:
    """The test queries, asked again at another level or under a control."""

    name: str
    control: str | None
    tests: Tests


@dataclass(frozen=True)
class Data:
    """One run's episodes.

    `family` is the one that built them or, for a dataset of unknown origin, one with no optional part.
    """

    name: str
    family: TaskFamily
    family_name: str | None
    train: Sequence[Episode] | EpisodeSampler | None
    tests: Tests
    # Every split at every level, or a sample where they are endless. A new tokenizer must cover these.
    all_episodes: Callable[[], Iterable[Episode]]
    is_sampled: bool = False  # the seed alone decides the episodes, and each seed gets new ones
    may_repeat: bool = False  # the episodes were drawn at random, so two splits may share some
    probes: list[Probe] = field(default_factory=list)
    validation: Sequence[Episode] = ()  # asked as the training rows are, where training chooses by a score
    warnings: Sequence[str] = ()  # for the report, such as on the rows that were left out

    @property
    def example(self) -> Episode:
        """One test episode."""
        return next(iter(self.tests.values()))[0]

    @property
    def info_nats(self) -> float | None:
        """The information in the run's own descriptions, where it is known."""
        return information_of(self.example)

    @property
    def watched(self) -> Tests:
        """The splits that are scored during training. What chooses by a score never sees the test rows."""
        return {"validation": list(self.validation)} if self.validation else self.tests

    def test_episodes(self) -> Iterator[Episode]:
        """Yield the test episodes of every split, and then those of every probe."""
        for tests in (self.tests, *(probe.tests for probe in self.probes)):
            for episodes in tests.values():
                yield from episodes

    @cached_property
    def training_sample(self) -> list[Episode]:
        """A few episodes from all over the training data."""
        if self.train is None:
            return []
        if isinstance(self.train, Sequence):
            return list(take(self.train, range(0, len(self.train), len(self.train) // _SAMPLE + 1)))
        return list(self.train.batch("train", _SAMPLE))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the test episodes and the training sample. Stored runs are known by it, so it must not change."""
        size = len(self.train) if isinstance(self.train, Sequence) else None
        tests = {split: [episode.to_row() for episode in episodes] for split, episodes in self.tests.items()}
        if self.validation:
            tests["validation"] = [episode.to_row() for episode in self.validation]
        content = [size, [episode.to_row() for episode in self.training_sample], tests]
        return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:16]

    @property
    def probes_fingerprint(self) -> str | None:
        """A hash of the probes' descriptions, which may come from a user's file."""
        said = [episode.description for probe in self.probes for tests in probe.tests.values() for episode in tests]
        return hashlib.sha256(json.dumps(said).encode()).hexdigest()[:16] if said else None

    @cached_property
    def training_fingerprint(self) -> str | None:
        """A hash of every training row, where `fingerprint` covers a sample. It is None if a seed decides the rows."""
        if self.is_sampled or not isinstance(self.train, Sequence):
            return None
        digest, episodes = hashlib.sha256(), iter(self.train)
        while rows := [episode.to_row() for episode in islice(episodes, 1000)]:
            columns = {key: [row.get(key) for row in rows] for key in rows[0]}
            digest.update(json.dumps(columns, sort_keys=True, default=str).encode())
        return digest.hexdigest()[:16]


@dataclass(frozen=True)
class EpisodeStream:
    """Fresh episodes for every step, as a map-style dataset that is read in order.

    Step `s` owns `per_step` consecutive indices, however they are shared among ranks and micro-batches.
    Resuming therefore skips indices, and never replays data.
    """

    sampler: EpisodeSampler
    per_step: int
    steps: int

    def __len__(self) -> int:
        return self.per_step * self.steps

    def __getitem__(self, index: int) -> Episode:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Episode]:
        step, start = divmod(indices[0], self.per_step)
        return self.sampler.batch("train", self.per_step, step)[start : start + len(indices)]


def at_level(family: TaskFamily, episodes: Sequence[Episode], level: str) -> list[Episode]:
    """Return a user's rows at another level, still ready to be asked and scored."""
    return [replace(cast(Episode, family.describe(episode, level)), condition=level) for episode in episodes]


def information_of(episode: Episode) -> float | None:
    """Return the nats in an episode's description, or None if neither its family nor its dataset gives them."""
    nats = episode.metadata.get("info_nats")
    return round(float(nats), 4) if isinstance(nats, int | float) and nats == nats else None
