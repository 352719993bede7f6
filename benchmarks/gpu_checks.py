"""The checks that `gpu_check.py` runs. Each returns its speed and what it found, or raises an error."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import torch
from random_llama import VICUNA_13B, llama_config, prompt_tokenizer, save_random_llama
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, TrainerCallback

from data_builders.store.folder import RUN
from data_builders.store.records import read_json, read_rows
from hf_taskdesc import TaskDescError, merge_adapter, run_audit, run_eval, run_predict, run_train
from hf_taskdesc.models import memory
from hf_taskdesc.models.precision import default_device, has_native_bf16
from hf_taskdesc.models.pretrained import locate, weights_dtype
from hf_taskdesc.settings.grid import load_recipe
from hf_taskdesc.store import runs

PAPER, PAPER_FAST = "recipes/synthetic/paper.yaml", "recipes/synthetic/paper_fast.yaml"
LORA, QLORA = "recipes/vicuna/lora.yaml", "recipes/vicuna/qlora.yaml"
EXAMPLES = Path(__file__).parent.parent / "examples"
ROUTING, ROUTING_PROMPTS = EXAMPLES / "routing.csv", EXAMPLES / "routing_bare.yaml"
PEERS = {"predict": "transformers", "scoring": "lm_eval", "lora": "trl"}
SPEED_SECONDS = 500  # less than a check may take, so that the benchmark starts no more measurements after it
SHORT = {"max_eval_samples": 16, "eval_strategy": "no", "save_strategy": "no", "disable_tqdm": True}
# Large weights, so that its answers differ from prompt to prompt.
SMALL_LLAMA = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL_LLAMA |= {"initializer_range": 0.2}
SMOL_135M = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9}
SMOL_135M |= {"num_key_value_heads": 3}
LOSS_TOLERANCE = 0.01  # at any point of the curve, as a share of float32's loss
LEAST_FALL = 0.01  # as a share of the first loss
LEAST_AGREEMENT = 0.95  # of answers. Rounding may break a near tie the other way.


@dataclass
class Setup:
    """Where the checks write, the Llama's shape, and recipe keys for each kind of model."""

    folder: Path
    llama_shape: dict = field(default_factory=VICUNA_13B.copy)
    decoder: dict = field(default_factory=dict)
    vicuna: dict = field(default_factory=dict)


class CheckFailed(Exception):
    """The work ran, and its result is wrong."""


class Skipped(Exception):
    """This GPU is not meant for the work."""


class Meter(TrainerCallback):
    """The time of each step."""

    def __init__(self):
        self.ends = []

    def on_step_end(self, *_, **__):
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())

    @property
    def speed(self):
        """Over the later half of the steps, since the first ones compile and allocate."""
        later = pd.Series(self.ends).diff().iloc[len(self.ends) // 2 :]
        return f"{1 / statistics.median(later):.3g} steps/s"


class Interrupt(TrainerCallback):
    """Stops a run after its first checkpoint."""

    def on_step_begin(self, args, state, *_, **__):
        if state.global_step == args.save_steps:
            raise KeyboardInterrupt


def losses_in(folder):
    return pd.Series([row["loss"] for row in read_rows(folder / runs.CURVES) if row["split"] == "train"])


def train(recipe, folder, settings):
    """Its speed, and how its loss fell."""
    is_emulated = torch.cuda.is_available() and not has_native_bf16(default_device())
    if is_emulated and load_recipe(recipe, settings).training.bf16:
        raise Skipped("This GPU has no bfloat16.")
    meter = Meter()
    run_train(recipe, output_dir=folder, callbacks=[meter], **settings)
    first, last = losses_in(folder).iloc[[0, -1]]
    precision = read_json(folder / RUN)[runs.MIXED_PRECISION]
    fall = f"loss {first:.3f} to {last:.3f} in {'float32' if precision == 'no' else precision}"
    if not last < (1 - LEAST_FALL) * first:
        raise CheckFailed(f"It did not learn: {fall}.")
    return meter.speed, fall


def decoder(recipe, keys, setup, name):
    """The paper's decoder learns, and as it does in float32."""
    folder, baseline = setup.folder / name, setup.folder / "float32"
    speed, fall = train(recipe, folder, SHORT | {"max_steps": 60, "logging_steps": 10} | keys | setup.decoder)
    if folder == baseline:
        return speed, fall
    if not runs.is_finished(baseline):
        return speed, f"{fall}, not compared with float32"
    gap = (losses_in(folder) / losses_in(baseline) - 1).abs().max()
    if gap > LOSS_TOLERANCE:
        raise CheckFailed(f"Its loss is up to {gap:.2%} from float32's.")
    return speed, f"{fall}, within {gap:.2%} of float32"


def resume(setup, name):
    """With deterministic kernels, a run that is stopped and started again ends with the weights of one that is not."""
    whole, stopped = setup.folder / name / "whole", setup.folder / name / "stopped"
    settings = SHORT | setup.decoder | {"bf16": has_native_bf16(default_device()), "optim": "adamw_torch_fused"}
    settings |= {"full_determinism": True, "max_steps": 6, "save_strategy": "steps", "save_steps": 3}
    run_train(PAPER, output_dir=whole, **settings)
    with suppress(KeyboardInterrupt):
        run_train(PAPER, output_dir=stopped, callbacks=[Interrupt()], **settings)
    run_train(PAPER, output_dir=stopped, **settings)
    if (step := read_json(stopped / RUN)["resumed_from_step"]) != settings["save_steps"]:
        raise CheckFailed(f"The run went on from step {step}.")
    torch.testing.assert_close(*(load_file(run / "model.safetensors") for run in (stopped, whole)), rtol=0, atol=0)
    return "", "equal weights, bit for bit"


def scoring(setup, name):
    """In float32, ranked and generated answers are those that a CPU gives."""
    model = save_random_llama(setup.folder / name / "model", prompt_tokenizer(), **SMALL_LLAMA)
    settings = {"model_name_or_path": model, "prompt_format": "vicuna", "dtype": "float32"}
    settings |= {"shots": 2, "max_eval_samples": 32}

    def answers(method, use_cpu):
        folder = setup.folder / name / f"{method}-{use_cpu}"
        run_eval({}, output_dir=folder, eval_method=method, use_cpu=use_cpu, **settings)
        return pd.read_parquet(folder / runs.PREDICTIONS)["raw" if method == "generate" else "prediction"]

    here, on_cpu = (pd.concat([answers("rank", use_cpu), answers("generate", use_cpu)]) for use_cpu in (False, True))
    return "", agreement(here, on_cpu, "the CPU's")


def chat_model(folder, shape=SMALL_LLAMA):
    tokenizer = prompt_tokenizer()
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "extra_special_tokens": ["<|im_start|>"]})
    tokenizer.pad_token = tokenizer.unk_token
    tokenizer.chat_template = (EXAMPLES / "tools.jinja").read_text()
    shape = shape | {"max_position_embeddings": 4096, "eos_token_id": tokenizer.eos_token_id}
    return save_random_llama(folder / "model", tokenizer, **shape), tokenizer


def long_replies(setup, name):
    """In float32, `predict` gives the replies of stock `generate`."""
    model, tokenizer = chat_model(setup.folder / name)
    chats = [[{"role": "user", "content": text}] for text in pd.read_csv(ROUTING)["input"][:48]]
    settings = {"model_name_or_path": model, "dtype": "float32", "max_new_tokens": 64}
    rows = run_predict([{"messages": chat} for chat in chats], output_dir=setup.folder / name / "replies", **settings)

    tokenizer.padding_side = "left"
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    stock = AutoModelForCausalLM.from_pretrained(model, dtype="float32").to(default_device())
    tokens = stock.generate(**prompts.to(stock.device), max_new_tokens=64, pad_token_id=tokenizer.eos_token_id)
    wanted = pd.Series(tokenizer.batch_decode(tokens[:, prompts["input_ids"].shape[1] :], skip_special_tokens=True))
    return "", agreement(
        rows.get("output_raw", rows["output"]).fillna(rows["output"]).str.strip(),
        wanted.str.strip(),
        "stock generate's",
    )


def agreement(found, wanted, whose):
    share = f"{(found == wanted).sum()} of {len(found)} replies are {whose}"
    if (found == wanted).mean() < LEAST_AGREEMENT:
        raise CheckFailed(f"Only {share}.")
    return share


def own_data(keys, setup, name):
    """An adapter learns a file's rows, is compared with its base, and can be merged."""
    folder = setup.folder / name
    settings = {"model_name_or_path": chat_model(folder)[0], "use_peft": True, "learning_rate": 0.01, "max_steps": 20}
    settings |= {"max_eval_samples": 16, "max_new_tokens": 8, "logging_steps": 5, "disable_tqdm": True}
    outcome = train({}, folder / "adapter", settings | keys)
    merge_adapter(folder / "adapter", folder / "merged")
    return outcome


def audit(setup, name):
    """An audit of two prompts runs to its verdict."""
    settings = {"model_name_or_path": chat_model(setup.folder / name)[0], "max_eval_samples": 16}
    run_audit(ROUTING, ROUTING_PROMPTS, output_dir=setup.folder / name / "audit", **settings)
    return "", "a verdict"


def speed(setup, name):
    """`make speed` times long replies beside each peer that is installed."""
    shape, size = (SMALL_LLAMA, "small") if setup.llama_shape == SMALL_LLAMA else (SMOL_135M, "large")
    jobs = [job for job, peer in PEERS.items() if find_spec(peer)]
    model = chat_model(setup.folder / name, shape)[0]
    options = ["--jobs", *jobs, "--shapes", "long", "--sizes", size, "--model", model]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    table = subprocess.check_output(
        [sys.executable, "-m", "speed", *options], env=environment, text=True, timeout=SPEED_SECONDS
    )
    print(table)
    titles, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    job, ratios = titles.index("Job"), titles.index("Time ÷ peer's")
    found = [f"{row[job]} {row[ratios]}" for row in rows]
    found += [f"{each} untimed, since {peer} is not installed" for each, peer in PEERS.items() if each not in jobs]
    return "", f"of the peer's time: {'; '.join(found)}"


def vicuna(recipe, setup, name):
    """A Vicuna recipe trains an adapter, which is saved, loaded again and scored."""
    model, shape = setup.folder / "llama", setup.llama_shape
    settings = SHORT | {"model_name_or_path": str(model), "logging_steps": 1} | setup.vicuna | {"max_steps": 4}
    tokenizer = prompt_tokenizer()
    llama_config(tokenizer, **shape).save_pretrained(model)
    loaded = load_recipe(recipe, settings)
    try:
        memory.check("the model", needed := estimate(loaded), default_device())
    except TaskDescError:
        raise Skipped(f"It needs {needed / 1e9:.1f} GB before activations.") from None
    if not (model / "tokenizer.json").exists():
        save_random_llama(model, tokenizer, **shape)
    # Every step has the same episodes, so that the loss falls only if the adapter learns.
    settings["max_train_samples"] = loaded.training.episodes_a_step
    speed, fall = train(recipe, setup.folder / name, settings)
    return speed, f"{fall}; {needed / 1e9:.3g} GB estimated before activations"


def estimate(recipe):
    """The bytes by which a run is judged to fit."""
    source, adapter = locate(recipe.model), recipe.adapter
    dtype = weights_dtype(source, default_device(), adapter)
    return memory.estimate(source.skeleton(adapter), recipe.model, dtype, training=True)


CHECKS = {
    "float32": partial(decoder, PAPER, {}),
    "fp16": partial(decoder, PAPER, {"fp16": True}),
    "bf16": partial(decoder, PAPER, {"bf16": True}),
    "fused_adam": partial(decoder, PAPER, {"bf16": True, "optim": "adamw_torch_fused"}),
    "compile": partial(decoder, PAPER_FAST, {}),
    "resume": resume,
    "scoring": scoring,
    "long_replies": long_replies,
    "audit": audit,
    "conversations": partial(own_data, {"dataset_name": str(EXAMPLES / "conversations.jsonl"), "bf16": True}),
    "float16_base": partial(own_data, {"dataset_name": str(ROUTING), "dtype": "float16", "early_stopping_patience": 2}),
    "anchor": partial(
        own_data,
        {"dataset_name": str(ROUTING), "descriptions": str(ROUTING_PROMPTS), "bf16": True}
        | {"description_dropout": 1, "anchor_weight": 1},
    ),
    "speed": speed,
    "lora": partial(vicuna, LORA),
    "qlora": partial(vicuna, QLORA),
}
