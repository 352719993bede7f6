"""Do what peft leaves to its caller: choose layers to adapt, add rows for new tokens, and merge into tied weights."""

import copy
from contextlib import nullcontext
from typing import TYPE_CHECKING

import torch
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from data_builders.errors import TaskDescError, first_line
from hf_taskdesc.settings.run_parts import AdapterSettings

if TYPE_CHECKING:
    from peft import PeftConfig

_ALIKE = 0.05  # rows that lie closer than this share of their length were never trained apart
_ROWS_AT_ONCE = 4096


def add_lora(
    model: PreTrainedModel, settings: AdapterSettings, revision: str | None = None, turn_end: int | None = None
) -> PreTrainedModel:
    """Return the model with a new LoRA adapter. `revision` is the base's, for the adapter to record."""
    from peft import LoraConfig

    is_default = settings.lora_target_modules in (None, ["all-linear"])
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.lora_r,
        lora_alpha=settings.lora_alpha,
        lora_dropout=settings.lora_dropout,
        target_modules=_default_targets(model) if is_default else settings.lora_target_modules,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in model.modules()),
        revision=revision,
    )
    layers = sorted(set(_linear_layers(model)))
    try:
        return with_adapter(model, config, turn_end)
    except ValueError as error:
        raise TaskDescError(f"lora_target_modules: {first_line(error)} The model has {layers}.") from error


def with_adapter(model: PreTrainedModel, config: "PeftConfig", turn_end: int | None) -> PreTrainedModel:
    """Return the model with a new adapter of this configuration.

    A base model may give the end of a turn the row of other unused tokens. LoRA then has to train that row too.
    """
    from peft import LoraConfig, get_peft_model

    head = _name_of(model, model.get_output_embeddings())
    if isinstance(config, LoraConfig) and turn_end is not None and not config.trainable_token_indices:
        trains_head = head in [*(config.modules_to_save or ()), *(config.target_modules or ())]
        if not trains_head and _has_twin(model.get_output_embeddings().weight, turn_end):
            config = copy.copy(config)
            config.trainable_token_indices = [turn_end] if _is_tied(model) else {head: [turn_end]}
    return get_peft_model(model, config)


def load_adapter(model: PreTrainedModel, name: str, revision: str | None, is_trainable: bool) -> PreTrainedModel:
    """Load an adapter onto its base, first resizing the embeddings if it was trained with added tokens."""
    from peft import PeftModel, load_peft_weights

    weights = {
        key.replace(".base_layer", ""): each for key, each in load_peft_weights(name, "cpu", revision=revision).items()
    }
    for path in [_name_of(model, layer) for layer in (model.get_input_embeddings(), model.get_output_embeddings())]:
        stored = weights.get(f"base_model.model.{path}.weight")
        if stored is not None and len(stored) != model.config.get_text_config().vocab_size:
            model.resize_token_embeddings(len(stored), mean_resizing=False)
    return PeftModel.from_pretrained(model, name, revision=revision, is_trainable=is_trainable)


def merged(model: PreTrainedModel) -> PreTrainedModel:
    """Merge the adapter into its base. Where it changes the embeddings or the head, tied ones are untied first."""
    if model.active_peft_config.is_prompt_learning:
        raise TaskDescError("This adapter is a learnt prompt, which cannot be merged into weights.")
    base = without_adapter(model)
    layers = base.get_input_embeddings(), base.get_output_embeddings()
    if _is_tied(base) and any(type(layer).__module__.startswith("peft.") for layer in layers):
        for part in layers[1].modules():
            if isinstance(part, torch.nn.Linear) and part.out_features == base.config.get_text_config().vocab_size:
                part.weight = torch.nn.Parameter(part.weight.detach().clone())
        base.config.tie_word_embeddings = base.config.get_text_config().tie_word_embeddings = False
    return model.merge_and_unload(safe_merge=True)


def without_adapter(model: PreTrainedModel) -> PreTrainedModel:
    """Return the transformers model inside any peft wrapper."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _default_targets(model: PreTrainedModel) -> str | list[str]:
    """Choose every linear layer but the head, routers that give more than logits, and those Mamba's kernel bypasses."""
    layers = _linear_layers(model)
    unfit = {name for name, layer in layers.items() if "Router" in type(layer).__name__}
    if "mamba" in model.config.model_type:
        unfit |= {"out_proj", "dt_proj"}
    head = _name_of(model, model.get_output_embeddings()).rpartition(".")[2]
    return sorted(layers.keys() - unfit - {head}) if unfit else "all-linear"


def _linear_layers(model: PreTrainedModel) -> dict[str, torch.nn.Module]:
    """Return one linear layer of each name, going by the last part of its path."""
    found = ((name, part) for name, part in model.named_modules() if isinstance(part, Conv1D | torch.nn.Linear))
    return {name.rpartition(".")[2]: part for name, part in found}


def _name_of(model: PreTrainedModel, layer: torch.nn.Module) -> str:
    return next(name for name, part in model.named_modules() if part is layer)


def _is_tied(model: PreTrainedModel) -> bool:
    return bool(getattr(model.config, "tie_word_embeddings", False))


@torch.no_grad()
def _has_twin(head: torch.Tensor, token: int) -> bool:
    gathered = nullcontext()
    if hasattr(head, "ds_id"):  # ZeRO-3 has shared it out
        from deepspeed import zero

        gathered = zero.GatheredParameters(head)
    with gathered:
        row = head[token].float()
        distances = torch.cat([(part.float() - row).norm(dim=1) for part in head.split(_ROWS_AT_ONCE)])
        return int((distances <= _ALIKE * row.norm()).sum()) > 1
