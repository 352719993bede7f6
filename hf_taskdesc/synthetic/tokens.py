"""Encode the synthetic task for a new decoder, as `a_low a_high b_low b_high op`, the equations, and `a b op`.

An equation is `2 3 5` in the paper's encoding, `2,3 5` as pairs, and `2,3 2,3=5` as equations. The slow part of
learning is tying each r to its x and y, and the last two leave less of that to learn.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from transformers import PreTrainedTokenizerBase

from data_builders.episodes import Episode, Row, as_episodes
from data_builders.errors import TaskDescError
from data_builders.families.synthetic.batch import SyntheticBatch, is_synthetic
from data_builders.families.synthetic.sampler import SampledEpisodes
from data_builders.families.synthetic.tasks import OPERATORS
from data_builders.wording import Role
from hf_taskdesc.prompts.encoding import Encoded, Encoding, Prompt
from hf_taskdesc.prompts.words import MAX_VOCABULARY, word_tokenizer

_SPECIAL = ("<unk>", "<eos>")


def _are_alike(episodes: Sequence[Episode]) -> bool:
    """Return whether the episodes fit into one array."""
    return len({(episode.metadata.get("p"), len(episode.examples)) for episode in episodes}) == 1


class PaperTokens(Encoding):
    """The paper's encoding, in which a number's id is the number. The operators follow, and then any further tokens."""

    name = "paper"
    FORM = ("x y", "r")

    @classmethod
    def mark(cls) -> str:
        return "tokens" if cls.name == "paper" else cls.name

    @classmethod
    def new_tokenizer(cls, episodes: Iterable[Episode], more_words: Sequence[str] = ()) -> PreTrainedTokenizerBase:
        p = next(iter(episodes)).metadata["p"]
        return word_tokenizer([*map(str, range(p)), *OPERATORS, *_SPECIAL, *cls._further_tokens(p)], cls.mark())

    @classmethod
    def explanation(cls, example: Episode) -> str:
        (inputs, output), p = cls.FORM, example.metadata["p"]
        return (
            f"Tokens are separated by spaces: `a_low a_high b_low b_high op`, then `{inputs} {output}` for each "
            f"example, then the query's `{inputs}`. The next token is `{output}`, where r = (a·x op b·y) mod {p}."
        )

    @cached_property
    def p(self) -> int:
        """The modulus that the tokens are for."""
        return self.tokenizer.convert_tokens_to_ids(OPERATORS[0])

    def positions_for(self, sample: Iterable[Episode], training: Iterable[Episode]) -> int:
        return len(self.sequence(next(iter(sample)), task_label=True))  # all are as long

    def collate(self, episodes: Sequence[Episode | Row], task_label: bool = False) -> dict[str, torch.Tensor]:
        if isinstance(episodes, SampledEpisodes):
            batch = episodes.arrays
        else:
            rows = as_episodes(episodes)
            if self.encode(rows[0], task_label).dropped_examples or not _are_alike(rows):
                return super().collate(rows, task_label)
            batch = SyntheticBatch.from_episodes(rows)
        input_ids, roles = self._tokens(batch, task_label)
        return {"input_ids": torch.from_numpy(input_ids), "roles": torch.from_numpy(np.tile(roles, (len(batch), 1)))}

    def sequence(self, episode: Episode, task_label: bool) -> Encoded:
        if not is_synthetic(episode.metadata):
            raise TaskDescError("This model's tokens cover the synthetic task only. Text tasks need a pretrained one.")
        input_ids, roles = self._tokens(SyntheticBatch.from_episodes([episode]), task_label)
        return Encoded(input_ids[0].tolist(), roles)

    def question(self, episode: Episode, candidates: bool) -> Prompt:
        return self._question(self.sequence(episode, False).input_ids, episode, candidates)

    def prompts(self, episodes: Sequence[Episode], candidates: bool = False) -> list[Prompt]:
        if not _are_alike(episodes) or self.prompt(episodes[0], candidates).dropped_examples:
            return super().prompts(episodes, candidates)
        sequences = self._tokens(SyntheticBatch.from_episodes(episodes), False)[0].tolist()
        return [self._question(ids, episode, candidates) for ids, episode in zip(sequences, episodes, strict=True)]

    def _question(self, sequence: list[int], episode: Episode, candidates: bool) -> Prompt:
        *input_ids, answer = sequence
        zero = answer - int(episode.answers[0])  # a query's p answers have consecutive ids
        choices = [[zero + int(choice)] for choice in episode.choices] if candidates else []
        return Prompt(input_ids, 1, choices, answer=[answer])

    @classmethod
    def _further_tokens(cls, p: int) -> list[str]:
        return []

    def _equations(self, equations: np.ndarray) -> np.ndarray:
        """Encode equations: [episode, equation, (x, y, r)] → [episode, equation, token]. The answer's token is last."""
        return equations

    def _tokens(self, batch: SyntheticBatch, task_label: bool) -> tuple[np.ndarray, list[int]]:
        """Return the token ids, as [episode, token], and the roles that all episodes share."""
        if batch.p != self.p:
            raise TaskDescError(f"The model's tokens are for p = {self.p}, but the data has p = {batch.p}.")
        label = batch.task + np.array([0, 0, self.p])
        equations = self._equations(batch.equations)
        shots, inputs = equations.shape[1] - 1, equations.shape[2] - 1
        parts = [batch.window, label[:, 2:], equations.reshape(len(batch), -1)]
        roles: list[int] = [Role.DESCRIPTION] * 5 + ([Role.EXAMPLE] * inputs + [Role.EXAMPLE_ANSWER]) * shots
        roles += [Role.QUERY] * inputs + [Role.ANSWER]
        if task_label:
            parts.append(label)
            roles += [Role.LABEL] * 3
        return np.concatenate(parts, axis=1), roles


class PairTokens(PaperTokens):
    """An encoding with one token for x and y together."""

    name = "pairs"
    FORM = ("x,y", "r")

    @classmethod
    def _further_tokens(cls, p: int) -> list[str]:
        cls._check_size((p - 1) ** 2, p)
        return [f"{x},{y}" for x in range(1, p) for y in range(1, p)]

    @classmethod
    def _check_size(cls, size: int, p: int) -> None:
        if size > MAX_VOCABULARY:
            raise TaskDescError(f"encoding: {cls.name} would take {size:,} tokens at p = {p}. Use encoding: paper.")

    def _equations(self, equations: np.ndarray) -> np.ndarray:
        x, y, r = equations.transpose(2, 0, 1)
        first_pair, pair = self.p + len(OPERATORS) + len(_SPECIAL), (x - 1) * (self.p - 1) + y - 1
        return np.stack([first_pair + pair, self._answers(first_pair + (self.p - 1) ** 2, pair, r)], axis=2)

    def _answers(self, after_pairs: int, pair: np.ndarray, r: np.ndarray) -> np.ndarray:
        return r


class EquationTokens(PairTokens):
    """An encoding in pairs, in which the answer's token names x and y too."""

    name = "equations"
    FORM = ("x,y", "x,y=r")

    def decode(self, token_ids: Sequence[int]) -> str:
        return re.sub(r"\d+,\d+=", "", super().decode(token_ids))

    @classmethod
    def _further_tokens(cls, p: int) -> list[str]:
        cls._check_size((p - 1) ** 2 * (p + 1), p)
        pairs = super()._further_tokens(p)
        return [*pairs, *(f"{pair}={r}" for pair in pairs for r in range(p))]

    def _answers(self, after_pairs: int, pair: np.ndarray, r: np.ndarray) -> np.ndarray:
        return after_pairs + pair * self.p + r
