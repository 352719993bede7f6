"""The paper's tokens for the synthetic task: `a_low a_high b_low b_high op`, `x y r` for each equation, `a b op`."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.synthetic.batch import SyntheticBatch
from data_builders.synthetic.tasks import OPERATORS
from hf_taskdesc.encoding.base import MARK, Encoded, Encoding, Prompt
from hf_taskdesc.encoding.wording import Role

DESCRIPTION_LENGTH, EQUATION_LENGTH, LABEL_LENGTH = 5, 3, 3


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


def build_tokenizer(p: int) -> Any:
    """A number's id is the number itself, and the operators follow."""
    return word_tokenizer([*map(str, range(p)), *OPERATORS, "<unk>", "<eos>"], "tokens")


def sequence_length(shots: int) -> int:
    """With the query's answer and the task label."""
    return DESCRIPTION_LENGTH + EQUATION_LENGTH * (shots + 1) + LABEL_LENGTH


class TokenEncoding(Encoding):
    @cached_property
    def p(self) -> int:
        return self.tokenizer.convert_tokens_to_ids(OPERATORS[0])

    def collate(self, episodes: Sequence[Episode] | SyntheticBatch, task_label: bool = False) -> dict[str, Any]:
        if not isinstance(episodes, SyntheticBatch):
            return super().collate(episodes, task_label)
        input_ids, roles = self._arrays(episodes, task_label)
        return {"input_ids": torch.from_numpy(input_ids), "roles": torch.from_numpy(roles)}

    def _encode(self, episode: Episode, task_label: bool) -> Encoded:
        if "window" not in episode:
            raise TaskDescError("This model's tokens cover the synthetic task only. Text tasks need a pretrained one.")
        input_ids, roles = self._arrays(SyntheticBatch.from_episodes([episode]), task_label)
        return Encoded(input_ids[0].tolist(), roles[0].tolist())

    def _prompt(self, episode: Episode, candidates: bool) -> Prompt:
        return Prompt(self._encode(episode, False).input_ids[:-1], 1, self._numbers if candidates else [])

    @cached_property
    def _numbers(self) -> list[list[int]]:
        return [[number] for number in range(self.p)]

    def _arrays(self, batch: SyntheticBatch, task_label: bool) -> tuple[np.ndarray, np.ndarray]:
        if batch.p != self.p:
            raise TaskDescError(f"The model's tokens are for p = {self.p}, but the data has p = {batch.p}.")
        label = batch.task + np.array([0, 0, self.p])
        parts = [
            batch.window,
            label[:, 2:],
            batch.equations.reshape(len(batch), -1),
            label[:, : LABEL_LENGTH * task_label],
        ]
        roles = (
            [Role.DESCRIPTION] * DESCRIPTION_LENGTH
            + [Role.EXAMPLE, Role.EXAMPLE, Role.EXAMPLE_ANSWER] * (batch.equations.shape[1] - 1)
            + [Role.QUERY, Role.QUERY, Role.ANSWER]
            + [Role.LABEL] * (LABEL_LENGTH * task_label)
        )
        return np.concatenate(parts, axis=1), np.tile(roles, (len(batch), 1))
