"""Which encoding a model reads."""

import sys
from typing import Any

from data_builders.errors import TaskDescError
from hf_taskdesc.data import Data
from hf_taskdesc.encoding import cofe_ids, tokens
from hf_taskdesc.encoding.base import MARK, Encoding
from hf_taskdesc.encoding.text import TextEncoding
from hf_taskdesc.settings import PromptSettings

_BY_MARK: dict[str, type[Encoding]] = dict.fromkeys(tokens.EQUATION_LENGTHS, tokens.TokenEncoding)
_BY_MARK["cofe_ids"] = cofe_ids.CofeEncoding


def encoding_for(tokenizer: Any, config: Any, settings: PromptSettings, data: Data | None = None) -> Encoding:
    """Unless the encoding is text, a tokenizer made for `data` takes the place of a pretrained one."""
    mark, wanted = tokenizer.init_kwargs.get(MARK), settings.encoding
    if wanted not in ("auto", "text") and mark not in _BY_MARK:
        tokenizer = _new_tokenizer(wanted, data)
        if len(tokenizer) > config.get_text_config().vocab_size:
            raise TaskDescError(
                f"encoding: {wanted} takes {len(tokenizer):,} tokens, which is more than the model has."
            )
    elif mark in _BY_MARK and wanted not in ("auto", known := mark if mark in ("pairs", "equations") else "paper"):
        raise TaskDescError(f"This model reads the token ids of encoding: {known}, and not {wanted}.")
    kind = _BY_MARK.get(tokenizer.init_kwargs.get(MARK), TextEncoding)
    if kind is not TextEncoding and settings.reply != "answer":
        raise TaskDescError("This model reads token ids of its own, so it cannot be asked anything in words.")
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    return kind(tokenizer, settings, min(limit or sys.maxsize for limit in (settings.max_length, positions)))


def _new_tokenizer(encoding: str, data: Data | None) -> Any:
    if data and data.p:
        return tokens.build_tokenizer(data.p, tokens.mark_of(encoding))
    if encoding != "paper":
        raise TaskDescError(f"encoding: {encoding} is for the synthetic task only. Use encoding: text.")
    if data and cofe_ids.is_cofe(data.example):
        return cofe_ids.build_tokenizer(episode for split in data.stored.values() for episode in split)
    raise TaskDescError("The paper gives token ids for the synthetic task and CoFE only. Use encoding: text.")
