"""Call a family's `episodes` and `describe` to get checked, numbered and described episodes."""

import inspect
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from data_builders.capabilities import EpisodeSampler, HasSampler
from data_builders.episodes import COLUMNS, SPLITS, Episode
from data_builders.errors import LIMITS, TaskDescError
from data_builders.families.controls import ByLevel, Varied
from data_builders.family import DESCRIPTION_CONTROLS, Design, Level, TaskFamily
from data_builders.messages import Message
from data_builders.support.plugins import explained
from data_builders.support.terminal import notice

_DONORS = 1024
_SUSPICIOUSLY_MANY = 20_000  # episodes from a generator that is said to end
# Each purpose has a random stream of its own, which also differs from any that a family makes of the bare seed.
_EPISODES, _VARIATIONS, _DONATIONS = 101, 102, 103


def check_family(family: TaskFamily) -> None:
    """Refuse a family whose attributes are not what the protocol says."""
    name, levels = type(family).__name__, family.levels
    are_names = isinstance(levels, Sequence) and all(isinstance(level, str) and level for level in levels)
    if isinstance(levels, str) or not are_names or not 0 < len(levels) == len(set(levels)):
        raise TaskDescError(f"{name}.levels must list different names, as in ['none', 'full'], not {levels!r}.")
    if isinstance(family.splits, str) or "test" not in family.splits or set(family.splits) - set(SPLITS):
        raise TaskDescError(f"{name}.splits must list 'test', and may list 'train' and 'test_seen'.")
    for method in ("for_dataset", "complete_results", "report_sections"):
        if hasattr(family, method) and not isinstance(
            inspect.getattr_static(family, method), classmethod | staticmethod
        ):
            raise TaskDescError(f"{name}.{method} is called on the class, so make it a @classmethod.")


def whole_split(family: TaskFamily, split: str, shots: int, seed: int) -> list[Episode]:
    """Return all episodes of a split, for a family that is not endless. They have no descriptions yet."""
    limit = LIMITS["episodes in a family's split"]
    episodes = _drawn(family, split, shots, [seed, _EPISODES, [*SPLITS, "validation"].index(split)], limit + 1, split)
    if len(episodes) > limit:
        raise TaskDescError(
            f"{type(family).__name__} gave more than {limit:,} episodes of '{split}', which is the limit. If it "
            "yields them for ever, set `endless = True`."
        )
    if not episodes:
        raise TaskDescError(f"{type(family).__name__} gave no episodes of '{split}'. List the others in its `splits`.")
    return episodes


def described(family: TaskFamily, episodes: Sequence[Episode], levels: Iterable[Level]) -> ByLevel:
    """Describe the same episodes at each of these levels, and return them by the level's name."""
    with explained(f"{type(family).__name__}.describe"):
        return {level.name: [_at_level(family, episode, level) for episode in episodes] for level in levels}


def sampler_for(family: TaskFamily, design: Design, seed: int) -> EpisodeSampler:
    """Return an endless family's own sampler, or else one that calls its `episodes` and `describe`."""
    own = family.sampler(design) if isinstance(family, HasSampler) else None
    return own or _Sampler(family, design, seed)


def check_sampler(sampler: EpisodeSampler, split: str, name: str) -> None:
    """Refuse a sampler that would repeat one batch for ever, or give other episodes after resuming."""
    first, again, second = (
        [(episode.task, episode.query, episode.examples) for episode in sampler.batch(split, 32, index)]
        for index in (0, 0, 1)
    )
    if first != again:
        raise TaskDescError(f"{name} gives other episodes each time. Take all randomness from the `rng` it is given.")
    if first == second:
        raise TaskDescError(f"{name} is endless, but gives the same episodes for every `rng`. Draw them with it.")


@dataclass(frozen=True)
class _Sampler:
    family: TaskFamily
    design: Design
    seed: int

    def batch(self, split: str, size: int, index: int = 0) -> Sequence[Episode]:
        place = [SPLITS.index(split), index]
        at_levels = self._at_levels(split, size, [self.seed, _EPISODES, *place], f"{split}-{index}")
        donors = self._donors[split] if self.design.control in DESCRIPTION_CONTROLS else {}
        seed = [self.seed, _VARIATIONS, *place]
        return list(Varied(at_levels, range(size), self.design, seed, donors, self.family.contradicts))

    @cached_property
    def _donors(self) -> dict[str, ByLevel]:
        """The episodes that lend a control their descriptions.

        Each split has its own, since an unseen task's description might be told from a training task's.
        """
        return {
            split: self._at_levels(split, _DONORS, [self.seed, _DONATIONS, SPLITS.index(split)], "donor")
            for split in self.family.splits
        }

    def _at_levels(self, split: str, size: int, seed: Sequence[int], prefix: str) -> ByLevel:
        episodes = _drawn(self.family, split, self.design.shots, seed, size, prefix)
        if len(episodes) < size:
            raise TaskDescError(
                f"{type(self.family).__name__} is endless, but its '{split}' episodes ended after {len(episodes)}."
            )
        return described(self.family, episodes, self.design.levels)


def _drawn(family: TaskFamily, split: str, shots: int, seed: Sequence[int], most: int, prefix: str) -> list[Episode]:
    name, episodes = type(family).__name__, []
    with explained(f"{name}.episodes"):
        given = family.episodes(split, shots, np.random.default_rng(seed))
        if not isinstance(given, Iterable):
            raise TaskDescError(f"{name}.episodes must yield or list episodes, not return {given!r}.")
        for number, episode in enumerate(islice(given, most)):
            if fault := fault_of(episode, shots):
                raise TaskDescError(f"Episode {number} of {name}'s '{split}' {fault}.")
            episodes.append(episode if episode.id else replace(episode, id=f"{prefix}-{number}"))
            if number == _SUSPICIOUSLY_MANY and isinstance(given, Iterator) and not family.endless:
                notice(f"Reading all of {name}'s '{split}'. If its episodes never end, set `endless = True`.")
    return episodes


def fault_of(episode: object, shots: int = 0) -> str | None:
    """Return what is wrong with a supposed episode, as the rest of a sentence, or None if nothing is."""
    if not isinstance(episode, Episode):
        return f"is a {type(episode).__name__}, not an Episode"
    for name, values in (("answers", episode.answers), ("choices", episode.choices), ("examples", episode.examples)):
        if not isinstance(values, list | tuple):
            return f"has {name} = {values!r}, which must be a list"
    if not episode.answers:
        return "has no answers"
    pairs = [*episode.examples, *episode.earlier_turns, *episode.fixed_turns]
    if any(not isinstance(example, list | tuple) or len(example) != 2 for example in pairs):
        return "has examples that are not (input, output) pairs"
    shown = (text for example in pairs for text in example)
    for text in (episode.query, episode.task, episode.scoring, episode.id, *episode.answers, *episode.choices, *shown):
        if not isinstance(text, str):
            return f"holds {text!r} where text is expected. Convert it with str()"
    if episode.description_role not in ("user", "system"):
        return f"has description_role = {episode.description_role!r}, which must be 'user' or 'system'"
    if episode.user_messages and len(episode.user_messages) != len(episode.examples) + 1:
        return "has user_messages, which must be a list of one for each example and then one for the query"
    if episode.conversation and not _is_conversation(episode.conversation):
        return "has a conversation, which must list messages with a role and a content: a user's, and last a reply"
    if len(episode.examples) < shots:
        return f"has {len(episode.examples)} examples, and shots = {shots}"
    if episode.choices and not any(answer in episode.choices for answer in episode.answers):
        return f"has the answer {episode.answers[0]!r}, which is not among its choices"
    for key in episode.metadata:
        if key in COLUMNS or not isinstance(key, str):
            return f"has the metadata {key!r}, which needs a name that no field of an episode has"
    return None


def _is_conversation(messages: Sequence[Message]) -> bool:
    roles = [
        isinstance(each, Mapping) and isinstance(each.get("content"), str) and each.get("role") for each in messages
    ]
    return all(roles) and "user" in roles and roles[-1] == "assistant"


def _at_level(family: TaskFamily, episode: Episode, level: Level) -> Episode:
    description = family.describe(episode, level.name)
    if isinstance(description, Episode):
        if fault := fault_of(description):
            raise TaskDescError(f"The episode that {type(family).__name__}.describe gave {fault}.")
        episode, description = description, description.description
    if not isinstance(description, str):
        raise TaskDescError(f'{type(family).__name__}.describe must return text, or "" for none, not {description!r}.')
    metadata = episode.metadata
    if level.nats is not None:
        if not 0 <= level.nats < math.inf:
            raise TaskDescError(f"The level '{level.name}' has {level.nats} nats. Information is finite, from 0 up.")
        metadata = {**metadata, "info_nats": float(level.nats)}
    return replace(episode, description=description, condition=level.name, metadata=metadata)
