"""Run a sweep's cells one after another, as a worker process."""

import gc
import json
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import Any

IN_USE = "Another process has this cell."
GRACE_SECONDS = 60  # for a checkpoint, once a worker is told to stop


def run_cell(values: dict[str, object], log: str, report: Callable[[float], object] = lambda _: None) -> str | None:
    """Run one cell, and return why it failed, if it did. From here on, this process's output goes to `log`."""
    from data_builders.errors import TaskDescError
    from data_builders.store.folder import FolderInUse
    from hf_taskdesc.run.execution import execute
    from hf_taskdesc.settings.recipe import Recipe
    from hf_taskdesc.sweep.record import agreed_precision, check_inputs

    try:
        with Path(log).open("a") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        with kept_environment():
            recipe = Recipe.parse(values)
            execute(recipe, report, agree=partial(agreed_precision, recipe), check_inputs=partial(check_inputs, recipe))
    except FolderInUse:
        return IN_USE
    except Exception as failure:
        with suppress(OSError):  # the disk may be full
            traceback.print_exc()
        return str(failure) if isinstance(failure, TaskDescError) else f"{type(failure).__name__}: {failure}"
    finally:
        gc.collect()
        with suppress(OSError):
            sys.stdout.flush()
    return None


@contextmanager
def kept_environment() -> Iterator[None]:
    """Remove new environment variables on leaving. TrainingArguments adds some, and the next cell would read them."""
    before = set(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before:
            del os.environ[name]


def _serve() -> None:
    # The pipes get descriptors of their own, since the standard ones go to each cell's log.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    cells: SimpleQueue[dict[str, Any]] = SimpleQueue()

    def listen() -> None:
        for line in requests:
            cells.put(json.loads(line))
        os.kill(os.getpid(), signal.SIGTERM)  # the sweep is gone
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    def send(**message: object) -> None:
        with suppress(BrokenPipeError):
            print(json.dumps(message), file=replies, flush=True)

    threading.Thread(target=listen, daemon=True).start()
    gc.disable()  # importing makes little garbage, and many collections
    import_module("hf_taskdesc.run.execution")
    gc.freeze()  # each cell collects garbage several times, and would walk through all the libraries
    gc.enable()
    while True:
        report = lru_cache(maxsize=1)(lambda fraction: send(progress=fraction))  # only when it changes
        send(error=run_cell(**cells.get(), report=report))


if __name__ == "__main__":
    _serve()
