"""Refuse settings that are too large, or that contradict each other."""

import inspect
import os
from urllib.parse import urlsplit

from data_builders.errors import TaskDescError, check_limit, one_of
from data_builders.families.synthetic.tasks import check_prime
from data_builders.family import TaskFamily
from data_builders.store.secrets import secrets_in
from data_builders.support.plugins import is_plugin_name
from hf_taskdesc.settings.predictor_parts import PredictorSettings
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.settings.run_parts import DataSettings, DecoderSettings

# TrainingArguments keys that our loss or our reporting rule would silently contradict.
_UNSUPPORTED = {
    **dict.fromkeys(("bf16_full_eval", "fp16_full_eval"), "dtype sets the precision of scoring"),
    "enable_jit_checkpoint": "a run always saves a checkpoint at SIGTERM",
    "auto_find_batch_size": "the batch size is part of what a run is; lower it and raise gradient_accumulation_steps",
    "ignore_data_skip": "a resumed run would train on its first batches again",
    "hub_token": "Trainer would store it beside the model; set HF_TOKEN, or run `hf auth login`",
}


def check_sizes(data: DataSettings, decoder: DecoderSettings, episodes_a_step: int) -> None:
    """Refuse a model or a sample that is over a limit."""
    check_limit("shots", data.shots)
    check_limit("n_layer", decoder.n_layer)
    check_limit("n_embd", decoder.n_embd)
    check_limit("n_inner", decoder.n_inner or 0)
    if data.task_family == "synthetic" and not data.dataset_name:
        check_prime(data.p)
        _check_sample_sizes(data, episodes_a_step)


def _check_sample_sizes(data: DataSettings, episodes_a_step: int) -> None:
    """Refuse samples that are too large. For an endless family, nothing else bounds them."""
    length = data.shots + 1
    check_limit("examples to score", data.max_eval_samples * length, "max_eval_samples × (shots + 1)")
    rows, source = data.max_train_samples or episodes_a_step, "max_train_samples" if data.max_train_samples else "batch"
    check_limit("examples to train on at once", rows * length, f"{source} × (shots + 1)")


def check_run(recipe: Recipe) -> None:
    """Refuse a run whose settings contradict each other."""
    for key, reason in _UNSUPPORTED.items():
        if recipe.flat.get(key):
            raise TaskDescError(f"'{key}' is not supported: {reason}.")
    _check_choosing(recipe)
    data, model, prompt, decoder = recipe.data, recipe.model, recipe.prompt, recipe.decoder
    training, pretrained, stored = recipe.training.do_train, model.model_name_or_path, data.dataset_name
    synthetic, adapter = data.task_family == "synthetic", recipe.adapter.use_peft
    is_own_predictor, endpoint = recipe.predictor.is_plugin, recipe.predictor.server.endpoint
    _refuse(
        (not (training or pretrained or is_own_predictor), "There is no model to evaluate. Set model_name_or_path."),
        (training and endpoint, "An endpoint cannot be trained. Use `taskdesc eval`, or do_train: false."),
        (training and is_own_predictor, "A predictor cannot be trained. Use `taskdesc eval`, or do_train: false."),
        (endpoint and recipe.training.task_prediction, "Ask an endpoint for the task with reply: task_and_answer."),
        (training and prompt.reply != "answer", f"reply: {prompt.reply} is for evaluation, not training."),
        (
            training and not pretrained and (adapter or prompt.encoding == "text"),
            "LoRA and text need model_name_or_path.",
        ),
        (
            training and not adapter and (model.load_in_4bit or model.load_in_8bit),
            "Quantised weights cannot be trained. Set use_peft, to train an adapter on them.",
        ),
        (
            not pretrained and decoder.n_embd % decoder.n_head,
            f"n_embd = {decoder.n_embd} must be a multiple of n_head = {decoder.n_head}.",
        ),
        (
            not stored and (data.dataset_config or data.dataset_revision),
            "dataset_config and dataset_revision need a dataset_name.",
        ),
        (
            not stored and synthetic and (data.condition or data.tasks),
            "condition and tasks are for text tasks. Set task_family or dataset_name, or use info_nats.",
        ),
        (
            training and not stored and synthetic and data.input_skew and data.max_train_samples,
            "input_skew changes with the step, and max_train_samples fixes the episodes. Set input_skew: 0.",
        ),
        (
            not stored and not synthetic and data.widths,
            f"widths are for the synthetic task. For {data.task_family}, use condition.",
        ),
        (
            data.arbitrary_labels and (stored or not synthetic),
            "arbitrary_labels needs task_family: synthetic. The urns have task_options.arbitrary_labels.",
        ),
    )
    if not 0 <= recipe.eval_shots[0] <= recipe.eval_shots[-1] <= data.shots:
        raise TaskDescError(
            f"eval_shots {recipe.eval_shots} must lie between 0 and shots = {data.shots}. "
            f"Set it too, as in --eval_shots 0 {data.shots}."
        )


def _check_choosing(recipe: Recipe) -> None:
    training = recipe.training
    if not (keys := training.choosing_keys):
        for key in ("metric_for_best_model", "greater_is_better"):
            if training.do_train and recipe.flat[key] is not None:
                raise TaskDescError(f"{key} chooses nothing by itself. Set load_best_model_at_end too.")
        return
    saving = [key for key in ("save_strategy", "save_steps") if key in recipe.implied and not recipe.has_default(key)]
    _refuse(
        (
            not recipe.has_own_data,
            f"{keys[0]}: {recipe.flat[keys[0]]} would choose by the test data. Only your own data has validation rows.",
        ),
        (training.eval_strategy == "no", f"{keys[0]} needs validation scores. Set eval_strategy to epoch or steps."),
        (
            training.load_best_model_at_end and training.save_strategy != "best" and saving,
            f"Any validation may be the best, so each needs a checkpoint. Leave out {' and '.join(saving)}.",
        ),
        (
            training.early_stopping_patience and not training.load_best_model_at_end,
            "early_stopping_patience keeps the best model, so leave out load_best_model_at_end: false.",
        ),
    )
    one_of("metric_for_best_model", training.validation_metric, ["loss", "accuracy", "token_accuracy"])


def check_family_run(recipe: Recipe, family: TaskFamily) -> None:
    """Refuse what the family that builds a run's data cannot do."""
    data = recipe.data
    name, training = data.task_family, recipe.training.do_train
    has_nats = family.information(family.levels[0]) is not None
    _refuse(
        (training and "train" not in family.splits, f"{name} has no 'train' split. Use `taskdesc eval`."),
        (
            training and family.endless and not data.max_train_samples and recipe.training.max_steps < 1,
            f"The training data of {name} is endless, so set max_steps, or max_train_samples and num_train_epochs.",
        ),
        (
            "source" in recipe.given
            and data.source
            and is_plugin_name(name)
            and "source" not in inspect.signature(type(family)).parameters,
            f"The constructor of {name} has no parameter `source`. Add one, or set source to null.",
        ),
        (family.endless and data.tasks, f"{name} is endless, so its tasks cannot be chosen with `tasks`."),
        (
            family.endless and data.skip_queries,
            f"{name} is endless, so it has no use for skip_queries. Another seed gives it fresh queries.",
        ),
        (
            data.info_nats and not has_nats,
            f"info_nats is for a family whose levels have a known information. For {name}, use condition.",
        ),
    )
    if family.endless:
        _check_sample_sizes(data, recipe.training.episodes_a_step)


def check_predictor(settings: PredictorSettings) -> None:
    """Refuse model, prompt and endpoint settings that contradict each other."""
    model, prompt, server, plugin = settings.model, settings.prompt, settings.server, settings.plugin
    _refuse(
        (model.load_in_4bit and model.load_in_8bit, "Choose one of load_in_4bit and load_in_8bit."),
        (prompt.eval_method == "rank" and prompt.reply != "answer", "Only a plain answer can be ranked."),
        (plugin.predictor == "endpoint" and not server.endpoint, "predictor: endpoint needs an endpoint's URL."),
        (plugin.predictor not in (None, "endpoint") and server.endpoint, "Choose one of predictor and endpoint."),
        (
            plugin.predictor_options and not settings.is_plugin,
            "predictor_options are for your own predictor.",
        ),
    )
    check_key_variable("api_key_env", server.api_key_env)
    check_limit("concurrency", server.concurrency)
    if not server.endpoint:
        return
    try:
        url = urlsplit(server.endpoint)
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
        (prompt.eval_method == "rank", "An endpoint can only generate. Ranking needs a local model."),
        (prompt.drop_examples or prompt.max_length, "drop_examples and max_length need a local model."),
        (prompt.chat_template_path, "An endpoint applies its own chat template, so leave out chat_template_path."),
        (prompt.encoding not in ("auto", "text"), "An endpoint reads text, and not token ids."),
    )


def check_key_variable(key: str, name: str | None) -> None:
    """Refuse a secret that was given where the name of its variable belongs."""
    if name and name not in os.environ and (secrets_in(name) or not name.isidentifier()):
        raise TaskDescError(f"{key} is the name of a variable, and not the key itself.")


def _refuse(*rules: tuple[object, str]) -> None:
    for broken, message in rules:
        if broken:
            raise TaskDescError(message)
