"""Roughly what a run will cost, without running it. What cannot be known, such as an endpoint's speed, is NaN."""

import math
import time
from collections.abc import Sequence
from functools import cache

import torch

from data_builders.errors import TaskDescError
from data_builders.plugins import is_plugin_name
from data_builders.terminal import notice
from hf_taskdesc.config.grid import DESCRIPTION_KEYS
from hf_taskdesc.config.recipe import Recipe
from hf_taskdesc.config.settings import DecoderSettings, ModelSettings, ProbeSettings
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.models.encodings import new_encoding
from hf_taskdesc.models.fingerprint import has_local_model
from hf_taskdesc.prompts import wording
from hf_taskdesc.prompts.base import Encoding

_CHARACTERS_PER_TOKEN = 3  # fewer than in prose, since prompts are full of numbers and markup


class Estimator:
    """It keeps the data and the shapes that cells share."""

    def __init__(self) -> None:
        self._data: dict[str, Data | None] = {}
        self._encodings: dict[tuple[int, str], Encoding] = {}
        self._shapes: dict[ModelSettings, tuple[float, int]] = {}

    def cost(self, recipe: Recipe) -> dict[str, float]:
        """Six operations per weight and token in training (four for an adapter), and two in scoring."""
        data, settings = self._sample_data(recipe), recipe.data
        if data is None:
            return {"prompts": settings.max_eval_samples * len(recipe.eval_shots)} | dict.fromkeys(
                ("tokens", "flops", "seconds"), math.nan
            )

        def length(shots: int) -> float:
            example = data.example.with_shots(shots)
            if _has_new_decoder(recipe):
                return len(self._new_encoding(recipe, data).sequence(example, task_label=True))
            return len(wording.prompt_text(example, wording.PLAIN)) / _CHARACTERS_PER_TOKEN

        episodes = recipe["max_steps"] * recipe["per_device_train_batch_size"] * recipe["gradient_accumulation_steps"]
        if isinstance(data.train, Sequence) and recipe["max_steps"] < 1:
            episodes = recipe["num_train_epochs"] * len(data.train)
        queries = sum(map(len, data.tests.values()))
        trained = recipe["do_train"] * episodes * length(settings.shots)
        scored = queries * (sum(map(length, recipe.eval_shots)) + len(data.probes) * length(settings.shots))
        weights, width = self._shape(recipe)
        flops = weights * ((4 if recipe["use_peft"] else 6) * trained + 2 * scored)
        device = "cpu" if recipe["use_cpu"] or not torch.cuda.is_available() else "cuda"
        seconds = flops / _flops_per_second(min(width, 512), device)
        prompts = queries * (len(recipe.eval_shots) + len(data.probes))
        return {"prompts": prompts, "tokens": round(trained + scored), "flops": flops, "seconds": seconds}

    def _sample_data(self, recipe: Recipe) -> Data | None:
        """Cells that differ only in their seed or description are about as long as each other."""
        alike = dict.fromkeys(DESCRIPTION_KEYS)
        key = repr([vars(recipe.data) | alike, recipe["do_train"], recipe.group(ProbeSettings), recipe.prompt.reply])
        if key not in self._data:
            try:
                self._data[key] = load_data(recipe)
            except TaskDescError as error:
                if not any(data is None for data in self._data.values()):
                    notice(f"The cost is unknown. {error}")
                self._data[key] = None
        return self._data[key]

    def _new_encoding(self, recipe: Recipe, data: Data) -> Encoding:
        key = id(data), recipe.prompt.encoding
        if key not in self._encodings:
            self._encodings[key] = new_encoding(recipe.prompt, data)
        return self._encodings[key]

    def _shape(self, recipe: Recipe) -> tuple[float, int]:
        """The number of weights in the blocks, and the model's width."""
        if _has_new_decoder(recipe):
            decoder = recipe.group(DecoderSettings)
            return decoder.block_weights, decoder.n_embd
        if not has_local_model(recipe.values):
            return math.nan, 1
        if recipe.model not in self._shapes:
            from hf_taskdesc.models.pretrained import locate

            try:
                model = locate(recipe.model).skeleton()
                self._shapes[recipe.model] = model.num_parameters(exclude_embeddings=True), model.config.hidden_size
            except TaskDescError as error:
                notice(f"The time is unknown. {error}")
                self._shapes[recipe.model] = math.nan, 1
        return self._shapes[recipe.model]


def _has_new_decoder(recipe: Recipe) -> bool:
    return not (recipe.model.model_name_or_path or is_plugin_name(recipe["predictor"]))


@cache
def _flops_per_second(width: int, device: str) -> float:
    """Times one transformer block of this width, on one core or one GPU."""
    threads, repeats = torch.get_num_threads(), 3
    block = torch.nn.TransformerEncoderLayer(width, 1, 4 * width, 0.0, "gelu", batch_first=True, device=device)
    tokens = torch.ones(32 if device == "cpu" else 256, 32, width, device=device)
    torch.set_num_threads(1)
    for repeat in range(repeats + 1):
        if repeat == 1:  # the first pass warms up
            start = time.perf_counter()
        block(tokens).sum().backward()
        block.linear1.weight.sum().item()  # waits for a GPU
    seconds = time.perf_counter() - start
    torch.set_num_threads(threads)
    return repeats * 6 * 12 * width * tokens.numel() / seconds
