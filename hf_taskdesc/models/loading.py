"""A model, together with the encoding that it reads."""

from contextlib import nullcontext
from typing import Any

from data_builders.errors import TaskDescError
from hf_taskdesc.data import Data
from hf_taskdesc.encoding import tokens
from hf_taskdesc.encoding.base import Encoding
from hf_taskdesc.encoding.choose import encoding_for
from hf_taskdesc.models import memory
from hf_taskdesc.models.decoder import build_decoder
from hf_taskdesc.models.pretrained import load_pretrained, locate
from hf_taskdesc.recipe import Recipe
from hf_taskdesc.settings import AdapterSettings, DecoderSettings, ModelSettings, PromptSettings


def model_to_train(recipe: Recipe, data: Data, device: Any) -> tuple[Any, Encoding]:
    if recipe.model.model_name_or_path:
        source = locate(recipe.model)
        encoding = encoding_for(source.tokenizer(), source.config, recipe.prompt, data)
        return load_pretrained(source, device, training=recipe.group(AdapterSettings)), encoding
    if data.p is None:
        raise TaskDescError(f"A new decoder learns the synthetic task only. For {data.name}, set model_name_or_path.")
    mark = tokens.mark_of(recipe.prompt.encoding)
    tokenizer = tokens.build_tokenizer(data.p, mark)
    model = build_decoder(recipe.group(DecoderSettings), tokenizer, tokens.sequence_length(recipe.data.shots, mark))
    if recipe.model.attn_implementation:
        try:
            model.set_attn_implementation(recipe.model.attn_implementation)
        except (ValueError, ImportError) as error:
            raise TaskDescError(f"attn_implementation: {error}") from error
    return model.to(device), encoding_for(tokenizer, model.config, recipe.prompt)


def model_to_score(
    settings: ModelSettings, prompt: PromptSettings, device: Any, data: Data | None = None
) -> tuple[Any, Encoding]:
    source = locate(settings)
    encoding = encoding_for(source.tokenizer(), source.config, prompt, data)
    with memory.unsharded() if memory.is_sharded() else nullcontext():
        return load_pretrained(source, device).eval(), encoding
