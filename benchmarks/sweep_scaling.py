"""The whole `taskdesc sweep` command on one core and on two. For Linux.

python benchmarks/sweep_scaling.py [CELLS]
"""

import os
import subprocess
import sys
import tempfile
import time


def measure(cores, cells):
    with tempfile.TemporaryDirectory() as folder:
        options = [
            "--config",
            "recipes/synthetic/small.yaml",
            "--output_dir",
            folder,
            "--seeds",
            *map(str, range(cells)),
        ]
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "hf_taskdesc", "sweep", *options],
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
            check=True,
            capture_output=True,
        )
        return time.perf_counter() - start


if __name__ == "__main__":
    cells, cores = int(sys.argv[1]) if sys.argv[1:] else 8, sorted(os.sched_getaffinity(0))
    one, two = measure(cores[:1], cells), measure(cores[:2], cells)
    print(f"{cells} cells: {one:.0f} s on one core, and {two:.0f} s on two, which is {one / two:.2f} times as fast.")
