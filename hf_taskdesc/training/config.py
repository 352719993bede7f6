"""Extend `TrainingArguments` with our loss and optimiser, and fit a recipe's arguments to this machine."""

import os
import shutil
import sys
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import torch
from transformers import TrainingArguments
from transformers.integrations import INTEGRATION_TO_CALLBACK, get_available_reporting_integrations
from transformers.utils import is_liger_kernel_available

from data_builders.errors import TaskDescError, at_least, one_of
from data_builders.support.terminal import notice
from hf_taskdesc.models.memory import is_sharded
from hf_taskdesc.models.precision import default_device, has_native_bf16
from hf_taskdesc.models.pretrained import locate, weights_dtype
from hf_taskdesc.settings.predictor_parts import PromptSettings
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.settings.run_parts import ObjectiveSettings, TrainingSettings

_GPU_PRECISION = ("fp16", "tf32")
_GPU_OPTIMISERS = ("8bit", "4bit", "paged", "apex", "npu", "xla")


@dataclass
class TaskDescConfig(ObjectiveSettings, TrainingArguments):
    """The arguments of `TaskDescTrainer`: `TrainingArguments`, the fields of `ObjectiveSettings`, and `optim="muon"`.

    Attributes:
        task_prediction: Append the task label after the query's answer, and train on it too.
        task_loss_weight: loss = answer loss + this × task-label loss.
        anchor_weight: The weight of a KL to the model as it began, on training inputs under other instructions.
        anchor_prompts: A file of prompts to anchor as they are, in place of those.
        muon_learning_rate: With `optim="muon"`, the rate for the blocks' matrices.
        muon_weight_decay: Their weight decay.
        muon_split_qkv: Update GPT-2's queries, keys and values as three matrices, and not as one.
        model_init_kwargs: For `from_pretrained`, where the trainer is given a model's name. It may be JSON text.
        prompt_format: How episodes are written as text. "auto" is the format that the model was trained with here,
            else "chat" if it has a chat template, else "plain".
        chat_template_path: A Jinja file with a chat template, in place of the tokenizer's. It is saved with the model.
    """

    optim: str = field(  # TrainingArguments' type would have HfArgumentParser refuse "muon"
        default=TrainingArguments.optim, metadata={"help": "One of Trainer's optimisers, or muon."}
    )
    model_init_kwargs: dict[str, Any] | str | None = field(
        default=None, metadata={"help": "Options of from_pretrained."}
    )
    prompt_format: Literal["auto", "plain", "chat", "vicuna"] = field(
        default="auto", metadata={"help": "How episodes are written as text."}
    )
    chat_template_path: str | None = field(default=None, metadata={"help": "A Jinja file with a chat template."})

    def __post_init__(self) -> None:
        one_of("prompt_format", self.prompt_format, ["auto", "plain", "chat", "vicuna"])
        at_least(0, anchor_weight=self.anchor_weight)
        self.remove_unused_columns = False  # the collator reads whole episodes
        self.logging_nan_inf_filter = False  # it would hide the loss that we stop on
        if getattr(self, "trackio_static_space_id", False) is None and not self.trackio_space_id:
            self.trackio_static_space_id = False  # a push would publish every run's settings, local paths included
        muon = getattr(self, "optim", None) == "muon"
        if muon:  # TrainingArguments accepts only the optimisers that it knows
            self.optim = "adamw_torch"
        super().__post_init__()
        if muon:
            self.optim = "muon"
        self._refuse_unfollowed()

    def _refuse_unfollowed(self) -> None:
        """Refuse the arguments that our loss or optimiser would pass over in silence."""
        parallelism = self.parallelism_config
        for is_set, reason in (
            (not self.average_tokens_across_devices, "average_tokens_across_devices: the loss is always that mean"),
            (self.label_names, "label_names: the labels come from each row's replies"),
            (self.optim == "muon" and self.optim_args, "optim_args: Muon takes the muon_… keys"),
            (self.optim == "muon" and self.optim_target_modules, "optim_target_modules: Muon takes every matrix"),
            (
                parallelism and (parallelism.cp_enabled or parallelism.sp_enabled),
                "parallelism_config: the loss needs whole rows, and cp_size and sp_size would divide them",
            ),
        ):
            if is_set:
                raise TaskDescError(f"Leave out {reason}.")

    @property
    def prompt_settings(self) -> PromptSettings:
        """The settings of the encoding that the trainer makes if it is given none."""
        return PromptSettings(prompt_format=self.prompt_format, chat_template_path=self.chat_template_path)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the Hub token, since Trainer pickles these arguments beside the model, which may be published."""
        return vars(self) | {"hub_token": None}


def config_from(recipe: Recipe, began_in: str | None = None) -> TaskDescConfig:
    """Build the recipe's training arguments, as far as this machine can follow them.

    `began_in` is the mixed precision of a run that is to be continued, or of the sweep that it joins.
    """
    arguments = {each.name: recipe.flat[each.name] for each in fields(TaskDescConfig) if each.name in recipe.flat}
    training = recipe.training
    arguments |= {"push_to_hub": training.push_to_hub and training.do_train, **_kept_precision(training, began_in)}
    if training.choosing_keys:
        arguments["metric_for_best_model"] = f"eval_validation_{training.validation_metric}"
        arguments["restore_callback_states_from_checkpoint"] = True  # the patience that is used up
    if is_on_cpu(training):
        # Without `use_cpu`, the ranks of a CPU launch would be unrelated trainers.
        arguments |= {"use_cpu": True, **_cpu_fallbacks(training), **_without_missing_compiler(training)}
    elif _loads_float16(recipe):
        if not training.fp16:
            notice("The weights are float16, so training is in fp16, with loss scaling.")
        arguments |= {"fp16": True, "bf16": False}
    try:
        config = TaskDescConfig(**arguments)
    except TaskDescError:
        raise
    except (ValueError, TypeError, ImportError, AttributeError) as error:
        raise TaskDescError(f"The training settings do not fit together: {error}") from error
    _check_launch(config)
    _check_installed(config)
    if config.n_gpu > 1:
        # Trainer would wrap the model in DataParallel, and so multiply the batch.
        notice(f"Using one of {config.n_gpu} GPUs. To use more, launch with accelerate_configs/ddp.yaml.")
        config._n_gpu = 1
    if config.bf16 and config.device.type == "cuda" and not has_native_bf16(config.device):
        notice("This GPU only emulates bf16, which is slow. Try --bf16 false --fp16 true.")
    return config


def is_on_cpu(training: TrainingSettings) -> bool:
    """Return whether a run with these settings would use no accelerator here."""
    return training.use_cpu or not torch.accelerator.is_available()


def mixed_precision_here(training: TrainingSettings) -> str | None:
    """Return the mixed precision that a new run would train in on this machine, or None if it does not train."""
    if not training.do_train:
        return None
    if is_on_cpu(training):
        return "bf16" if training.bf16 and has_native_bf16(torch.device("cpu")) else "no"
    return "bf16" if training.bf16 else "fp16" if training.fp16 else "no"


def _loads_float16(recipe: Recipe) -> bool:
    if not (recipe.training.do_train and recipe.model.model_name_or_path):
        return False
    return weights_dtype(locate(recipe.model), default_device(), recipe.adapter) == torch.float16


def _kept_precision(training: TrainingSettings, began_in: str | None) -> dict[str, object]:
    """Turn mixed precision off where the run began without it, or where a new run's CPU would only emulate it."""
    on_cpu = is_on_cpu(training)
    is_emulated = on_cpu and not has_native_bf16(torch.device("cpu"))
    if not (training.bf16 or training.fp16):
        return {}
    if began_in == "bf16":
        if is_emulated:
            notice("This run, or its sweep, began in bf16, which this CPU only emulates. Training will be slow.")
        return {}
    if began_in == "no" or (training.bf16 and is_emulated):
        if training.bf16 and is_emulated:
            notice("This CPU has no bfloat16 instructions, so training is in float32.")
        elif training.bf16 or not on_cpu:
            notice("This run, or its sweep, began in float32, and stays in it.")
        return {"bf16": False, **({} if on_cpu else {"fp16": False})}
    return {}


def _cpu_fallbacks(training: TrainingSettings) -> dict[str, object]:
    fallbacks: dict[str, object] = {key: False for key in _GPU_PRECISION if getattr(training, key)}
    if any(word in training.optim for word in _GPU_OPTIMISERS):
        fallbacks["optim"] = "adamw_torch"
    if fallbacks:
        notice("Running on the CPU, so " + ", ".join(f"{key} = {value}" for key, value in fallbacks.items()) + ".")
    return fallbacks


def _without_missing_compiler(training: TrainingSettings) -> dict[str, object]:
    """Turn `torch_compile` off if there is no C++ compiler, which torch's default backend needs for a CPU."""
    off = {"torch_compile": False, "torch_compile_backend": None, "torch_compile_mode": None}
    compiler = os.environ.get("CXX") or {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    needs_it = any(getattr(training, key) for key in off) and training.torch_compile_backend in (None, "inductor")
    if not needs_it or shutil.which(compiler):
        return {}
    notice(f"torch_compile needs a C++ compiler, and {compiler} is not installed. Training without it.")
    return dict(off)


def _check_installed(config: TaskDescConfig) -> None:
    if config.do_train and config.use_liger_kernel and not is_liger_kernel_available():
        raise TaskDescError("use_liger_kernel needs Liger and a GPU. Run `pip install liger-kernel`, or leave it out.")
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
    if config.use_cpu and (is_sharded() or config.fsdp or config.deepspeed):
        raise TaskDescError("FSDP and DeepSpeed need GPUs. On a CPU, use accelerate_configs/two_cpu_ranks.yaml.")
