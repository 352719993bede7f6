"""Time each job as users call it, in Python and on the command line, beside its fastest peer.

make speed
make speed OPTIONS='--jobs lora predict --sizes small --model HuggingFaceTB/SmolLM2-360M-Instruct'

Each measurement has a fresh process. In Python the clock starts after the imports, and before a model is loaded. A
command is timed whole, and so is the peer's script beside it. `--patches` times ours without each of our
patches to peft and transformers instead. Models are downloaded first, and no timed work uses the network.
"""

import argparse
import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from speed import ours, peers
from speed.inputs import Work
from speed.jobs import BATCH_SIZES, FOR_BFLOAT16, JOBS

LARGE_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"  # a merge's large input
OFFLINE = os.environ | {"HF_HUB_OFFLINE": "1"}
COLUMNS = ("Job", "Input", "Size", "Python", "Command", "Peer", "Time ÷ peer's", "Memory ÷ peer's", "Of the limit", "")


@dataclass
class Measured:
    whole: float  # seconds
    memory: float  # bytes at the peak, on the GPU if there is one
    seconds: float = 0.0  # without the imports
    returned: object = None  # any replies, or the seconds of the limit


def limit(work):
    """The seconds that a job's products with the weights would take, at this machine's rate for large square ones."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(work.model, device_map="auto")
    tokenizer, rows, replies = AutoTokenizer.from_pretrained(work.model), work.rows(), Path(work.folder, "replies")
    texts = json.loads(replies.read_text()) or [row["completion"][0]["content"] for row in rows]
    prompts = tokenizer.apply_chat_template([row["prompt"] for row in rows], add_generation_prompt=True)["input_ids"]
    # A shared opening counts once.
    distinct = len({tuple(tokens[: end + 1]) for tokens in prompts for end in range(len(tokens))})
    scored = sum(len(tokens) + 1 for tokens in tokenizer(texts)["input_ids"])
    in_blocks = sum(each.weight.numel() for each in model.base_model.modules() if isinstance(each, torch.nn.Linear))
    products = JOBS[work.job].passes * (in_blocks * (distinct + scored) + model.lm_head.weight.numel() * scored)
    side = 2048 if model.device.type == "cpu" else 8192
    square = torch.randn(side, side, dtype=getattr(torch, work.dtype), device=model.device)
    seconds = min(timeit.repeat(lambda: (square @ square)[0, 0].item(), number=1, repeat=10))
    return lambda: products / (2 * side**3 / seconds)


def sides_of(job):
    left_out = {f"without {name}": partial(ours.without, name.split(" + "), job.ours) for name in job.patches}
    return {"ours": job.ours, "input": lambda work: partial(job.write, work), "limit": limit} | job.peers | left_out


def in_this_process(side, work):
    call = sides_of(JOBS[work.job])[side](work)
    gc.freeze()  # a walk through the libraries takes a third of a second, and would fall on either side by chance
    start = time.perf_counter()
    returned = call()
    found = {"seconds": time.perf_counter() - start, "returned": returned if type(returned) in (list, float) else None}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        found["memory"] = torch.cuda.max_memory_allocated()
    Path(work.folder, "found").write_text(json.dumps(found))


def run(work, *arguments):
    shutil.rmtree(work.output, ignore_errors=True)
    with Path(work.folder, "log").open("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *arguments], stdout=log, stderr=log, env=OFFLINE)
        _, status, usage = os.wait4(process.pid, 0)
        log.seek(0)
        if "Taking the stock path" in (printed := log.read()) or status:
            sys.exit(f"{printed[-3000:]}\nThis failed, or left a fast path: {' '.join(arguments)}")
    return Measured(time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def measure(side, work):
    whole = run(work, "-m", "speed", "--one", side, json.dumps(asdict(work)))
    return Measured(**asdict(whole) | json.loads(Path(work.folder, "found").read_text()))


def best_of(rounds, once):
    return min((once() for _ in range(rounds)), key=lambda each: each.seconds or each.whole)


def fastest_peer(work, fastest):
    """Larger batches are tried until one is no faster, or holds every prompt."""
    names, best = list(JOBS[work.job].peers), None
    for name, batch_size in zip(names, BATCH_SIZES, strict=False):
        peer = fastest(partial(measure, name, work))
        if best and peer.seconds >= best[1].seconds:
            break
        best = name, peer
        if name == names[-1] or batch_size >= len(peers.prompts_of(work)):
            break
    return best


def beside_its_peer(work):
    # A cold cache or a busy moment would decide a small input's ratio.
    fastest = partial(best_of, 2 if work.size == JOBS[work.job].small else 1)
    job, mine, arguments = JOBS[work.job], fastest(partial(measure, "ours", work)), ours.command(work)
    command = arguments and fastest(partial(run, work, "-m", "hf_taskdesc", *arguments)).whole
    cells = {"Python": f"{mine.seconds:.1f} s", "Command": f"{command:.1f} s" if command else ""}
    if job.peers:
        name, peer = fastest_peer(work, fastest)
        whole = fastest(partial(run, work, *job.peer_command)).whole if job.peer_command else peer.whole
        ratios = [mine.seconds / peer.seconds, *([command / whole] if command else [])]
        cells |= {"Peer": name, "Time ÷ peer's": ", ".join(f"{ratio:.2f}" for ratio in ratios)}
        cells["Memory ÷ peer's"] = f"{mine.memory / peer.memory:.2f}"
        if mine.returned:
            cells[""] = f"{sum(a == b for a, b in zip(mine.returned, peer.returned, strict=True))} equal replies"
    if job.passes:
        Path(work.folder, "replies").write_text(json.dumps(mine.returned))
        cells["Of the limit"] = f"{measure('limit', work).returned / mine.seconds:.2f}"
    yield cells


def without_each_patch(work):
    mine = best_of(2, partial(measure, "ours", work))
    for side in (f"without {name}" for name in JOBS[work.job].patches if work.bf16 or name not in FOR_BFLOAT16):
        other = best_of(2, partial(measure, side, work))
        ratios = {"Time ÷ peer's": mine.seconds / other.seconds, "Memory ÷ peer's": mine.memory / other.memory}
        yield {"Python": f"{mine.seconds:.1f} s", "Peer": side} | {key: f"{each:.2f}" for key, each in ratios.items()}


def inputs_of(options):
    for name, job in ((name, JOBS[name]) for name in options.jobs if JOBS[name].patches or not options.patches):
        for shape in (shape for shape in job.shapes if not (shape and options.shapes) or shape in options.shapes):
            if "small" in options.sizes:
                yield name, shape, job.small, options.model
            if "large" in options.sizes and name != "start-up":
                yield name, shape, 10 * job.small, LARGE_MODEL if name == "merge" else options.model


def fastest_dtype():
    """Another process is asked, since the peak memory of each child starts at this one's."""
    script = "from hf_taskdesc.models.precision import *; print(has_native_bf16(default_device()))"
    return "bfloat16" if "True" in subprocess.check_output([sys.executable, "-c", script], text=True) else "float32"


def download(model):
    """Loading fetches just the files that the jobs read, and works on a mirror that lists none."""
    script = "import sys, transformers; transformers.pipeline('text-generation', sys.argv[1], device='cpu')"
    if (loaded := subprocess.run([sys.executable, "-c", script, model], capture_output=True, text=True)).returncode:
        sys.exit(f"{loaded.stderr[-1000:]}\n{model} is no folder, and could not be downloaded.")


def print_table(options):
    if not (chosen := list(inputs_of(options))):
        shapes = "; ".join(f"{name} has {', '.join(job.shapes)}" for name, job in JOBS.items() if any(job.shapes))
        patched = " and ".join(name for name, job in JOBS.items() if job.patches)
        others = f"Only {patched} have patches, and start-up has no large input."
        sys.exit(f"These options leave nothing to time. Of the shapes, {shapes}. {others}")
    for model in {model for *_, model in chosen if not Path(model).is_dir()}:
        download(model)
    dtype = options.dtype or fastest_dtype()
    print(f"Timing {options.model} in {dtype}.", file=sys.stderr)
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    for name, shape, size, model in chosen:
        with tempfile.TemporaryDirectory() as folder:
            measure("input", work := Work(name, shape, size, model, dtype, folder))
            for cells in (without_each_patch if options.patches else beside_its_peer)(work):
                cells |= {"Job": name, "Input": shape, "Size": f"{size:,}"}
                print(f"| {' | '.join(cells.get(column, '') for column in COLUMNS)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", nargs="+", default=list(JOBS), choices=list(JOBS))
    parser.add_argument("--shapes", nargs="+", choices=["shared", "apart", "long", "turns"])
    parser.add_argument("--sizes", nargs="+", default=["small", "large"], choices=["small", "large"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument(
        "--dtype", choices=["bfloat16", "float32"], help="bfloat16 if the device has instructions for it"
    )
    parser.add_argument("--patches", action="store_true")
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        in_this_process(options.one[0], Work(**json.loads(options.one[1])))
    else:
        print_table(options)


if __name__ == "__main__":
    main()
