"""How fast a run goes on this machine: a few of its own steps, and a sample of its scoring, on random weights."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from transformers import (
    PreTrainedModel,
    PrinterCallback,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)

from hf_taskdesc.config.recipe import Recipe
from hf_taskdesc.data.run_data import Data, Tests
from hf_taskdesc.models import memory
from hf_taskdesc.models.encodings import encoding_for
from hf_taskdesc.models.pretrained import locate, with_random_weights
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.prompts.base import Encoding
from hf_taskdesc.studies import precision
from hf_taskdesc.studies.run.scoring import score
from hf_taskdesc.studies.sweep.worker import kept_environment
from hf_taskdesc.training.config import TaskDescConfig, config_from
from hf_taskdesc.training.fit import trainer_for

CHARACTERS_PER_TOKEN = 3  # fewer than in prose, since prompts are full of numbers and markup

_WARM_UP_STEPS, _FEWEST_STEPS, _MOST_STEPS = 2, 3, 60
_ENOUGH_SECONDS = 2.0
# A trial leaves no trace. Its schedule is constant, since the recipe's own may not fit so few steps.
_TRIAL = {
    **dict.fromkeys(("save_strategy", "eval_strategy", "logging_strategy"), "no"),
    **{"report_to": "none", "push_to_hub": False, "disable_tqdm": True, "eval_on_start": False},
    **{"max_steps": _WARM_UP_STEPS + _MOST_STEPS, "lr_scheduler_type": "constant", "lr_scheduler_kwargs": None},
}


@dataclass(frozen=True)
class Timing:
    """Seconds for each part of a run."""

    warm_up: float = 0.0  # the first steps, with any compilation
    step: float = 0.0
    validation: float = 0.0  # one evaluation during training
    scoring: float = 0.0


def time_run(recipe: Recipe, data: Data, episodes: int, validates: bool) -> Timing:
    """Scoring is timed on about this many `episodes` of each split, and scaled up."""
    sample = _sample(data, episodes)
    scale = len(list(data.test_episodes())) / len(list(sample.test_episodes()))
    # Random weights never end a reply, so each is given the right answer's length.
    answers = [len(episode.answers[0]) for episode in sample.test_episodes()]
    reply_length = recipe["max_new_tokens"] or math.ceil(statistics.mean(answers) / CHARACTERS_PER_TOKEN) + 1

    with tempfile.TemporaryDirectory() as folder, memory.explained(), kept_environment():
        trial = Recipe(recipe.values | _TRIAL | {"output_dir": folder, "max_new_tokens": reply_length})
        args = config_from(trial)
        if recipe["do_train"]:
            model, encoding, timing = _train(trial, args, sample, validates)
        else:
            source = locate(trial.model)
            model, timing = with_random_weights(source, args.device), Timing()
            encoding = encoding_for(source.tokenizer(), source.config, trial.prompt, sample)
        dtype = getattr(torch, str(precision.of_scoring(trial.values, None, args.device)))
        predictor = LocalPredictor(model.to(dtype).eval(), encoding, args.per_device_eval_batch_size)
        scoring = _seconds(partial(score, predictor, trial, args, sample, lambda _: None))
    return replace(timing, validation=scale * timing.validation, scoring=scale * scoring)


class _Clock(TrainerCallback):
    """Notes how long each step takes, and stops training once it has seen enough of them."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_train_begin(self, *_: object, **__: object) -> None:
        self._last = time.perf_counter()

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if args.device.type != "cpu":
            torch.accelerator.synchronize()
        now = time.perf_counter()
        self.seconds.append(now - self._last)
        self._last, timed = now, self.seconds[_WARM_UP_STEPS:]
        if len(timed) >= _FEWEST_STEPS and sum(timed) >= _ENOUGH_SECONDS:
            control.should_training_stop = True


def _train(
    recipe: Recipe, args: TaskDescConfig, data: Data, validates: bool
) -> tuple[PreTrainedModel, Encoding, Timing]:
    clock = _Clock()
    trainer = trainer_for(recipe, args, data, [clock], random_weights=True)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    warm_up, step = sum(clock.seconds[:_WARM_UP_STEPS]), statistics.median(clock.seconds[_WARM_UP_STEPS:])
    validation = _seconds(trainer.evaluate) if validates else 0.0
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    return model, trainer.encoding, Timing(warm_up, step, validation)


def _sample(data: Data, size: int) -> Data:
    """Evenly spaced, since a text dataset is sorted by task."""

    def thinned(tests: Tests) -> Tests:
        return {split: episodes[:: math.ceil(len(episodes) / size)] for split, episodes in tests.items()}

    probes = [replace(probe, tests=thinned(probe.tests)) for probe in data.probes]
    return replace(data, tests=thinned(data.tests), probes=probes)


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
