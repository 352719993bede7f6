"""Time and peak memory of `taskdesc build synthetic` at one and at ten million episodes.

python benchmarks/build_synthetic.py
"""

import os
import subprocess
import sys
import tempfile
import time


def measure(size):
    with tempfile.TemporaryDirectory() as folder:
        options = f"build synthetic --info_nats 1.386 --size {size} --output_dir".split()
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "hf_taskdesc", *options, folder], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("The build failed.")
        return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


if __name__ == "__main__":
    (seconds, memory), (more_seconds, more_memory) = measure(1_000_000), measure(10_000_000)
    print(f"1 million: {seconds:.1f} s, {memory:.0f} MB")
    print(f"10 million: {more_seconds:.1f} s, {more_memory:.0f} MB ({more_memory / memory:.2f} times the memory)")
