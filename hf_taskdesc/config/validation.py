"""Whether a value suits its key, and whether a run's values suit each other."""

import math
import os
from collections.abc import Iterable
from dataclasses import Field, fields
from enum import Enum
from functools import cache
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

import pydantic

from data_builders.episodes import SPELLINGS
from data_builders.errors import TaskDescError, suggestion
from data_builders.family import TaskFamily
from data_builders.limits import check_limit
from data_builders.plugins import is_plugin_name, name_of, resolve
from data_builders.store.secrets import secrets_in
from data_builders.synthetic.tasks import check_prime
from hf_taskdesc.config.built_ins import PLUGIN_KEYS
from hf_taskdesc.config.identity import without_removed
from hf_taskdesc.config.settings import LIMITS_OF, Values

Group = TypeVar("Group")

_TRAINING_LIMITS: dict[str, dict[str, Any]] = {
    **{key: {"ge": 0, "lt": 2**32} for key in ("seed", "data_seed")},
    **{key: {"ge": 0} for key in ("learning_rate", "weight_decay", "adam_epsilon", "max_grad_norm")},
    **{key: {"ge": 0, "lt": 1} for key in ("adam_beta1", "adam_beta2")},
    **{f"per_device_{stage}_batch_size": {"ge": 1} for stage in ("train", "eval")},
    "gradient_accumulation_steps": {"ge": 1},
    "num_train_epochs": {"gt": 0},
}
# TrainingArguments keys that our loss or our reporting rule would silently contradict.
_UNSUPPORTED = {
    "load_best_model_at_end": "the validation curves are drawn on test data, so nothing may be selected on them",
    "label_smoothing_factor": "the loss is plain cross-entropy",
    "auto_find_batch_size": "the batch size is part of what a run is; lower it and raise gradient_accumulation_steps",
    "ignore_data_skip": "a resumed run would train on its first batches again",
    "hub_token": "Trainer would store it beside the model; set HF_TOKEN, or run `hf auth login`",
}


def takes_lists(field: Field[Any]) -> bool:
    """Whether a list is one value of this key, and so no axis of a grid."""
    return "list[" in str(field.type)


def coerce(field: Field[Any], value: object) -> Any:
    """The value as the field's type, in a form that JSON holds. Text from the command line is converted too."""
    adapter = _adapter(field)
    if isinstance(value, os.PathLike) or (field.name == "resume_from_checkpoint" and isinstance(value, bool)):
        value = str(value)
    elif value in ("true", "false") and "bool" in str(field.type):
        value = value == "true"
    elif field.name in PLUGIN_KEYS and value is not None:
        value = _plugin_name(field.name, value)
    problem = ""
    for form in [value, [value]] if takes_lists(field) else [value]:
        try:
            return _checked_choice(field, adapter.dump_python(adapter.validate_python(form), mode="json"))
        except pydantic.ValidationError as error:
            problem = problem or " or ".join(item["msg"].removeprefix("Input should be ") for item in error.errors())
    if field.name.endswith("_options"):  # it may hold a key, so the value is not quoted
        raise TaskDescError(f"'{field.name}' maps fields to values, as in '{{temperature: null}}'.")
    raise TaskDescError(f"'{field.name}' cannot be {value!r}: it should be {problem}.")


def values_for(groups: Iterable[Any], given: Values, earlier_defaults: Values | None = None) -> dict[str, Any]:
    """Every key of these settings classes, defaults included."""
    earlier = dict(earlier_defaults or {})
    given = without_removed(given, earlier)
    known = {field.name: field for group in groups for field in fields(group)}
    if unknown := [key for key in given if key not in known]:
        raise TaskDescError(f"Unknown option '{unknown[0]}'.{suggestion(unknown[0], known)}")
    chosen = earlier | given
    return earlier | {key: coerce(field, chosen.get(key, field.default)) for key, field in known.items()}


def group_of(group: type[Group], values: Values) -> Group:
    """One class of settings, filled from these values."""
    return group(**{field.name: values[field.name] for field in fields(group)})  # type: ignore[arg-type]


def check_sizes(values: Values) -> None:
    """Needs no import of transformers, so TrainingArguments' values may be missing, or text still."""
    for key in ("shots", "n_layer", "n_embd", "n_inner"):
        check_limit(key, values[key] or 0)
    if values["task_family"] != "synthetic" or values["dataset_name"]:
        return
    check_prime(values["p"])
    _check_sample_sizes(values)


def _check_sample_sizes(values: Values) -> None:
    """For an endless family, nothing else bounds these."""
    length = values["shots"] + 1
    check_limit("examples to score", values["max_eval_samples"] * length, "max_eval_samples × (shots + 1)")
    batch = ("per_device_train_batch_size", "gradient_accumulation_steps")
    per_step = math.prod(int(values[key]) for key in batch if str(values.get(key)).isdecimal())
    rows = values["max_train_samples"] or per_step
    source = "max_train_samples" if values["max_train_samples"] else "batch"
    check_limit("examples to train on at once", rows * length, f"{source} × (shots + 1)")


def check_run(values: Values) -> None:
    """Refuse a run whose settings contradict each other."""
    for key, reason in _UNSUPPORTED.items():
        if values.get(key):
            raise TaskDescError(f"'{key}' is not supported: {reason}.")
    training, pretrained, stored = values["do_train"], values["model_name_or_path"], values["dataset_name"]
    synthetic, adapter = values["task_family"] == "synthetic", values["use_peft"]
    is_own_predictor = is_plugin_name(values["predictor"])
    _refuse(
        (not (training or pretrained or is_own_predictor), "There is no model to evaluate. Set model_name_or_path."),
        (training and values["endpoint"], "An endpoint cannot be trained. Use `taskdesc eval`, or do_train: false."),
        (training and is_own_predictor, "A predictor cannot be trained. Use `taskdesc eval`, or do_train: false."),
        (values["endpoint"] and values["task_prediction"], "Ask an endpoint for the task with reply: task_and_answer."),
        (training and values["reply"] != "answer", f"reply: {values['reply']} is for evaluation, not training."),
        (
            training and not pretrained and (adapter or values["encoding"] == "text"),
            "LoRA and text need model_name_or_path.",
        ),
        (
            training and not adapter and (values["load_in_4bit"] or values["load_in_8bit"]),
            "Quantised weights cannot be trained. Set use_peft, to train an adapter on them.",
        ),
        (
            not pretrained and values["n_embd"] % values["n_head"],
            f"n_embd = {values['n_embd']} must be a multiple of n_head = {values['n_head']}.",
        ),
        (
            not stored and (values["dataset_config"] or values["dataset_revision"]),
            "dataset_config and dataset_revision need a dataset_name.",
        ),
        (
            not stored and synthetic and (values["condition"] or values["tasks"]),
            "condition and tasks are for text tasks. Set task_family or dataset_name, or use info_nats.",
        ),
        (
            training and not stored and synthetic and values["input_skew"] and values["max_train_samples"],
            "input_skew changes with the step, and max_train_samples fixes the episodes. Set input_skew: 0.",
        ),
        (
            not stored and not synthetic and values["widths"],
            f"widths are for the synthetic task. For {values['task_family']}, use condition.",
        ),
        (
            values["task_options"] and not is_plugin_name(values["task_family"]),
            f"task_options are for your own task_family. Those of {values['task_family']} are recipe keys.",
        ),
    )


def check_family_run(values: Values, family: TaskFamily) -> None:
    """Refuse what the family that builds a run's data cannot do."""
    name, training = values["task_family"], values["do_train"]
    has_nats = family.information(family.levels[0]) is not None
    _refuse(
        (training and "train" not in family.splits, f"{name} has no 'train' split. Use `taskdesc eval`."),
        (
            training and family.endless and not values["max_train_samples"] and values["max_steps"] < 1,
            f"The training data of {name} is endless, so set max_steps, or max_train_samples and num_train_epochs.",
        ),
        (family.endless and values["tasks"], f"{name} is endless, so its tasks cannot be chosen with `tasks`."),
        (
            family.endless and values["skip_queries"],
            f"{name} is endless, so it has no use for skip_queries. Another seed gives it fresh queries.",
        ),
        (
            values["info_nats"] and not has_nats,
            f"info_nats is for a family whose levels have a known information. For {name}, use condition.",
        ),
    )
    if family.endless:
        _check_sample_sizes(values)


def check_predictor(values: Values) -> None:
    """The checks on model, prompt and endpoint keys alone."""
    _refuse(
        (values["load_in_4bit"] and values["load_in_8bit"], "Choose one of load_in_4bit and load_in_8bit."),
        (values["eval_method"] == "rank" and values["reply"] != "answer", "Only a plain answer can be ranked."),
        (values["predictor"] == "endpoint" and not values["endpoint"], "predictor: endpoint needs an endpoint's URL."),
        (values["predictor"] not in (None, "endpoint") and values["endpoint"], "Choose one of predictor and endpoint."),
        (
            values["predictor_options"] and not is_plugin_name(values["predictor"]),
            "predictor_options are for your own predictor.",
        ),
    )
    for key in ("api_key_env", "proposer_api_key_env"):
        if (name := values.get(key)) and name not in os.environ and (secrets_in(name) or not name.isidentifier()):
            raise TaskDescError(f"{key} is the name of a variable, and not the key itself.")
    check_limit("concurrency", values["concurrency"])
    if not values["endpoint"]:
        return
    try:
        url = urlsplit(values["endpoint"])
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        url, valid = urlsplit(""), False
    _refuse(
        (not valid, "endpoint must be a URL, such as http://127.0.0.1:8000/v1."),
        (
            "@" in url.netloc or url.query or url.fragment,
            "endpoint is stored with the results, so it may hold no key and no query string. For Azure, give the URL "
            "that ends in /openai/v1, which needs none.",
        ),
        (values["eval_method"] == "rank", "An endpoint can only generate. Ranking needs a local model."),
        (values["drop_examples"] or values["max_length"], "drop_examples and max_length need a local model."),
        (values["encoding"] not in ("auto", "text"), "An endpoint reads text, and not token ids."),
    )


def plugin_names(**plugins: object) -> list[str]:
    """The names of those that are given, by their recipe keys."""
    return [_plugin_name(key, value) for key, value in plugins.items() if value is not None]


def _plugin_name(key: str, value: object) -> str:
    """A built-in's name, or that of something to import. In Python, the value may be the thing itself."""
    name = name_of(value, key) if callable(value) or hasattr(value, "predict") else str(value)
    if not isinstance(value, str) and not is_plugin_name(name):
        hint = " Pass the family's class, and its options as task_options." if key == "task_family" else ""
        raise TaskDescError(f"'{key}' takes a name, a class or a function, not this {type(value).__name__}.{hint}")
    name = SPELLINGS.get(name, name) if key == "scoring" else name
    if name not in PLUGIN_KEYS[key]:
        resolve(name, key, PLUGIN_KEYS[key])  # a mistake in it shows now, before any work
    return name


def _refuse(*rules: tuple[object, str]) -> None:
    for broken, message in rules:
        if broken:
            raise TaskDescError(message)


@cache
def _adapter(field: Field[Any]) -> pydantic.TypeAdapter[Any]:
    limits = LIMITS_OF.get(field) or _TRAINING_LIMITS.get(field.name, {})
    config = pydantic.ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False)
    kind = str | None if field.name == "parallelism_config" else field.type  # a Python object, which YAML cannot hold
    limited: Any = Annotated[kind, pydantic.Field(**limits)]
    return pydantic.TypeAdapter(limited, config=config)


def _checked_choice(field: Field[Any], value: object) -> Any:
    """TrainingArguments' choices accept any string as far as their types go."""
    for kind in getattr(field.type, "__args__", ()):
        if isinstance(kind, type) and issubclass(kind, Enum):
            choices = [member.value for member in kind]
            if field.name == "optim":
                choices.append("muon")
            if value not in choices:
                hint = suggestion(str(value), choices) or f" Choose from {', '.join(choices)}."
                raise TaskDescError(f"'{field.name}' cannot be {value!r}.{hint}")
    return value
