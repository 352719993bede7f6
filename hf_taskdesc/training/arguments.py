"""Handle what `TaskDescTrainer` accepts beyond `Trainer`: a model's name, and a peft config."""

import inspect
import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from transformers import PreTrainedModel, PreTrainedTokenizerBase, set_seed

from data_builders.errors import TaskDescError
from data_builders.store.secrets import secrets_in
from hf_taskdesc.models.adapters import with_adapter, without_adapter
from hf_taskdesc.models.encodings import encoding_for
from hf_taskdesc.models.pretrained import ModelSource, load_weights, locate
from hf_taskdesc.prompts.encoding import Encoding
from hf_taskdesc.settings.predictor_parts import ModelSettings
from hf_taskdesc.training.config import TaskDescConfig

if TYPE_CHECKING:
    from peft import PeftConfig

ModelInit = Callable[..., PreTrainedModel]
Adapt = Callable[[PreTrainedModel], PreTrainedModel]


def loaded_model(model: str | PreTrainedModel, args: TaskDescConfig, adapt: Adapt | None) -> PreTrainedModel:
    """Return the model to train, with any new adapter.

    A name is loaded with `model_init_kwargs`, in float32 unless they say otherwise.
    """
    if isinstance(model, str):
        if "torch_dtype" in _options(args):
            raise TaskDescError("model_init_kwargs: torch_dtype is now called dtype.")
        model = load_weights(_source(model, args), {"dtype": "float32", **_options(args)}, is_trainable=True)
    elif args.model_init_kwargs:
        raise TaskDescError("model_init_kwargs are for a model that is given by its name, and this one is loaded.")
    if adapt is None:
        return model
    set_seed(args.seed)  # Trainer does so only after the adapter has its random weights
    return adapt(model)


def adapted_init(model_init: ModelInit, adapt: Adapt | None) -> ModelInit:
    """Wrap a `model_init` so that each of its models gets a new adapter, if there is to be one."""
    if adapt is None:
        return model_init
    takes_trial = bool(inspect.signature(model_init).parameters)
    return lambda trial: adapt(model_init(trial) if takes_trial else model_init())


def adapted(
    model: PreTrainedModel,
    config: "PeftConfig",
    args: TaskDescConfig,
    tokenizer: PreTrainedTokenizerBase | None,
    encoding: Encoding | None,
) -> PreTrainedModel:
    """Return the model with a new adapter, and refuse one that has an adapter already."""
    if without_adapter(model) is not model:
        raise TaskDescError("The model has an adapter already. Leave out peft_config to train that one, or merge it.")
    encoding = encoding or encoding_for(tokenizer or tokenizer_of(model, args), model.config, args.prompt_settings)
    return with_adapter(model, config, encoding.turn_end)


def tokenizer_of(model: str | PreTrainedModel, args: TaskDescConfig) -> PreTrainedTokenizerBase:
    """Load a model's tokenizer from where the model came from."""
    name = model if isinstance(model, str) else model.config.name_or_path
    if not name:
        raise TaskDescError("This model was not loaded from anywhere, so pass its tokenizer as processing_class.")
    return _source(name, args).tokenizer()


def _options(args: TaskDescConfig) -> dict[str, Any]:
    given = args.model_init_kwargs or {}
    options = json.loads(given) if isinstance(given, str) else dict(given)
    if secrets_in({key: value for key, value in options.items() if key != "revision"}):
        raise TaskDescError("Trainer stores model_init_kwargs beside the model, so they may hold no key. Set HF_TOKEN.")
    return options


def _source(name: str, args: TaskDescConfig) -> ModelSource:
    options = _options(args)
    return locate(ModelSettings(name, options.get("revision"), options.get("trust_remote_code", False)))
