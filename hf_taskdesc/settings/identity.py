"""Decide which settings identify a run, an audit or a search, and under which defaults a stored one goes on."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from data_builders.store.folder import Kind, OutputFolder
from data_builders.store.secrets import are_same, without_secrets
from data_builders.support.plugins import is_plugin_name, short_name
from hf_taskdesc.settings.built_ins import PLUGIN_KEYS
from hf_taskdesc.settings.declaring import Values
from hf_taskdesc.settings.dotted import unfolded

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
        # A recipe may not set these. A stored run that did goes on without them.
        *("bf16_full_eval", "fp16_full_eval"),
        *("enable_jit_checkpoint", "auto_find_batch_size", "ignore_data_skip"),
        *("source", "file_encoding", "trust_remote_code", "metric", "compare_with_base"),
        *("api_key_env", "proposer_api_key_env", "concurrency", "max_retries", "request_timeout", "cache_dir"),
    }
)
# Keys whose values are our words or a library's, and so may be published.
TECHNICAL = (
    *("optim", "optim_args", "lr_scheduler_type", "lr_scheduler_kwargs", "eval_strategy", "train_sampling_strategy"),
    "metric_for_best_model",
    *("torch_compile_backend", "torch_compile_mode", "dtype", "attn_implementation", "lora_target_modules"),
    *("model_type", "config_overrides", "activation_function", "init", "position_init", "split_by", "cofe_variant"),
    *("control", "eval_controls", "eval_splits", "eval_shots", "description_role", "prompt_format", "eval_method"),
)
_LOCATIONS = (
    "endpoint",
    "proposer_endpoint",
    "model_name_or_path",
    "proposer_model",
    "dataset_name",
    "descriptions",
    "chat_template_path",
    "anchor_prompts",
    "deepspeed",
)


def identity_of(values: Values) -> dict[str, Any]:
    """Return the settings that decide the outcome. A plug-in's file may lie anywhere."""
    return {
        key: short_name(value) if key in PLUGIN_KEYS and is_plugin_name(value) else value
        for key, value in without_secrets(values).items()
        if key not in INCIDENTAL
    }


@dataclass(frozen=True)
class Parsed:
    """The base class of the settings of runs, audits and searches. Each subclass adds its typed parts.

    The flat values are for storing, comparing and showing settings. Code that acts on one reads it from a part.
    """

    flat: Values
    defaults: Values  # those that the work goes on under

    @property
    def changed(self) -> dict[str, Any]:
        """The settings that decide the outcome and differ from their defaults."""
        return {key: value for key, value in identity_of(self.flat).items() if value != self.defaults.get(key, value)}

    @property
    def plugins(self) -> list[str]:
        """The names of the users' own code among the settings."""
        return [self.flat[key] for key in PLUGIN_KEYS if is_plugin_name(self.flat.get(key))]

    @property
    def for_record(self) -> dict[str, Any]:
        """The settings' part of a folder's record."""
        return {"settings": dict(self.flat), "defaults": identity_of(self.defaults)}


def differences(stored: Values, wanted: Values, free: Collection[str] = ()) -> list[str]:
    """Say how two pieces of work differ, as in "key is 1 there and 2 here". The `free` keys may differ."""
    old, new = (unfolded(identity_of(values), free) for values in (stored, wanted))
    changed = [key for key in old if key not in free and not are_same(old[key], new.get(key))]
    return [f"{key} is {old[key]!r} there and {new.get(key)!r} here" for key in changed]


def stored_defaults(output_dir: object, kind: Kind) -> dict[str, Any]:
    """Return the defaults that the work in this folder began with. It goes on under them, whatever today's are."""
    if not output_dir:
        return {}
    record = OutputFolder(Path(str(output_dir)).expanduser(), kind).read()
    return {key: value for key, value in record["defaults"].items() if record["kind"] == kind and _is_safe(key, value)}


def _is_safe(key: str, value: object) -> bool:
    """A folder's word alone never names code to run, a server to ask or files to load."""
    if key in PLUGIN_KEYS:
        return value in (None, *PLUGIN_KEYS[key])
    return key not in INCIDENTAL and not (value and key in _LOCATIONS)
