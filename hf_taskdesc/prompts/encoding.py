"""Define what training and scoring need from an encoding, which turns episodes into tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, TypeVar

import numpy as np
import torch
from transformers import GenerationConfig, PreTrainedTokenizerBase

from data_builders.episodes import Episode, Row, as_episodes
from data_builders.errors import TaskDescError
from data_builders.user_files.left_out import Unusable
from data_builders.wording import Role
from hf_taskdesc.settings.predictor_parts import PromptSettings


@dataclass(frozen=True)
class Encoded:
    """A whole training sequence."""

    input_ids: list[int]
    roles: list[int]
    dropped_examples: int = 0
    rewritten: Sequence[int] = ()  # earlier replies that need a sequence of their own, by their indices

    def __len__(self) -> int:
        return len(self.input_ids)

    def before(self, role: Role) -> list[int]:
        """Return the tokens that come before the first of this role."""
        return self.input_ids[: self.roles.index(role)]


@dataclass(frozen=True)
class Prompt:
    """The tokens that a model reads before it answers, and what may follow them."""

    input_ids: list[int]
    reply_length: int  # the most tokens that may follow
    candidates: list[list[int]] = field(default_factory=list)  # how each of the episode's choices would go on
    dropped_examples: int = 0
    reply_start: str = ""  # the mark with which the prompt has opened the model's reasoning
    answer: list[int] = field(default_factory=list)  # how the right answer would go on, if from these very tokens

    def __len__(self) -> int:
        return len(self.input_ids) + self.reply_length


Built = TypeVar("Built", Encoded, Prompt)


def listed_ends(generation_config: GenerationConfig | None) -> list[int]:
    """Return the tokens at which a model's own `generate` stops."""
    listed = getattr(generation_config, "eos_token_id", None)
    return [token for token in (listed if isinstance(listed, list) else [listed]) if token is not None]


def _padded(rows: Sequence[list[int]]) -> torch.Tensor:
    width = max(map(len, rows))
    return torch.from_numpy(np.array([row + [0] * (width - len(row)) for row in rows], dtype=np.int64))


class Encoding(ABC):
    """A way to turn episodes into token ids, each with its role."""

    name: ClassVar[str]  # the value of the recipe key `encoding`
    turn_end: int | None = None  # the token that ends a turn of the prompt's format
    may_think = False  # whether the format has reasoning in it
    is_trained_on = False  # whether the model has been, or is being, trained here

    def __init__(self, tokenizer: PreTrainedTokenizerBase, settings: PromptSettings, max_length: int) -> None:
        self.tokenizer, self.settings, self.max_length = tokenizer, settings, max_length

    @classmethod
    def mark(cls) -> str:
        """Return the name that is stored with this encoding's tokenizer, and identifies the encoding on loading."""
        return cls.name

    @classmethod
    def new_tokenizer(cls, episodes: Iterable[Episode], more_words: Sequence[str] = ()) -> PreTrainedTokenizerBase:
        """Build a tokenizer that covers these episodes and `more_words`."""
        raise TaskDescError(f"encoding: {cls.name} needs a pretrained model's tokenizer.")

    @classmethod
    def explanation(cls, example: Episode) -> str:
        """Explain how a prompt is written, in Markdown, for a model's card."""
        return "`taskdesc eval` writes prompts in the tokens that the model was trained on."

    @property
    def remarks(self) -> Collection[str]:
        """What the user should know of how the episodes so far were written."""
        return ()

    def begin_training(self) -> None:
        """Note that the model is trained in this encoding, in the tokenizer too, which is saved with it."""
        self.is_trained_on = True

    def positions_for(self, sample: Iterable[Episode], training: Iterable[Episode]) -> int:
        """Return a new decoder's context length: `max_length`, or else enough for every training episode.

        The latter is at least twice the sample's longest, since others may be longer.
        """
        if self.settings.max_length:
            return self.settings.max_length
        doubled = 2 * max(len(self.sequence(episode, True)) for episode in sample)
        return max([doubled, *(len(self.sequence(episode, True)) for episode in training)])

    def encode(self, episode: Episode, task_label: bool = False) -> Encoded:
        """Return the training sequence: description, examples, query, answer and, if asked for, the task label."""
        encoded = self._fitted(episode, lambda shortened: self.sequence(shortened, task_label))
        if Role.ANSWER not in encoded.roles[1:] or encoded.roles[0] == Role.ANSWER:
            raise TaskDescError(f"Episode {episode.id} has an empty prompt or an empty answer, once it is in tokens.")
        return encoded

    def parts(self, episode: Episode, task_label: bool = False) -> list[Episode]:
        """Return the episodes that train on each of this one's replies once, and refuse one that cannot be encoded.

        They are several where a chat template rewrites earlier turns, since a reply must be learnt in the context in
        which the model would have written it.
        """
        self.encode(episode, task_label)
        return [episode]

    def prompt(self, episode: Episode, candidates: bool = False) -> Prompt:
        """Return what the model reads before it answers, fitted to the token limit."""
        return self._fitted(episode, lambda shortened: self.question(shortened, candidates))

    def prompts(self, episodes: Sequence[Episode], candidates: bool = False) -> list[Prompt]:
        """Return `prompt` for each episode. An encoding may override this to do them faster at once."""
        return [self.prompt(episode, candidates) for episode in episodes]

    def decode(self, token_ids: Sequence[int]) -> str:
        """Turn a reply's tokens into text."""
        return self.tokenizer.decode(token_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def writes_calls(self, episode: Episode, raw: str) -> bool:
        """Return whether a reply ends in the episode's right tool calls, just as this encoding writes those."""
        return False

    def end_tokens(self, generation_config: GenerationConfig) -> set[int]:
        """Return the tokens that end a reply. With none, a reply has a fixed length."""
        return set()

    def stop_token(self, generation_config: GenerationConfig) -> int | None:
        """Return a token to teach after each answer, or None if `generate` stops at the answer's own end."""
        return None

    def collate(self, episodes: Sequence[Episode | Row], task_label: bool = False) -> dict[str, torch.Tensor]:
        """Encode episodes as one batch, padded on the right, where a causal model needs no attention mask."""
        rows = [self.encode(episode, task_label) for episode in as_episodes(episodes)]
        return {
            "input_ids": _padded([row.input_ids for row in rows]),
            "roles": _padded([row.roles for row in rows]),
            "dropped_examples": torch.tensor([row.dropped_examples for row in rows]),
        }

    @abstractmethod
    def sequence(self, episode: Episode, task_label: bool) -> Encoded:
        """Return the training sequence for `encode`, without regard to the token limit."""

    @abstractmethod
    def question(self, episode: Episode, candidates: bool) -> Prompt:
        """Return the prompt for `prompt`, without regard to the token limit."""

    def _fitted(self, episode: Episode, build: Callable[[Episode], Built]) -> Built:
        """Only whole examples are ever dropped: the description is the variable under study."""
        shots = len(episode.examples)
        for dropped in range(shots + 1 if self.settings.drop_examples else 1):
            built = build(episode.with_shots(shots - dropped))
            if len(built) <= self.max_length:
                return replace(built, dropped_examples=dropped) if dropped else built
        remedy = "Use fewer shots, or set drop_examples." if dropped < shots else "Its description is never cut."
        raise Unusable(
            f"exceed the limit of {self.max_length:,} tokens",
            f"Episode {episode.id} does not fit: with {shots - dropped} examples and room for the reply it "
            f"takes {len(built)} tokens, and the limit is {self.max_length}. {remedy}",
        )
