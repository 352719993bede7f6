"""Find settings that a command has no use for. One recipe may serve several models, so they are no error."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from hf_taskdesc.settings.built_ins import SYNTHETIC_KEYS
from hf_taskdesc.settings.declaring import keys_of
from hf_taskdesc.settings.predictor_parts import EndpointSettings, ModelSettings, PredictorSettings
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.settings.run_parts import GROUPS, AdapterSettings, DecoderSettings, ObjectiveSettings

_FORMAT = ("prompt_format", "chat_template_path")
_OUR_KEYS = {key for group in GROUPS for key in keys_of(group)}


class Rule(NamedTuple):
    """If `applies` is true, then the `keys` do nothing, for this `reason`."""

    applies: object
    keys: Collection[str]
    reason: str


def unused_settings(changed: Collection[str], rules: Iterable[Rule]) -> list[str]:
    """Write a sentence for each reason why some of the `changed` keys do nothing."""
    by_reason = defaultdict(list)
    for key, reason in unused_keys(changed, rules).items():
        by_reason[reason].append(key)
    return [f"Ignoring {', '.join(keys)}: {reason}." for reason, keys in by_reason.items()]


def unused_keys(changed: Collection[str], rules: Iterable[Rule]) -> dict[str, str]:
    """Find those of the `changed` keys that do nothing, each with the first reason why."""
    unused: dict[str, str] = {}
    for applies, keys, reason in rules:
        if applies:
            unused |= {key: reason for key in changed if key in keys and key not in unused}
    return unused


def predictor_rules(settings: PredictorSettings, is_synthetic: bool = False, has_endpoint: bool = False) -> list[Rule]:
    """List the rules that all commands share. `has_endpoint` says that some other model needs the endpoint's keys."""
    pretrained, remote, prompt = settings.model.model_name_or_path, settings.server.endpoint, settings.prompt
    loading = set(keys_of(ModelSettings)) - {"model_name_or_path"}
    ranks_unasked = is_synthetic and not remote and prompt.eval_method == "auto" and prompt.reply == "answer"
    return [
        Rule(
            settings.is_plugin,
            (*loading, *keys_of(DecoderSettings), "encoding", *_FORMAT, "max_length", "max_new_tokens"),
            "the predictor has options of its own",
        ),
        Rule(not pretrained, ("model_revision", "load_in_4bit", "load_in_8bit"), "no pretrained model is loaded"),
        Rule(remote, loading, "the endpoint loads its own model"),
        Rule(not (remote or has_endpoint), keys_of(EndpointSettings), "there is no endpoint"),
        Rule(
            not pretrained or prompt.encoding not in ("auto", "text"),
            (*_FORMAT, "max_new_tokens") if is_synthetic or prompt.encoding == "paper" else _FORMAT,
            "the model reads token ids of its own",
        ),
        Rule(
            prompt.eval_method == "rank" or ranks_unasked,
            ("max_new_tokens",),
            "the answers are ranked. Set eval_method: generate to have them written",
        ),
    ]


def run_rules(recipe: Recipe) -> list[Rule]:
    """List the rules for a run."""
    data, training, pretrained = recipe.data, recipe.training, recipe.model.model_name_or_path
    is_synthetic = data.task_family == "synthetic" and not data.dataset_name
    lora = set(keys_of(AdapterSettings)) - {"use_peft"}
    for_training = {
        *(recipe.changed.keys() - _OUR_KEYS),  # those of TrainingArguments
        *keys_of(AdapterSettings),
        *keys_of(ObjectiveSettings),
        *("description_dropout", "mix_conditions", "mix_info_nats", "early_stopping_patience"),
    } - {"do_train", "seed", "data_seed", "task_prediction"}
    return [
        *predictor_rules(recipe.predictor, is_synthetic),
        Rule(pretrained, keys_of(DecoderSettings), "only a new decoder is built from them"),
        Rule(
            recipe.decoder.model_type != "gpt2",
            ("activation_function", "position_init"),
            "they are for model_type: gpt2. Other architectures take config_overrides",
        ),
        Rule(
            training.do_train and not (recipe.adapter.use_peft or _may_be_adapter(pretrained)), lora, "use_peft is off"
        ),
        Rule(not training.do_train, for_training, "nothing is trained"),
        Rule(training.eval_strategy != "steps", ("eval_steps",), "eval_strategy is not steps"),
        Rule(training.max_steps > 0, ("num_train_epochs",), "max_steps is set"),
        Rule(
            training.optim != "muon", ("muon_learning_rate", "muon_weight_decay", "muon_split_qkv"), "optim is not muon"
        ),
        Rule(not training.task_prediction, ("task_loss_weight",), "task_prediction is off"),
        Rule(not training.anchor_weight, ("anchor_prompts",), "anchor_weight is 0"),
        Rule(not is_synthetic, SYNTHETIC_KEYS, "the recipe does not sample the synthetic task"),
        Rule(not data.input_skew, ("input_skew_until",), "input_skew is 0"),
        Rule(not data.distinct_inputs, ("repeats_in_training",), "distinct_inputs is off"),
        Rule(
            data.dataset_name and not recipe.takes_task_options,
            ("task_family", "cofe_variant", "test_tasks", *(() if recipe.has_own_data else ("test_share",))),
            "dataset_name decides the data",
        ),
        Rule(data.task_family != "cofe", ("cofe_variant",), "task_family is not cofe"),
        Rule(
            data.task_family != "instructions" and not recipe.has_own_data,
            ("test_share", "test_tasks"),
            "task_family is not instructions",
        ),
        Rule(
            not recipe.has_own_data,
            ("input_column", "output_column", "sheet", "descriptions", "description_role", "input_prefix"),
            "dataset_name is not your own data",
        ),
        Rule(data.test_tasks, ("test_share",), "test_tasks is set"),
    ]


def _may_be_adapter(name: str | None) -> bool:
    """A Hub id may name an adapter. Only loading it will tell."""
    folder = Path(str(name)).expanduser()
    return bool(name) and (not folder.is_dir() or (folder / "adapter_config.json").exists())
