"""Training and scoring speed of this working tree against a commit's, through the public API that both have.

python benchmarks/against_commit.py COMMIT [--rounds N] [--jobs steps decoder_scoring audit cofe]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hf_taskdesc

ROOT = Path(__file__).parent.parent
SMALL = "recipes/synthetic/small.yaml"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def steps(size, folder):
    quiet = {"eval_strategy": "no", "save_strategy": "no", "eval_shots": [0], "max_eval_samples": 4}
    hf_taskdesc.run_train(SMALL, max_steps=size, output_dir=folder, **quiet)


def decoder_scoring(size, folder):
    hf_taskdesc.run_train(SMALL, max_steps=1, eval_strategy="no", max_eval_samples=size, output_dir=folder)


def audit(size, folder):
    options = {"model_name_or_path": SMOL, "shots": [10], "draws": 2, "max_eval_samples": size}
    hf_taskdesc.run_audit("examples/past_tense.csv", "examples/past_tense.yaml", output_dir=folder, **options)


def cofe(size, folder):
    """TASKDESC_TEST_DATA saves it the download."""
    data = os.environ.get("TASKDESC_TEST_DATA")
    options = {"model_name_or_path": "openai-community/gpt2", "shots": 10, "source": data and f"{data}/cofe"}
    hf_taskdesc.run_eval(task_family="cofe", max_eval_samples=size, output_dir=folder, **options)


# Each with two sizes. Their difference in time leaves out loading and the report.
JOBS = {
    job.__name__: (job, sizes)
    for job, sizes in ((steps, (20, 620)), (decoder_scoring, (16, 4016)), (audit, (4, 52)), (cofe, (8, 56)))
}


def serve():
    """For each job's name that is read, write its seconds at both sizes."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the jobs print
    for line in sys.stdin:
        job, sizes = JOBS[line.strip()]
        times = []
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder:
                start = time.perf_counter()
                job(size, folder)
                times.append(time.perf_counter() - start)
        print(*times, file=replies, flush=True)


def worker_in(tree, log):
    command = [sys.executable, Path(__file__).resolve(), "-", "--serve"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
    return subprocess.Popen(command, cwd=tree, env=os.environ | {"PYTHONPATH": str(tree)}, text=True, **pipes)


def seconds(worker, name, log):
    print(name, file=worker.stdin, flush=True)
    if not (reply := worker.stdout.readline()):
        sys.exit(Path(log.name).read_text()[-2000:])
    return list(map(float, reply.split()))


def compare(commit, names, rounds):
    with tempfile.TemporaryDirectory() as earlier, tempfile.NamedTemporaryFile() as log:
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        with worker_in(earlier, log) as old, worker_in(ROOT.resolve(), log) as new:
            for name in names:
                # In turns, so that a machine's slow spells fall on both. [round, tree, size]
                times = np.array([[seconds(worker, name, log) for worker in (old, new)] for _ in range(rounds)])
                for summary in (np.min, np.median):
                    small, large = summary(times, axis=0).T
                    before, now = large - small
                    print(
                        f"{name}, {summary.__name__}: {before:.1f} s at {commit}, and {now:.1f} s here, which is "
                        f"{before / now:.2f} times as fast.",
                        flush=True,
                    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve()
    else:
        compare(options.commit, options.jobs, options.rounds)
