"""Apply level mixes, description dropout and controls to any family's or dataset's episodes."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from data_builders.episodes import Episode
from data_builders.family import DESCRIPTION_CONTROLS, Design, ImpossibleControl

# A level's name → a split's episodes at that level. A row is the same query in all of them.
ByLevel = Mapping[str, Sequence[Episode]]
Contradicts = Callable[[str, Episode], bool]

_DONORS = 2000  # episodes whose descriptions a control hands out
_CHUNK = 1000


def take(episodes: Sequence[Episode], rows: Sequence[int]) -> Sequence[Episode]:
    """Return some rows, in one read where the sequence offers that, as PyTorch's datasets do."""
    if hasattr(episodes, "__getitems__"):
        return episodes.__getitems__(rows)
    return [episodes[row] for row in rows]


class BatchedEpisodes(Sequence[Episode]):
    """Episodes that are cheaper to read several at a time."""

    @abstractmethod
    def __getitems__(self, indices: Sequence[int]) -> list[Episode]: ...

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        return self.__getitems__([index])[0]

    def __iter__(self) -> Iterator[Episode]:
        for start in range(0, len(self), _CHUNK):
            yield from self.__getitems__(range(len(self))[start : start + _CHUNK])


def without_description(episode: Episode) -> Episode:
    """Return the episode without its description, and without the fixed examples that belong to that."""
    return replace(episode, description="", fixed_turns=())


class Varied(BatchedEpisodes):
    """Some rows of a split, as a design asks for them. A row is the same however often it is read.

    `donors` lend their descriptions to a control, `seed` decides every random choice, and `drop` is dropout.
    """

    def __init__(
        self,
        split: ByLevel,
        rows: Sequence[int],
        design: Design,
        seed: Sequence[int],
        donors: ByLevel,
        contradicts: Contradicts,
        drop: Callable[[Episode], Episode] = without_description,
    ) -> None:
        self._split, self._rows, self._design, self._seed, self._contradicts = split, rows, design, seed, contradicts
        self._drop, rng = drop, np.random.default_rng(seed)
        self._is_dropped = rng.random(len(rows)) < design.dropout
        self._level_numbers = rng.integers(len(design.levels), size=len(rows))
        self._on_offer = {}
        if design.control in DESCRIPTION_CONTROLS:
            self._on_offer = {level.name: _on_offer(donors[level.name], design) for level in design.levels}

    def __len__(self) -> int:
        return len(self._rows)

    def __getitems__(self, indices: Sequence[int]) -> list[Episode]:
        found = {}
        for number, level in enumerate(self._design.levels):
            chosen = [index for index in indices if self._level_numbers[index] == number]
            episodes = take(self._split[level.name], [self._rows[index] for index in chosen]) if chosen else []
            for index, episode in zip(chosen, episodes, strict=True):
                found[index] = self._varied(episode, index, level.name)
        return [found[index] for index in indices]

    def _varied(self, episode: Episode, index: int, level: str) -> Episode:
        episode, control = episode.with_shots(self._design.shots), self._design.control
        if control:
            rng = np.random.default_rng([*self._seed, 1, self._rows[index]])
            if control == "shuffled_labels":
                episode = _with_shuffled_labels(episode, rng)
            else:
                episode = replace(episode, description=self._borrowed(episode, level, rng))
        return self._drop(episode) if self._is_dropped[index] else episode

    def _borrowed(self, episode: Episode, level: str, rng: np.random.Generator) -> str:
        """Return the description of a task drawn afresh. A wrong one is drawn until it is false of this episode's."""
        on_offer = self._on_offer[level]
        if not any(on_offer):
            return ""
        for number in rng.permutation(len(on_offer)):
            if self._design.control != "wrong_description" or self._contradicts(on_offer[number], episode):
                return on_offer[number]
        raise ImpossibleControl(f"No description of the level '{level}' is wrong for the task '{episode.task}'.")


def without_spoilt_part(episode: Episode, control: str | None) -> Episode:
    """Return the episode without what the control spoils, as an ideal learner who knew of it would see it."""
    if control == "shuffled_labels":
        return episode.with_shots(0)
    return replace(episode, description="") if control else episode


def donors_among(episodes: Sequence[Episode]) -> Sequence[Episode]:
    """Return a fixed sample of the episodes, whose descriptions a control may hand out."""
    rows = np.random.default_rng(0).permutation(len(episodes))[:_DONORS]
    return take(episodes, sorted(rows.tolist()))


def _on_offer(donors: Sequence[Episode], design: Design) -> list[str]:
    """In a mix, a level with no description has nothing to spoil, and stays as it is."""
    descriptions = [donor.description for donor in donors_among(donors)]
    if len(set(descriptions)) < 2 and (any(descriptions) or not design.mix):
        raise ImpossibleControl(
            f"{design.control} gives each query another task's description, but at the level '{donors[0].condition}' "
            "all tasks have the same one."
        )
    return descriptions


def _with_shuffled_labels(episode: Episode, rng: np.random.Generator) -> Episode:
    order = rng.permutation(len(episode.examples))
    shuffled = [(given, episode.examples[other][1]) for (given, _), other in zip(episode.examples, order, strict=True)]
    return replace(episode, examples=shuffled)
