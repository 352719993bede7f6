"""Choose the encoding that a model reads, or make a new one for a run's data."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from transformers import GenerationConfig, PreTrainedConfig, PreTrainedTokenizerBase

from data_builders.capabilities import encodings_of, vocabulary_of
from data_builders.episodes import Episode
from data_builders.errors import TaskDescError, suggestion
from data_builders.family import TaskFamily
from data_builders.support.plugins import resolve
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.prompts.encoding import Encoding, listed_ends
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.prompts.words import WordEncoding
from hf_taskdesc.settings.built_ins import FAMILIES, MARK
from hf_taskdesc.settings.families import family_class
from hf_taskdesc.settings.predictor_parts import PromptSettings

TEXT_MARKS = (None, "plain", "chat", "vicuna")


def encoding_for(
    tokenizer: PreTrainedTokenizerBase,
    config: PreTrainedConfig,
    settings: PromptSettings,
    data: Data | None = None,
    task_label: bool = True,
    family: TaskFamily | None = None,
) -> Encoding:
    """Return the encoding that a model reads, limited to its context and to `max_length`.

    Unless the encoding is text, a tokenizer made for `data` takes the place of a pretrained one.
    """
    mark, wanted = tokenizer.init_kwargs.get(MARK), settings.encoding
    kind: type[Encoding] = TextEncoding
    if mark not in TEXT_MARKS:
        kind = marked(mark, data.family if data else family)
        if wanted not in ("auto", kind.name):
            raise TaskDescError(f"This model reads the token ids of encoding: {kind.name}, and not {wanted}.")
    elif wanted not in ("auto", "text"):
        if data is None:
            raise TaskDescError(f"encoding: {wanted} makes its tokens from a run's data. Use encoding: text.")
        new = new_encoding(settings, data, task_label)
        kind, tokenizer = type(new), new.tokenizer
        if len(tokenizer) > config.get_text_config().vocab_size:
            raise TaskDescError(
                f"encoding: {wanted} takes {len(tokenizer):,} tokens, which is more than the model has."
            )
    if kind is not TextEncoding and settings.reply != "answer":
        raise TaskDescError("This model reads token ids of its own, so it cannot be asked anything in words.")
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    limits = [limit for limit in (settings.max_length, positions) if limit and limit > 0]
    return kind(tokenizer, settings, min(limits, default=sys.maxsize))


def new_encoding(settings: PromptSettings, data: Data, task_label: bool = True) -> Encoding:
    """Return an encoding with a tokenizer that is made for the data, and no limit on length yet."""
    kind, episodes = new_kind(settings, data), as_written(chain(data.test_episodes(), data.all_episodes()), task_label)
    return kind(kind.new_tokenizer(episodes, vocabulary_of(data.family)), settings, sys.maxsize)


def as_written(episodes: Iterable[Episode], task_label: bool) -> Iterable[Episode]:
    """Return the episodes with an answer in place of each task label, unless `task_label` is set.

    Without task prediction no label is ever written, and so none needs tokens.
    """
    return episodes if task_label else (replace(episode, task=episode.answers[0]) for episode in episodes)


def add_turn_end(generation_config: GenerationConfig, encoding: Encoding) -> None:
    """Have `generate` stop where the model is taught to."""
    ends = listed_ends(generation_config)
    if encoding.turn_end is not None and encoding.turn_end not in ends:
        generation_config.eos_token_id = [*ends, encoding.turn_end]


def new_kind(settings: PromptSettings, data: Data) -> type[Encoding]:
    """Choose the class that `new_encoding` makes: one of the family's own encodings, or `WordEncoding`."""
    kinds = {kind.name: kind for kind in _own_and_words(data.family)}
    name = next(iter(kinds)) if settings.encoding == "auto" else settings.encoding
    if name not in kinds:
        raise TaskDescError(
            f"There is no encoding '{name}' for {data.name}. Choose from {', '.join(kinds)}, or text with a "
            f"pretrained model.{suggestion(name, kinds)}"
        )
    return kinds[name]


def may_list_users_words(mark: str | None) -> bool:
    """Return whether a tokenizer with this mark was made from words that may be a user's."""
    if mark in TEXT_MARKS:
        return False
    built_in = (kind for name in FAMILIES for kind in _own_and_words(family_class(name)) if kind is not WordEncoding)
    return all(kind.mark() != mark for kind in built_in)


def _own_and_words(family: TaskFamily | type[TaskFamily]) -> list[type[Encoding]]:
    """List the family's own encodings, and then `WordEncoding`."""
    kinds: list[Any] = [resolve(kind, "encoding") if isinstance(kind, str) else kind for kind in encodings_of(family)]
    for kind in kinds:
        if not issubclass(kind, Encoding) or kind.mark() in TEXT_MARKS or kind.name in ("auto", "text"):
            raise TaskDescError(f"The encoding {kind.__name__} must subclass WordEncoding, and have a name of its own.")
        if kind.name == WordEncoding.name and kind is not WordEncoding:
            raise TaskDescError(f"The encoding {kind.__name__} needs a `name` of its own.")
    return [*kinds, WordEncoding]


def marked(mark: str, family: TaskFamily | None = None) -> type[Encoding]:
    """Return the encoding of a stored mark: the family's, a built-in one, or another that the user has imported.

    A mark is only ever looked up, so a folder's word alone runs no code.
    """
    families: Iterable[TaskFamily | type[TaskFamily]] = chain([family] if family else [], map(family_class, FAMILIES))
    for kind in chain(chain.from_iterable(map(_own_and_words, families)), _subclasses(WordEncoding)):
        if kind.mark() == mark:
            return kind
    raise TaskDescError(
        f"This model reads the tokens '{mark}' of its own task family. Name that with task_family or, in a script, "
        "import it first."
    )


def _subclasses(kind: type[Encoding]) -> Iterator[type[Encoding]]:
    """Yield the newest first, since a notebook may define a class again."""
    for each in reversed(kind.__subclasses__()):
        yield each
        yield from _subclasses(each)
