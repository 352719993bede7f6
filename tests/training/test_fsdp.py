import json
import shutil

import pytest
import torch
from helpers import ROOT, TINY, byte_tokenizer, free_port, python, recipe_file, rows_of, weights_of
from tiny_models import tiny_model
from transformers import AutoModelForCausalLM, LlamaConfig

from hf_taskdesc import TaskDescError, run_eval, run_train
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.models.loading import model_to_train
from hf_taskdesc.models.pretrained import load_pretrained, locate
from hf_taskdesc.settings.grid import load_recipe
from hf_taskdesc.settings.predictor_parts import ModelSettings
from hf_taskdesc.settings.run_parts import AdapterSettings

SMALL = {
    **{"shots": 2, "max_steps": 4, "save_steps": 2, "max_train_samples": 32, "max_eval_samples": 8, "seed": 100},
    # With this epsilon and no clipping, a gradient of the wrong size would show in the weights.
    **{"adam_epsilon": 1.0, "learning_rate": 0.02, "max_grad_norm": 0, "lora_dropout": 0, "bf16": False},
}


def sharded(recipe, folder, state_dict):
    launch = ["-m", "accelerate.commands.launch", "--config_file", ROOT / "accelerate_configs/fsdp2.yaml"]
    launch += ["--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    launch += ["--mixed_precision", "no", "--fsdp_state_dict_type", state_dict]
    python(*launch, ROOT / "tests/fsdp_on_cpu.py", "--config", recipe, "--output_dir", folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "state_dict", "shards"),
    [
        ("lora_4_gpus", "adapter_model.safetensors", "FULL_STATE_DICT", "pytorch_model_fsdp.bin"),
        ("full", "model.safetensors", "SHARDED_STATE_DICT", "pytorch_model_fsdp_0/__1_0.distcp"),
    ],
)
def test_two_ranks_train_resume_save_and_score_as_one_does(name, file, state_dict, shards, tiny_llama, tmp_path):
    values = {"extends": str(ROOT / f"recipes/vicuna/{name}.yaml"), "model_name_or_path": tiny_llama, **SMALL}
    recipe, whole, resumed = recipe_file(tmp_path, values), tmp_path / "whole", tmp_path / "resumed"
    sharded(recipe, whole, state_dict)
    assert (whole / "checkpoint-2" / shards).exists()

    shutil.copytree(whole / "checkpoint-2", resumed / "checkpoint-2")
    shutil.copy(whole / "run.json", resumed)
    sharded(recipe, resumed, state_dict)
    assert json.loads((resumed / "run.json").read_text())["resumed_from_step"] == 2
    assert torch.equal(weights_of(resumed, file), weights_of(whole, file))

    run_train(recipe, output_dir=tmp_path / "alone", gradient_accumulation_steps=2)
    run_eval(model_name_or_path=str(whole), output_dir=tmp_path / "reloaded")
    run_eval(recipe, output_dir=tmp_path / "untuned")
    logprobs = {
        folder: [row["answer_logprob"] for row in rows_of(tmp_path / folder / "results.jsonl")]
        for folder in ("whole", "alone", "reloaded", "untuned")
    }
    assert logprobs["whole"] == pytest.approx(logprobs["alone"], abs=1e-3)
    assert logprobs["whole"] == pytest.approx(logprobs["reloaded"], abs=1e-4)
    assert logprobs["whole"] != pytest.approx(logprobs["untuned"], abs=0.05)


@pytest.mark.parametrize("is_pretrained", [True, False])
def test_a_model_too_large_to_score_is_refused_before_sharded_training(
    is_pretrained, tiny_llama, tmp_path, monkeypatch
):
    values = TINY | {"n_layer": 1000, "n_embd": 16384}
    if is_pretrained:
        folder = shutil.copytree(tiny_llama, tmp_path / "huge", ignore=shutil.ignore_patterns("*.safetensors"))
        LlamaConfig(hidden_size=2**18, intermediate_size=2**20, num_hidden_layers=2).save_pretrained(folder)
        values = {"model_name_or_path": str(folder), "use_peft": True, **SMALL}
    recipe = load_recipe(values, {"output_dir": str(tmp_path / "run")})
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(TaskDescError, match=r"too large for memory.*each rank scores with all of it"):
        model_to_train(recipe, load_data(recipe), "cpu")


def test_weights_go_straight_to_their_device_unless_sharded_and_then_the_host_must_hold_them(tiny_llama, monkeypatch):
    maps, load = [], AutoModelForCausalLM.from_pretrained
    monkeypatch.setattr(
        AutoModelForCausalLM, "from_pretrained", lambda *a, **k: maps.append(k.get("device_map")) or load(*a, **k)
    )
    source, training = locate(ModelSettings(tiny_llama)), AdapterSettings()
    load_pretrained(source, "cpu", training)
    assert maps == [{"": torch.device("cpu")}]
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "10000000")
    with pytest.raises(TaskDescError, match="ranks reads all weights first"):
        load_pretrained(source, "cpu", training)


@pytest.mark.slow
def test_ranks_stay_in_step_when_only_one_has_a_row_beyond_the_sliding_window(tmp_path):
    base = tmp_path / "base"
    tiny_model("mistral", vocab_size=258, sliding_window=64, max_position_embeddings=256).save_pretrained(base)
    byte_tokenizer().save_pretrained(base)
    rows = [{"prompt": f"{n} " + "a" * 90 * (n % 5 == 0), "completion": "b"} for n in range(30)]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    values = {"model_name_or_path": str(base), "dataset_name": str(tmp_path / "rows.json"), "use_peft": True}
    values |= {"per_device_train_batch_size": 1, "max_steps": 12, "max_new_tokens": 2, "ddp_timeout": 60}
    sharded(recipe_file(tmp_path, values), tmp_path / "run", "FULL_STATE_DICT")
    assert rows_of(tmp_path / "run/results.jsonl")[0]["n"] == 6
