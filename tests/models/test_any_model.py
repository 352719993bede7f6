"""What is trained, saved or merged is the model that was asked for, or else the command is refused."""

import json
import logging
import re

import pytest
import torch
from architectures import saved_model
from helpers import SMOL, byte_model, byte_tokenizer
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from tiny_models import EPISODES, tiny_model, trainer_of
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, BitsAndBytesConfig

from hf_taskdesc import TaskDescConfig, TaskDescError, TaskDescTrainer, merge_adapter, run_eval, run_train
from hf_taskdesc.models import memory, precision
from hf_taskdesc.models.adapters import add_lora
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.predictors import decoding
from hf_taskdesc.settings.grid import load_recipe
from hf_taskdesc.settings.predictor_parts import ModelSettings
from hf_taskdesc.settings.run_parts import AdapterSettings
from hf_taskdesc.training import config

INPUT_IDS = torch.arange(40, 50)[None]


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.setattr("hf_taskdesc.run.report.page.draw_report", lambda *_, **__: None)
    rows = tmp_path / "rows.jsonl"
    rows.write_text("".join(json.dumps({"prompt": f"a{n}", "completion": "b"}) + "\n" for n in range(10)))

    def run(base, folder="run", **options):
        settings = {"max_steps": 2, "max_new_tokens": 1, "learning_rate": 0.01, "use_peft": True} | options
        run_train(settings, dataset_name=str(rows), model_name_or_path=str(base), output_dir=tmp_path / folder)
        return tmp_path / folder

    return run


def logits(model):
    return model.eval()(input_ids=INPUT_IDS).logits


def adapter_of(model, folder, **options):
    options = {"target_modules": ["q_proj", "up_proj"], "init_lora_weights": False} | options
    model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", **options))
    model.save_pretrained(folder)
    return model


def test_experts_are_adapted_if_they_are_named(train, tmp_path, caplog):
    base, targets = saved_model("qwen3_moe", tmp_path / "base"), ["q_proj", "gate_proj", "up_proj", "down_proj"]
    with pytest.raises(TaskDescError, match="Set lora_dropout: 0"):
        train(base, lora_target_modules=targets)
    run = train(base, lora_target_modules=targets, lora_dropout=0)
    assert "experts" in " ".join(load_file(run / "adapter_model.safetensors")) and "frozen" not in caplog.text
    merged = AutoModelForCausalLM.from_pretrained(merge_adapter(run, tmp_path / "merged"))
    torch.testing.assert_close(
        logits(merged), logits(PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), run))
    )


def test_an_adapter_beside_shared_experts_is_trained_further(train, tmp_path):
    further = train(train(saved_model("deepseek_v3", tmp_path / "base")), "further")
    assert "shared_experts" in " ".join(load_file(further / "adapter_model.safetensors"))


def test_a_target_that_matches_nothing_is_refused(train, tmp_path):
    with pytest.raises(TaskDescError, match=r"no layer is called q_proj or v_proj\. .* qkv_proj"):
        train(saved_model("phi3", tmp_path / "base"), lora_target_modules=["q_proj", "v_proj", "o_proj"])


def test_named_targets_stay_off_the_vision_tower(train, tmp_path):
    run = train(saved_model("gemma3", tmp_path / "base"), lora_target_modules=["q_proj"])
    assert all("language_model" in name for name in load_file(run / "adapter_model.safetensors"))


def test_an_adapter_that_was_made_on_the_vision_class_merges_whole(tmp_path):
    base = saved_model("qwen3_5", tmp_path / "base")
    tuned = adapter_of(AutoModelForImageTextToText.from_pretrained(base), tmp_path / "adapter")
    merged = merge_adapter(tmp_path / "adapter", tmp_path / "merged")
    torch.testing.assert_close(
        logits(AutoModelForImageTextToText.from_pretrained(merged)), logits(tuned), atol=1e-4, rtol=0
    )
    assert load_file(merged / "model.safetensors").keys() == load_file(f"{base}/model.safetensors").keys()
    assert (merged / "preprocessor_config.json").exists()


def test_weights_that_fit_no_layer_or_are_missing_are_refused(tmp_path):
    base = byte_model(tmp_path / "base")
    adapter_of(AutoModelForCausalLM.from_pretrained(base), tmp_path / "adapter")
    for file, message in (
        ("adapter/adapter_model.safetensors", "does not fit"),
        ("base/model.safetensors", "lacks 1 of"),
    ):
        weights = load_file(tmp_path / file)
        save_file({name.replace("q_proj", "other"): each.clone() for name, each in weights.items()}, tmp_path / file)
        with pytest.raises(TaskDescError, match=message):
            merge_adapter(tmp_path / "adapter", tmp_path / "merged")


def test_an_init_that_cannot_be_repeated_is_refused(tmp_path):
    lora = LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights="pissa_niter_2")
    with pytest.raises(TaskDescError, match="Use pissa or olora"):
        trainer_of(tiny_model(), tmp_path, parts={"peft_config": lora})
    get_peft_model(AutoModelForCausalLM.from_pretrained(byte_model(tmp_path / "base")), lora).save_pretrained(
        tmp_path / "a"
    )
    with pytest.raises(TaskDescError, match="Use pissa or olora"):
        merge_adapter(tmp_path / "a", tmp_path / "merged")


@pytest.mark.parametrize("init", ["pissa", "olora"])
def test_an_init_that_can_be_repeated_merges_to_the_trained_model(init, tmp_path):
    base = AutoModelForCausalLM.from_pretrained(byte_model(tmp_path / "base"))
    tuned = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", r=2, init_lora_weights=init))
    for name, weight in tuned.named_parameters():
        weight.data += 0.1 * ("lora_" in name)
    tuned.save_pretrained(tmp_path / "adapter")
    merged = AutoModelForCausalLM.from_pretrained(merge_adapter(tmp_path / "adapter", tmp_path / "merged"))
    torch.testing.assert_close(logits(merged), logits(tuned), atol=1e-4, rtol=0)


def test_a_base_that_was_published_in_4_bits_trains_and_merges(train, tmp_path):
    whole, base = saved_model("llama", tmp_path / "whole"), tmp_path / "base"
    AutoModelForCausalLM.from_pretrained(
        whole, quantization_config=BitsAndBytesConfig(load_in_4bit=True)
    ).save_pretrained(base)
    byte_tokenizer().save_pretrained(base)
    with pytest.raises(TaskDescError, match="Set use_peft"):
        train(base, use_peft=False)
    run = train(base)
    merged = AutoModelForCausalLM.from_pretrained(merge_adapter(run, tmp_path / "merged"))
    tuned = logits(PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), run))
    assert not hasattr(merged.config, "quantization_config")
    assert (logits(merged) - tuned).norm() < 0.02 * tuned.norm()  # some CPUs multiply 4 bits in bfloat16


LLAMA_70B = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64}
LLAMA_70B |= {"num_key_value_heads": 8, "vocab_size": 128256}


@pytest.mark.parametrize(
    ("name", "sizes", "quantised", "gigabytes"),
    [
        ("llama", LLAMA_70B, False, 141),
        ("llama", LLAMA_70B, True, 40),
        (
            "llama",
            LLAMA_70B | {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}},
            False,
            40,
        ),
        ("llama", LLAMA_70B | {"quantization_config": {"quant_method": "awq", "bits": 4}}, False, 38),
        ("llama", LLAMA_70B | {"quantization_config": {"quant_method": "fp8"}}, False, 73),
        ("mixtral", {}, True, 91),  # its experts stay in 16 bits
    ],
)
def test_the_estimate_is_of_the_weights_as_they_are_loaded(name, sizes, quantised, gigabytes, tmp_path):
    AutoConfig.for_model(name, **sizes).save_pretrained(tmp_path)
    settings = ModelSettings(str(tmp_path), load_in_4bit=quantised)
    assert round(memory.estimate(locate(settings).skeleton(), settings, torch.bfloat16, False) / 1e9) == gigabytes


@pytest.mark.parametrize(
    ("options", "has_bf16", "is_fp16"),
    [
        ({"use_peft": True}, False, True),
        ({"use_peft": True, "bf16": True}, False, True),
        ({"use_peft": True, "dtype": "float16"}, True, True),
        ({"use_peft": True}, True, False),
        ({"dtype": "float16"}, False, False),  # all weights train in float32
    ],
)
def test_float16_weights_get_loss_scaling_on_a_gpu(options, has_bf16, is_fp16, tmp_path, monkeypatch):
    monkeypatch.setattr(config, "is_on_cpu", lambda _: False)
    monkeypatch.setattr(config, "default_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(precision, "has_native_bf16", lambda _: has_bf16)
    recipe = load_recipe({"model_name_or_path": byte_model(tmp_path), "max_steps": 1, "output_dir": tmp_path}, options)
    args = config.config_from(recipe)
    assert (args.fp16, args.bf16) == (is_fp16, False)


def test_float16_weights_never_train_without_loss_scaling(train, tmp_path, caplog):
    with pytest.raises(TaskDescError, match="fp16=True"):
        trainer_of(tiny_model(lora={}).half(), tmp_path).train()
    train(byte_model(tmp_path / "base"), dtype="float16")
    assert "Training in float32" in caplog.text


def test_the_best_checkpoint_of_a_mixture_is_loaded_whole(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(saved_model("mixtral", tmp_path / "base"))
    each_step = {"save_strategy": "steps", "save_steps": 1, "eval_strategy": "steps", "eval_steps": 1}
    worst = {"load_best_model_at_end": True, "metric_for_best_model": "loss", "greater_is_better": True}
    trainer = trainer_of(
        model, tmp_path, parts={"eval_dataset": EPISODES}, max_steps=2, learning_rate=0.001, **each_step, **worst
    )
    trainer.train()
    assert trainer.state.best_global_step == 1
    torch.testing.assert_close(
        model.state_dict(), AutoModelForCausalLM.from_pretrained(tmp_path / "checkpoint-1").state_dict(), atol=0, rtol=0
    )


@pytest.mark.parametrize("place", [".", "checkpoint-2"])
def test_damaged_weights_are_neither_merged_nor_scored_nor_trained(place, train, tmp_path):
    base = byte_model(tmp_path / "base")
    weights = train(base) / place / "adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-64] + bytes(64))
    commands = [
        lambda: merge_adapter(weights.parent, tmp_path / "merged"),
        lambda: run_eval(model_name_or_path=weights.parent, output_dir=tmp_path / "eval"),
        lambda: train(weights.parent, "further"),
        *[lambda: train(base)] * (place == "."),
    ]
    for command in commands:
        with pytest.raises(TaskDescError, match=re.escape(f"{weights.name} is damaged")):
            command()


def test_bitsandbytes_does_not_warn_of_its_optional_kernel():
    from bitsandbytes.backends.cpu import ops

    assert not ops.logger.isEnabledFor(logging.WARNING)


def test_experts_are_found_when_zero3_has_emptied_their_weights(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(saved_model("mixtral", tmp_path))
    for weight in model.parameters():
        weight.ds_shape, weight.data = weight.shape, torch.empty(0)
    adapted = add_lora(model, AdapterSettings()).targeted_module_names
    assert {name.rpartition(".")[2] for name in adapted} == {"q_proj", "k_proj", "v_proj", "o_proj"}


@pytest.mark.slow
@pytest.mark.parametrize("bits", [{"load_in_8bit": True}, {"load_in_4bit": True, "bnb_4bit_compute_dtype": "bfloat16"}])
def test_a_quantisers_rounding_costs_no_fast_path(bits):
    options = {"quantization_config": BitsAndBytesConfig(**bits), "device_map": {"": "cpu"}, "dtype": "float32"}
    assert decoding.agrees_with_model(AutoModelForCausalLM.from_pretrained(SMOL, **options))


def test_every_adapter_on_4_bit_weights_still_learns_after_an_evaluation(tmp_path):
    quantised = {"quantization_config": BitsAndBytesConfig(load_in_4bit=True), "device_map": {"": "cpu"}}
    model = AutoModelForCausalLM.from_pretrained(byte_model(tmp_path / "base", width=64), **quantised)
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = True  # as on a CPU that has bfloat16
    rows, adapter = [{"prompt": "a", "completion": "b"}], LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")
    args = TaskDescConfig(output_dir=tmp_path, max_steps=1, prediction_loss_only=True)
    trainer = TaskDescTrainer(model, args, train_dataset=rows, eval_dataset=rows, peft_config=adapter)
    trainer.evaluate()
    trainer.train()
    assert all(weight.any() for name, weight in trainer.model.named_parameters() if "lora_B" in name)
