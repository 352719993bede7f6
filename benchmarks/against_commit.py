"""Training and scoring speed of this working tree against a commit's, through the public API that both have.

python benchmarks/against_commit.py COMMIT [--rounds N] [--jobs NAME ...]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import hf_taskdesc

ROOT = Path(__file__).resolve().parent.parent
SMALL = "recipes/synthetic/small.yaml"
ONLY_STEPS = {"eval_strategy": "no", "save_strategy": "no", "eval_shots": [0], "max_eval_samples": 4}
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def steps(size, folder):
    hf_taskdesc.run_train(SMALL, max_steps=size, output_dir=folder, **ONLY_STEPS)


def p11_steps(size, folder, bf16=True):
    """The shape of p11.yaml, on a recipe that is the same in every commit."""
    shape = {"p": 11, "shots": 15, "encoding": "paper", "n_layer": 3, "n_inner": 256, "activation_function": "gelu"}
    hf_taskdesc.run_train(SMALL, max_steps=size, output_dir=folder, bf16=bf16, **shape, **ONLY_STEPS)


def p11_steps_float32(size, folder):
    p11_steps(size, folder, bf16=False)


def decoder_scoring(size, folder):
    hf_taskdesc.run_train(SMALL, max_steps=1, eval_strategy="no", max_eval_samples=size, output_dir=folder)


def audit(size, folder):
    options = {"model_name_or_path": SMOL, "shots": [10], "repeats": 2, "max_eval_samples": size}
    hf_taskdesc.run_audit("examples/past_tense.csv", "examples/past_tense.yaml", output_dir=folder, **options)


def cofe(size, folder):
    """TASKDESC_TEST_DATA saves it the download."""
    data = os.environ.get("TASKDESC_TEST_DATA")
    options = {"model_name_or_path": "openai-community/gpt2", "shots": 10, "source": data and f"{data}/cofe"}
    hf_taskdesc.run_eval(task_family="cofe", max_eval_samples=size, output_dir=folder, **options)


# Each with two sizes. Their difference in time leaves out loading and the report.
JOBS = {
    job.__name__: (job, sizes)
    for job, sizes in (
        (steps, (20, 620)),
        (p11_steps, (5, 85)),
        (p11_steps_float32, (5, 85)),
        (decoder_scoring, (16, 4016)),
        (audit, (4, 52)),
        (cofe, (8, 56)),
    )
}


def seconds_here(name):
    job, (small, large) = JOBS[name]
    times = []
    for size in (small, small, large):  # the first warms up
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            job(size, folder)
            times.append(time.perf_counter() - start)
    return times[2] - times[1]


@contextmanager
def checkout(commit):
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        yield tree


def printed_in(tree, script, *options):
    """The last line that a script prints on a tree's code."""
    command = [sys.executable, Path(script).resolve(), *map(str, options)]
    done = subprocess.run(command, cwd=tree, env=os.environ | {"PYTHONPATH": str(tree)}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout.splitlines()[-1]


def seconds_in(tree, name):
    """In a fresh process, since one process can be a fifth slower than the next for all of its life."""
    return float(printed_in(tree, __file__, "-", "--measure", name))


def compare(commit, names, rounds):
    with checkout(commit) as earlier:
        for name in names:
            # In turns, so that a machine's slow spells fall on both.
            pairs = [(seconds_in(earlier, name), seconds_in(ROOT, name)) for _ in range(rounds)]
            ratios = sorted(before / now for before, now in pairs)
            before, now = map(statistics.median, zip(*pairs, strict=True))
            print(
                f"{name}: {before:.1f} s at {commit}, {now:.1f} s here. This tree is {statistics.median(ratios):.2f} "
                f"times as fast ({ratios[0]:.2f} to {ratios[-1]:.2f}).",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(seconds_here(options.measure))
    else:
        compare(options.commit, options.jobs, options.rounds)
