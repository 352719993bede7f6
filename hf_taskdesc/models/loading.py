"""Load or build a model to train or to score, together with the encoding that it reads."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import torch
from transformers import AutoConfig, AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from data_builders.errors import TaskDescError
from data_builders.support.terminal import notice, status
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.models import decoder, memory
from hf_taskdesc.models.adapters import add_adapter_like, add_lora, check_targets, has_frozen_experts
from hf_taskdesc.models.encodings import as_written, encoding_for, new_encoding
from hf_taskdesc.models.pretrained import Device, ModelSource, load_pretrained, locate
from hf_taskdesc.prompts.encoding import Encoding
from hf_taskdesc.settings.recipe import Recipe, output_folder

_BYTES_PER_TRAINED_WEIGHT = 16  # with its gradient and Adam's moments
# Our key → its name in adapter_config.json
_ADAPTER_KEYS = {
    "lora_r": "r",
    "lora_alpha": "lora_alpha",
    "lora_dropout": "lora_dropout",
    "lora_target_modules": "target_modules",
}


def model_to_train(
    recipe: Recipe, data: Data, device: Device, checkpoint: Path | None = None
) -> tuple[PreTrainedModel, Encoding]:
    """Return the recipe's pretrained model, with any adapter, or else a new decoder, and the encoding that it reads."""
    if not recipe.model.model_name_or_path:
        return _new_decoder(recipe, data, torch.device(device), checkpoint)
    source = locate(recipe.model)
    _check_adapter(recipe, source)
    tokenizer, adapter = _tokenizer_in(checkpoint, recipe) or source.tokenizer(), recipe.adapter
    encoding = encoding_for(tokenizer, source.config, recipe.prompt, data, recipe.training.task_prediction)
    model = load_pretrained(source, device, adapter)
    if recipe.model.dtype == "float16" and model.dtype == torch.float32:
        notice("Training in float32, since only an adapter on a GPU can train on float16 weights.")
    if adapter.use_peft and not source.is_adapter:
        if checkpoint and (checkpoint / "adapter_config.json").exists():
            model = add_adapter_like(model, checkpoint)
        else:
            model = add_lora(model, adapter, source.base_revision, encoding.turn_end)
            check_targets(model, adapter)
    if (adapter.use_peft or source.is_adapter) and has_frozen_experts(model):
        status("The adapter leaves the experts and their routers frozen. docs/models.md says how to adapt them.")
    return model, encoding


def _tokenizer_in(checkpoint: Path | None, recipe: Recipe) -> PreTrainedTokenizerBase | None:
    """Load the checkpoint's tokenizer if the run made tokens for its data, so that it goes on with those."""
    makes_tokens = not recipe.model.model_name_or_path or recipe.prompt.encoding not in ("auto", "text")
    is_saved = checkpoint and (checkpoint / "tokenizer_config.json").exists()
    return AutoTokenizer.from_pretrained(checkpoint) if makes_tokens and is_saved else None


def _new_decoder(
    recipe: Recipe, data: Data, device: torch.device, checkpoint: Path | None
) -> tuple[PreTrainedModel, Encoding]:
    settings = recipe.decoder
    if checkpoint and (tokenizer := _tokenizer_in(checkpoint, recipe)):
        config = AutoConfig.from_pretrained(checkpoint)
        encoding = encoding_for(tokenizer, config, recipe.prompt, data)
    else:
        encoding = new_encoding(recipe.prompt, data, recipe.training.task_prediction)
        episodes = (
            chain(data.test_episodes(), data.training_sample),
            data.train if isinstance(data.train, Sequence) else (),
        )
        n_positions = encoding.positions_for(*(as_written(each, recipe.training.task_prediction) for each in episodes))
        config = decoder.decoder_config(settings, encoding.tokenizer, n_positions)
    # Other architectures may have many more weights than their shape suggests, as a mixture of experts has.
    is_plain = settings.model_type == "gpt2" and not settings.config_overrides
    weights = settings.block_weights if is_plain else decoder.count_weights(config)
    if memory.is_sharded():
        memory.check("the new decoder", torch.float32.itemsize * weights, device, memory.SCORED_WHOLE)
    else:
        memory.check("the new decoder", _BYTES_PER_TRAINED_WEIGHT * weights, device)
    model = decoder.build_decoder(settings, config, encoding.sequence(data.example, task_label=False))
    if recipe.model.attn_implementation:
        try:
            model.set_attn_implementation(recipe.model.attn_implementation)
        except (ValueError, ImportError) as error:
            raise TaskDescError(f"attn_implementation: {error}") from error
    return model.to(device), encoding_for(encoding.tokenizer, model.config, recipe.prompt, data)


def _check_adapter(recipe: Recipe, source: ModelSource) -> None:
    """An adapter that is trained further keeps its own shape."""
    if not source.adapter:
        # Until it is loaded, a Hub model may be an adapter.
        if (
            not recipe.adapter.use_peft
            and not Path(source.name).is_dir()
            and (unused := [*recipe.changed.keys() & _ADAPTER_KEYS])
        ):
            notice(f"Ignoring {', '.join(sorted(unused))}: use_peft is off.")
        return
    is_resuming = any(output_folder(recipe.training.output_dir).glob("checkpoint-*"))
    for key, name in _ADAPTER_KEYS.items():
        wanted, actual = getattr(recipe.adapter, key), source.adapter.get(name)
        if isinstance(wanted, list):
            # peft stores "all-linear" as the modules' names, which may have their whole paths.
            agrees = wanted == ["all-linear"] or _last_names(wanted) == _last_names(actual)
        else:
            agrees = wanted in (None, actual)
        if not agrees and not is_resuming and (key in recipe.given or key in recipe.changed):
            raise TaskDescError(
                f"{source.name} is an adapter with {key} = {actual}, so it cannot be trained with {wanted}. Leave "
                f"{key} out, or start a new adapter on the model that `taskdesc merge` makes of this one."
            )
        if not agrees:
            notice(f"The adapter keeps its own {key} = {actual}.")


def _last_names(modules: object) -> set[str]:
    return {name.rpartition(".")[2] for name in modules} if isinstance(modules, list) else {str(modules)}


def model_to_score(source: ModelSource, device: Device) -> PreTrainedModel:
    """Load a whole model onto one device, even in a sharded launch."""
    with memory.unsharded():
        return load_pretrained(source, device).eval()
