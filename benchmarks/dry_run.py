"""`taskdesc sweep --dry_run`'s estimate against the time that the whole command then takes.

python benchmarks/dry_run.py [--config RECIPE] [--key value ...]
"""

import os
import tempfile
import time

from common import arguments, hardware

from hf_taskdesc import run_sweep
from hf_taskdesc.studies.sweep.preview import time_in_all

if __name__ == "__main__":
    options, overrides = arguments(__doc__, config="recipes/quickstart.yaml", workers=os.cpu_count())
    cells = run_sweep(options.config, dry_run=True, workers=options.workers, **overrides)
    estimate = time_in_all(cells["seconds"], options.workers)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        run_sweep(options.config, output_dir=folder, workers=options.workers, **overrides)
        real = time.perf_counter() - start
    print(f"{hardware()}\nEstimated {estimate:.0f} s, and took {real:.0f} s: {estimate / real - 1:+.0%}.")
