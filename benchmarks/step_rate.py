"""Steps a second: our trainer, the stock Trainer with GPT2Config's defaults, and a bare loop on our model.

The loops `compiled` and `float32` are ours with that one change, and run only if `--loops` names them.

OMP_NUM_THREADS=1 python benchmarks/step_rate.py [--config RECIPE] [--steps N] [--rounds N] [--key value ...]
"""

import statistics
import time
import timeit

import torch
from common import arguments, hardware, in_processes, our_trainer, stock_trainer
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode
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
    trainer = our_trainer(config, overrides | CHANGES.get(name, {}) | {"max_steps": WARM_UP + steps})
    LOOPS.get(name, ours)(trainer, clock)
    return steps / (clock.times[1] - clock.times[0])


def most_steps_a_second(config, overrides):
    """If a step were nothing but its matrix products, and these ran as fast as large square ones."""
    trainer = our_trainer(config, overrides | {"max_steps": 1, "torch_compile": False, "torch_compile_mode": None})
    with FlopCounterMode(display=False) as counter:
        trainer.train()
    size, args = 1024 if trainer.args.use_cpu else 8192, trainer.args
    matrix = torch.randn(size, size, dtype=torch.bfloat16 if args.bf16 else torch.float32, device=args.device)
    seconds = min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=20))
    step, rate = counter.get_total_flops(), 2 * size**3 / seconds
    print(f"A step has {step / 1e9:.2f} GFLOP. Large products run at {rate / 1e9:.0f} a second.")
    return rate / step


LOOPS = {loop.__name__: loop for loop in (ours, stock, stock_with_our_allocator, bare)}
CHANGES = {"compiled": {"torch_compile": True}, "float32": {"bf16": False}}

if __name__ == "__main__":
    options, overrides = arguments(__doc__, config="recipes/synthetic/p11.yaml", steps=30, rounds=5, loops=[*LOOPS])
    # In turns, so that a machine's slow spells fall on all of them.
    jobs = [(name, options.config, overrides, options.steps) for name in options.loops * options.rounds]
    found = list(in_processes(measure, jobs))
    rates = {name: found[index :: len(options.loops)] for index, name in enumerate(options.loops)}
    print(hardware())
    for name, measured in rates.items():
        ratio = statistics.median(mine / theirs for mine, theirs in zip(rates["ours"], measured, strict=True))
        spread = f"{min(measured):.1f} to {max(measured):.1f}"
        print(f"{name:24} {statistics.median(measured):6.1f} steps/s ({spread}). Ours is {ratio:.2f} times that.")
    share = statistics.median(rates["ours"]) / most_steps_a_second(options.config, overrides)
    print(f"Ours reaches {share:.0%} of that rate.")
