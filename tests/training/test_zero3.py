"""The shipped ZeRO-3 config, on DeepSpeed's CPU accelerator. `make test-slow` installs DeepSpeed for it."""

import json
import os
import shutil
from importlib.util import find_spec

import pytest
import torch
from helpers import ROOT, free_port, python, recipe_file, rows_of, weights_of

from hf_taskdesc import run_eval

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("deepspeed"), reason="DeepSpeed is not installed.")]

SMALL = {"shots": 2, "max_steps": 4, "save_steps": 2, "max_train_samples": 32, "max_eval_samples": 8, "seed": 100}


def sharded(recipe, folder):
    launch = ["-m", "accelerate.commands.launch", "--config_file", ROOT / "accelerate_configs/deepspeed_zero3.yaml"]
    launch += ["--num_processes", 1, "--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    arguments = [ROOT / "tests/zero3_on_cpu.py", "--config", recipe, "--output_dir", folder]
    python(*launch, *arguments, env=os.environ | {"DS_ACCELERATOR": "cpu"})


@pytest.mark.parametrize(
    ("name", "file"), [("lora_4_gpus", "adapter_model.safetensors"), ("full", "model.safetensors")]
)
def test_a_model_is_trained_resumed_saved_and_scored(name, file, tiny_llama, tmp_path):
    values = {"extends": str(ROOT / f"recipes/vicuna/{name}.yaml"), "model_name_or_path": tiny_llama, **SMALL}
    recipe = recipe_file(tmp_path, values | {"learning_rate": 0.01, "lora_dropout": 0})
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    sharded(recipe, whole)
    assert list(whole.glob("checkpoint-2/global_step2/*zero_pp_rank_0*optim_states.pt"))

    shutil.copytree(whole / "checkpoint-2", resumed / "checkpoint-2")
    shutil.copy(whole / "run.json", resumed)
    sharded(recipe, resumed)
    assert json.loads((resumed / "run.json").read_text())["resumed_from_step"] == 2
    assert torch.equal(weights_of(resumed, file), weights_of(whole, file))

    trained = [row["answer_logprob"] for row in rows_of(whole / "results.jsonl")]
    reloaded = run_eval(model_name_or_path=str(whole), output_dir=tmp_path / "reloaded")["answer_logprob"].tolist()
    untuned = run_eval(recipe, output_dir=tmp_path / "untuned")["answer_logprob"].tolist()
    assert trained == pytest.approx(reloaded, abs=1e-4) and sum(trained) > sum(untuned) + 0.5
