"""Processes that run a sweep's cells, one after another, so that the libraries are imported once per core or GPU."""

import gc
import json
import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from data_builders.errors import TaskDescError


class Worker:
    """The sweep's handle on one process. A crash costs one cell: the next gets a new process."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
        self.process: Any = None
        self.stopped = False

    def run(self, values: dict[str, Any], log: Path, report: Callable[[float], object]) -> str | None:
        """Run one cell, and return why it failed, if it did."""
        if self.process is None or self.process.poll() is not None:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=self.environment,
                start_new_session=True,  # Ctrl-C reaches the sweep, which stops its workers
            )
        if self.stopped:
            self.stop()
        with suppress(OSError, ValueError):
            print(json.dumps({"values": values, "log": str(log)}), file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            message = json.loads(line)
            if "progress" not in message:
                return message["error"]
            report(message["progress"])
        status = self.process.wait()
        return f"Its process ended with status {status}." + " It may have run out of memory." * (status == -9)

    def stop(self) -> None:
        self.stopped = True
        if self.process is not None:
            self.process.kill()
            self.process.wait()


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container may be allowed fewer than it sees
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(1, quota // period))
    return cores


def plan_workers(cells: int, workers: int | None, use_cpu: bool) -> list[Worker]:
    """One for each GPU or, without any, for each core. No process starts until it is given a cell."""
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = 0 if use_cpu else torch.cuda.device_count()
    gpus = visible.split(",")[:count] if visible else list(map(str, range(count)))
    workers = max(1, min(cells, workers or len(gpus) or available_cores()))
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(max(1, available_cores() // workers)))
    return [Worker(threads | ({"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]} if gpus else {})) for i in range(workers)]


def _serve() -> None:
    # The pipes get descriptors of their own, since the standard ones go to each cell's log.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    cells: SimpleQueue[dict[str, Any]] = SimpleQueue()

    def listen() -> None:
        for line in requests:
            cells.put(json.loads(line))
        os._exit(1)  # the sweep is gone

    def send(**message: Any) -> None:
        print(json.dumps(message), file=replies, flush=True)

    threading.Thread(target=listen, daemon=True).start()
    from hf_taskdesc.recipe import Recipe
    from hf_taskdesc.studies.single import execute

    while True:
        cell, error = cells.get(), None
        with Path(cell["log"]).open("a") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        try:
            execute(Recipe(cell["values"]), lambda fraction: send(progress=fraction))
        except Exception as failure:
            traceback.print_exc()
            error = str(failure) if isinstance(failure, TaskDescError) else f"{type(failure).__name__}: {failure}"
        gc.collect()
        sys.stdout.flush()
        send(error=error)


if __name__ == "__main__":
    _serve()
