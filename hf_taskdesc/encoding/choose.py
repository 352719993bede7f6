"""Which encoding a model reads."""

import sys
from typing import Any

from data_builders.errors import TaskDescError
from hf_taskdesc.data import Data
from hf_taskdesc.encoding import cofe_ids, tokens
from hf_taskdesc.encoding.base import MARK, Encoding
from hf_taskdesc.encoding.text import TextEncoding
from hf_taskdesc.settings import PromptSettings

_PAPER: dict[str, type[Encoding]] = {"tokens": tokens.TokenEncoding, "cofe_ids": cofe_ids.CofeEncoding}


def encoding_for(tokenizer: Any, config: Any, settings: PromptSettings, data: Data | None = None) -> Encoding:
    """With `encoding: paper`, a tokenizer made for `data` takes the place of a pretrained one."""
    if settings.encoding == "paper" and tokenizer.init_kwargs.get(MARK) not in _PAPER:
        tokenizer = _paper_tokenizer(data)
    kind = _PAPER.get(tokenizer.init_kwargs.get(MARK), TextEncoding)
    if kind is not TextEncoding and (settings.encoding == "text" or settings.reply != "answer"):
        raise TaskDescError("This model reads the paper's token ids, so it cannot be asked anything in words.")
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    return kind(tokenizer, settings, min(limit or sys.maxsize for limit in (settings.max_length, positions)))


def _paper_tokenizer(data: Data | None) -> Any:
    if data and data.p:
        return tokens.build_tokenizer(data.p)
    if data and "target" in data.example:
        return cofe_ids.build_tokenizer(episode for split in data.stored.values() for episode in split)
    raise TaskDescError("The paper gives token ids for the synthetic task and CoFE only. Use encoding: text.")
