"""Roughly what a run will cost, without running it."""

import time
from dataclasses import dataclass
from functools import cache

import torch

from hf_taskdesc.encoding.tokens import sequence_length
from hf_taskdesc.recipe import Recipe


@dataclass(frozen=True)
class Cost:
    tokens: int
    flops: float
    width: int

    def seconds(self, device: str) -> float:
        return self.flops / _flops_per_second(min(self.width, 512), device)


def estimate(recipe: Recipe) -> Cost:
    """Six operations per weight and token in training, and two in scoring."""
    model = recipe.model
    weights = 12 * model.n_layer * model.n_embd**2
    per_step = recipe["per_device_train_batch_size"] * recipe["gradient_accumulation_steps"]
    trained = recipe["do_train"] * recipe["max_steps"] * per_step * sequence_length(recipe.data.shots)
    scored = 2 * recipe.data.max_eval_samples * sum(map(sequence_length, recipe.eval_shots))
    return Cost(trained + scored, weights * (6.0 * trained + 2.0 * scored), model.n_embd)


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
