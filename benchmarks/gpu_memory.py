"""Peak GPU memory of a Vicuna recipe, on random weights of Vicuna-13B's shape with another model's vocabulary.

python benchmarks/gpu_memory.py [--config RECIPE] [--model_dir DIR] [--tokenizer NAME] [--key value ...]
"""

import tempfile
from pathlib import Path

import torch
from common import arguments, hardware
from random_llama import VICUNA_13B, save_random_llama
from transformers import AutoTokenizer

from hf_taskdesc import run_train

if __name__ == "__main__":
    places = {"model_dir": "outputs/random-13b", "tokenizer": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    options, overrides = arguments(__doc__, config="recipes/vicuna/qlora.yaml", **places)
    if not Path(options.model_dir, "tokenizer.json").exists():
        tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
        save_random_llama(options.model_dir, tokenizer, **VICUNA_13B | {"vocab_size": len(tokenizer)})
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    short = {"max_steps": 3, "max_train_samples": 48, "max_eval_samples": 4, "logging_steps": 1, "save_strategy": "no"}
    with tempfile.TemporaryDirectory() as folder:
        run_train(options.config, model_name_or_path=options.model_dir, output_dir=folder, **short | overrides)
    print(f"{hardware()}: {torch.cuda.max_memory_allocated() / 1e9:.1f} GB at most, in training and scoring")
