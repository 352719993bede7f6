"""Build a decoder to train from scratch: a stock architecture with a tiny vocabulary."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase
from transformers.activations import ACT2CLS
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.pytorch_utils import Conv1D

from data_builders.errors import TaskDescError, first_line, suggestion
from data_builders.wording import Role
from hf_taskdesc.prompts.encoding import Encoded
from hf_taskdesc.settings.run_parts import DecoderSettings

EMBEDDING_STD = 0.3
# What architectures call the MLP's width.
_INNER_KEYS = ("intermediate_size", "n_inner", "ffn_dim", "moe_intermediate_size", "shared_expert_intermediate_size")


def decoder_config(settings: DecoderSettings, tokenizer: PreTrainedTokenizerBase, n_positions: int) -> PreTrainedConfig:
    """Build a config from the architecture's defaults, our shape, tokens and dropout, and then `config_overrides`."""
    kind, known = settings.model_type, MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if kind not in known:
        raise TaskDescError(f"transformers has no causal model_type '{kind}'.{suggestion(kind, known)}")
    with _explained(kind):
        stock = AutoConfig.for_model(kind)
    if stock.get_text_config() is not stock or stock.is_encoder_decoder:
        raise TaskDescError(
            f"model_type: {kind} is more than a text decoder.{suggestion(f'{kind}_text', set(known) - {kind})}"
        )

    options: dict[str, Any] = {
        "vocab_size": len(tokenizer),
        "max_position_embeddings": n_positions,
        "num_hidden_layers": settings.n_layer,
        "hidden_size": settings.n_embd,
        "num_attention_heads": settings.n_head,
        "num_key_value_heads": settings.n_head,
        "head_dim": settings.n_embd // settings.n_head,
        **dict.fromkeys(_INNER_KEYS, settings.n_inner or 4 * settings.n_embd),
        **{key: settings.dropout for key, value in stock.to_dict().items() if _is_dropout(key, value)},
        "is_decoder": True,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        # Others than GPT-2 never train the embedding of their padding, which in our tokenizers also ends an answer.
        "pad_token_id": tokenizer.pad_token_id if kind == "gpt2" else tokenizer.unk_token_id,
    }
    if kind == "gpt2":
        if (activation := settings.activation_function) not in ACT2CLS:
            raise TaskDescError(f"Unknown activation_function '{activation}'.{suggestion(activation, ACT2CLS)}")
        options |= {"activation_function": activation, "n_inner": settings.n_inner}
    if kind == "gpt_neo":  # it lists each layer's kind of attention
        options["attention_types"] = [[["global"], settings.n_layer]]
    if getattr(stock, "rotary_dim", None):
        options["rotary_dim"] = options["head_dim"]

    stored_keys = stock.to_dict().keys()
    options = {stock.attribute_map.get(key, key): value for key, value in options.items()}
    options = {key: value for key, value in options.items() if key in stored_keys}
    for key, value in (settings.config_overrides or {}).items():
        if not hasattr(stock, key):
            raise TaskDescError(
                f"config_overrides: {type(stock).__name__} has no key '{key}'.{suggestion(key, stored_keys)}"
            )
        options[stock.attribute_map.get(key, key)] = value
    with _explained(kind):
        return AutoConfig.for_model(kind, **{"tie_word_embeddings": False, **options})


def count_weights(config: PreTrainedConfig) -> int:
    """Count the weights of a model with this config, without allocating them."""
    with _explained(config.model_type), torch.device("meta"):
        return AutoModelForCausalLM.from_config(config).num_parameters()


def build_decoder(settings: DecoderSettings, config: PreTrainedConfig, example: Encoded) -> PreTrainedModel:
    """Build a decoder with random weights. `example` is a training sequence, whose layout the positions follow."""
    with _explained(config.model_type):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    if settings.init == "fan_in":
        _initialise_by_fan_in(model)
    if config.model_type != "gpt2":
        _check_causal(model, example.input_ids)
    elif settings.position_init != "independent":
        _initialise_positions(model.transformer.wpe.weight.data, settings.position_init, example)
    return model


def _is_dropout(key: str, value: object) -> bool:
    return (
        isinstance(value, int | float) and key.endswith(("dropout", "pdrop", "dropout_prob")) and "summary" not in key
    )


def _initialise_by_fan_in(model: PreTrainedModel) -> None:
    for name, weight in model.named_parameters():
        module = model.get_submodule(name.rpartition(".")[0])
        if isinstance(module, torch.nn.Embedding):
            torch.nn.init.normal_(weight, std=EMBEDDING_STD)
        elif isinstance(module, Conv1D | torch.nn.Linear) and weight.ndim == 2:
            fan_in = weight.shape[0 if isinstance(module, Conv1D) else 1]  # GPT-2's Conv1D stores [in, out]
            torch.nn.init.normal_(weight, std=(3 * fan_in) ** -0.5)


def _initialise_positions(weight: torch.Tensor, kind: str, example: Encoded) -> None:
    """Give positions shared vectors, in place. That speeds the slow part of learning: tying an output to its input."""
    positions = weight[example.roles.count(Role.DESCRIPTION) :]
    slots = example.roles.count(Role.QUERY) + example.roles.count(Role.ANSWER)
    examples, width = len(positions) // slots, weight.shape[1]
    positions = positions[: examples * slots].view(examples, slots, width)
    if kind == "factored":
        positions.copy_((torch.randn(examples, 1, width) + torch.randn(slots, width)) * positions.std() / 2**0.5)
    else:
        positions.copy_(positions[0].clone())
        weight /= 2**0.5  # as large as the slots' part of factored positions


def _check_causal(model: PreTrainedModel, input_ids: list[int]) -> None:
    """A model that can see later tokens would read its answers in training, and learn nothing."""
    changed = [*input_ids[:-1], (input_ids[-1] + 1) % model.config.vocab_size]
    with _explained(model.config.model_type), torch.no_grad():
        first, second = (model.eval()(input_ids=torch.tensor([ids])).logits[0, :-1] for ids in (input_ids, changed))
    model.train()
    if not torch.allclose(first, second, atol=1e-5):
        raise TaskDescError(f"model_type: {model.config.model_type} lets a token see later ones, so it is no decoder.")


@contextmanager
def _explained(model_type: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # each architecture checks its sizes in its own way
        if "can't allocate memory" in str(error):
            raise
        raise TaskDescError(
            f"model_type: {model_type} cannot be built at this shape: {first_line(error.__cause__ or error)} Its "
            "other sizes can be set with config_overrides."
        ) from error
