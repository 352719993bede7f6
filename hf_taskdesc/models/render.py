"""Render the text that a model reads for an episode, so that it can be prompted in the same way elsewhere."""

import sys
from typing import Literal

from transformers import PreTrainedTokenizerBase

from data_builders.episodes import Episode, Row, as_episodes
from hf_taskdesc.models.encodings import TEXT_MARKS, marked
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.settings.built_ins import MARK
from hf_taskdesc.settings.predictor_parts import PromptSettings


def render_prompt(
    episode: Episode | Row,
    tokenizer: PreTrainedTokenizerBase,
    prompt_format: Literal["auto", "plain", "chat", "vicuna"] = "auto",
) -> str:
    """Return an episode's prompt as training and scoring write it, up to where the answer begins.

    It holds any start token, so tokenise it with `add_special_tokens=False`.

    Args:
        episode: An `Episode`, or a row of a dataset of episodes. Its answers are not shown.
        tokenizer: The model's. That of a model which was trained here knows the format that it was trained in.
        prompt_format: Another format than that, for a model that reads text.
    """
    mark = tokenizer.init_kwargs.get(MARK)
    kind = TextEncoding if mark in TEXT_MARKS else marked(mark)
    encoding = kind(tokenizer, PromptSettings(prompt_format=prompt_format), sys.maxsize)
    (episode,) = as_episodes([episode])
    return tokenizer.decode(encoding.prompt(episode).input_ids, clean_up_tokenization_spaces=False)
