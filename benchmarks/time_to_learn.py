"""Seconds of training until 0.95 on seen tasks: ours, and the stock Trainer at three learning rates.

OMP_NUM_THREADS=1 python benchmarks/time_to_learn.py [--seeds N ...] [--cap RATIO] [--jobs N] [--key value ...]

The baseline has GPT2Config's defaults, AdamW at a constant rate, and our shape and batches. It stops at `cap` times
our seconds. `--baseline_encoding paper` gives it the paper's tokens in place of ours. Looking at the accuracy takes no
time off anyone's clock. `--jobs` runs that many at once, each on a core of its own.
"""

import json
import math
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from common import arguments, hardware, in_processes, our_trainer, stock_trainer
from transformers import TrainerCallback

TARGET, LOOK_EVERY = 0.95, 25


class Stopwatch(TrainerCallback):
    def __init__(self, ours, cap):
        self.tokens = ours.encoding.collate(ours.eval_dataset["test_seen"][:512])["input_ids"]
        self.cap, self.seconds, self.accuracy = cap, 0.0, 0.0

    def on_train_begin(self, *_, **__):
        self.since = time.perf_counter()

    @torch.no_grad()
    def on_step_end(self, args, state, control, model, **_):
        self.seconds += time.perf_counter() - self.since
        if state.global_step % LOOK_EVERY == 0 or self.seconds > self.cap:
            logits = model.eval()(self.tokens[:, :-1], logits_to_keep=1, use_cache=False).logits[:, -1]
            self.accuracy = (logits.argmax(dim=-1) == self.tokens[:, -1]).float().mean().item()
            control.should_training_stop |= self.accuracy >= TARGET or self.seconds > self.cap
            model.train()
        self.since = time.perf_counter()


def learn(config, overrides, rate=None, cap=math.inf):
    ours = our_trainer(config, overrides | ({"max_steps": 10**6} if rate else {}))
    trainer = stock_trainer(ours, learning_rate=rate, lr_scheduler_type="constant") if rate else ours
    trainer.add_callback(watch := Stopwatch(ours, cap))
    trainer.train()
    return watch.seconds, watch.accuracy


def whole_command(config, overrides):
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--{key}={value}" for key, value in (overrides | {"config": config, "output_dir": folder}).items()]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "hf_taskdesc", "train", *options], check=True, capture_output=True)
        seconds = time.perf_counter() - start
        rows = map(json.loads, Path(folder, "results.jsonl").read_text().splitlines())
        seen = [row for row in rows if row["split"] == "test_seen" and not row["probe"]]
        return seconds, max(seen, key=lambda row: row["shots"])["accuracy"]


if __name__ == "__main__":
    defaults = {"config": "recipes/synthetic/small.yaml", "seeds": [0, 1, 2, 3, 4], "rates": [1e-3, 3e-3, 1e-2]}
    options, overrides = arguments(__doc__, cap=6.0, jobs=1, baseline_encoding="", **defaults)
    runs = [(options.config, overrides | {"seed": seed}) for seed in options.seeds]
    encoding = {"encoding": options.baseline_encoding} if options.baseline_encoding else {}
    print(hardware())
    with ThreadPoolExecutor(options.jobs) as pool:
        commands = list(pool.map(whole_command, *zip(*runs, strict=True)))
    ours = list(in_processes(learn, runs, options.jobs))
    jobs = [
        (config, settings | encoding, rate, options.cap * seconds)
        for (config, settings), (seconds, _) in zip(runs, ours, strict=True)
        for rate in options.rates
    ]
    baselines = in_processes(learn, jobs, options.jobs)
    for seed, (whole, final), (seconds, accuracy) in zip(options.seeds, commands, ours, strict=True):
        print(f"Seed {seed}: the whole command takes {whole:.0f} s and ends at {final:.3f}.")
        print(f"  ours: {accuracy:.2f} after {seconds:.1f} s")
        for rate in options.rates:
            theirs, reached = next(baselines)
            ratio = f"{'more than ' * (reached < TARGET)}{theirs / seconds:.1f} times ours"
            print(f"  stock at {rate:g}: {reached:.2f} after {theirs:.1f} s, {ratio}", flush=True)
