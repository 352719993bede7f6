"""A new decoder's tokens for the synthetic task: `a_low a_high b_low b_high op`, the equations, and `a b op`.

An equation is `2 3 5` in the paper's encoding, `2,3 5` as pairs, and `2,3 2,3=5` as equations. The slow part of
learning is tying each r to its x and y, and the last two leave less of that to learn.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from data_builders.episodes import Episode, is_synthetic
from data_builders.errors import TaskDescError
from data_builders.synthetic.batch import SyntheticBatch
from data_builders.synthetic.tasks import OPERATORS
from hf_taskdesc.encoding.base import MARK, Encoded, Encoding, Prompt
from hf_taskdesc.encoding.wording import Role

DESCRIPTION_LENGTH, LABEL_LENGTH = 5, 3
# By the mark in the tokenizer. "tokens" is the paper's encoding.
EQUATION_LENGTHS = {"tokens": 3, "pairs": 2, "equations": 2}
MAX_VOCABULARY = 200_000


def word_tokenizer(words: Sequence[str], mark: str) -> Any:
    """A word's id is its index. `<unk>` and `<eos>` must be among the words."""
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        unk_token="<unk>",
        eos_token="<eos>",
        pad_token="<eos>",
        # GPT-2 would add the embeddings of `token_type_ids` to its input.
        model_input_names=["input_ids", "attention_mask"],
        **{MARK: mark},
    )


def mark_of(encoding: str) -> str:
    return encoding if encoding in EQUATION_LENGTHS else "tokens"


def build_tokenizer(p: int, mark: str = "tokens") -> Any:
    """A number's id is the number itself. The operators follow, and then any pairs and equations, in order."""
    if (size := (p - 1) ** 2 * {"tokens": 0, "pairs": 1, "equations": p + 1}[mark]) > MAX_VOCABULARY:
        raise TaskDescError(f"encoding: {mark} would take {size:,} tokens at p = {p}. Use encoding: paper.")
    pairs = [f"{x},{y}" for x in range(1, p) for y in range(1, p)] if size else []
    equations = [f"{pair}={r}" for pair in pairs for r in range(p)] if mark == "equations" else []
    return word_tokenizer([*map(str, range(p)), *OPERATORS, "<unk>", "<eos>", *pairs, *equations], mark)


def sequence_length(shots: int, mark: str = "tokens") -> int:
    """With the query's answer and the task label."""
    return DESCRIPTION_LENGTH + EQUATION_LENGTHS[mark] * (shots + 1) + LABEL_LENGTH


class TokenEncoding(Encoding):
    @cached_property
    def p(self) -> int:
        return self.tokenizer.convert_tokens_to_ids(OPERATORS[0])

    @cached_property
    def mark(self) -> str:
        return self.tokenizer.init_kwargs[MARK]

    def decode(self, token_ids: Sequence[int]) -> str:
        return re.sub(r"\d+,\d+=", "", super().decode(token_ids))

    def collate(self, episodes: Sequence[Episode] | SyntheticBatch, task_label: bool = False) -> dict[str, Any]:
        if not isinstance(episodes, SyntheticBatch):
            first = self.encode(episodes[0], task_label)
            if first.dropped_examples or len({len(episode["examples"]) for episode in episodes}) > 1:
                return super().collate(episodes, task_label)
            episodes = SyntheticBatch.from_episodes(episodes)
        input_ids, roles = self._arrays(episodes, task_label)
        return {"input_ids": torch.from_numpy(input_ids), "roles": torch.from_numpy(roles)}

    def _encode(self, episode: Episode, task_label: bool) -> Encoded:
        if not is_synthetic(episode):
            raise TaskDescError("This model's tokens cover the synthetic task only. Text tasks need a pretrained one.")
        input_ids, roles = self._arrays(SyntheticBatch.from_episodes([episode]), task_label)
        return Encoded(input_ids[0].tolist(), roles[0].tolist())

    def _prompt(self, episode: Episode, candidates: bool) -> Prompt:
        input_ids = self._encode(episode, False).input_ids
        zero = input_ids[-1] - int(episode["answers"][0])  # a query's p answers have consecutive ids
        return Prompt(input_ids[:-1], 1, [[zero + r] for r in range(self.p)] if candidates else [])

    def _equations(self, equations: np.ndarray) -> np.ndarray:
        if self.mark == "tokens":
            return equations
        (x, y, r), n = equations.transpose(2, 0, 1), self.p - 1
        first, pair = self.p + len(OPERATORS) + 2, (x - 1) * n + y - 1
        return np.stack([first + pair, r if self.mark == "pairs" else first + n * n + pair * self.p + r], axis=2)

    def _arrays(self, batch: SyntheticBatch, task_label: bool) -> tuple[np.ndarray, np.ndarray]:
        if batch.p != self.p:
            raise TaskDescError(f"The model's tokens are for p = {self.p}, but the data has p = {batch.p}.")
        label = batch.task + np.array([0, 0, self.p])
        parts = [
            batch.window,
            label[:, 2:],
            self._equations(batch.equations).reshape(len(batch), -1),
            label[:, : LABEL_LENGTH * task_label],
        ]
        inputs = EQUATION_LENGTHS[self.mark] - 1
        roles = (
            [Role.DESCRIPTION] * DESCRIPTION_LENGTH
            + ([Role.EXAMPLE] * inputs + [Role.EXAMPLE_ANSWER]) * (batch.equations.shape[1] - 1)
            + [Role.QUERY] * inputs
            + [Role.ANSWER]
            + [Role.LABEL] * (LABEL_LENGTH * task_label)
        )
        return np.concatenate(parts, axis=1), np.tile(roles, (len(batch), 1))
