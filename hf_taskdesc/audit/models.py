"""Give each of an audit's models its own settings, from the options that list a value for each."""

from collections import Counter
from collections.abc import Sequence
from urllib.parse import urlsplit

from data_builders.errors import TaskDescError, check_limit
from data_builders.store.secrets import secrets_in
from hf_taskdesc.settings.declaring import Values
from hf_taskdesc.settings.predictor_parts import LOCAL, PredictorSettings
from hf_taskdesc.user_data import required_name

# The options that take a value for each model, and the word that stands for no value.
FOR_EACH_MODEL = {"model_name_or_path": None, "endpoint": LOCAL, "api_key_env": "none"}


def for_each_model(given: Values) -> list[Values]:
    """Return the options of each model. A single endpoint or key serves them all."""
    listed = {key: _as_list(given.get(key)) for key in FOR_EACH_MODEL}
    size = len(listed["model_name_or_path"])
    check_limit("models in an audit", size)
    for key, values in listed.items():
        if len(values) not in (1, size):
            raise TaskDescError(
                f"{key} has {len(values)} values, and model_name_or_path has {size}. Give one for all models, or one "
                f"for each, with '{FOR_EACH_MODEL[key]}' for a model that has none."
            )
    own = {key: [None if each == FOR_EACH_MODEL[key] else each for each in values] for key, values in listed.items()}
    return [{**given, **{key: values[place % len(values)] for key, values in own.items()}} for place in range(size)]


def check_hosts(models: Sequence[PredictorSettings], given: Values) -> None:
    """Refuse to send one secret to several hosts, unless it is named for each."""
    if len({urlsplit(each.server.endpoint)[:2] for each in models if each.server.endpoint}) < 2:
        return
    if models[0].server.api_key_env and len(_as_list(given.get("api_key_env"))) == 1:
        raise TaskDescError(
            "The models are at several hosts, so api_key_env needs a variable for each model, or else 'none'."
        )
    if secrets_in(models[0].server.request_options):
        raise TaskDescError("request_options seem to hold a key, and would go to several hosts. Use api_key_env.")


def by_name(models: Sequence[PredictorSettings]) -> dict[str, PredictorSettings]:
    """Name the models for the results. Those that share a name are told apart by their endpoints."""
    times, named = Counter(map(required_name, models)), {}
    for model in models:
        name = required_name(model)
        if times[name] > 1 and (url := model.server.endpoint):
            name += f" at {url.partition('://')[2].rstrip('/').removesuffix('/v1')}"
        if name in named:
            raise TaskDescError(f"model_name_or_path names {model.name} twice.")
        named[name] = model
    return named


def _as_list(value: object) -> Sequence[object]:
    if isinstance(value, list | tuple):
        return value or [None]
    return [value]
