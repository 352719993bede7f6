"""Time and peak memory of reading and checking conversations, at ten times the rows and at ten times the turns.

PYTHONPATH=.venv/readers OMP_NUM_THREADS=1 python benchmarks/reading.py

With TRL on the path, its trainer prepares the same rows too.
"""

import json
import resource
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import datasets
import numpy as np
from common import QUIET, SCRATCH, arguments, hardware, in_processes
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_taskdesc import TaskDescConfig, TaskDescTrainer
from hf_taskdesc.run.fitting import load_fitting_data
from hf_taskdesc.settings.grid import load_recipe

WORDS = [
    "the",
    "a",
    "tide",
    "ship",
    "north",
    "harbour",
    "rope",
    "sail",
    "rises",
    "falls",
    "slowly",
    "today",
    "near",
    "far",
    "under",
    "stone",
    "green",
    "seven",
]


def written(rows, exchanges):
    rng, file = np.random.default_rng(0), Path(SCRATCH.name) / f"{rows}_{exchanges}.jsonl"
    with file.open("w") as out:
        for _ in range(rows):
            said = zip(("user", "assistant") * exchanges, rng.choice(WORDS, (2 * exchanges, 12)), strict=True)
            print(
                json.dumps({"messages": [{"role": role, "content": " ".join(each)} for role, each in said]}), file=out
            )
    return str(file)


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def measure(way, file, name):
    """Seconds, and the megabytes by which the peak grows. The model is loaded before either is measured."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    rows = datasets.Dataset.from_json(file, cache_dir=SCRATCH.name, keep_in_memory=True) if way != "run" else None
    if way == "TRL":
        from trl import SFTConfig, SFTTrainer
    before, start = peak(), time.perf_counter()
    if way == "run":
        load_fitting_data(load_recipe(None, {"dataset_name": file, "model_name_or_path": name}))
    elif way == "TRL":
        config = SFTConfig(max_length=None, bf16=False, **QUIET)
        SFTTrainer(model, config, train_dataset=rows, processing_class=tokenizer)
    else:
        TaskDescTrainer(model, TaskDescConfig(**QUIET), train_dataset=rows, processing_class=tokenizer)
    return time.perf_counter() - start, peak() - before


if __name__ == "__main__":
    options, _ = arguments(__doc__, model="HuggingFaceTB/SmolLM2-135M-Instruct", rows=500, exchanges=10)
    sizes = [(options.rows * a, options.exchanges * b) for a, b in ((1, 1), (10, 1), (1, 10))]
    files = [written(*size) for size in sizes]
    print(f"{options.model} on {hardware()}")
    for way in ["run", "TaskDescTrainer", *["TRL"] * bool(find_spec("trl"))]:
        found = list(in_processes(measure, [(way, file, options.model) for file in files]))
        for (rows, exchanges), (seconds, memory) in zip(sizes, found, strict=True):
            ratio = seconds / found[0][0]
            print(f"{way}: {rows:,} rows of {exchanges} exchanges: {seconds:.1f} s ({ratio:.1f}×), +{memory:.0f} MB")
