"""Settings that a run has no use for. One recipe may serve several models, so they get a notice and no error."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path

from data_builders.plugins import is_plugin_name
from hf_taskdesc.config.built_ins import SYNTHETIC_KEYS
from hf_taskdesc.config.settings import (
    AUDIT_GROUPS,
    GROUPS,
    SEARCH_GROUPS,
    AdapterSettings,
    DecoderSettings,
    EndpointSettings,
    ModelSettings,
    ObjectiveSettings,
    Values,
)

_OUR_KEYS = {field.name for group in (*GROUPS, *AUDIT_GROUPS, *SEARCH_GROUPS) for field in fields(group)}


def unused_settings(changed: Collection[str], values: Values) -> list[str]:
    """A sentence for each reason why some of the `changed` keys do nothing. `values` are a run's or an audit's."""
    by_reason = defaultdict(list)
    for key, reason in unused_keys(changed, values).items():
        by_reason[reason].append(key)
    return [f"Ignoring {', '.join(keys)}: {reason}." for reason, keys in by_reason.items()]


def unused_keys(changed: Collection[str], values: Values) -> dict[str, str]:
    """Those of the `changed` keys that do nothing, each with the first reason why."""
    pretrained, remote, training = values["model_name_or_path"], values["endpoint"], values.get("do_train")
    is_sampled = values.get("task_family") == "synthetic" and not values.get("dataset_name")
    loading = set(_keys(ModelSettings)) - {"model_name_or_path"}
    lora = set(_keys(AdapterSettings)) - {"use_peft"}
    for_training = {
        *(set(changed) - _OUR_KEYS),  # those of TrainingArguments
        *_keys(AdapterSettings),
        *_keys(ObjectiveSettings),
        "description_dropout",
        "mix_conditions",
        "mix_info_nats",
    }
    for_training -= {"do_train", "seed", "data_seed", "task_prediction"}
    rules: list[tuple[object, Collection[str], str]] = [
        (
            is_plugin_name(values["predictor"]),
            (*loading, *_keys(DecoderSettings), "encoding", "prompt_format", "max_length", "max_new_tokens"),
            "the predictor has options of its own",
        ),
        (pretrained, _keys(DecoderSettings), "only a new decoder is built from them"),
        (
            values.get("model_type") != "gpt2",
            ("activation_function", "position_init"),
            "they are for model_type: gpt2. Other architectures take config_overrides",
        ),
        (not pretrained, ("model_revision", "load_in_4bit", "load_in_8bit"), "no pretrained model is loaded"),
        (remote, loading, "the endpoint loads its own model"),
        (not (remote or values.get("proposer_endpoint")), _keys(EndpointSettings), "there is no endpoint"),
        (training and not values.get("use_peft") and not _may_be_adapter(pretrained), lora, "use_peft is off"),
        (not training, for_training, "nothing is trained"),
        (values.get("eval_strategy") != "steps", ("eval_steps",), "eval_strategy is not steps"),
        (values.get("max_steps", 0) > 0, ("num_train_epochs",), "max_steps is set"),
        (
            values.get("optim") != "muon",
            ("muon_learning_rate", "muon_weight_decay", "muon_split_qkv"),
            "optim is not muon",
        ),
        (not values.get("sequential"), ("min_effect",), "sequential is off"),
        (not values.get("task_prediction"), ("task_loss_weight",), "task_prediction is off"),
        (not is_sampled, SYNTHETIC_KEYS, "the recipe does not sample the synthetic task"),
        (not values.get("input_skew"), ("input_skew_until",), "input_skew is 0"),
        (not values.get("distinct_inputs"), ("repeats_in_training",), "distinct_inputs is off"),
        (
            values.get("dataset_name") and not is_plugin_name(values["task_family"]),
            ("task_family", "cofe_variant", "test_share", "test_tasks"),
            "dataset_name decides the data",
        ),
        (values.get("task_family") != "cofe", ("cofe_variant",), "task_family is not cofe"),
        (values.get("task_family") != "instructions", ("test_share", "test_tasks"), "task_family is not instructions"),
        (values.get("test_tasks"), ("test_share",), "test_tasks is set"),
        (
            not pretrained or values["encoding"] not in ("auto", "text"),
            ("prompt_format", "max_new_tokens") if is_sampled or values["encoding"] == "paper" else ("prompt_format",),
            "the model reads token ids of its own",
        ),
        (
            values["eval_method"] == "rank"
            or (is_sampled and not remote and values["eval_method"] == "auto" and values["reply"] == "answer"),
            ("max_new_tokens",),
            "the answers are ranked. Set eval_method: generate to have them written",
        ),
    ]
    unused: dict[str, str] = {}
    for applies, keys, reason in rules:
        if applies:
            unused |= {key: reason for key in changed if key in keys and key not in unused}
    return unused


def _may_be_adapter(name: str | None) -> bool:
    """A Hub id may name one. Only loading it will tell."""
    folder = Path(str(name)).expanduser()
    return bool(name) and (not folder.is_dir() or (folder / "adapter_config.json").exists())


def _keys(group: type) -> list[str]:
    return [field.name for field in fields(group)]
