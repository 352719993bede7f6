"""Run a sweep's cells as a Slurm job array, through submitit. A job that is pre-empted or out of time is requeued."""

import getpass
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_builders.errors import TaskDescError, first_line, one_of
from data_builders.support.terminal import status
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.sweep import worker
from hf_taskdesc.sweep.pool import Outcomes
from hf_taskdesc.sweep.record import SweepRecord

if TYPE_CHECKING:
    from submitit import AutoExecutor
    from submitit.helpers import DelayedSubmission

_GENERIC = ("name", "timeout_min", "mem_gb", "cpus_per_task", "gpus_per_node")
_SLURM = ("partition", "account", "qos", "constraint", "exclude", "gres", "setup", "signal_delay_s", "srun_args")
_ARRAY_SIZE = 1000  # Slurm's usual limit
_TIME_OUTS = 1000  # submitit would give a job up after three, however far it had come
_QUEUE_SECONDS = 30  # between looks at the queue, which is also the time that a result has to cross a file system


class Job:
    """One cell, as submitit runs it."""

    def __call__(self, values: dict[str, object], log: str) -> str | None:
        while (error := worker.run_cell(values, log)) == worker.IN_USE:
            time.sleep(10)
        return error

    def checkpoint(self, values: dict[str, object], log: str) -> "DelayedSubmission":
        """Return what submitit queues in this job's place: the same call, which resumes."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, values, log)


class Queue:
    """A watch on which jobs have left Slurm's queue. submitit asks only the accounting, which a cluster may lack."""

    def __init__(self) -> None:
        self._next_look = 0.0
        self._absent: set[str] = set()

    def gone(self, job_ids: Iterable[str]) -> set[str]:
        """Return the jobs that were absent at this look and the last. A queue that cannot be read gives none."""
        if time.monotonic() < self._next_look:
            return set()
        self._next_look = time.monotonic() + _QUEUE_SECONDS
        command = ["squeue", "--noheader", "--all", "--array", "--format=%i", f"--user={getpass.getuser()}"]
        try:
            queued = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.split()
        except (OSError, subprocess.SubprocessError):
            return set()
        before, self._absent = self._absent, set(job_ids) - set(queued)
        return before & self._absent


def executor_for(folder: Path, options: Mapping[str, Any], workers: int | None) -> "AutoExecutor":
    """Make a submitit executor from the job options. `cluster: local` runs the jobs on this machine, all at once."""
    if not isinstance(options, Mapping):
        raise TaskDescError("slurm maps job options to values, as in `{partition: gpu, gpus_per_node: 1}`.")
    if not find_spec("submitit"):
        raise TaskDescError("Sweeps on Slurm need submitit. Run `pip install submitit`.")
    import submitit

    for key in options:
        one_of("Slurm option", key, [*_GENERIC, *_SLURM, "additional_parameters", "cluster"])
    given = {"name": "taskdesc", "timeout_min": 240, "array_parallelism": workers, **options}
    cluster = one_of("cluster", given.pop("cluster", "slurm"), ["slurm", "local"])
    try:
        executor = submitit.AutoExecutor(folder / ".slurm", cluster, slurm_max_num_timeout=_TIME_OUTS)
        executor.update_parameters(**{key if key in _GENERIC else f"slurm_{key}": given[key] for key in given})
    except (AssertionError, RuntimeError, ValueError) as error:
        raise TaskDescError(f"slurm: {first_line(error)}") from error
    return executor


def run_as_jobs(
    executor: "AutoExecutor", recipes: list[Recipe], sweep: SweepRecord, _: Callable[[str, float], object]
) -> Outcomes:
    """Submit the cells, and wait for them. Jobs that are left when this ends are cancelled."""
    from submitit.core.utils import FailedJobError, UncompletedJobError

    jobs: dict[str, Any] = {}
    try:
        for start in range(0, len(recipes), _ARRAY_SIZE):
            cells = {sweep.id_of(recipe): sweep.values_of(recipe) for recipe in recipes[start : start + _ARRAY_SIZE]}
            for run_id in cells:
                sweep.folder_of(run_id).mkdir(parents=True, exist_ok=True)
            try:
                array = executor.map_array(Job(), [*cells.values()], [str(sweep.log_of(run_id)) for run_id in cells])
            except FailedJobError as error:
                raise TaskDescError(f"Slurm refused the jobs: {first_line(error)}") from error
            jobs |= zip(cells, array, strict=True)
            status(f"Submitted jobs {array[0].job_id} to {array[-1].job_id}. Their logs are in {executor.folder}.")
        queue = Queue()
        while jobs:
            gone = queue.gone(job.job_id for job in jobs.values()) if executor.cluster == "slurm" else set()
            for run_id in [run_id for run_id, job in jobs.items() if job.done()]:
                job = jobs.pop(run_id)
                try:
                    yield run_id, job.result()
                except UncompletedJobError as error:
                    yield run_id, f"Job {job.job_id} ended without a result: {first_line(error)}"
            for run_id in [run_id for run_id, job in jobs.items() if job.job_id in gone]:
                job = jobs.pop(run_id)
                yield run_id, f"Job {job.job_id} left the queue without a result. Any log is in {executor.folder}."
            time.sleep(1)
    finally:
        for job in jobs.values():
            with suppress(OSError):
                job.cancel(check=False)
