"""What training and scoring need from an encoding."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from data_builders.episodes import Episode


class Role(IntEnum):
    """In the order of a sequence. The label comes after the answer, so a causal model's answers never see it."""

    PAD = 0
    DESCRIPTION = 1
    EXAMPLE = 2
    EXAMPLE_ANSWER = 3
    QUERY = 4
    ANSWER = 5
    LABEL = 6


@dataclass(frozen=True)
class Encoded:
    input_ids: list[int]
    roles: list[int]

    def before(self, role: Role) -> list[int]:
        return self.input_ids[: self.roles.index(role)]


@dataclass(frozen=True)
class Prompt:
    input_ids: list[int]
    candidates: list[list[int]] = field(default_factory=list)  # how each of the episode's choices would go on
    dropped_examples: int = 0


class Encoding(ABC):
    label_length: int  # the most tokens that a task label takes

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    @abstractmethod
    def encode(self, episode: Episode, task_label: bool = False) -> Encoded:
        """The training sequence: description, examples, query, answer and, if asked for, the task label."""

    @abstractmethod
    def prompts(self, episodes: Sequence[Episode], candidates: bool) -> list[Prompt]:
        """What the model sees before it answers."""

    def decode(self, token_ids: Sequence[int]) -> str:
        return self.tokenizer.decode(token_ids, skip_special_tokens=True)

    def collate(self, episodes: Sequence[Episode], task_label: bool = False) -> dict[str, torch.Tensor]:
        """Padded on the right, where a causal model needs no attention mask."""
        rows = [self.encode(episode, task_label) for episode in episodes]
        return {
            "input_ids": pad_sequence([torch.tensor(row.input_ids) for row in rows], batch_first=True),
            "roles": pad_sequence([torch.tensor(row.roles) for row in rows], batch_first=True),
        }
