"""What the training benchmarks share: our trainer for a recipe, and the stock Trainer at the same shape."""

import argparse
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import torch
from accelerate.state import AcceleratorState
from transformers import GPT2Config, GPT2LMHeadModel, PrinterCallback, Trainer, TrainingArguments, set_seed

from data_builders.wording import Role
from hf_taskdesc.cli import parse_overrides
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.settings.grid import load_recipe
from hf_taskdesc.store.runs import provenance
from hf_taskdesc.training.config import config_from
from hf_taskdesc.training.fit import trainer_for

SCRATCH = tempfile.TemporaryDirectory()
QUIET = {"save_strategy": "no", "eval_strategy": "no", "disable_tqdm": True, "output_dir": SCRATCH.name}


def arguments(description, **defaults):
    """The script's own options, and any recipe keys as overrides."""
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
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


def our_trainer(config, overrides):
    recipe = load_recipe(config, overrides | QUIET)
    trainer = trainer_for(recipe, config_from(recipe), load_data(recipe))
    trainer.remove_callback(PrinterCallback)
    return trainer


def stock_trainer(ours, **options):
    """The shape, tokens, batches and scored positions of `ours`. Everything else is transformers' default."""
    shape = ("vocab_size", "n_positions", "n_layer", "n_embd", "n_head", "n_inner", "bos_token_id", "eos_token_id")
    # All three remember our precision or our compiler.
    AcceleratorState._reset_state()
    os.environ.pop("ACCELERATE_DYNAMO_BACKEND", None)
    torch.backends.fp32_precision = "none"
    set_seed(ours.args.seed)
    model = GPT2LMHeadModel(GPT2Config(**{key: getattr(ours.model.config, key) for key in shape}))

    def collate(episodes):
        batch = ours.encoding.collate(episodes)
        answers = torch.isin(batch["roles"], torch.tensor([Role.EXAMPLE_ANSWER, Role.ANSWER]))
        return {"input_ids": batch["input_ids"], "labels": batch["input_ids"].masked_fill(~answers, -100)}

    args = TrainingArguments(
        max_steps=ours.args.max_steps,
        per_device_train_batch_size=ours.args.per_device_train_batch_size,
        seed=ours.args.seed,
        use_cpu=ours.args.use_cpu,
        train_sampling_strategy="sequential",
        remove_unused_columns=False,
        **QUIET | options,
    )
    trainer = Trainer(model, args, data_collator=collate, train_dataset=ours.train_dataset)
    trainer.remove_callback(PrinterCallback)
    return trainer
