"""What a run will cost, without running it. What cannot be known, such as an endpoint's speed, is NaN."""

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
from hf_taskdesc.models.precision import has_native_bf16
from hf_taskdesc.prompts import wording
from hf_taskdesc.prompts.base import Encoding
from hf_taskdesc.studies.sweep.timing import CHARACTERS_PER_TOKEN, Timing, time_run

# Beyond these, a trial would itself be long. Matrix products then fill most of a step, so a count of them will do.
_MOST_WEIGHTS_TO_TIME = 1e9
_MOST_SECONDS_TO_TIME = 2.5  # for one step, or for the sample that is scored
_MOST_EPISODES_TO_TIME = 256
# Cells that differ only in these have the same speed.
_SAME_SPEED = {
    *DESCRIPTION_KEYS,
    *("seed", "data_seed", "max_steps", "num_train_epochs", "eval_steps"),
    *("learning_rate", "muon_learning_rate", "weight_decay", "muon_weight_decay", "task_loss_weight"),
    *("warmup_steps", "lr_scheduler_type", "lr_scheduler_kwargs", "adam_beta1", "adam_beta2"),
}


class Estimator:
    """It keeps the data, the shapes and the timings that cells share. It uses as many threads as torch has."""

    def __init__(self) -> None:
        self._data: dict[str, Data | None] = {}
        self._encodings: dict[tuple[int, str], Encoding] = {}
        self._shapes: dict[ModelSettings, tuple[float, int]] = {}
        self._timings: dict[str, Timing | None] = {}
        self._failure: TaskDescError | None = None
        self._has_loaded = False

    def cost(self, recipe: Recipe) -> dict[str, float]:
        """`flops` are six per weight and token in training (four for an adapter), and two in scoring.

        `timed` says whether `seconds` come from a trial of the run, or only from that count.
        """
        data, settings = self._sample_data(recipe), recipe.data
        if data is None:
            unknown = dict.fromkeys(("tokens", "flops", "seconds"), math.nan)
            return {"prompts": settings.max_eval_samples * len(recipe.eval_shots), **unknown, "timed": False}

        def length(shots: int) -> float:
            example = data.example.with_shots(shots)
            if _has_new_decoder(recipe):
                return len(self._new_encoding(recipe, data).sequence(example, task_label=True))
            return len(wording.prompt_text(example, wording.PLAIN)) / CHARACTERS_PER_TOKEN

        per_step = recipe["per_device_train_batch_size"] * recipe["gradient_accumulation_steps"]
        steps = _steps(recipe, data, per_step)
        queries = sum(map(len, data.tests.values()))
        trained = steps * per_step * length(settings.shots)
        scored = queries * (sum(map(length, recipe.eval_shots)) + len(data.probes) * length(settings.shots))
        weights, width = self._shape(recipe)
        self._has_loaded = self._has_loaded or not (math.isnan(weights) and has_local_model(recipe.values))
        training_flops, scoring_flops = weights * (4 if recipe["use_peft"] else 6) * trained, weights * 2 * scored
        device = "cpu" if recipe["use_cpu"] or not torch.cuda.is_available() else "cuda"
        in_bf16 = (recipe["bf16"] or not steps) and has_native_bf16(torch.device(device))
        rate = _flops_per_second(min(width, 1024), device, in_bf16, torch.get_num_threads())

        seconds, timing = (training_flops + scoring_flops) / rate, None
        validations = _validations(recipe, steps)
        if weights <= _MOST_WEIGHTS_TO_TIME and training_flops / max(steps, 1) / rate <= _MOST_SECONDS_TO_TIME:
            affordable = queries / len(data.tests) * _MOST_SECONDS_TO_TIME / (scoring_flops / rate)
            timing = self._timing(recipe, data, min(math.ceil(affordable), _MOST_EPISODES_TO_TIME), validations > 0)
        if timing:
            seconds = timing.warm_up + steps * timing.step + validations * timing.validation + timing.scoring
        return {
            "prompts": queries * (len(recipe.eval_shots) + len(data.probes)),
            "tokens": round(trained + scored),
            "flops": training_flops + scoring_flops,
            "seconds": seconds,
            "timed": timing is not None,
        }

    def check_any_loads(self, cells: int) -> None:
        """A sweep of which no cell could run has not passed its dry run."""
        if self._failure and not self._has_loaded:
            raise TaskDescError(f"None of the {cells} cells can be loaded. {self._failure}")

    def _timing(self, recipe: Recipe, data: Data, episodes: int, validates: bool) -> Timing | None:
        key = repr([validates, {key: value for key, value in recipe.values.items() if key not in _SAME_SPEED}])
        if key not in self._timings:
            try:
                self._timings[key] = time_run(recipe, data, episodes, validates)
            except TaskDescError as error:
                notice(f"A trial of the run failed, so its time is only counted. {error}")
                self._timings[key] = None
        return self._timings[key]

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
                self._data[key], self._failure = None, error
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
                self._shapes[recipe.model], self._failure = (math.nan, 1), error
        return self._shapes[recipe.model]


def _has_new_decoder(recipe: Recipe) -> bool:
    return not (recipe.model.model_name_or_path or is_plugin_name(recipe["predictor"]))


def _steps(recipe: Recipe, data: Data, per_step: int) -> int:
    if not recipe["do_train"]:
        return 0
    if isinstance(data.train, Sequence) and recipe["max_steps"] < 1:
        return math.ceil(recipe["num_train_epochs"] * math.ceil(len(data.train) / per_step))
    return recipe["max_steps"]


def _validations(recipe: Recipe, steps: int) -> float:
    """How often training stops to evaluate."""
    if not steps or recipe["eval_strategy"] == "no":
        return 0
    if recipe["eval_strategy"] == "epoch":
        return recipe["num_train_epochs"] if recipe["max_steps"] < 1 else 1
    interval = recipe["eval_steps"] or recipe["logging_steps"]
    return steps / interval if interval >= 1 else 1 / interval  # Trainer reads a fraction as a share of all steps


@cache
def _flops_per_second(width: int, device: str, in_bf16: bool, threads: int) -> float:
    """Times one transformer block of this width. The result holds for this number of `threads`."""
    block = torch.nn.TransformerEncoderLayer(width, 1, 4 * width, 0.0, "gelu", batch_first=True, device=device)
    tokens, repeats = torch.ones(16 if device == "cpu" else 256, 32, width, device=device), 3
    for repeat in range(repeats + 1):
        if repeat == 1:  # the first pass warms up
            start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=in_bf16):
            output = block(tokens)
        output.sum().backward()
        block.linear1.weight.sum().item()  # waits for a GPU
    return repeats * 6 * 12 * width * tokens.numel() / (time.perf_counter() - start)
