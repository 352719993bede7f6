"""Real processes that train, and meet a real signal or a real failed write at a chosen moment."""

import gc
import multiprocessing
import os
import resource
import signal
import sys
from multiprocessing.connection import wait
from pathlib import Path

from helpers import free_port

# The server imports the libraries once. Every process is a fresh copy of it.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["hf_taskdesc.run.execution", "peft", "transformers.models.gpt2.modeling_gpt2"])


def train(recipe, ranks, fault=None, moment="compute_loss", step=0):
    """Each rank's exit code, and the first one's messages. The fault comes as a trainer method is called at a step."""
    log = Path(recipe["output_dir"]).with_suffix(".log")
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(ranks)}
    processes = []
    for rank in range(ranks):
        environment = group | {"RANK": str(rank), "LOCAL_RANK": str(rank)} if ranks > 1 else {}
        # The first rank does the writing. A signal to the last one has to reach the others.
        struck = rank == (ranks - 1 if isinstance(fault, signal.Signals) else 0)
        arguments = (recipe, environment, log if rank == 0 else os.devnull, fault if struck else None, moment, step)
        processes.append(CONTEXT.Process(target=_rank, args=arguments))
        processes[-1].start()
    for process in processes:
        if not wait([process.sentinel], 180):
            process.kill()
        process.join()
    return [process.exitcode for process in processes], log.read_text()


def full_disk(trainer):
    folder = Path(trainer.args.output_dir, f"checkpoint-{trainer.state.global_step}")
    folder.mkdir(exist_ok=True)
    (folder / "optimizer.pt").unlink(missing_ok=True)
    (folder / "optimizer.pt").symlink_to("/dev/full")


def file_size_limit(_):
    resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))


def _rank(recipe, environment, log, fault, moment, step):
    gc.freeze()  # or each collection would copy the server's memory
    os.environ.update(environment)
    for descriptor in (1, 2):
        os.dup2(os.open(log if descriptor == 2 else os.devnull, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)

    from hf_taskdesc import TaskDescError
    from hf_taskdesc.run.execution import execute
    from hf_taskdesc.settings.grid import load_recipe
    from hf_taskdesc.training.fast import FastTrainer

    method = getattr(FastTrainer, moment)

    def struck(self, *args, **kwargs):
        if fault and self.state.global_step == step:
            setattr(FastTrainer, moment, method)
            os.kill(os.getpid(), fault) if isinstance(fault, signal.Signals) else fault(self)
        return method(self, *args, **kwargs)

    setattr(FastTrainer, moment, struck)
    try:
        execute(load_recipe(recipe, {}))
    except TaskDescError as error:
        sys.exit(f"Error: {error}")
