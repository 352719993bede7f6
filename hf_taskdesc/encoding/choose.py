"""Which encoding a model reads."""

from typing import Any

from data_builders.errors import TaskDescError
from hf_taskdesc.encoding.base import Encoding
from hf_taskdesc.encoding.tokens import TokenEncoding


def encoding_for(tokenizer: Any, config: Any) -> Encoding:
    if getattr(config, "taskdesc_encoding", None) != "tokens":
        raise TaskDescError("This model was not trained by hf-taskdesc on the synthetic task's tokens.")
    return TokenEncoding(tokenizer)
