"""What several benchmarks share: their options, the machine's name, and fresh processes."""

import argparse
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import torch

from hf_taskdesc.cli import parse_overrides
from hf_taskdesc.store.runs import provenance


def arguments(description, **defaults):
    """The script's own options, and any recipe keys as overrides."""
    parser = argparse.ArgumentParser(
        description=description, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, value in defaults.items():
        many = isinstance(value, list)
        parser.add_argument(
            f"--{name}", default=value, type=type(value[0] if many else value), nargs="+" if many else None
        )
    options, rest = parser.parse_known_args()
    return options, parse_overrides(rest)


def hardware():
    record = provenance()
    machine = record["hardware"]
    where = machine["gpus"][0] if machine["gpus"] else f"{machine['cpu']}, {machine['threads']} thread(s)"
    return f"{where}, torch {record['versions']['torch']}, Python {sys.version.split()[0]}"


def in_processes(function, jobs, at_once=1):
    """Each job in a fresh process, so that none inherits another's allocator settings or compiled code."""
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "forkserver")
    context.set_forkserver_preload(["hf_taskdesc.training.fit"])
    with ProcessPoolExecutor(at_once, context, max_tasks_per_child=1) as pool:
        yield from pool.map(function, *zip(*jobs, strict=True))
