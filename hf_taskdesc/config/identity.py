"""Which settings make a run the run that it is.

A run's id is a hash of the settings that differ from their defaults, so a new key leaves stored runs as they are.
Nothing below may change once it is released, and neither may a default in `settings.py`.
"""

import re
from collections.abc import Iterator
from typing import Any

from data_builders.plugins import is_plugin_name, short_name
from hf_taskdesc.config.built_ins import PLUGIN_KEYS
from hf_taskdesc.config.settings import Values

# Keys that change neither the weights nor the results.
INCIDENTAL = frozenset(
    {
        *("output_dir", "run_name", "project", "report_to", "disable_tqdm", "resume_from_checkpoint"),
        *("trackio_space_id", "trackio_bucket_id", "trackio_static_space_id"),
        *("log_level", "log_level_replica", "log_on_each_node"),
        *("logging_strategy", "logging_steps", "logging_first_step", "logging_nan_inf_filter"),
        *("save_strategy", "save_steps", "save_total_limit", "save_only_model", "save_on_each_node"),
        *("push_to_hub", "hub_token", "hub_private_repo", "hub_model_id", "hub_strategy"),
        *("hub_always_push", "hub_revision"),
        *("dataloader_num_workers", "dataloader_pin_memory", "dataloader_persistent_workers"),
        *("dataloader_prefetch_factor", "dataloader_multiprocessing_context"),
        *("ddp_find_unused_parameters", "ddp_bucket_cap_mb", "ddp_broadcast_buffers", "ddp_static_graph"),
        *("ddp_backend", "ddp_timeout", "local_rank", "use_cpu", "per_device_eval_batch_size"),
        *("source", "file_encoding", "trust_remote_code"),
        *("api_key_env", "proposer_api_key_env", "concurrency", "max_retries", "request_timeout", "cache_dir"),
    }
)

# Our defaults for TrainingArguments' other keys. They hold whatever the installed transformers prefers.
TRAINING_DEFAULTS: dict[str, Any] = {
    "do_train": True,
    "save_total_limit": 2,
    "seed": 42,
    "per_device_train_batch_size": 8,
    "gradient_accumulation_steps": 1,
    "num_train_epochs": 3.0,
    "max_steps": -1,
    "learning_rate": 5e-05,
    "lr_scheduler_type": "linear",
    "warmup_steps": 0,
    "optim": "adamw_torch_fused",
    "weight_decay": 0.0,
    "adam_beta1": 0.9,
    "adam_beta2": 0.999,
    "adam_epsilon": 1e-08,
    "max_grad_norm": 1.0,
    "label_smoothing_factor": 0.0,
    "include_num_input_tokens_seen": "no",
    "eval_strategy": "no",
    "eval_delay": 0,
    "include_for_metrics": [],
    "train_sampling_strategy": "random",
    "length_column_name": "length",
    "debug": "",
    **dict.fromkeys(("average_tokens_across_devices", "eval_do_concat_batches", "remove_unused_columns"), True),
    **dict.fromkeys(("skip_memory_metrics", "dataloader_in_order"), True),
    **dict.fromkeys(("bf16", "fp16", "bf16_full_eval", "fp16_full_eval", "torch_compile", "use_liger_kernel"), False),
    **dict.fromkeys(("use_cache", "auto_find_batch_size", "prediction_loss_only", "eval_on_start"), False),
    **dict.fromkeys(("eval_use_gather_object", "batch_eval_metrics", "enable_jit_checkpoint"), False),
    **dict.fromkeys(("load_best_model_at_end", "ignore_data_skip", "restore_callback_states_from_checkpoint"), False),
    **dict.fromkeys(("full_determinism", "do_eval", "do_predict", "dataloader_drop_last"), False),
    **dict.fromkeys(("lr_scheduler_kwargs", "optim_args", "optim_target_modules", "tf32", "data_seed"), None),
    **dict.fromkeys(("activation_checkpointing", "activation_checkpointing_kwargs", "gradient_checkpointing"), None),
    **dict.fromkeys(("gradient_checkpointing_kwargs", "torch_compile_backend", "torch_compile_mode"), None),
    **dict.fromkeys(("liger_kernel_config", "neftune_noise_alpha", "torch_empty_cache_steps", "eval_steps"), None),
    **dict.fromkeys(("eval_accumulation_steps", "metric_for_best_model", "greater_is_better", "label_names"), None),
    **dict.fromkeys(("accelerator_config", "parallelism_config", "fsdp", "fsdp_config", "deepspeed"), None),
}

# Keys that only stored runs can have set, with the values at which they did nothing. They still tell those runs apart.
RETIRED: dict[str, Any] = {"look_back_heads": 0, "look_back_at": "previous"}

HIDDEN = "[key]"
MAY_HOLD_SECRETS = ("request_options", "predictor_options", "proposer_request_options")
_SECRET_NAME = re.compile(
    r"secret|passw(or)?d|credential|(key|token|auth|authori[sz]ation|cookie)$(?<!cache_key)(?<!stop_token)(?<!os_token)",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"(sk-|hf_|Bearer )\S{8,}|\w+://[^/\s]*:[^/\s]*@")


def identity_of(values: Values, defaults: Values) -> dict[str, Any]:
    """The settings that decide the outcome and differ from their defaults. A plug-in's file may lie anywhere."""
    return {
        key: short_name(value) if key in PLUGIN_KEYS and is_plugin_name(value) else value
        for key, value in without_secrets(values).items()
        if key in defaults and key not in INCIDENTAL and value != defaults[key]
    }


def without_secrets(values: Values) -> dict[str, Any]:
    """Settings as they may be stored or shown. Some gateways want a key among the `request_options`."""
    return {**values, **{key: _hidden("", values[key]) for key in MAY_HOLD_SECRETS if values.get(key)}}


def secrets_in(value: Any, name: str = "") -> Iterator[str]:
    """The texts among some `request_options` that look like keys or passwords."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from secrets_in(item, _inner_name(name, key))
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, name)
    elif _hidden(name, value) != value:
        yield value


def _inner_name(outer: str, key: str) -> str:
    """Whatever stands under a secret's name is secret too."""
    return outer if _SECRET_NAME.search(outer) else key


def _hidden(name: str, value: object) -> Any:
    if isinstance(value, dict):
        return {key: _hidden(_inner_name(name, key), item) for key, item in value.items()}
    if isinstance(value, list):
        return [_hidden(name, item) for item in value]
    is_secret = isinstance(value, str) and (_SECRET_NAME.search(name) or _SECRET_VALUE.match(value))
    return HIDDEN if is_secret else value
