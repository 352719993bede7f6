"""Every key of `TrainingArguments` acts or is refused. A new key fails here until it is placed."""

import json
from dataclasses import fields
from types import SimpleNamespace

import pytest
import torch
from helpers import TINY
from tiny_models import EPISODES, tiny_model, trainer_of
from transformers import HfArgumentParser, TrainingArguments

from hf_taskdesc import TaskDescConfig, TaskDescError, run_train

# Each changes the weights that three steps give.
CHANGES_THE_WEIGHTS = {
    **{"per_device_train_batch_size": 1, "max_steps": 2, "learning_rate": 0.1, "lr_scheduler_type": "constant"},
    **{
        "warmup_steps": 2,
        "optim": "sgd",
        "weight_decay": 0.5,
        "adam_beta1": 0.1,
        "adam_beta2": 0.1,
        "adam_epsilon": 1.0,
    },
    **{"gradient_accumulation_steps": 2, "max_grad_norm": 1e-7, "label_smoothing_factor": 0.3, "bf16": True},
    **{"neftune_noise_alpha": 5, "seed": 1, "data_seed": 1, "dataloader_drop_last": True},
    "train_sampling_strategy": "sequential",
}
REFUSED = {
    **{"average_tokens_across_devices": False, "label_names": ["labels"], "batch_eval_metrics": True},
    **{"eval_do_concat_batches": False, "train_sampling_strategy": "group_by_length"},
}
REFUSED_IN_A_RECIPE = REFUSED | {
    **dict.fromkeys(("load_best_model_at_end", "greater_is_better", "bf16_full_eval", "fp16_full_eval"), True),
    **dict.fromkeys(("auto_find_batch_size", "ignore_data_skip", "enable_jit_checkpoint", "use_liger_kernel"), True),
    **{"metric_for_best_model": "loss", "save_strategy": "best", "lr_scheduler_type": "greedy", "hub_token": "x"},
}
# Trainer's own code reads these, in methods that we leave alone. They run together in one test.
TRAINERS_OWN = {
    **{"lr_scheduler_kwargs": {}, "activation_checkpointing": True, "use_cache": True, "torch_empty_cache_steps": 1},
    **{"activation_checkpointing_kwargs": {"use_reentrant": False}, "logging_strategy": "steps", "logging_steps": 2},
    **{"logging_first_step": True, "log_on_each_node": False, "log_level": "warning", "log_level_replica": "error"},
    **{"disable_tqdm": True, "report_to": "none", "run_name": "a", "project": "b", "eval_strategy": "steps"},
    **{"eval_steps": 2, "eval_delay": 1, "per_device_eval_batch_size": 3, "eval_on_start": True, "save_steps": 2},
    **{"eval_accumulation_steps": 1, "include_for_metrics": ["inputs", "loss"], "save_on_each_node": True},
    **{"save_total_limit": 1, "restore_callback_states_from_checkpoint": True, "use_cpu": True, "do_eval": True},
    **{"accelerator_config": {"even_batches": True}, "dataloader_num_workers": 1, "dataloader_pin_memory": False},
    **{"dataloader_persistent_workers": True, "dataloader_prefetch_factor": 2, "dataloader_in_order": True},
    **{"dataloader_multiprocessing_context": "fork", "debug": "underflow_overflow", "skip_memory_metrics": False},
    **{"eval_use_gather_object": True, "do_predict": True, "save_only_model": True, "prediction_loss_only": False},
}
ELSEWHERE = (
    # Below, or in the tests of uploads, precision, launching and the fast paths.
    *("output_dir", "num_train_epochs", "optim_args", "optim_target_modules", "include_num_input_tokens_seen"),
    *("resume_from_checkpoint", "parallelism_config", "length_column_name", "do_train", "fp16", "torch_compile"),
    *("push_to_hub", "hub_private_repo", "hub_model_id", "hub_strategy", "hub_always_push", "hub_revision"),
    # Trainer's own, for hardware or services that tests lack.
    *("tf32", "torch_compile_backend", "torch_compile_mode", "liger_kernel_config", "full_determinism", "local_rank"),
    *("trackio_space_id", "trackio_bucket_id", "trackio_static_space_id", "fsdp", "fsdp_config", "deepspeed"),
    *("ddp_find_unused_parameters", "ddp_bucket_cap_mb", "ddp_broadcast_buffers", "ddp_static_graph", "ddp_backend"),
    *("ddp_timeout", "gradient_checkpointing", "gradient_checkpointing_kwargs"),
    # Either value holds already: no other column reaches the model, and no NaN reaches a log.
    *("remove_unused_columns", "logging_nan_inf_filter"),
)


def test_every_key_has_its_place():
    placed = {*CHANGES_THE_WEIGHTS, *REFUSED_IN_A_RECIPE, *TRAINERS_OWN, *ELSEWHERE}
    assert {each.name for each in fields(TrainingArguments) if each.init} == placed


def weights_after(folder, **options):
    trainer = trainer_of(tiny_model(), folder, **{"max_steps": 3, "per_device_train_batch_size": 2} | options)
    trainer.train()
    return torch.nn.utils.parameters_to_vector(trainer.model.parameters())


@pytest.mark.parametrize(("key", "value"), CHANGES_THE_WEIGHTS.items())
def test_it_changes_the_weights(key, value, tmp_path):
    assert not torch.equal(weights_after(tmp_path), weights_after(tmp_path, **{key: value}))


@pytest.mark.parametrize(("key", "value"), REFUSED.items())
def test_the_trainer_refuses_it(key, value, tmp_path):
    with pytest.raises(TaskDescError, match=key):
        weights_after(tmp_path, **{key: value})


@pytest.mark.parametrize(("key", "value"), REFUSED_IN_A_RECIPE.items())
def test_a_recipe_refuses_it(key, value, tmp_path):
    with pytest.raises(TaskDescError, match=key):
        run_train(TINY, output_dir=tmp_path, **{key: value})
    assert not (tmp_path / "run.json").exists()


@pytest.mark.parametrize(
    "options",
    [
        {"optim": "muon", "optim_args": "a=1"},
        {"optim": "muon", "optim_target_modules": ["mlp"]},
        {"parallelism_config": SimpleNamespace(cp_enabled=True)},
    ],
)
def test_the_config_refuses_what_the_optimiser_or_the_loss_would_pass_over(options, tmp_path):
    with pytest.raises(TaskDescError, match=list(options)[-1]):
        TaskDescConfig(output_dir=tmp_path, **options)


def test_trackio_gets_no_space_that_was_not_asked_for(tmp_path):
    assert TaskDescConfig(output_dir=tmp_path).trackio_static_space_id is False
    assert TaskDescConfig(output_dir=tmp_path, trackio_static_space_id="me/logs").trackio_static_space_id == "me/logs"


def test_a_loss_function_is_refused(tmp_path):
    with pytest.raises(TaskDescError, match="override compute_loss"):
        trainer_of(tiny_model(), tmp_path, parts={"compute_loss_func": print})


def test_trainers_own_keys_work_together(tmp_path):
    run_train(TINY | TRAINERS_OWN, output_dir=tmp_path)
    logged = json.loads((tmp_path / "checkpoint-4/trainer_state.json").read_text())["log_history"]
    assert [row["step"] for row in logged if "loss" in row] == [1, 2, 4]
    assert [row["step"] for row in logged if "eval_test_accuracy" in row] == [0, 2, 4]
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-4"]


def test_smoothing_is_torchs_own(tmp_path):
    trainer = trainer_of(tiny_model(), tmp_path, label_smoothing_factor=0.3)
    batch = trainer.data_collator(EPISODES)
    logits, scored = trainer.scored_outputs(trainer.model, batch).logits, batch["in_loss"][..., 0]
    expected = torch.nn.functional.cross_entropy(logits[scored], batch["targets"][scored], label_smoothing=0.3)
    assert trainer.train().training_loss == pytest.approx(expected.item())


def test_tokens_are_counted_without_padding(tmp_path):
    trainer = trainer_of(tiny_model(), tmp_path, include_num_input_tokens_seen="non_padding")
    trainer.train()
    assert trainer.state.num_input_tokens_seen == sum(
        trainer.data_collator([each])["input_ids"].numel() for each in EPISODES
    )


def test_the_config_may_name_the_checkpoint(tmp_path):
    whole = weights_after(tmp_path, save_strategy="steps", save_steps=2)
    assert torch.equal(weights_after(tmp_path, resume_from_checkpoint=str(tmp_path / "checkpoint-3"), seed=1), whole)


def test_a_parser_takes_muon_and_refuses_an_unknown_optimiser(tmp_path):
    parser, words = HfArgumentParser(TaskDescConfig), ["--output_dir", str(tmp_path), "--optim"]
    assert parser.parse_args_into_dataclasses([*words, "muon"])[0].optim == "muon"
    with pytest.raises(ValueError, match="moun"):
        parser.parse_args_into_dataclasses([*words, "moun"])


def test_no_held_out_row_is_dropped_for_want_of_a_whole_batch(tmp_path):
    dropping, keeping = (trainer_of(tiny_model(), tmp_path, dataloader_drop_last=flag) for flag in (True, False))
    assert dropping.evaluate(EPISODES)["eval_loss"] == keeping.evaluate(EPISODES)["eval_loss"] > 0
    assert dropping.args.dataloader_drop_last


@pytest.mark.parametrize(("key", "value"), [("optim", "galore_adamw"), ("lr_scheduler_type", "cosine_with_min_lr")])
def test_an_optimiser_or_a_schedule_that_cannot_be_made_is_named(key, value, tmp_path):
    with pytest.raises(TaskDescError, match=f"Cannot use this {key}"):
        run_train(TINY, output_dir=tmp_path, **{key: value})
