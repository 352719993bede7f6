"""Results know the data and the weights that they came from, and no setting is silently ignored."""

import shutil

import pandas as pd
import pytest
import torch
from helpers import TINY, text_episode
from servers import completion, serving
from transformers import AutoModelForCausalLM, TrainingArguments

from data_builders.wording import Role
from hf_taskdesc import TaskDescError, build_pairs, run_attention, run_audit, run_eval, run_sweep, run_train
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.models.precision import scoring_dtype
from hf_taskdesc.prompts import cofe_ids
from hf_taskdesc.settings.grid import load_recipe
from hf_taskdesc.settings.predictor_parts import PromptSettings
from hf_taskdesc.settings.unused import run_rules, unused_settings
from hf_taskdesc.training.config import config_from


def dataset(folder, answer, size=10):
    pairs = [{"input": f"q{number}", "output": answer} for number in range(size)]
    return build_pairs(folder, source=pairs, descriptions={"full": "Agree."}, shots=0)


def test_a_sweep_refuses_data_that_has_changed_even_for_new_seeds(tmp_path):
    with serving(lambda _: completion("yes")) as url:
        options = {"model_name_or_path": "m", "endpoint": url, "do_train": False, "shots": 0}
        options |= {"dataset_name": dataset(tmp_path / "data", "yes"), "output_dir": tmp_path / "sweep"}
        assert run_sweep(**options, seeds=[0])["accuracy"].tolist() == [1]
        dataset(tmp_path / "data", "no")
        for change in ({"seeds": [0]}, {"seeds": [1]}, {"seeds": [0], "dry_run": True}):
            with pytest.raises(TaskDescError, match="different sweep: the data has changed"):
                run_sweep(**options, **change)
        dataset(tmp_path / "data", "yes")
        assert len(run_sweep(**options, seeds=[0])) == 1


def test_one_edited_training_row_is_noticed(tiny_gpt2, tmp_path):
    options = {"model_name_or_path": tiny_gpt2, "dataset_name": dataset(tmp_path / "data", "yes", 200), "shots": 0}
    options |= {"max_steps": 1, "max_eval_samples": 1, "max_new_tokens": 1, "save_strategy": "no"}
    run_train(**options, output_dir=tmp_path / "run")
    path = tmp_path / "data/full/train-00000.parquet"
    rows = pd.read_parquet(path, dtype_backend="pyarrow")
    rows.loc[1, "query"] = "edited"
    rows.to_parquet(path)
    with pytest.raises(TaskDescError, match="different run: the data has changed"):
        run_train(**options, output_dir=tmp_path / "run")


def retrain(folder, name="model.safetensors"):
    model = AutoModelForCausalLM.from_pretrained(folder)
    model.lm_head.weight.data += torch.randn_like(model.lm_head.weight)
    if name.endswith(".bin"):
        torch.save({key: value.clone() for key, value in model.state_dict().items()}, folder / "new")
        (folder / "model.safetensors").unlink(missing_ok=True)
        (folder / "new").replace(folder / name)
    else:
        model.save_pretrained(folder)


def test_an_eval_refuses_a_model_that_was_trained_again_but_not_one_that_was_copied(trained, tmp_path):
    model = shutil.copytree(trained, tmp_path / "model", copy_function=shutil.copy)
    options = {"model_name_or_path": model, "output_dir": tmp_path / "eval", "eval_shots": [3]}
    first = run_eval(**options)
    shutil.copy(trained / "model.safetensors", model)
    assert run_eval(**options).equals(first)
    retrain(model)
    with pytest.raises(TaskDescError, match="different run: the model's files have changed"):
        run_eval(**options)
    with pytest.raises(TaskDescError, match="the model's files have changed"):
        run_attention(tmp_path / "eval")


def test_an_audit_refuses_bin_weights_that_have_changed(tiny_gpt2, tmp_path):
    model = shutil.copytree(tiny_gpt2, tmp_path / "model")
    options = {"model_name_or_path": model, "output_dir": tmp_path / "out", "shots": 0, "max_eval_samples": 4}
    retrain(model, "pytorch_model.bin")
    run_audit("examples/past_tense.csv", {"a": "Do it."}, max_new_tokens=2, **options)
    retrain(model, "pytorch_model.bin")
    with pytest.raises(TaskDescError, match="different audit: the model's files have changed"):
        run_audit("examples/past_tense.csv", {"a": "Do it."}, max_new_tokens=2, **options)


def test_an_adapter_keeps_its_own_rank(trained, tmp_path, capsys):
    run_train(TINY, model_name_or_path=trained, use_peft=True, lora_r=4, output_dir=tmp_path / "first")
    options = {"model_name_or_path": tmp_path / "first", "output_dir": tmp_path / "second"}
    for rank in (2, 16):
        with pytest.raises(TaskDescError, match=f"adapter with lora_r = 4, so it cannot be trained with {rank}"):
            run_train(TINY, lora_r=rank, **options)
    run_train(TINY, **options)
    assert "keeps its own lora_r = 4" in capsys.readouterr().err


def test_description_dropout_drops_cofes_token_ids(upstream):
    options = {"task_family": "cofe", "source": upstream, "model_name_or_path": "m", "max_train_samples": 40}
    data = load_data(load_recipe(options, {"description_dropout": 0.5}))
    encoding = cofe_ids.CofeEncoding(cofe_ids.CofeEncoding.new_tokenizer(data.train), PromptSettings(), 1000)
    lengths = [encoding.encode(episode).roles.count(Role.DESCRIPTION) for episode in data.train]
    assert lengths == [2 * bool(episode.description) for episode in data.train] and set(lengths) == {0, 2}


def test_a_dataset_with_a_column_named_window_is_not_synthetic(tmp_path):
    for split in ("train", "test"):
        pd.DataFrame([text_episode(choices=["a", "b"]).to_row() | {"window": "front", "p": "x"}]).to_parquet(
            tmp_path / f"{split}.parquet"
        )
    with serving(lambda _: completion("a")) as url:
        results = run_eval(
            model_name_or_path="m", endpoint=url, dataset_name=tmp_path, shots=2, output_dir=tmp_path / "o"
        )
    assert results[["task", "accuracy"]].values.tolist() == [["second letter", 1]]


@pytest.mark.parametrize(
    ("overrides", "sentence"),
    [
        ({"lora_r": 4}, "Ignoring lora_r: use_peft is off."),
        ({"model_name_or_path": "m"}, "Ignoring n_layer, n_embd, n_head, init: only a new decoder is built from them."),
        ({"task_loss_weight": 2}, "Ignoring task_loss_weight: task_prediction is off."),
        ({"request_options": {"seed": 1}}, "Ignoring request_options: there is no endpoint."),
    ],
)
def test_a_setting_that_does_nothing_is_named(overrides, sentence):
    plain, changed = load_recipe(TINY, {}), load_recipe(TINY, overrides)
    assert not unused_settings(plain.changed, run_rules(plain))
    assert unused_settings(changed.changed, run_rules(changed)) == [sentence]


def test_one_process_uses_one_gpu_of_many(monkeypatch):
    def eight_gpus(args, setup=TrainingArguments.__post_init__):
        setup(args)
        args._n_gpu = 8

    monkeypatch.setattr(TrainingArguments, "__post_init__", eight_gpus)
    config = config_from(load_recipe(TINY, {"output_dir": "unused"}))
    assert (config.n_gpu, config.train_batch_size) == (1, TINY["per_device_train_batch_size"])


def test_a_gpu_that_emulates_bfloat16_gets_float16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    assert scoring_dtype(torch.device("cuda"), width=64) == "float16"
