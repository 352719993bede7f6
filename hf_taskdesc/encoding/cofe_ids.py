"""The paper's token ids for CoFE: 1–3 for the categories, 11–14 for the targets, and words from 100 up.

They discard what a pretrained model knows of English. Words are lower-cased, so that an answer can be copied.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from data_builders.cofe import CATEGORIES, TARGETS
from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from hf_taskdesc.encoding.base import Encoded, Encoding, Prompt
from hf_taskdesc.encoding.tokens import word_tokenizer
from hf_taskdesc.encoding.wording import Role

_LABELS = dict(enumerate(CATEGORIES, 1)) | dict(enumerate(TARGETS, 11))
_IDS = {name: id for id, name in _LABELS.items()}
_ASK, _FIRST_WORD = 4, 100


def is_cofe(episode: Episode) -> bool:
    return episode.get("category") in CATEGORIES and episode.get("target") in TARGETS


def build_tokenizer(episodes: Iterable[Episode]) -> Any:
    words: set[str] = set()
    for episode in episodes:
        words.update(word for pair in _pairs(episode) for text in pair for word in text.lower().split())
    names = {0: "<eos>", _ASK: "=>", 5: "<unk>"} | {id: f"<{name.replace(' ', '_')}>" for id, name in _LABELS.items()}
    return word_tokenizer([*(names.get(id, f"<unused_{id}>") for id in range(_FIRST_WORD)), *sorted(words)], "cofe_ids")


class CofeEncoding(Encoding):
    def decode(self, token_ids: Sequence[int]) -> str:
        decode = super().decode
        return ", ".join(_LABELS.get(id) or decode([id]).upper() for id in token_ids)

    def _encode(self, episode: Episode, task_label: bool) -> Encoded:
        if not is_cofe(episode):
            raise TaskDescError("This model's tokens cover CoFE only.")
        label = [_IDS[episode["category"]], _IDS[episode["target"]]]
        condition = episode["condition"] if episode["description"] else "none"  # dropout empties the text alone
        parts = [(label[: {"full": 2, "partial": 1, "none": 0}[condition]], Role.DESCRIPTION)]
        *examples, query = _pairs(episode)
        for sentence, answer in examples:
            parts += [([*self._ids(sentence), _ASK], Role.EXAMPLE), (self._ids(answer), Role.EXAMPLE_ANSWER)]
        parts += [([*self._ids(query[0]), _ASK], Role.QUERY), (self._ids(query[1]), Role.ANSWER)]
        parts += [(label, Role.LABEL)] * task_label
        return Encoded([id for ids, _ in parts for id in ids], [role for ids, role in parts for _ in ids])

    def _prompt(self, episode: Episode, candidates: bool) -> Prompt:
        choices = [self._ids(choice) for choice in episode["choices"] if candidates]
        return Prompt(self._encode(episode, False).before(Role.ANSWER), 1, choices)

    def _ids(self, text: str) -> list[int]:
        try:
            return [self._vocabulary[word] for word in text.lower().split()]
        except KeyError as error:
            raise TaskDescError(f"The word {error} has no id: the model was trained on another CoFE file.") from error

    @cached_property
    def _vocabulary(self) -> dict[str, int]:
        return self.tokenizer.get_vocab()


def _pairs(episode: Episode) -> list[tuple[str, str]]:
    examples = [(example["input"], example["output"]) for example in episode["examples"]]
    return [*examples, (episode["query"], episode["answers"][0])]
