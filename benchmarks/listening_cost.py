"""Time training with and without the anchor, and the listening check of a model and its base.

OMP_NUM_THREADS=1 python benchmarks/listening_cost.py [--dataset_name FILE] [--model_name_or_path MODEL] [--dtype TYPE]
"""

import argparse
import tempfile
import time

from common import hardware
from peft import LoraConfig
from transformers import AutoModelForCausalLM

from data_builders.user_files.own_data import read_own_data
from data_builders.user_files.tables import Options
from hf_taskdesc import TaskDescConfig, TaskDescTrainer
from hf_taskdesc.listening.check import replies_to
from hf_taskdesc.listening.questions import questions_for
from hf_taskdesc.predictors.local import LocalPredictor

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset_name", default="examples/routing.csv")
    parser.add_argument("--model_name_or_path", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float32"])
    options = parser.parse_args()

    family = read_own_data(options.dataset_name, Options(), None, None, seed=100)
    train, test = ([row.episode([], "exact") for row in family.parts[split]] for split in ("train", "test"))
    seconds, scratch = {}, tempfile.TemporaryDirectory()
    print(hardware())
    for weight in (1, 0):  # the first pays for warming up
        settings = {"num_train_epochs": 1, "learning_rate": 3e-4, "save_strategy": "no", "disable_tqdm": True}
        settings |= {"use_cpu": True, "bf16": options.dtype == "bfloat16", "anchor_weight": weight}
        trainer = TaskDescTrainer(
            options.model_name_or_path,
            TaskDescConfig(scratch.name, **settings),
            train_dataset=train,
            peft_config=LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM"),
        )
        began = time.perf_counter()
        trainer.train()
        seconds[weight] = time.perf_counter() - began
    print(
        f"One epoch: {seconds[0]:.0f} s, and {seconds[1]:.0f} s with the anchor ({seconds[1] / seconds[0]:.2f} times)."
    )

    base = AutoModelForCausalLM.from_pretrained(options.model_name_or_path, dtype=options.dtype).eval()
    began = time.perf_counter()
    replies_to(
        questions_for(test), LocalPredictor(base, trainer.encoding, trainer.args.per_device_eval_batch_size), True
    )
    print(f"The check: {time.perf_counter() - began:.0f} s for the untuned model. A run asks two models.")
