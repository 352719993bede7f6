"""A model, together with the encoding that it reads."""

from contextlib import nullcontext
from typing import Any

import torch

from data_builders.errors import TaskDescError
from data_builders.terminal import notice
from hf_taskdesc.data import Data
from hf_taskdesc.encoding import tokens
from hf_taskdesc.encoding.base import Encoding
from hf_taskdesc.encoding.choose import encoding_for
from hf_taskdesc.models import memory
from hf_taskdesc.models.decoder import build_decoder
from hf_taskdesc.models.pretrained import Source, load_pretrained, locate
from hf_taskdesc.recipe import Recipe, output_folder
from hf_taskdesc.settings import AdapterSettings, DecoderSettings, ModelSettings, PromptSettings

# Our key → its name in adapter_config.json
_ADAPTER_KEYS = {
    "lora_r": "r",
    "lora_alpha": "lora_alpha",
    "lora_dropout": "lora_dropout",
    "lora_target_modules": "target_modules",
}


def model_to_train(recipe: Recipe, data: Data, device: Any) -> tuple[Any, Encoding]:
    if recipe.model.model_name_or_path:
        source = locate(recipe.model)
        _check_adapter(recipe, source)
        encoding = encoding_for(source.tokenizer(), source.config, recipe.prompt, data)
        return load_pretrained(source, device, training=recipe.group(AdapterSettings)), encoding
    if data.p is None:
        raise TaskDescError(f"A new decoder learns the synthetic task only. For {data.name}, set model_name_or_path.")
    mark = tokens.mark_of(recipe.prompt.encoding)
    tokenizer = tokens.build_tokenizer(data.p, mark)
    settings = recipe.group(DecoderSettings)
    if not memory.is_sharded():  # 16 bytes a weight, with its gradient and Adam's moments
        memory.check("the new decoder", 16 * settings.block_weights, torch.device(device))
    model = build_decoder(settings, tokenizer, tokens.sequence_length(recipe.data.shots, mark))
    if recipe.model.attn_implementation:
        try:
            model.set_attn_implementation(recipe.model.attn_implementation)
        except (ValueError, ImportError) as error:
            raise TaskDescError(f"attn_implementation: {error}") from error
    return model.to(device), encoding_for(tokenizer, model.config, recipe.prompt)


def _check_adapter(recipe: Recipe, source: Source) -> None:
    """An adapter that is trained further keeps its own shape."""
    if not source.adapter:
        return
    is_resuming = any(output_folder(recipe.values).glob("checkpoint-*"))
    for key, name in _ADAPTER_KEYS.items():
        wanted, actual = recipe[key], source.adapter.get(name)
        if isinstance(wanted, list):
            # peft stores "all-linear" as the modules' names, which may have their whole paths.
            agrees = wanted == ["all-linear"] or _last_names(wanted) == _last_names(actual)
        else:
            agrees = wanted in (None, actual)
        if not agrees and not is_resuming and (key in recipe.given or key in recipe.identity):
            raise TaskDescError(
                f"{source.name} is an adapter with {key} = {actual}, so it cannot be trained with {wanted}. Leave "
                f"{key} out, or start a new adapter on the model that `taskdesc merge` makes of this one."
            )
        if not agrees:
            notice(f"The adapter keeps its own {key} = {actual}.")


def _last_names(modules: Any) -> set[str]:
    return {name.rpartition(".")[2] for name in modules} if isinstance(modules, list) else {str(modules)}


def model_to_score(
    settings: ModelSettings, prompt: PromptSettings, device: Any, data: Data | None = None
) -> tuple[Any, Encoding]:
    source = locate(settings)
    encoding = encoding_for(source.tokenizer(), source.config, prompt, data)
    with memory.unsharded() if memory.is_sharded() else nullcontext():
        return load_pretrained(source, device).eval(), encoding
