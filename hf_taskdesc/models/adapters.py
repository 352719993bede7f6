"""Do what peft leaves to its caller: choose layers to adapt, add rows for new tokens, and merge into tied weights."""

import copy
import logging
import re
from contextlib import nullcontext
from pathlib import Path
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
# They change the base's weights in a way that the saved adapter does not record.
_UNREPEATABLE_INITS = ("pissa_niter", "corda", "loftq", "lora_ga")

# peft imports bitsandbytes, which on some CPUs warns of an optional kernel, even where nothing is quantised.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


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
    advice = _layers_of(model)
    try:
        return with_adapter(model, config, turn_end)
    except ValueError as error:
        if "lora_dropout" in str(error):
            raise TaskDescError(
                "lora_target_modules names experts, which take no dropout. Set lora_dropout: 0."
            ) from error
        raise TaskDescError(f"lora_target_modules: {first_line(error)} {advice}") from error


def check_targets(model: PreTrainedModel, settings: AdapterSettings) -> None:
    """Refuse a new adapter's target that matches no layer. peft is content if any one matches."""
    wanted = set(settings.lora_target_modules or ()) - {"all-linear"}
    if model.targeted_parameter_names:  # peft has renamed the targets that stand for experts
        wanted &= set(model.active_peft_config.target_modules)
    adapted = [f".{name}" for name in model.targeted_module_names]
    if unmatched := sorted(each for each in wanted if not any(name.endswith(f".{each}") for name in adapted)):
        raise TaskDescError(f"lora_target_modules: no layer is called {' or '.join(unmatched)}. {_layers_of(model)}")


def add_adapter_like(model: PreTrainedModel, checkpoint: Path) -> PreTrainedModel:
    """Return the model with a new adapter of a checkpoint's shape, whatever the defaults have become since."""
    from peft import PeftConfig, get_peft_model

    config = PeftConfig.from_pretrained(checkpoint)
    config.inference_mode, config.base_model_name_or_path = False, None
    return _with_whole_names(get_peft_model(model, config))


def with_adapter(model: PreTrainedModel, config: "PeftConfig", turn_end: int | None) -> PreTrainedModel:
    """Return the model with a new adapter of this configuration.

    A base model may give the end of a turn the row of other unused tokens. LoRA then has to train that row too.
    """
    from peft import LoraConfig, get_peft_model

    _check_init(config)
    head, config = _name_of(model, model.get_output_embeddings()), copy.copy(config)
    if isinstance(config, LoraConfig):
        if towers(model) and not config.exclude_modules:
            config.exclude_modules = rf"({'|'.join(map(re.escape, towers(model)))})(\..*)?"
        trains_head = head in [*(config.modules_to_save or ()), *(config.target_modules or ())]
        may_add_row = not (config.trainable_token_indices or trains_head)
        if turn_end is not None and may_add_row and _has_twin(model.get_output_embeddings().weight, turn_end):
            config.trainable_token_indices = [turn_end] if _is_tied(model) else {head: [turn_end]}
    return _with_whole_names(get_peft_model(model, config))


def load_adapter(model: PreTrainedModel, name: str, revision: str | None, is_trainable: bool) -> PreTrainedModel:
    """Load an adapter onto its base, first resizing the embeddings if it was trained with added tokens."""
    from peft import PeftConfig, PeftModel, load_peft_weights

    _check_init(PeftConfig.from_pretrained(name, revision=revision))
    weights = {
        key.replace(".base_layer", ""): each for key, each in load_peft_weights(name, "cpu", revision=revision).items()
    }
    for path in [_name_of(model, layer) for layer in (model.get_input_embeddings(), model.get_output_embeddings())]:
        stored = weights.get(f"base_model.model.{path}.weight")
        if stored is not None and len(stored) != model.config.get_text_config().vocab_size:
            model.resize_token_embeddings(len(stored), mean_resizing=False)
    options = {"revision": revision, "is_trainable": is_trainable, "strict_adapter_check": "ignore"}
    model = PeftModel.from_pretrained(model, name, **options)
    # peft drops weights that fit no layer, so the bare base would pass for the tuned model. Only this call tells.
    found = model.load_adapter(name, "default", **options)
    if unfit := [*found.missing_keys, *(key for key in found.unexpected_keys if ".modules_to_save." not in key)]:
        raise TaskDescError(f"The adapter {name} does not fit its base in {len(unfit):,} weights, such as {unfit[0]}.")
    return _with_whole_names(model)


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
    whole = model.merge_and_unload()  # `safe_merge` copies each weight twice, and rounds it twice
    if not all(end.isfinite() for each in whole.parameters() if each.numel() for end in each.detach().aminmax()):
        raise TaskDescError(
            "The merged weights are not finite: the training diverged, or dtype is too narrow for them."
        )
    return whole


def without_adapter(model: PreTrainedModel) -> PreTrainedModel:
    """Return the transformers model inside any peft wrapper."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def towers(model: PreTrainedModel) -> list[str]:
    """Name the parts of a model that read images or sounds. Text never passes through them."""
    if model.config.get_text_config() is model.config:
        return []
    for_text = {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}
    found: list[str] = []
    for name, part in model.named_modules():
        weights = set(part.parameters())
        if weights and not weights & for_text and not name.startswith(tuple(f"{each}." for each in found)):
            found.append(name)
    return found


def has_frozen_experts(model: PreTrainedModel) -> bool:
    """Return whether an adapter leaves alone the experts that a model keeps in one tensor."""
    is_adapted = getattr(model, "targeted_parameter_names", None)
    shapes = (getattr(each, "ds_shape", each.shape) for name, each in model.named_parameters() if "expert" in name)
    return not is_adapted and any(len(shape) == 3 for shape in shapes)  # ZeRO-3 leaves a weight itself empty


def has_virtual_tokens(model: PreTrainedModel) -> bool:
    """Return whether the model has a learnt prompt, which comes before each row's tokens."""
    return without_adapter(model) is not model and model.active_peft_config.is_prompt_learning


def _with_whole_names(model: PreTrainedModel) -> PreTrainedModel:
    """peft shortens the targets' names, and on loading would take a shared expert's `down_proj` for the experts'."""
    if has_frozen_experts(model) and model.active_peft_config.peft_type == "LORA":
        model.active_peft_config.target_modules = set(model.targeted_module_names)
    return model


def _check_init(config: "PeftConfig") -> None:
    if (init := str(getattr(config, "init_lora_weights", ""))).startswith(_UNREPEATABLE_INITS):
        raise TaskDescError(
            f"init_lora_weights={init} changes the base's weights, and a saved adapter does not record how. It would "
            "load as another model than the one that was trained. Use pissa or olora."
        )


def _default_targets(model: PreTrainedModel) -> str | list[str]:
    """Choose every linear layer but the head, routers, and those that Mamba's kernels bypass."""
    layers = _linear_layers(model)
    unfit = {name for name, layer in layers.items() if "Router" in type(layer).__name__}
    unfit |= {name for name in layers if _last_part(name) in ("router", "gate")}
    if "mamba" in model.config.model_type or any(".mamba." in name for name in layers):
        unfit |= {name for name in layers if _last_part(name) in ("out_proj", "dt_proj")}
    if not (unfit or has_frozen_experts(model)):
        return "all-linear"  # in a mixture, peft would take in the experts too
    return sorted(layers.keys() - unfit - {_name_of(model, model.get_output_embeddings())})


def _linear_layers(model: PreTrainedModel) -> dict[str, torch.nn.Module]:
    elsewhere = tuple(f"{name}." for name in towers(model))
    found = {name: part for name, part in model.named_modules() if isinstance(part, Conv1D | torch.nn.Linear)}
    return {name: part for name, part in found.items() if not f"{name}.".startswith(elsewhere)}


def _layers_of(model: PreTrainedModel) -> str:
    names = (name.removesuffix(".base_layer") for name in _linear_layers(model) if ".lora_" not in name)
    return f"The model has {', '.join(sorted(set(map(_last_part, names))))}."


def _last_part(path: str) -> str:
    return path.rpartition(".")[2]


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
