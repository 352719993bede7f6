"""A recipe's model, together with the encoding that it reads."""

from typing import Any

from transformers import AutoModelForCausalLM, AutoTokenizer

from data_builders.errors import TaskDescError
from hf_taskdesc.encoding import tokens
from hf_taskdesc.encoding.base import Encoding
from hf_taskdesc.encoding.choose import encoding_for
from hf_taskdesc.models.decoder import build_decoder
from hf_taskdesc.recipe import Recipe


def load_model(recipe: Recipe, name: str | None, device: Any) -> tuple[Any, Encoding]:
    """Without a name, a new decoder."""
    length = tokens.sequence_length(recipe.data.shots)
    if name is None:
        tokenizer = tokens.build_tokenizer(recipe.data.p)
        model = build_decoder(recipe.model, tokenizer, length)
    else:
        try:
            tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name)
        except (OSError, ValueError) as error:
            raise TaskDescError(f"Cannot load the model '{name}': {error}") from error
    encoding = encoding_for(tokenizer, model.config)
    if length > model.config.n_positions:
        raise TaskDescError(f"shots = {recipe.data.shots} is too many: the model was trained with fewer.")
    return model.to(device), encoding
