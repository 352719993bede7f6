"""TrainingArguments with our loss and optimiser."""

import os
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from transformers import TrainingArguments
from transformers.integrations import INTEGRATION_TO_CALLBACK, get_available_reporting_integrations

from data_builders.errors import TaskDescError, one_of
from data_builders.terminal import notice
from hf_taskdesc.config.recipe import Recipe
from hf_taskdesc.config.settings import ObjectiveSettings
from hf_taskdesc.models.memory import is_sharded
from hf_taskdesc.models.pretrained import has_native_bf16

_GPU_PRECISION = ("bf16", "fp16", "bf16_full_eval", "fp16_full_eval", "tf32")
_GPU_OPTIMISERS = ("8bit", "4bit", "paged", "apex", "npu", "xla")


@dataclass
class TaskDescConfig(ObjectiveSettings, TrainingArguments):
    """`TrainingArguments`, the fields of `ObjectiveSettings`, and `optim="muon"`.

    Attributes:
        task_prediction: Append the task label after the query's answer, and train on it too.
        task_loss_weight: loss = answer loss + this × task-label loss.
        loss_on_all_tokens: Let the answer loss cover the description and the inputs too.
        muon_learning_rate: With `optim="muon"`, the rate for the blocks' matrices.
        muon_weight_decay: Their weight decay.
        model_init_kwargs: For `from_pretrained`, where the trainer is given a model's name. It may be JSON text.
    """

    model_init_kwargs: dict[str, Any] | str | None = field(
        default=None, metadata={"help": "Options of from_pretrained."}
    )

    def __post_init__(self) -> None:
        self.remove_unused_columns = False  # the collator reads whole episodes
        self.logging_nan_inf_filter = False  # it would hide the loss that we stop on
        muon = getattr(self, "optim", None) == "muon"
        if muon:  # TrainingArguments accepts only the optimisers that it knows
            self.optim = "adamw_torch"
        super().__post_init__()
        if muon:
            self.optim = "muon"


def config_from(recipe: Recipe) -> TaskDescConfig:
    """The recipe's training arguments, as far as this machine can follow them."""
    values = {each.name: recipe[each.name] for each in fields(TaskDescConfig) if each.name in recipe.values}
    values["push_to_hub"] = values["push_to_hub"] and values["do_train"]
    if values["use_cpu"] or not torch.accelerator.is_available():
        # Without `use_cpu`, the ranks of a CPU launch would be unrelated trainers.
        fallbacks: dict[str, object] = {key: False for key in _GPU_PRECISION if values[key]}
        if any(word in values["optim"] for word in _GPU_OPTIMISERS):
            fallbacks["optim"] = "adamw_torch"
        if fallbacks:
            notice("Running on the CPU, so " + ", ".join(f"{key} = {value}" for key, value in fallbacks.items()) + ".")
        values |= {"use_cpu": True, **fallbacks}
    try:
        config = TaskDescConfig(**values)
    except (ValueError, TypeError, ImportError) as error:
        raise TaskDescError(f"The training settings do not fit together: {error}") from error
    _check_launch(config)
    _check_trackers(config)
    if config.n_gpu > 1:
        # Trainer would wrap the model in DataParallel, and so multiply the batch.
        notice(f"Using one of {config.n_gpu} GPUs. To use more, launch with accelerate_configs/ddp.yaml.")
        config._n_gpu = 1
    if config.bf16 and config.device.type == "cuda" and not has_native_bf16(config.device):
        notice("This GPU only emulates bf16, which is slow. Try --bf16 false --fp16 true.")
    return config


def _check_trackers(config: TaskDescConfig) -> None:
    installed = get_available_reporting_integrations()
    for name in config.report_to if config.do_train else ():
        if one_of("report_to", name, [*INTEGRATION_TO_CALLBACK, "all", "none"]) not in (*installed, "all", "none"):
            raise TaskDescError(f"report_to: {name} is not installed. Run `pip install {name}`, or leave it out.")


def _check_launch(config: TaskDescConfig) -> None:
    if config.world_size != (launched := int(os.environ.get("WORLD_SIZE") or config.world_size)):
        raise TaskDescError(f"{launched} processes were launched, but this one is in a group of {config.world_size}.")
    # Asked for several processes, accelerate's simple launcher sets an address for them, and then starts one.
    if {"ACCELERATE_USE_CPU", "MASTER_ADDR"} <= os.environ.keys() and not launched > 1 and "RANK" not in os.environ:
        raise TaskDescError(
            "accelerate was asked for several processes and started one, as it does for distributed_type MULTI_CPU or "
            "NO. Use a file from accelerate_configs/. If one process is meant, unset MASTER_ADDR."
        )
    if config.use_cpu and is_sharded():
        raise TaskDescError("FSDP and DeepSpeed need GPUs. On a CPU, use accelerate_configs/two_cpu_ranks.yaml.")
