"""Train LoRA with `TaskDescTrainer` and with TRL's `SFTTrainer`, and compare their time and peak memory.

Both read the same tokens in the same batches, and score the same ones, so their losses should agree. Each run has a
fresh process. `--trl all` tries each of TRL's settings, and the ratios are to its fastest.
"""

import resource
import statistics
import sys
import time
import timeit

import torch
from common import QUIET, arguments, hardware, in_processes
from datasets import Dataset, disable_progress_bars
from peft import LoraConfig
from tqdm import tqdm
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PrinterCallback, logging, set_seed

from data_builders.wording import Role
from hf_taskdesc import TaskDescConfig, TaskDescTrainer
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.models.encodings import encoding_for
from hf_taskdesc.models.precision import default_device
from hf_taskdesc.settings.grid import load_recipe
from hf_taskdesc.settings.predictor_parts import PromptSettings

# TRL's options. A setting joins some of them with "+", and "defaults" is none.
OPTIONS = {
    "defaults": {},
    "bfloat16": {"dtype": "bfloat16"},
    "no_checkpointing": {"activation_checkpointing": False},
    "eager": {"attn_implementation": "eager"},
    "padding_free": {"padding_free": True},
    "by_length": {"train_sampling_strategy": "group_by_length"},
    "multiple_of_32": {"pad_to_multiple_of": 32},
    "packing": {"packing": True, "max_length": 352, "per_device_train_batch_size": 4},  # about as many tokens a step
}
FASTEST, LEANEST = "no_checkpointing+bfloat16+padding_free", "bfloat16+padding_free"
_QUICK = "no_checkpointing+bfloat16"
ALL = ["defaults", "no_checkpointing", LEANEST, _QUICK, *(f"{_QUICK}+{each}" for each in list(OPTIONS)[3:])]
LOADING = ("dtype", "attn_implementation")


def recipe_of(case, options):
    shared = {"model_name_or_path": options.model, "max_train_samples": options.episodes} | QUIET
    if case == "vicuna":
        return load_recipe("recipes/vicuna/lora.yaml", shared | {"max_train_samples": options.episodes // 2})
    batches = {"per_device_train_batch_size": options.batch, "gradient_accumulation_steps": 8 // options.batch or 1}
    source = {"source": options.source} if options.source else {}
    return load_recipe("recipes/instructions/lora.yaml", shared | batches | source | {"prompt_format": "chat"})


def tokenised(recipe, episodes):
    """The episodes as TRL takes them ready-made, with labels at the answers alone."""
    name = recipe.model.model_name_or_path
    settings = PromptSettings(prompt_format=recipe.prompt.prompt_format)
    encoding = encoding_for(AutoTokenizer.from_pretrained(name), AutoConfig.from_pretrained(name), settings)
    for row in map(encoding.encode, episodes):
        is_answer = (role in (Role.EXAMPLE_ANSWER, Role.ANSWER) for role in row.roles)
        labels = [token if scored else -100 for token, scored in zip(row.input_ids, is_answer, strict=True)]
        yield {"input_ids": row.input_ids, "labels": labels}


def trainer_of(side, setting, recipe):
    name, adapter, training = recipe.model.model_name_or_path, recipe.adapter, recipe.training
    episodes = list(load_data(recipe).train)
    lora = {"r": adapter.lora_r, "lora_alpha": adapter.lora_alpha, "lora_dropout": adapter.lora_dropout}
    config = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **lora)
    options = QUIET | {
        "per_device_train_batch_size": training.per_device_train_batch_size,
        "gradient_accumulation_steps": training.gradient_accumulation_steps,
        "num_train_epochs": 1,
        "learning_rate": 2e-4,
        "bf16": True,
        "use_cpu": default_device().type == "cpu",
    }
    for part in setting.split("+"):
        options |= OPTIONS[part]
    options["model_init_kwargs"] = {key: options.pop(key) for key in LOADING if key in options}
    if side == "ours":
        args = TaskDescConfig(prompt_format=recipe.prompt.prompt_format, **options)
        return TaskDescTrainer(name, args, train_dataset=episodes, peft_config=config)

    from trl import SFTConfig, SFTTrainer

    disable_progress_bars()
    rows = Dataset.from_list(list(tokenised(recipe, episodes)))
    set_seed(42)  # for the same new adapter as ours
    return SFTTrainer(name, SFTConfig(**options), train_dataset=rows, peft_config=config)


def measure(side, setting, case, options):
    """The seconds that `train` takes, the process's peak memory in GB, and the mean loss."""
    logging.disable_progress_bar()
    trainer = trainer_of(side, setting, recipe_of(case, options))
    trainer.remove_callback(PrinterCallback)
    start = time.perf_counter()
    loss = trainer.train().training_loss
    seconds = time.perf_counter() - start
    if torch.cuda.is_available():
        return seconds, torch.cuda.max_memory_allocated() / 1e9, loss
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9, loss


def limit(case, options):
    """The seconds that the frozen weights' products would take, forward and back, at this machine's peak rate."""
    recipe = recipe_of(case, options)
    rows = list(tokenised(recipe, load_data(recipe).train))
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(options.model))
    in_blocks = sum(each.weight.numel() for each in model.base_model.modules() if isinstance(each, torch.nn.Linear))
    tokens = sum(len(row["input_ids"]) for row in rows)
    scored = sum(label != -100 for row in rows for label in row["labels"])
    square = torch.randn(2048, 2048, dtype=torch.bfloat16, device=default_device())
    peak = 2 * 2048**3 / min(timeit.repeat(lambda: (square @ square)[0, 0].item(), number=1, repeat=10))
    return 4 * (in_blocks * tokens + model.lm_head.weight.numel() * scored) / peak, peak, tokens


def compare(case, options):
    settings = [("ours", "defaults"), *(("trl", each) for each in (ALL if options.trl == ["all"] else options.trl))]
    jobs = [(*each, case, options) for _ in range(options.rounds) for each in settings]
    runs = list(tqdm(in_processes(measure, jobs), desc=case, total=len(jobs), unit="run"))
    medians = [list(map(statistics.median, zip(*runs[n :: len(settings)], strict=True))) for n in range(len(settings))]
    ((least, peak, tokens),) = in_processes(limit, [(case, options)])
    print(f"\n{case}: {tokens:,} tokens, whose frozen products take {least:.1f} s at {peak / 1e9:.0f} GFLOP a second")
    for (side, setting), (seconds, memory, loss) in zip(settings, medians, strict=True):
        print(f"{side:4} {setting:55} {seconds:5.1f} s {memory:5.2f} GB  loss {loss:.3f}")
    ours, fastest = medians[0], min(medians[1:])
    print(f"Ours takes {ours[0] / fastest[0]:.2f} of the time of TRL's fastest, ", end="")
    print(f"and {ours[1] / fastest[1]:.2f} of its memory. It runs at {least / ours[0]:.2f} of the limit.", flush=True)


if __name__ == "__main__":
    chosen, _ = arguments(
        __doc__,
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        cases=["instructions", "vicuna"],
        trl=[FASTEST, LEANEST],
        episodes=32,
        batch=8,
        rounds=2,
        source="",
    )
    print(hardware())
    for name in chosen.cases:
        compare(name, chosen)
