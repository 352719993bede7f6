"""Try the paths that a GPU takes, on random weights and with no downloads.

make gpu-check OPTIONS='[--checks NAME ...] [--output_dir DIR] [--size tiny] [--key value ...]'

Recipe keys apply to the two Vicuna recipes. `--size tiny` runs on a CPU too.
"""

import faulthandler
import os
import sys
import tempfile
import time
import traceback
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch
from common import arguments, hardware, in_processes
from gpu_checks import CHECKS, LORA, SMALL_LLAMA, Setup, Skipped

from data_builders.errors import TaskDescError, first_line, one_of
from data_builders.support.terminal import noticed, say, status, table_text
from hf_taskdesc.settings.grid import load_recipe

SECONDS_ALLOWED = 600  # so that a check that hangs does not hold up the rest
TINY_DECODER = {"n_layer": 1, "n_embd": 32, "n_head": 2, "per_device_train_batch_size": 8, "learning_rate": 0.01}
TINY_DECODER |= {"max_steps": 20}
TINY_VICUNA = {"shots": 2, "learning_rate": 0.01, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}


def run_check(name, setup, log):
    """In a process of its own, since an error on a GPU can spoil all later work there."""
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    faulthandler.enable()
    faulthandler.dump_traceback_later(SECONDS_ALLOWED, exit=True)
    try:
        with noticed() as notices:
            speed, found = CHECKS[name](setup, name)
    except Skipped as reason:
        return "skipped", "", "", str(reason)
    except Exception as error:
        traceback.print_exc()
        return "FAILED", "", "", f"{first_line(error)} See {log}."
    # The result is right, but a user would wait for it longer than the docs say.
    if left := [text for text in notices if text.startswith("Taking the stock path")]:
        return "FAILED", speed, peak_memory(), left[0]
    return "passed", speed, peak_memory(), found


def peak_memory():
    if not (torch.cuda.is_available() and torch.cuda.max_memory_allocated()):
        return ""
    return f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB, {torch.cuda.max_memory_reserved() / 1e9:.1f} reserved"


def row_of(name, setup, log):
    start = time.monotonic()
    try:
        [outcome] = in_processes(run_check, [(name, setup, log)])
    except BrokenProcessPool:
        outcome = "FAILED", "", "", f"Its process crashed, or ran out of memory or time. See {log}."
    status(f"{name}, after {time.monotonic() - start:.0f} s: {'; '.join(filter(None, outcome))}")
    return name, *outcome


def main():
    options, overrides = arguments(
        f"{__doc__}The checks: {', '.join(CHECKS)}.", checks=list(CHECKS), output_dir="outputs/gpu-check", size="full"
    )
    names = [one_of("--checks", name, list(CHECKS)) for name in dict.fromkeys(options.checks)]
    is_tiny = one_of("--size", options.size, ["full", "tiny"]) == "tiny"
    if not (is_tiny or torch.cuda.is_available()):
        raise TaskDescError(f"torch {torch.__version__} finds no CUDA GPU. To try this on a CPU, pass --size tiny.")
    load_recipe(LORA, overrides)  # a mistyped key should stop this now, and not in the last checks

    logs = Path(options.output_dir)
    logs.mkdir(parents=True, exist_ok=True)
    say(hardware())
    with tempfile.TemporaryDirectory(dir=logs) as folder:
        setup = Setup(Path(folder), vicuna=overrides)
        if is_tiny:
            setup = Setup(Path(folder), SMALL_LLAMA, TINY_DECODER, TINY_VICUNA | overrides)
        rows = [row_of(name, setup, logs / f"{name}.log") for name in names]
    say(table_text(["Check", "Outcome", "Speed", "Peak memory", ""], rows))
    return any(outcome == "FAILED" for _, outcome, *_ in rows)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (TaskDescError, OSError) as error:
        sys.exit(f"Error: {error}")
