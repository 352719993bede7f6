"""The checks that `gpu_check.py` runs. Each returns its row of the table, or raises an error."""

import statistics
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from random_llama import VICUNA_13B, prompt_tokenizer, save_random_llama
from safetensors.torch import load_file
from transformers import TrainerCallback

from hf_taskdesc import run_eval, run_train, runs
from hf_taskdesc.config.grid import load_recipe
from hf_taskdesc.config.settings import AdapterSettings
from hf_taskdesc.models import memory
from hf_taskdesc.models.precision import default_device
from hf_taskdesc.models.pretrained import locate, weights_dtype

PAPER, PAPER_FAST = "recipes/synthetic/paper.yaml", "recipes/synthetic/paper_fast.yaml"
LORA, QLORA = "recipes/vicuna/lora.yaml", "recipes/vicuna/qlora.yaml"
SHORT = {"max_eval_samples": 16, "eval_strategy": "no", "save_strategy": "no", "disable_tqdm": True}
# Large weights, so that its answers differ from prompt to prompt.
SMALL_LLAMA = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL_LLAMA |= {"initializer_range": 0.2}
LOSS_TOLERANCE = 0.02  # as a share of float32's loss
LEAST_AGREEMENT = 0.95  # of answers. Rounding may break a near tie the other way.


@dataclass
class Setup:
    """Where the checks write, the Llama's shape, and recipe keys for each kind of model."""

    folder: Path
    llama_shape: dict = field(default_factory=VICUNA_13B.copy)
    decoder: dict = field(default_factory=dict)
    vicuna: dict = field(default_factory=dict)


class CheckFailed(Exception):
    """The work ran, and its result is wrong."""


class Meter(TrainerCallback):
    """The time of each step, and the peak memory of training."""

    def __init__(self):
        self.ends, self.training_peak = [], None

    def on_step_end(self, *_, **__):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())

    def on_train_end(self, *_, **__):
        self.training_peak = take_peak()

    @property
    def speed(self):
        """Over the later half of the steps, since the first ones compile and allocate."""
        later = pd.Series(self.ends).diff().iloc[len(self.ends) // 2 :]
        return f"{1 / statistics.median(later):.3g} steps/s"


class Interrupt(TrainerCallback):
    """Stops a run at its first checkpoint, as Ctrl-C would."""

    def on_step_begin(self, args, state, *_, **__):
        if state.global_step == args.save_steps:
            raise KeyboardInterrupt


def take_peak():
    """The most GPU memory that tensors have taken since the last call."""
    if not torch.cuda.is_available():
        return ""
    peak = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return f"{peak / 1e9:.1f} GB"


def losses_in(folder):
    return [row["loss"] for row in runs.read_rows(folder / runs.CURVES) if row["split"] == "train"]


def decoder(recipe, keys, setup, name):
    """The paper's decoder learns, and as it does in float32."""
    meter, folder = Meter(), setup.folder / name
    settings = SHORT | {"max_steps": 60, "logging_steps": 10} | keys | setup.decoder
    run_train(recipe, output_dir=folder, callbacks=[meter], **settings)
    first, *_, last = losses_in(folder)
    if not last < first:
        raise CheckFailed(f"The loss went from {first:.3f} to {last:.3f}.")
    if runs.is_finished(setup.folder / "float32"):
        expected = losses_in(setup.folder / "float32")[-1]
        if abs(last - expected) > LOSS_TOLERANCE * expected:
            raise CheckFailed(f"The loss ended at {last:.3f}, and at {expected:.3f} in float32.")
    return meter.speed, meter.training_peak, f"loss {first:.3f} to {last:.3f}"


def resume(setup, name):
    """A run that is stopped and started again ends with the weights of one that is not."""
    whole, stopped = setup.folder / name / "whole", setup.folder / name / "stopped"
    settings = SHORT | {"bf16": True, "optim": "adamw_torch_fused", "full_determinism": True} | setup.decoder
    settings |= {"max_steps": 6, "save_strategy": "steps", "save_steps": 3}
    run_train(PAPER, output_dir=whole, **settings)
    with suppress(KeyboardInterrupt):
        run_train(PAPER, output_dir=stopped, callbacks=[Interrupt()], **settings)
    run_train(PAPER, output_dir=stopped, **settings)
    if (step := runs.read_json(stopped / runs.RUN)["resumed_from_step"]) != settings["save_steps"]:
        raise CheckFailed(f"The run went on from step {step}.")
    torch.testing.assert_close(*(load_file(run / "model.safetensors") for run in (stopped, whole)), rtol=0, atol=0)
    return "", take_peak(), "equal weights, bit for bit"


def scoring(setup, name):
    """Ranked and generated answers are those that a CPU gives."""
    model = save_random_llama(setup.folder / name / "model", prompt_tokenizer(), **SMALL_LLAMA)
    settings = {"model_name_or_path": model, "prompt_format": "vicuna", "dtype": "float32"}
    settings |= {"shots": 2, "max_eval_samples": 32}

    def answers(method, use_cpu):
        folder = setup.folder / name / f"{method}-{use_cpu}"
        run_eval({}, output_dir=folder, eval_method=method, use_cpu=use_cpu, **settings)
        return pd.read_parquet(folder / runs.PREDICTIONS)["raw" if method == "generate" else "prediction"]

    here, on_cpu = (pd.concat([answers("rank", use_cpu), answers("generate", use_cpu)]) for use_cpu in (False, True))
    agreement = f"{(here == on_cpu).sum()} of {len(here)} answers as on the CPU"
    if (here == on_cpu).mean() < LEAST_AGREEMENT:
        raise CheckFailed(f"Only {agreement}.")
    return "", take_peak(), agreement


def vicuna(recipe, setup, name):
    """A Vicuna recipe trains an adapter, which is saved, loaded again and scored."""
    model, folder, meter = setup.folder / "llama", setup.folder / name, Meter()
    if not (model / "tokenizer.json").exists():
        save_random_llama(model, prompt_tokenizer(), **setup.llama_shape)
    settings = SHORT | {"model_name_or_path": str(model), "max_steps": 4, "max_train_samples": 64, "logging_steps": 1}
    settings |= setup.vicuna
    run_train(recipe, output_dir=folder, callbacks=[meter], **settings)
    first, *_, last = losses_in(folder)
    if not last < first:
        raise CheckFailed(f"The loss went from {first:.3f} to {last:.3f}.")
    detail = f"loss {first:.2f} to {last:.2f}; {estimate(load_recipe(recipe, settings)) / 1e9:.1f} GB estimated"
    if scoring_peak := take_peak():
        detail += f"; {scoring_peak} in scoring"
    return meter.speed, meter.training_peak, detail


def estimate(recipe):
    """The bytes by which a run is judged to fit."""
    source, adapter = locate(recipe.model), recipe.group(AdapterSettings)
    dtype = weights_dtype(source, default_device(), adapter)
    return memory.estimate(source.skeleton(adapter), recipe.model, dtype, training=True)


CHECKS = {
    "float32": partial(decoder, PAPER, {}),
    "bf16": partial(decoder, PAPER, {"bf16": True}),
    "fused_adam": partial(decoder, PAPER, {"bf16": True, "optim": "adamw_torch_fused"}),
    "compile": partial(decoder, PAPER_FAST, {}),
    "resume": resume,
    "scoring": scoring,
    "lora": partial(vicuna, LORA),
    "qlora": partial(vicuna, QLORA),
}
