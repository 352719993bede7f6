"""Seconds of training until 0.80 on unseen tasks at 0 nats: our p11.yaml, a commit's, and the stock Trainer.

OMP_NUM_THREADS=1 python benchmarks/time_to_learn.py [--commit COMMIT] [--seed N] [--rates RATE ...] [--jobs N]

Each p11.yaml runs as the whole `taskdesc train`, on its own tree's code. The stock Trainer has GPT2Config's defaults,
AdamW at a constant rate, and our shape and batches, skew included. It stops at 0.80, after `--cap` times our whole
run, or at our last step. Looking at the accuracy takes no time off anyone's clock. `--jobs` runs that many at once.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch
from common import arguments, hardware, our_trainer, stock_trainer
from transformers import TrainerCallback

from hf_taskdesc import run_train

RECIPE, TARGET, LOOK_EVERY = "recipes/synthetic/p11.yaml", 0.8, 50
ROOT = Path(__file__).resolve().parent.parent


@contextmanager
def checkout(commit):
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        shutil.copy(__file__, Path(tree, "benchmarks"))  # there it finds the `common.py` that suits the tree's code
        yield tree


def measure_in(tree, *options):
    """Run this script on a tree's code, and return what it measured."""
    command = [sys.executable, Path(tree, "benchmarks", Path(__file__).name), "--measure", "1", *map(str, options)]
    done = subprocess.run(command, cwd=tree, env=os.environ | {"PYTHONPATH": str(tree)}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


class Stopwatch(TrainerCallback):
    def __init__(self, ours, cap=math.inf):
        self.tokens = ours.encoding.collate(ours.eval_dataset["test"][:512])["input_ids"]
        self.cap, self.training, self.looking, self.reached, self.best = cap, 0.0, 0.0, None, 0.0

    def on_train_begin(self, *_, **__):
        self.since = time.perf_counter()

    @torch.no_grad()
    def on_step_end(self, args, state, control, model, **_):
        paused = time.perf_counter()
        self.training += paused - self.since
        if self.reached is None and state.global_step % LOOK_EVERY == 0:
            logits = model.eval()(self.tokens[:, :-1], logits_to_keep=1, use_cache=False).logits[:, -1]
            model.train()
            self.best = max(self.best, (logits.argmax(dim=-1) == self.tokens[:, -1]).float().mean().item())
            self.reached = self.training if self.best >= TARGET else None
        if self.cap < math.inf and (self.reached or self.training > self.cap):
            control.should_training_stop = True
        self.since = time.perf_counter()
        self.looking += self.since - paused


def measure(seed, rate, cap):
    """In this process: the stock Trainer if there is a rate, and otherwise the recipe's whole run."""
    ours = our_trainer(RECIPE, {"seed": seed})
    if rate:
        trainer = stock_trainer(ours, learning_rate=rate, lr_scheduler_type="constant")
        trainer.add_callback(watch := Stopwatch(ours, cap))
        trainer.train()
    else:
        with tempfile.TemporaryDirectory() as folder:
            run_train(RECIPE, seed=seed, output_dir=folder, disable_tqdm=True, callbacks=[watch := Stopwatch(ours)])
    whole = time.time() - psutil.Process().create_time() - watch.looking  # with the imports
    return {"reached": watch.reached, "best": watch.best, "training": watch.training, "whole": None if rate else whole}


def compare(options):
    seed = ("--seed", options.seed)
    with checkout(options.commit) as earlier, ThreadPoolExecutor(options.jobs) as pool:
        jobs = {options.commit: pool.submit(measure_in, earlier, *seed)}
        ours = pool.submit(measure_in, ROOT, *seed).result()
        for rate in options.rates:
            stock = ("--rate", rate, "--cap", options.cap * ours["whole"])
            jobs[f"stock Trainer at {rate:g}"] = pool.submit(measure_in, ROOT, *seed, *stock)
        found = {"this tree": ours} | {name: job.result() for name, job in jobs.items()}
    print(hardware())
    for name, result in found.items():
        reached, best, training, whole = result.values()
        learning = f"{TARGET:.2f} after {reached:.0f} s" if reached else f"at best {best:.2f} in {training:.0f} s"
        ending = f" The whole run takes {whole:.0f} s, {whole / ours['whole']:.1f} times ours." if whole else ""
        print(f"{name}: {learning} of training.{ending}")


if __name__ == "__main__":
    defaults = {"commit": "f9026b6", "seed": 0, "rates": [1e-3, 3e-3], "cap": 2.0, "jobs": 1}
    options, unknown = arguments(__doc__, measure=0, rate=0.0, **defaults)
    if unknown:
        sys.exit(f"Each tree runs its own recipe as it is, so there is no --{next(iter(unknown))}.")
    if options.measure:
        print(json.dumps(measure(options.seed, options.rate, options.cap)))
    else:
        compare(options)
