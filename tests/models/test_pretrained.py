import json
import shutil

import pandas as pd
import pytest
import torch
from helpers import on_two_ranks, rows_of, weights_of
from huggingface_hub import ModelCard
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file, save_file
from servers import serving
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from hf_taskdesc import TaskDescError, merge_adapter, run_eval, run_sweep, run_train
from hf_taskdesc.models import memory
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.settings.grid import load_recipe

LORA, QLORA = "recipes/vicuna/lora.yaml", "recipes/vicuna/qlora.yaml"
SHORT = {
    "max_train_samples": 32,
    "shots": 2,
    "max_steps": 2,
    "max_eval_samples": 9,
    "logging_steps": 1,
    "warmup_steps": 0,
}
SHORT |= {"gradient_accumulation_steps": 1, "per_device_train_batch_size": 2, "learning_rate": 0.02}
VICUNA = {"hidden_size": 5120, "intermediate_size": 13824, "num_attention_heads": 40, "vocab_size": 32000}
VICUNA |= {"num_hidden_layers": 40, "max_position_embeddings": 4096}
REPLY = "a = 1, b = 2, answer = 3"
IDS = torch.arange(100, 120)[None]


@pytest.fixture(scope="module")
def adapter(tiny_llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    run_train(LORA, model_name_or_path=tiny_llama, output_dir=folder, task_prediction=True, save_steps=1, **SHORT)
    return folder


def test_plain_peft_loads_the_adapter_and_merging_keeps_its_logits(adapter, tiny_llama, tmp_path):
    tuned = AutoPeftModelForCausalLM.from_pretrained(adapter)(IDS).logits
    assert (tuned - AutoModelForCausalLM.from_pretrained(tiny_llama)(IDS).logits).abs().max() > 0.1
    assert ModelCard.load(adapter / "README.md").data["library_name"] == "peft"
    merged = merge_adapter(adapter, tmp_path / "merged")
    assert not (merged / "adapter_config.json").exists()
    assert torch.allclose(AutoModelForCausalLM.from_pretrained(merged)(IDS).logits, tuned, atol=1e-3)
    with pytest.raises(TaskDescError, match="nothing to merge"):
        merge_adapter(merged, tmp_path / "again")
    with pytest.raises(TaskDescError, match="already holds"):
        merge_adapter(adapter, merged)


@pytest.mark.parametrize(("value", "dtype"), [(torch.nan, "float32"), (-torch.inf, "bfloat16"), (1e9, "float16")])
def test_weights_that_are_not_finite_are_not_merged(value, dtype, adapter, tmp_path):
    file = shutil.copytree(adapter, tmp_path / "run") / "adapter_model.safetensors"
    file.with_name("run.json").unlink()  # or the file would be refused as damaged
    weights = load_file(file)
    weights[max(name for name in weights if "lora_B" in name)][-1, -1] = value
    save_file(weights, file)
    with pytest.raises(TaskDescError, match="not finite"):
        merge_adapter(file.parent, tmp_path / "merged", dtype=dtype)
    assert not list(tmp_path.glob("merged/*.safetensors"))


def test_an_adapter_is_scored_on_its_own_data_and_in_its_own_format(adapter, tmp_path):
    run_eval(model_name_or_path=adapter, output_dir=tmp_path)
    assert AutoTokenizer.from_pretrained(adapter).init_kwargs["taskdesc_encoding"] == "vicuna"
    pd.testing.assert_frame_equal(*(pd.read_parquet(run / "predictions.parquet") for run in (adapter, tmp_path)))


def test_a_resumed_adapter_equals_an_uninterrupted_one(adapter, tmp_path):
    folder = shutil.copytree(adapter, tmp_path / "run")
    shutil.rmtree(folder / "checkpoint-2")
    (folder / "results.jsonl").unlink()
    run_train(json.loads((folder / "run.json").read_text())["settings"], output_dir=folder)
    assert '"resumed_from_step": 1' in (folder / "run.json").read_text()
    assert torch.equal(*(weights_of(run, "adapter_model.safetensors") for run in (adapter, folder)))


def test_nine_rows_on_two_ranks_give_nine_predictions(adapter, tmp_path):
    on_two_ranks("-m", "hf_taskdesc", "eval", "--model_name_or_path", adapter, "--output_dir", tmp_path)
    alone, shared = (pd.read_parquet(run / "predictions.parquet") for run in (adapter, tmp_path))
    assert shared["split"].value_counts().tolist() == [9, 9]
    pd.testing.assert_frame_equal(alone, shared)


@pytest.mark.parametrize("bits", [4, 8])
def test_qlora_trains_and_merges_into_the_full_precision_base(bits, tiny_llama, tmp_path, capsys):
    options = SHORT | {"load_in_4bit": bits == 4, "load_in_8bit": bits == 8, "max_eval_samples": 2}
    run_train(QLORA, model_name_or_path=tiny_llama, output_dir=tmp_path / "run", **options)
    said = capsys.readouterr().err
    assert "Running on the CPU, so optim = adamw_torch" in said and "GB before activations" in said
    merged, base = weights_of(merge_adapter(tmp_path / "run", tmp_path / "merged")), weights_of(tmp_path / tiny_llama)
    assert merged.dtype == torch.float32 and 0 < (merged - base).abs().max() < 0.5


@pytest.mark.parametrize("encoding", ["text", "paper"])
def test_the_cofe_recipe_fine_tunes_all_weights(encoding, tiny_gpt2, upstream, tmp_path):
    options = SHORT | {"source": upstream, "encoding": encoding, "task_prediction": True, "max_eval_samples": 16}
    results = run_train("recipes/cofe/gpt2_large.yaml", model_name_or_path=tiny_gpt2, output_dir=tmp_path, **options)
    assert results["n"].tolist() == [2] * 8 and results["task"].nunique() == 8
    assert results[["majority", "accuracy_task"]].notna().all(axis=None)
    assert rows_of(tmp_path / "curves.jsonl")[0]["task_loss"] > 0
    assert (weights_of(tmp_path) != weights_of(tmp_path / tiny_gpt2)).float().mean() > 0.5
    assert (tmp_path / "figures/figure_5b.png").exists()


@pytest.mark.parametrize(
    ("recipe", "shown"),
    [
        ("spelling/table2", "as in Table 2"),
        ("synthetic/table3", "as in Tables 3"),
        ("vicuna/table5", "<th>Example analyzing rate"),
        ("api/figure5a", "Figure 5A"),
    ],
)
def test_an_override_of_the_model_runs_a_recipe_locally(recipe, shown, tiny_llama, tmp_path, request):
    options = {"source": request.getfixturevalue("upstream")} if "spelling" in recipe else {}
    options |= {"model_name_or_path": tiny_llama, "max_eval_samples": 2, "max_new_tokens": 2}
    run_eval(f"recipes/{recipe}.yaml", output_dir=tmp_path / "local", **options)
    assert pd.read_parquet(tmp_path / "local/predictions.parquet")["raw"].notna().all()

    # Two tokens of a random model are cut off, so the figures are drawn from a stand-in's replies.
    with serving(lambda _: (200, {"choices": [{"text": REPLY, "message": {"content": REPLY}}]})) as url:
        run_eval(f"recipes/{recipe}.yaml", output_dir=tmp_path / "served", endpoint=url, **options)
    assert shown in (tmp_path / "served/report.html").read_text()


def test_lost_examples_are_recorded(tiny_gpt2, tmp_path):
    options = SHORT | {"model_name_or_path": tiny_gpt2, "shots": 15, "max_length": 100, "prompt_format": "plain"}
    options |= {"lora_target_modules": None, "logging_steps": 50, "output_dir": tmp_path}
    with pytest.raises(TaskDescError, match="does not fit"):
        run_train(LORA, **options)
    assert run_train(LORA, drop_examples=True, **options)["n_shortened"].tolist() == [9, 9]
    assert pd.read_parquet(tmp_path / "predictions.parquet")["dropped_examples"].between(1, 14).all()
    assert "4 training prompts lost examples" in (tmp_path / "report.html").read_text()


@pytest.fixture
def vicuna_shape(tiny_llama, tmp_path):
    """The true configuration, without weights."""
    LlamaConfig(**VICUNA).save_pretrained(tmp_path / "vicuna")
    AutoTokenizer.from_pretrained(tiny_llama).save_pretrained(tmp_path / "vicuna")
    return tmp_path / "vicuna"


@pytest.mark.parametrize(("name", "gigabytes"), [(LORA, 27.0), (QLORA, 8.2)])
def test_the_vicuna_recipes_at_the_true_shape(name, gigabytes, vicuna_shape):
    recipe = load_recipe(name, {"model_name_or_path": vicuna_shape})
    model = locate(recipe.model).skeleton(recipe.adapter)
    assert len(model.base_model.targeted_module_names) == 40 * 7
    trainable, total = model.get_nb_trainable_parameters()
    assert trainable == 40 * 16 * (4 * 2 * 5120 + 3 * (5120 + 13824)) == 62_586_880
    assert total - trainable == 13_015_864_320
    assert memory.estimate(model, recipe.model, torch.bfloat16, True) / 1e9 == pytest.approx(gigabytes, abs=0.05)


def test_a_dry_run_finds_a_pretrained_model_from_its_configuration(vicuna_shape):
    cells = run_sweep("recipes/vicuna/table4.yaml", model_name_or_path=vicuna_shape, dry_run=True)
    assert len(cells) == 10 and (cells["tokens"] > cells["prompts"]).all()


@pytest.mark.slow
def test_one_qlora_step_at_vicunas_full_width(tiny_llama, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(tiny_llama)
    config = LlamaConfig(**VICUNA | {"num_hidden_layers": 2, "vocab_size": len(tokenizer)})
    AutoModelForCausalLM.from_config(config, dtype=torch.float16).save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    options = SHORT | {"max_steps": 1, "max_eval_samples": 1, "eval_splits": "test", "save_strategy": "no"}
    run_train(QLORA, model_name_or_path=tmp_path / "base", output_dir=tmp_path / "run", **options)
    weights = weights_of(tmp_path / "run", "adapter_model.safetensors")
    assert len(weights) == 62_586_880 // 20 and weights.count_nonzero() > 0.99 * len(weights)


def test_vicunas_generation_config_does_not_break_saving(tiny_llama, tmp_path):
    base = shutil.copytree(tiny_llama, tmp_path / "base")
    (base / "generation_config.json").write_text('{"temperature": 0.9, "top_p": 0.6, "eos_token_id": 2}')
    run_train(LORA, model_name_or_path=base, use_peft=False, output_dir=tmp_path / "run", **SHORT)
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "run").generation_config.eos_token_id == 2


def test_a_model_that_is_too_large_is_refused_before_its_weights_are_read(vicuna_shape, tmp_path):
    LlamaConfig(**VICUNA | {"hidden_size": 512_000}).save_pretrained(vicuna_shape)
    with pytest.raises(TaskDescError, match=r"too large for memory.*GB.*load_in_4bit"):
        run_train(LORA, model_name_or_path=vicuna_shape, output_dir=tmp_path / "run")


def test_running_out_of_memory_says_what_to_try():
    with pytest.raises(TaskDescError, match=r"Out of memory.*batch size"), memory.explained():
        torch.empty(2**60, dtype=torch.uint8)


def test_a_models_own_code_runs_only_on_request(tiny_llama, tmp_path):
    folder = shutil.copytree(tiny_llama, tmp_path / "model")
    (folder / "config.json").write_text('{"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}')
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(TaskDescError, match="pass --trust_remote_code"):
        run_eval(model_name_or_path=folder, output_dir=tmp_path / "run")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "missing: there is no folder"),
        (lambda folder: (folder / "config.json").unlink(), "holds no model"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"x" * 99), "Cannot load the model"),
    ],
)
def test_a_missing_or_damaged_model_says_so(damage, message, tiny_gpt2, tmp_path):
    damage(shutil.copytree(tiny_gpt2, tmp_path / "model"))
    with pytest.raises(TaskDescError, match=message):
        run_eval(model_name_or_path=tmp_path / "model", output_dir=tmp_path / "run")
