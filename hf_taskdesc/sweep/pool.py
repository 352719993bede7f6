"""Run a sweep's cells on this machine, in processes that import the libraries once for each core or GPU."""

import json
import os
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from data_builders.store.folder import LOCK
from data_builders.support.files import is_locked
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.sweep import worker
from hf_taskdesc.sweep.record import SweepRecord

Outcomes = Generator[tuple[str, str | None], None, None]  # each cell's run id and error, as it ends


class Worker:
    """The sweep's handle on one process. A crash costs one cell: the next gets a new process."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **environment}
        self.process: subprocess.Popen[str] | None = None
        self.stopped = False

    def run(self, values: dict[str, object], log: Path, report: Callable[[float], object]) -> str | None:
        """Run one cell, and return why it failed, if it did."""
        if self.process is None or self.process.poll() is not None:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", worker.__name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=self.environment,
                start_new_session=True,  # Ctrl-C reaches the sweep, which stops its workers
            )
        if self.stopped:
            self.process.kill()
        with suppress(OSError, ValueError):
            print(json.dumps({"values": values, "log": str(log)}), file=self.process.stdin, flush=True)
        for line in self.process.stdout or ():
            message = json.loads(line)
            if "progress" not in message:
                return message["error"]
            report(message["progress"])
        status = self.process.wait()
        hint = " It may have run out of memory." if status == -9 else ""
        return f"Its process ended with status {status}.{hint}"

    def stop(self) -> None:
        """Ask the process to end. A cell in training saves a checkpoint first."""
        self.stopped = True
        if self.process is not None:
            self.process.terminate()

    def kill(self) -> None:
        """End the process at once."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()


def run_cells(
    workers: list[Worker], recipes: list[Recipe], sweep: SweepRecord, advance: Callable[[str, float], object]
) -> Outcomes:
    """Hand the cells to the workers. `advance` is told each cell's share that is done."""
    waiting, ended = deque(recipes), SimpleQueue[tuple[str, str | None]]()

    def work(each: Worker) -> None:
        while not each.stopped:
            try:
                recipe = waiting.popleft()
            except IndexError:
                return
            run_id, error = sweep.id_of(recipe), None
            try:
                sweep.folder_of(run_id).mkdir(parents=True, exist_ok=True)
                if is_locked(sweep.folder_of(run_id) / LOCK):
                    error = worker.IN_USE
                elif sweep.has_work(run_id):
                    error = each.run(sweep.values_of(recipe), sweep.log_of(run_id), partial(advance, run_id))
            except Exception as failure:
                error = str(failure)
            if error == worker.IN_USE:  # by another sweep. If that one dies, the cell is ours again.
                waiting.append(recipe)
                time.sleep(0.5)
            else:
                ended.put((run_id, error))

    threads = [threading.Thread(target=work, args=[each], daemon=True) for each in workers]
    try:
        for thread in threads:
            thread.start()
        for _ in recipes:
            yield ended.get()
    finally:
        try:
            for each in workers:
                each.stop()
            deadline = time.monotonic() + worker.GRACE_SECONDS
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(max(0, deadline - time.monotonic()))
        finally:  # also after a second Ctrl-C
            for each in workers:
                each.kill()


def available_cores() -> int:
    """Count the cores that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container may be allowed fewer than it sees
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(1, quota // period))
    return cores


def workers_for(recipes: list[Recipe], workers: int | None) -> list[Worker]:
    """Make `workers` workers, by default one for each GPU or else each core. No process starts until it has a cell."""
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = 0 if any(recipe.training.use_cpu for recipe in recipes) else torch.cuda.device_count()
    gpus = visible.split(",")[:count] if visible else list(map(str, range(count)))
    # An endpoint's load is set by `concurrency`, and should not grow with this machine's cores.
    if not workers and any(recipe.predictor.server.endpoint for recipe in recipes):
        workers = 1
    workers = max(1, min(len(recipes), workers or len(gpus) or available_cores()))
    share = max(1, available_cores() // workers)
    if (limit := os.environ.get("OMP_NUM_THREADS", "")).isdigit():  # other work may need the other cores
        share = min(share, max(1, int(limit)))
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(share))
    return [Worker(threads | ({"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]} if gpus else {})) for i in range(workers)]
