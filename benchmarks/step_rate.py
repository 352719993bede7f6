"""Steps a second: our trainer, the stock Trainer with GPT2Config's defaults, and a bare loop on our model.

OMP_NUM_THREADS=1 python benchmarks/step_rate.py [--config RECIPE] [--steps N] [--rounds N] [--key value ...]
"""

import statistics
import time

import torch
from accelerate.state import AcceleratorState
from common import arguments, hardware, our_trainer, stock_trainer
from torch.nn import functional
from transformers import TrainerCallback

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
    AcceleratorState._reset_state(reset_partial_state=True)  # it remembers our precision and compiler
    torch.set_float32_matmul_precision("highest")
    ours(stock_trainer(trainer), clock)


def bare(trainer, clock):
    """The same model, batches, optimiser, precision and compiler, with nothing around them."""
    args, model, optimizer = trainer.args, trainer.model.train(), trainer.create_optimizer()
    scheduler = trainer.create_scheduler(args.max_steps)
    weights = list(model.parameters())
    forward = torch.compile(model, mode=args.torch_compile_mode) if args.torch_compile else model
    for step in range(args.max_steps):
        episodes = trainer.train_dataset.sampler.sample("train", args.train_batch_size, step)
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


if __name__ == "__main__":
    loops = {loop.__name__: loop for loop in (ours, stock, bare)}
    options, overrides = arguments(__doc__, config="recipes/synthetic/small.yaml", steps=100, rounds=7, loops=[*loops])
    rates = {name: [] for name in options.loops}
    for _ in range(options.rounds):  # in turns, so that a machine's slow spells fall on all of them
        for name in rates:
            AcceleratorState._reset_state(reset_partial_state=True)
            clock = Clock(options.steps)
            loops[name](our_trainer(options.config, overrides | {"max_steps": WARM_UP + options.steps}), clock)
            rates[name].append(options.steps / (clock.times[1] - clock.times[0]))
    print(hardware())
    for name, measured in rates.items():
        ratio = statistics.median(mine / theirs for mine, theirs in zip(rates["ours"], measured, strict=True))
        spread = f"{min(measured):.1f} to {max(measured):.1f}"
        print(f"{name:5} {statistics.median(measured):6.1f} steps/s ({spread}). Ours is {ratio:.2f} times that.")
