"""Offer urns as a task family: the smallest one in which a model can either generalise or memorise.

It uses only what your own family can, so a copy of this file works as a plug-in.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import scipy

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.family import TaskFamily
from hf_taskdesc.prompts.words import WordEncoding

COLOURS = (
    *("red", "blue", "green", "yellow", "black", "white", "orange", "purple"),
    *("pink", "brown", "grey", "gold", "silver", "teal", "olive", "navy"),
)
FRESH = "fresh"
_AMOUNTS = ("few", "many")
_MOST_UNSEEN = 1024  # urns
_AT_ONCE = 64  # episodes
_ROUNDING = 0.01  # of a colour, so that 0.693 nats is one colour


class Draws(WordEncoding):
    """One token for each word of the description, one that ends it, and one for each ball."""

    name = "draws"

    @classmethod
    def description_words(cls, text: str) -> list[str]:
        return [*text.split(), "draws:"]

    @classmethod
    def input_words(cls, text: str) -> list[str]:
        return []

    @classmethod
    def output_words(cls, text: str) -> list[str]:
        return text.split()


class Urns(TaskFamily):
    """An urn has few or many balls of each colour. Given some draws from it, with replacement, predict the next.

    A description gives the amounts of the first colours, each of which is ln 2 nats.
    """

    endless = True
    encodings = (Draws,)

    def __init__(
        self, seed: int = 0, tasks: int | str = 64, colours: int = 16, many: int = 9, arbitrary_labels: bool = False
    ) -> None:
        """Hold out some urns, and choose the training urns from the rest. More `tasks` keep the urns of fewer.

        Args:
            tasks: The number of training urns, or `fresh` for any urn that is not held out.
            colours: How many there are. There are 2 ** colours urns.
            many: The balls of a colour that has many. A colour that has few has one.
            arbitrary_labels: Describe each urn as if it were another, so that a description only names a group of urns.
        """
        _check_count("colours", colours, 2, len(COLOURS))
        _check_count("many", many, 2, 10**6)
        rng, size = np.random.default_rng(seed), 2**colours
        self.unseen, rest = np.split(rng.permutation(size), [min(size // 4, _MOST_UNSEEN)])
        if tasks != FRESH:
            _check_count("tasks", tasks, 1, len(rest), f", or '{FRESH}'")
        self.training = rest if tasks == FRESH else rest[: int(tasks)]
        self.described_as = rng.permutation(size) if arbitrary_labels else np.arange(size)
        self.colours, self.many = COLOURS[:colours], many
        self.is_fresh, self.arbitrary_labels = tasks == FRESH, arbitrary_labels
        self.most_nats = colours * math.log(2)
        self.has_many = (np.arange(size)[:, None] >> np.arange(colours) & 1).astype(bool)  # [urn, colour]
        self.words = [[f"{colour}:{amount}" for amount in _AMOUNTS] for colour in self.colours]
        self.vocabulary = [word for pair in self.words for word in pair]

    def episodes(self, split: str, shots: int, rng: np.random.Generator) -> Iterator[Episode]:
        draws = [("next", colour) for colour in self.colours]
        while True:
            urns = rng.choice(self.unseen if split == "test" else self.training, _AT_ONCE)
            bounds = self._shares(urns).cumsum(axis=1)[:, None, :-1]
            balls = (rng.random((_AT_ONCE, shots + 1, 1)) >= bounds).sum(axis=2)
            for urn, (*shown, last), luck in zip(urns.tolist(), balls.tolist(), rng.random(_AT_ONCE), strict=True):
                yield Episode(
                    task=str(urn),
                    examples=[draws[ball] for ball in shown],
                    query="next",
                    answers=[self.colours[last]],
                    choices=self.colours,
                    metadata={"luck": float(luck)},
                )

    def describe(self, episode: Episode, level: str) -> str:
        """Between two whole numbers of colours, the episode's luck decides, so that the mean is the level's nats."""
        wanted = (self.information(level) or 0) / math.log(2)
        count = round(wanted) if abs(wanted - round(wanted)) < _ROUNDING else int(wanted + episode.metadata["luck"])
        has_many = self.has_many[self.described_as[int(episode.task)], :count].tolist()
        return " ".join(words[amount] for words, amount in zip(self.words, has_many, strict=False))

    def contradicts(self, description: str, episode: Episode) -> bool:
        said = self._said(description)
        return said != self.has_many[self.described_as[int(episode.task)], : len(said)].tolist()

    def references(self, episodes: Sequence[Episode]) -> Mapping[str, Sequence[float] | Sequence[np.ndarray]]:
        """Give the distributions of the two ideal learners. With fresh urns there is nothing to memorise."""
        found = {"bayes": list(map(self.generalise, episodes))}
        if not self.is_fresh:
            found["memoriser"] = list(map(self.memorise, episodes))
        return {**found, "chance": [1 / len(self.colours)] * len(episodes)}

    def generalise(self, episode: Episode) -> np.ndarray:
        """Predict the next ball from all urns that fit the description. An arbitrary label rules none out.

        Urns with the same number of `many` colours have the same number of balls, so they are summed together.
        """
        said, size = [] if self.arbitrary_labels else self._said(episode.description), len(self.colours)
        counts = self._counts(episode) + np.eye(size)  # [next ball, colour]
        sums = np.zeros((size, 1))  # the logs of the ways to draw those balls: [next ball, colours that have many]
        for colour in range(size):
            amounts = said[colour : colour + 1] or [False, True]
            before, sums = sums, np.full((size, colour + 2), -np.inf)
            if False in amounts:
                sums[:, :-1] = before
            if True in amounts:
                sums[:, 1:] = np.logaddexp(sums[:, 1:], before + counts[:, colour, None] * math.log(self.many))
        balls = size + np.arange(size + 1) * (self.many - 1)
        return scipy.special.softmax(np.logaddexp.reduce(sums - (len(episode.examples) + 1) * np.log(balls), axis=1))

    def memorise(self, episode: Episode) -> np.ndarray:
        """Predict the next ball from those training urns that fit the most words of the description."""
        said = self._said(episode.description)
        fits = (self.has_many[self.described_as[self.training], : len(said)] == said).sum(axis=1)
        shares = self._shares(self.training[fits == fits.max()])
        return scipy.special.softmax(np.log(shares) @ self._counts(episode)) @ shares

    def _shares(self, urns: np.ndarray) -> np.ndarray:
        balls = np.where(self.has_many[urns], self.many, 1)
        return balls / balls.sum(axis=1, keepdims=True)

    def _counts(self, episode: Episode) -> np.ndarray:
        drawn = [ball for _, ball in episode.examples]
        return np.array([drawn.count(colour) for colour in self.colours])

    def _said(self, description: str) -> list[bool]:
        return [word.endswith(_AMOUNTS[1]) for word in description.split()]


def _check_count(name: str, value: object, least: int, most: int, otherwise: str = "") -> None:
    if type(value) is not int or not least <= value <= most:
        raise TaskDescError(f"The urns' {name} is a whole number from {least} to {most:,}{otherwise}, not {value!r}.")
