"""Give each word of the data a token, which lets a new decoder learn any family's episodes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GenerationConfig, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.wording import Role
from hf_taskdesc.prompts.encoding import Encoded, Encoding, Prompt
from hf_taskdesc.settings.built_ins import MARK

MAX_VOCABULARY = 200_000
_SPARE_WORDS = 4  # in a reply, beyond the longest answer's


def word_tokenizer(words: Sequence[str], mark: str, end: str = "<eos>") -> PreTrainedTokenizerBase:
    """Build a tokenizer in which a word's id is its index. `<unk>` and `end` must be among the words."""
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        unk_token="<unk>",
        eos_token=end,
        pad_token=end,
        # GPT-2 would add the embeddings of `token_type_ids` to its input.
        model_input_names=["input_ids", "attention_mask"],
        **{MARK: mark},
    )


class WordEncoding(Encoding):
    """An encoding with one token for each word.

    It writes the description, and then `input => output <end of answer>` for each example and for the query.
    For a family's own tokens, subclass it with a `name`, and override `input_words` or `output_words`.
    """

    name = "words"
    END: ClassVar[str] = "<end of answer>"  # no word of a user's has spaces in it

    @classmethod
    def description_words(cls, text: str) -> list[str]:
        """Split a description into its tokens."""
        return text.split()

    @classmethod
    def input_words(cls, text: str) -> list[str]:
        """Split an example's input, or the query, into its tokens."""
        return [*text.split(), "=>"]

    @classmethod
    def output_words(cls, text: str) -> list[str]:
        """Split an answer or a task label into its tokens. Without `END`, a reply is as long as the right answer."""
        return [*text.split(), cls.END]

    @classmethod
    def new_tokenizer(cls, episodes: Iterable[Episode], more_words: Sequence[str] = ()) -> PreTrainedTokenizerBase:
        words = set(more_words)
        for episode in episodes:
            words.update(word for part, _ in cls._parts(episode, task_label=True) for word in part)
            words.update(word for text in (*episode.answers, *episode.choices) for word in cls.output_words(text))
            if len(words) > MAX_VOCABULARY:
                raise TaskDescError(f"The data has more than {MAX_VOCABULARY:,} words. Set model_name_or_path.")
        reserved = [cls.END, "<unk>"]
        return word_tokenizer([*reserved, *sorted(words - set(reserved))], cls.mark(), cls.END)

    def decode(self, token_ids: Sequence[int]) -> str:
        return " ".join(self._words.get(id, "<unk>") for id in token_ids)

    def end_tokens(self, generation_config: GenerationConfig) -> set[int]:
        return {self._ids_by_word[self.END]} if self.END in self.output_words("0") else set()

    def sequence(self, episode: Episode, task_label: bool) -> Encoded:
        words: list[str] = []
        roles: list[int] = []
        for part, role in self._parts(episode, task_label):
            words += part
            roles += [role] * len(part)
        return Encoded(self._ids(words), roles)

    def question(self, episode: Episode, candidates: bool) -> Prompt:
        input_ids = self.sequence(episode, False).before(Role.ANSWER)
        if candidates:
            choices = [self._ids(self.output_words(choice)) for choice in episode.choices]
            return Prompt(input_ids, max(map(len, choices)), choices)
        words = self.output_words(episode.answers[0])
        if (
            episode.scoring == "exact"
            and " ".join(word for word in words if word != self.END) != episode.answers[0].strip()
        ):
            raise TaskDescError(
                f"encoding: {self.name} cannot write the answer {episode.answers[0]!r}, since a reply's words are "
                "joined by single spaces. Give the episodes choices, or use scoring: normalised."
            )
        prompt = Prompt(input_ids, len(words), answer=self._ids(words))
        if self.END not in words:
            return prompt
        longest = max(len(self.output_words(answer)) for answer in episode.answers)
        room = min(longest + _SPARE_WORDS, max(self.max_length - len(input_ids), len(words)))
        return replace(prompt, reply_length=self.settings.max_new_tokens or room)

    @classmethod
    def _parts(cls, episode: Episode, task_label: bool) -> list[tuple[list[str], Role]]:
        parts = [(cls.description_words(episode.description), Role.DESCRIPTION)]
        for given, output in episode.examples:
            parts += [(cls.input_words(given), Role.EXAMPLE), (cls.output_words(output), Role.EXAMPLE_ANSWER)]
        parts += [(cls.input_words(episode.query), Role.QUERY), (cls.output_words(episode.answers[0]), Role.ANSWER)]
        if task_label:
            parts.append((cls.output_words(episode.task), Role.LABEL))
        return parts

    def _ids(self, words: list[str]) -> list[int]:
        try:
            return [self._ids_by_word[word] for word in words]
        except KeyError as error:
            raise TaskDescError(
                f"The model has no token for the word {error}. A new decoder knows the words of its data or, if the "
                "family is endless, those of a sample and of the family's `vocabulary`."
            ) from error

    @cached_property
    def _ids_by_word(self) -> dict[str, int]:
        return self.tokenizer.get_vocab()

    @cached_property
    def _words(self) -> dict[int, str]:
        return {id: word for word, id in self._ids_by_word.items()}
