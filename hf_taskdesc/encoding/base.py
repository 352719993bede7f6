"""What training and scoring need from an encoding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import torch
from torch.nn.utils.rnn import pad_sequence

from data_builders.episodes import Episode, with_shots
from data_builders.errors import TaskDescError
from hf_taskdesc.encoding.wording import Role
from hf_taskdesc.settings import PromptSettings

# A key of `tokenizer_config.json`, which is saved with models and adapters alike: the encoding that was trained on.
MARK = "taskdesc_encoding"


@dataclass(frozen=True)
class Encoded:
    input_ids: list[int]
    roles: list[int]
    dropped_examples: int = 0

    def __len__(self) -> int:
        return len(self.input_ids)

    def before(self, role: Role) -> list[int]:
        return self.input_ids[: self.roles.index(role)]


@dataclass(frozen=True)
class Prompt:
    input_ids: list[int]
    reply_length: int  # the most tokens that may follow
    candidates: list[list[int]] = field(default_factory=list)  # how each of the episode's choices would go on
    dropped_examples: int = 0
    reply_start: str = ""  # the mark with which the prompt has opened the model's reasoning

    def __len__(self) -> int:
        return len(self.input_ids) + self.reply_length


Built = TypeVar("Built", Encoded, Prompt)


class Encoding(ABC):
    turn_end: int | None = None  # the token that ends a turn of the prompt's format
    may_think = False  # whether the format has reasoning in it
    is_trained_on = False  # whether the model has been, or is being, trained here

    def __init__(self, tokenizer: Any, settings: PromptSettings, max_length: int) -> None:
        self.tokenizer, self.settings, self.max_length = tokenizer, settings, max_length

    def encode(self, episode: Episode, task_label: bool = False) -> Encoded:
        """The training sequence: description, examples, query, answer and, if asked for, the task label."""
        return self._fitted(episode, lambda shortened: self._encode(shortened, task_label))

    def prompt(self, episode: Episode, candidates: bool = False) -> Prompt:
        """What the model sees before it answers."""
        return self._fitted(episode, lambda shortened: self._prompt(shortened, candidates))

    def decode(self, token_ids: Sequence[int]) -> str:
        return self.tokenizer.decode(token_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def end_tokens(self, generation_config: Any) -> set[int]:
        """The tokens that end a reply. With none, a reply has a fixed length."""
        return set()

    def collate(self, episodes: Sequence[Episode], task_label: bool = False) -> dict[str, Any]:
        """Padded on the right, where a causal model needs no attention mask."""
        rows = [self.encode(episode, task_label) for episode in episodes]
        return {
            "input_ids": pad_sequence([torch.tensor(row.input_ids) for row in rows], batch_first=True),
            "roles": pad_sequence([torch.tensor(row.roles) for row in rows], batch_first=True),
            "dropped_examples": torch.tensor([row.dropped_examples for row in rows]),
        }

    @abstractmethod
    def _encode(self, episode: Episode, task_label: bool) -> Encoded: ...

    @abstractmethod
    def _prompt(self, episode: Episode, candidates: bool) -> Prompt: ...

    def _fitted(self, episode: Episode, build: Callable[[Episode], Built]) -> Built:
        """Only whole examples are ever dropped: the description is the variable under study."""
        shots = len(episode["examples"])
        for dropped in range(shots + 1 if self.settings.drop_examples else 1):
            built = build(with_shots(episode, shots - dropped))
            if len(built) <= self.max_length:
                return replace(built, dropped_examples=dropped)
        remedy = "Use fewer shots, or set drop_examples." if dropped < shots else "Its description is never cut."
        raise TaskDescError(
            f"Episode {episode.get('id')} does not fit: with {shots - dropped} examples and room for the reply it "
            f"takes {len(built)} tokens, and the limit is {self.max_length}. {remedy}"
        )
