"""Encode CoFE in the paper's token ids: 1–3 for the categories, 11–14 for the targets, and words from 100 up.

They discard what a pretrained model knows of English. Words are lower-cased, so that an answer can be copied.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from transformers import PreTrainedTokenizerBase

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.families.cofe import CATEGORIES, LEVELS, TARGETS, description_of, is_cofe
from data_builders.wording import Role
from hf_taskdesc.prompts.encoding import Encoded, Encoding, Prompt
from hf_taskdesc.prompts.words import word_tokenizer

_LABELS = dict(enumerate(CATEGORIES, 1)) | dict(enumerate(TARGETS, 11))
_IDS = {name: id for id, name in _LABELS.items()}
_ASK, _FIRST_WORD = 4, 100
# The ids of what each description names. Going by its text lets dropout and controls act on these tokens too.
_DESCRIPTIONS = {
    description_of(category, target, level): [_IDS[category], _IDS[target]][:said]
    for category in CATEGORIES
    for target in TARGETS
    for said, level in enumerate(LEVELS)
}


class CofeEncoding(Encoding):
    """The encoding that `encoding: paper` selects for CoFE."""

    name = "paper"

    @classmethod
    def mark(cls) -> str:
        return "cofe_ids"

    @classmethod
    def new_tokenizer(cls, episodes: Iterable[Episode], more_words: Sequence[str] = ()) -> PreTrainedTokenizerBase:
        words: set[str] = set()
        for episode in episodes:
            words.update(word for pair in _pairs(episode) for text in pair for word in text.lower().split())
        names = {0: "<eos>", _ASK: "=>", 5: "<unk>"}
        names |= {id: f"<{name.replace(' ', '_')}>" for id, name in _LABELS.items()}
        reserved = [names.get(id, f"<unused_{id}>") for id in range(_FIRST_WORD)]
        return word_tokenizer([*reserved, *sorted(words)], cls.mark())

    def decode(self, token_ids: Sequence[int]) -> str:
        decode = super().decode
        return ", ".join(_LABELS.get(id) or decode([id]).upper() for id in token_ids)

    def sequence(self, episode: Episode, task_label: bool) -> Encoded:
        if not is_cofe(episode.metadata) or episode.description not in _DESCRIPTIONS:
            raise TaskDescError("This model's tokens cover CoFE only, with its own descriptions.")
        parts = [(_DESCRIPTIONS[episode.description], Role.DESCRIPTION)]
        *examples, (query, answer) = _pairs(episode)
        for sentence, output in examples:
            parts += [([*self._ids(sentence), _ASK], Role.EXAMPLE), (self._ids(output), Role.EXAMPLE_ANSWER)]
        parts += [([*self._ids(query), _ASK], Role.QUERY), (self._ids(answer), Role.ANSWER)]
        if task_label:
            parts.append(([_IDS[episode.metadata["category"]], _IDS[episode.metadata["target"]]], Role.LABEL))
        return Encoded([id for ids, _ in parts for id in ids], [role for ids, role in parts for _ in ids])

    def question(self, episode: Episode, candidates: bool) -> Prompt:
        choices = [self._ids(choice) for choice in episode.choices] if candidates else []
        input_ids = self.sequence(episode, False).before(Role.ANSWER)
        return Prompt(input_ids, 1, choices, answer=self._ids(episode.answers[0]))

    def _ids(self, text: str) -> list[int]:
        try:
            return [self._vocabulary[word] for word in text.lower().split()]
        except KeyError as error:
            raise TaskDescError(f"The word {error} has no id: the model was trained on another CoFE file.") from error

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        return self.tokenizer.get_vocab()


def _pairs(episode: Episode) -> list[tuple[str, str]]:
    return [*episode.examples, (episode.query, episode.answers[0])]
