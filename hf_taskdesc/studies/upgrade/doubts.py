"""What may be wrong with the first release's results, beyond its scorer.

It did not record why a reply ended or which weights gave it, and it misread some kinds of model.
"""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from hf_taskdesc.config.settings import ModelSettings, PromptSettings, Values
from hf_taskdesc.config.validation import group_of
from hf_taskdesc.models.fingerprint import has_local_model, model_files, model_folders
from hf_taskdesc.prompts import chat
from hf_taskdesc.scoring import reasoning
from hf_taskdesc.scoring.prediction import Prediction
from hf_taskdesc.scoring.room import may_be_incomplete

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from hf_taskdesc.models.pretrained import Source

_COPYING_SECONDS = 2  # files that were copied together are this close in time


def is_doubtful_reply(episode: Episode, stored: Prediction, values: Values) -> bool:
    """Whether a stored reply may have been cut off, or have been a failure."""
    if stored.raw is None or stored.status == "failed":
        return False
    return may_be_incomplete(episode, stored.raw, group_of(PromptSettings, values), bool(values["endpoint"]))


def is_doubtful_model(values: Values, replies: Path) -> bool:
    """Whether a local model has changed since these replies were stored, or is of a kind that was scored wrongly."""
    if not has_local_model(values):
        return False
    folders = model_folders(values["model_name_or_path"], values["model_revision"])
    files = [file for folder, is_from_hub in folders if not is_from_hub for file in model_files(folder)]
    is_newer = any(file.stat().st_mtime > replies.stat().st_mtime + _COPYING_SECONDS for file in files)
    if is_newer and not values.get("do_train"):  # a trained model is scored from its run's own folder
        return True
    with suppress(TaskDescError):
        return bool(folders) and _was_scored_wrongly(values)
    return False


def training_faults(values: Values) -> list[str]:
    """Warnings that stay with a model that the first release trained, or began to."""
    if not (values.get("do_train") and values["model_name_or_path"]):
        return []
    faults = []
    if values["description_dropout"] and values["task_family"] == "cofe" and values["encoding"] == "paper":
        faults.append("ignored description_dropout")
    with suppress(TaskDescError):
        if _used_template(values, tokenizer := _source(values).tokenizer()) and chat.has_reasoning(tokenizer):
            faults.append("put the answers in the wrong place of its thinking template")
    return [f"An earlier release trained this model, and {fault}. Train it again in a new folder." for fault in faults]


def _was_scored_wrongly(values: Values) -> bool:
    """Sliding windows, thinking or dated templates, and generation configs that matter."""
    from transformers import GenerationConfig

    from hf_taskdesc.predictors import exactness

    source = _source(values)
    if exactness.window_of(source.config) < math.inf:
        return True
    tokenizer = source.tokenizer()
    if _used_template(values, tokenizer):
        may_open_reasoning = reasoning.occurs_in(tokenizer.get_chat_template())
        if may_open_reasoning or chat.has_reasoning(tokenizer) or chat.tells_date(tokenizer):
            return True
    try:
        generation = GenerationConfig.from_pretrained(source.base, revision=source.base_revision)
    except (OSError, ValueError):
        return False
    return exactness.alters_logits(generation) or generation.eos_token_id not in (None, tokenizer.eos_token_id)


def _source(values: Values) -> "Source":
    from hf_taskdesc.models.pretrained import locate

    # A stored folder is no reason to run a model's own code.
    return locate(replace(group_of(ModelSettings, values), trust_remote_code=False))


def _used_template(values: Values, tokenizer: "PreTrainedTokenizerBase") -> bool:
    """Whether the prompts went through the tokenizer's chat template."""
    is_text = values["encoding"] in ("auto", "text")
    return is_text and values["prompt_format"] in ("auto", "chat") and bool(tokenizer.chat_template)
