"""Judge whether a model fits in memory before its weights are downloaded, and explain running out of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch
from accelerate.utils import patch_environment
from transformers import PreTrainedModel
from transformers.integrations import deepspeed
from transformers.pytorch_utils import Conv1D

from data_builders.errors import TaskDescError
from hf_taskdesc.settings.predictor_parts import ModelSettings

_NF4_BYTES = 4.127 / 8  # four bits, and the doubly quantised scales
_REMEDY = "Try load_in_4bit (with use_peft, to train), dtype: bfloat16, or a smaller model_name_or_path."
SCORED_WHOLE = (
    "It is sharded for training only, and then each rank scores with all of it. Use a smaller model, or train with "
    "TaskDescTrainer, which scores nothing afterwards, and then run `taskdesc eval --load_in_4bit`."
)


def estimate(skeleton: PreTrainedModel, settings: ModelSettings, dtype: torch.dtype, training: bool) -> float:
    """Estimate the bytes for the weights and, in training, gradients and Adam's two moments, but not activations."""
    published = dict(getattr(skeleton.config, "quantization_config", None) or {})
    is_4_bits = settings.load_in_4bit or published.get("load_in_4bit") or "fp4" in str(published.get("quant_method"))
    quantised_bytes = _NF4_BYTES if is_4_bits else published.get("bits", 4 if "config_groups" in published else 8) / 8
    quantised: set[torch.Tensor] = set()
    if published or settings.load_in_4bit or settings.load_in_8bit:
        # bitsandbytes passes over the experts, which lie in one tensor for each layer.
        takes_experts = published.get("quant_method", "bitsandbytes") != "bitsandbytes"
        quantised = {layer.weight for layer in skeleton.modules() if isinstance(layer, torch.nn.Linear | Conv1D)}
        quantised |= {weight for weight in skeleton.parameters() if weight.ndim == 3 and takes_experts}
        quantised -= set(skeleton.get_output_embeddings().parameters())
    total = 0.0
    for name, weight in skeleton.named_parameters():
        if training and weight.requires_grad:
            total += weight.numel() * 4 * (4 if "lora_" in name else dtype.itemsize)
        else:
            total += weight.numel() * (quantised_bytes if weight in quantised else dtype.itemsize)
    return total


def is_sharded() -> bool:
    """Return whether accelerate has launched this process for FSDP or DeepSpeed."""
    return any(os.environ.get(f"ACCELERATE_USE_{kind}", "").lower() == "true" for kind in ("FSDP", "DEEPSPEED"))


@contextmanager
def unsharded() -> Iterator[None]:
    """Hide a sharded launch from transformers, which would load a part of the weights on each rank, or none at all."""
    # transformers has no public way to read this, and training needs it back.
    config, deepspeed._hf_deepspeed_config_weak_ref = deepspeed._hf_deepspeed_config_weak_ref, None
    try:
        with patch_environment(accelerate_use_fsdp="false", accelerate_use_deepspeed="false"):
            yield
    finally:
        deepspeed._hf_deepspeed_config_weak_ref = config


def check_host(name: str, needed: float) -> None:
    """Refuse a model that the machine cannot hold once for each rank, since each reads all weights before sharding."""
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
    remedy = (
        f"Each of its {ranks} ranks reads all weights first. Use fewer ranks a machine, or accelerate_configs/ddp.yaml."
    )
    check(name, ranks * needed, torch.device("cpu"), remedy)


def check(name: str, needed: float, device: torch.device, remedy: str = _REMEDY) -> None:
    """Refuse a model that needs more bytes than the device has."""
    if needed > (there := _capacity(device)):
        raise TaskDescError(
            f"'{name}' is too large for memory: with these settings it needs {needed / 1e9:.1f} GB before activations, "
            f"and the {'GPU' if device.type == 'cuda' else 'machine'} has {there / 1e9:.1f} GB. {remedy}"
        )


@contextmanager
def explained() -> Iterator[None]:
    """Turn running out of memory into a message with remedies."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and "can't allocate memory" not in str(error):
            raise
        raise TaskDescError(
            f"Out of memory. Lower the batch size (and raise gradient_accumulation_steps), use fewer shots, or set "
            f"activation_checkpointing. {_REMEDY}"
        ) from error


def _capacity(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    with suppress(OSError, ValueError):  # a container may be allowed less than it sees
        return min(psutil.virtual_memory().total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return psutil.virtual_memory().total
