"""Steps a second: our trainer, the stock Trainer with GPT2Config's defaults, and a bare loop on our model.

OMP_NUM_THREADS=1 python benchmarks/step_rate.py [--config RECIPE] [--steps N] [--rounds N] [--key value ...]
"""

import statistics
import time

import torch
from common import arguments, hardware, in_processes, our_trainer, stock_trainer
from torch.nn import functional
from transformers import TrainerCallback

from hf_taskdesc.training.fast import keep_freed_memory

WARM_UP = 10


class Clock(TrainerCallback):
    def __init__(self, steps):
        self.steps, self.times = steps, []

    def tick(self, step):
        if step in (WARM_UP, WARM_UP + self.steps):
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            self.times.append(time.perf_counter())

    def on_step_end(self, args, state, control, **_):
        self.tick(state.global_step)


def ours(trainer, clock):
    trainer.add_callback(clock)
    trainer.train()


def stock(trainer, clock):
    ours(stock_trainer(trainer), clock)


def stock_with_our_allocator(trainer, clock):
    keep_freed_memory()
    stock(trainer, clock)


def bare(trainer, clock):
    """The same model, with its own forward pass, and the same batches, optimiser, precision and compiler."""
    keep_freed_memory()
    args, model, optimizer = trainer.args, trainer.model.train(), trainer.create_optimizer()
    scheduler = trainer.create_scheduler(args.max_steps)
    weights = list(model.parameters())
    forward = torch.compile(model, mode=args.torch_compile_mode) if args.torch_compile else model
    for step in range(args.max_steps):
        episodes = trainer.train_dataset.sampler.batch("train", args.train_batch_size, step)
        batch = {
            key: value.to(args.device, non_blocking=True) for key, value in trainer.data_collator(episodes).items()
        }
        with torch.autocast(args.device.type, torch.bfloat16, enabled=args.bf16):
            logits = forward(input_ids=batch["input_ids"], logits_to_keep=batch["positions"], use_cache=False).logits
        functional.cross_entropy(logits.float().flatten(0, 1), batch["targets"].flatten()).backward()
        if args.max_grad_norm:
            torch.nn.utils.clip_grad_norm_(weights, args.max_grad_norm)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        clock.tick(step + 1)


def measure(name, config, overrides, steps):
    clock = Clock(steps)
    LOOPS[name](our_trainer(config, overrides | {"max_steps": WARM_UP + steps}), clock)
    return steps / (clock.times[1] - clock.times[0])


LOOPS = {loop.__name__: loop for loop in (ours, stock, stock_with_our_allocator, bare)}

if __name__ == "__main__":
    options, overrides = arguments(__doc__, config="recipes/synthetic/small.yaml", steps=60, rounds=7, loops=[*LOOPS])
    # In turns, so that a machine's slow spells fall on all of them.
    jobs = [(name, options.config, overrides, options.steps) for name in options.loops * options.rounds]
    found = list(in_processes(measure, jobs))
    rates = {name: found[index :: len(options.loops)] for index, name in enumerate(options.loops)}
    print(hardware())
    for name, measured in rates.items():
        ratio = statistics.median(mine / theirs for mine, theirs in zip(rates["ours"], measured, strict=True))
        spread = f"{min(measured):.1f} to {max(measured):.1f}"
        print(f"{name:24} {statistics.median(measured):6.1f} steps/s ({spread}). Ours is {ratio:.2f} times that.")
