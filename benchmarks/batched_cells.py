"""Whether a sweep's cells would train faster as one batched model: their forward and backward passes, both ways.

OMP_NUM_THREADS=1 python benchmarks/batched_cells.py [--config RECIPE] [--cells N] [--rounds N] [--key value ...]
"""

import statistics
import time

import torch
from common import arguments, hardware, our_trainer

from hf_taskdesc.training.collate import summed_losses
from hf_taskdesc.training.fast import keep_freed_memory
from hf_taskdesc.training.shortcut import scored_logits


class Loss(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, batch):
        return summed_losses(scored_logits(self.model, batch["input_ids"], batch["positions"]), batch).sum()


def seconds(losses, args):
    start = time.perf_counter()
    for loss in losses:
        with torch.autocast("cpu", torch.bfloat16, enabled=args.bf16):
            value = loss()
        value.sum().backward()
    return time.perf_counter() - start


if __name__ == "__main__":
    options, overrides = arguments(__doc__, config="recipes/synthetic/p11.yaml", cells=4, rounds=9)
    keep_freed_memory()
    trainers = [
        our_trainer(options.config, overrides | {"seed": seed, "use_cpu": True}) for seed in range(options.cells)
    ]
    cells = [Loss(trainer.model) for trainer in trainers]
    batches = [next(iter(trainer.get_train_dataloader())) for trainer in trainers]
    weights, _ = torch.func.stack_module_state(cells)
    stacked = {key: torch.stack([batch[key] for batch in batches]) for key in batches[0]}
    batched = torch.vmap(lambda own, batch: torch.func.functional_call(cells[0], own, (batch,)))

    in_turn = [lambda cell=cell, batch=batch: cell(batch) for cell, batch in zip(cells, batches, strict=True)]
    together, args = [lambda: batched(weights, stacked)], trainers[0].args
    ratios = sorted(seconds(in_turn, args) / seconds(together, args) for _ in range(options.rounds))
    print(hardware())
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    print(f"{options.cells} cells together are {statistics.median(ratios):.2f} times as fast as in turn ({spread}).")
