"""The KL that holds a model to its base."""

import json
import shutil

import pytest
import torch
from datasets import Dataset
from helpers import ROOT, TINY, byte_model, free_port, python, recipe_file, rows_of
from peft import LoraConfig
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from hf_taskdesc import Episode, TaskDescConfig, TaskDescError, TaskDescTrainer, run_train
from hf_taskdesc.listening.anchor_prompts import from_file, our_instructions, resembles, under_other_instructions
from hf_taskdesc.listening.questions import instructions_asked
from hf_taskdesc.training import anchor

ROWS = [{"instruction": "Add one.", "input": f"number {n}", "output": str(n + 1)} for n in range(100, 140)]
# With this epsilon and no clipping, a gradient of the wrong size would show in the weights.
EXACT = {"adam_epsilon": 1.0, "learning_rate": 0.2, "max_grad_norm": 0, "max_steps": 4, "seed": 100}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return byte_model(tmp_path_factory.mktemp("bytes"))


def trainer_of(model, folder, rows=ROWS, peft_config=None, **options):
    settings = {"anchor_weight": 1, "logging_steps": 1, "save_strategy": "no", **EXACT} | options
    return TaskDescTrainer(model, TaskDescConfig(folder, **settings), train_dataset=rows, peft_config=peft_config)


def trained(*args, **options):
    trainer = trainer_of(*args, **options)
    trainer.train()
    return trainer


def weights(trainer):
    return torch.cat([each.flatten() for each in trainer.model.parameters()])


def divergence(base, tuned, rows):
    """The exact mean KL(base ‖ tuned) over the anchored tokens, by stock forward passes."""
    with torch.no_grad():
        logprobs = [each.eval()(rows["input_ids"]).logits.log_softmax(-1) for each in (base, tuned)]
    by_token = (logprobs[0].exp() * (logprobs[0] - logprobs[1])).sum(-1).gather(1, rows["positions"])
    return by_token[rows["in_loss"][..., 2]].mean().item()


def said(episodes):
    return [" ".join([each.description, *each.user_messages]) for each in episodes]


def test_the_loss_is_the_kl_to_the_base_and_the_logs_add_up(model, tmp_path, monkeypatch):
    monkeypatch.setattr(anchor, "_LIKELIEST", 1000)  # so that no tokens are lumped
    trainer = trained(model, tmp_path, anchor_weight=0.5, learning_rate=1.0)
    logs, rows = trainer.state.log_history[:-1], trainer._anchor._rows
    assert logs[0]["anchor_loss"] == pytest.approx(0, abs=1e-6) and logs[-1]["anchor_loss"] > 1e-3
    assert [each["loss"] for each in logs] == pytest.approx([e["answer_loss"] + 0.5 * e["anchor_loss"] for e in logs])
    logits = trainer.model(rows["input_ids"]).logits.take_along_dim(rows["positions"][..., None], dim=1)
    every = torch.arange(len(logits))
    ours = trainer._anchor.loss(logits[rows["in_loss"][..., 2]], every).item() * trainer._anchor._a_step / len(every)
    assert ours == pytest.approx(divergence(AutoModelForCausalLM.from_pretrained(model), trainer.model, rows), rel=1e-3)


@pytest.mark.parametrize("peft_config", [None, LoraConfig(target_modules="all-linear")])
def test_an_anchored_model_learns_and_stays_nearer_to_its_base(model, tmp_path, peft_config):
    options = {"peft_config": peft_config, "adam_epsilon": 1e-8, "learning_rate": 0.01, "max_steps": 20}
    held, free = (trained(model, tmp_path, anchor_weight=weight, **options) for weight in (30, 0))
    base, logs = AutoModelForCausalLM.from_pretrained(model), held.state.log_history[:-1]
    assert divergence(base, held.model, held._anchor._rows) < 0.5 * divergence(base, free.model, held._anchor._rows)
    assert logs[-1]["answer_loss"] < logs[0]["answer_loss"] - 0.05
    assert "anchor_loss" not in free.state.log_history[0]


def test_an_update_depends_neither_on_accumulation_nor_on_packing(model, tmp_path, monkeypatch):
    whole = weights(trained(model, tmp_path))
    divided = trained(model, tmp_path, per_device_train_batch_size=1, gradient_accumulation_steps=8)
    assert torch.allclose(weights(divided), whole, atol=1e-5)
    assert not torch.allclose(weights(trained(model, tmp_path, anchor_weight=0)), whole, atol=1e-4)
    monkeypatch.setattr(TaskDescTrainer, "_may_pack", lambda *_: False)
    assert torch.allclose(weights(trained(model, tmp_path)), whole, atol=1e-5)


def test_a_resumed_run_keeps_the_base_that_it_began_with(model, tmp_path):
    whole = trained(model, tmp_path, save_strategy="steps", save_steps=2)
    resumed = trained(model, tmp_path / "again", resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    assert torch.equal(weights(resumed), weights(whole))
    (tmp_path / "checkpoint-2/anchor.safetensors").unlink()
    with pytest.raises(TaskDescError, match=r"has no anchor\.safetensors"):
        trained(model, tmp_path / "again", resume_from_checkpoint=str(tmp_path / "checkpoint-2"))


def test_a_stream_is_anchored_too(model, tmp_path):
    logs = trained(model, tmp_path, Dataset.from_list(ROWS).to_iterable_dataset()).state.log_history
    assert logs[3]["anchor_loss"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("use_peft", [False, True])
@pytest.mark.parametrize("config", ["two_cpu_ranks", "fsdp2"])
def test_two_ranks_train_and_resume_as_one_does(config, use_peft, tiny_llama, tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps(ROWS))
    values = {"dataset_name": str(tmp_path / "rows.json"), "model_name_or_path": tiny_llama, "use_peft": use_peft}
    values |= EXACT | {"anchor_weight": 1, "learning_rate": 0.02, "lora_dropout": 0, "save_steps": 2}
    # Three anchored rows a step, so that the ranks' shares differ.
    recipe = recipe_file(tmp_path, values | {"per_device_train_batch_size": 6, "max_new_tokens": 2, "test_share": 0.1})
    launch = ["-m", "accelerate.commands.launch", "--config_file", ROOT / f"accelerate_configs/{config}.yaml"]
    launch += ["--num_processes", 2, "--main_process_ip", "127.0.0.1", "--main_process_port", free_port()]
    launch += ["--mixed_precision", "no", *([ROOT / "tests/fsdp_on_cpu.py"] if config == "fsdp2" else [])]
    launch += [*(["-m", "hf_taskdesc.train"] if config != "fsdp2" else []), "--config", recipe, "--output_dir"]
    python(*launch, tmp_path / "two")
    shutil.copytree(tmp_path / "two/checkpoint-2", tmp_path / "resumed/checkpoint-2")
    shutil.copy(tmp_path / "two/run.json", tmp_path / "resumed")
    python(*launch, tmp_path / "resumed")
    run_train(recipe, output_dir=tmp_path / "one", gradient_accumulation_steps=2)
    file = "adapter_model.safetensors" if use_peft else "model.safetensors"
    one, two, resumed = (load_file(tmp_path / name / file) for name in ("one", "two", "resumed"))
    for name, weight in one.items():  # FSDP saves a tied head as well
        assert torch.equal(resumed[name], two[name]) and torch.allclose(two[name], weight, atol=2e-5)
    losses = [[row["anchor_loss"] for row in rows_of(tmp_path / name / "curves.jsonl")] for name in ("one", "two")]
    assert losses[0] == pytest.approx(losses[1], abs=1e-4) and losses[0][-1] > 0
    assert len(rows_of(tmp_path / "two/listening.jsonl")) > 100


@pytest.mark.parametrize("own", ["Summarize the following article.", "Paraphrase this.", "What is this about?"])
def test_the_users_own_instruction_is_never_anchored(own):
    alike = [each for each in our_instructions() if each[:6] == own[:6] and resembles(each, own)]
    apart = [Episode(query=f"text {n}", answers=["a"], instruction=own) for n in range(100)]
    opening = [Episode(query=f"{own} Be brief, please:\n{n} cats", answers=["a"]) for n in range(100)]
    for rows in (apart, opening):
        prompts = said(under_other_instructions(rows))
        assert alike and len(prompts) == 100 and not any(bad in each for each in prompts for bad in [own, *alike])
        assert len({each for each in our_instructions() if each in " ".join(prompts)}) > 30


@pytest.mark.parametrize("opening", ["Summarise this: ", "请把工单分类："])
def test_a_short_instruction_in_the_users_turn_is_taken_off_even_beside_a_system_message(opening):
    rows = [Episode(query=f"{opening}{n} cats", answers=["a"], description="Be helpful.") for n in range(100)]
    assert not [each for each in said(under_other_instructions(rows)) if opening[:6] in each]


def test_no_instruction_of_a_file_with_several_is_anchored():
    own = ["Suggest a title for this.", "Paraphrase this."]
    rows = [Episode(query=f"text {n}", answers=["a"], instruction=own[n % 2]) for n in range(100)]
    prompts = said(under_other_instructions(rows))
    assert len(prompts) == 100 and not [each for each in prompts for bad in own if bad in each]


def test_the_anchor_asks_nothing_that_the_check_asks():
    assert not [
        (ours, asked) for ours in our_instructions() for asked in instructions_asked() if resembles(ours, asked)
    ]
    general = from_file(str(ROOT / "recipes/own_data/general_prompts.csv"), [])
    assert len(general) == 40


def test_a_users_prompts_are_anchored_as_they_are_unless_they_have_a_barred_instruction(model, tmp_path, capsys):
    path = tmp_path / "prompts.csv"
    path.write_text(
        "input\nWhy is it dark?\nadd one: 7\nTranslate this word into French. Dog\nWhat is the capital of France?\n"
    )
    trainer = trained(model, tmp_path, anchor_prompts=str(path))
    (prompt,) = trainer.processing_class.batch_decode(trainer._anchor._rows["input_ids"])
    assert prompt.startswith("<|turn|>user\nWhy is it dark?<|end|>\n<|turn|>assistant\n")
    assert "have your own instruction" in " ".join(capsys.readouterr().err.split())


def test_what_cannot_be_anchored_is_refused(model, tmp_path):
    with pytest.raises(TaskDescError, match="anchor_weight must be 0 or more"):
        TaskDescConfig(tmp_path, anchor_weight=-1)
    with pytest.raises(TaskDescError, match="have an input beside their instruction"):
        trained(model, tmp_path, [{"instruction": f"Count to {n}.", "input": "", "output": "No."} for n in range(9)])
    with pytest.raises(TaskDescError, match="instructions in words"):
        run_train(TINY, anchor_weight=1, output_dir=tmp_path / "decoder")


def test_a_run_checks_its_file_of_prompts_first_and_notices_an_edit(model, tmp_path):
    (tmp_path / "rows.json").write_text(json.dumps(ROWS))
    options = {"dataset_name": str(tmp_path / "rows.json"), "model_name_or_path": model, "output_dir": tmp_path / "run"}
    options |= {"anchor_weight": 1, "max_steps": 1, "max_new_tokens": 2, "compare_with_base": False}
    with pytest.raises(TaskDescError, match=r"misspelt\.csv"):
        run_train(anchor_prompts=str(tmp_path / "misspelt.csv"), **options)
    with pytest.raises(TaskDescError, match=r"misspelt\.csv"):
        run_train(anchor_prompts=str(tmp_path / "misspelt.csv"), dry_run=True, **options)
    (path := tmp_path / "prompts.csv").write_text("input\nWhy?\n")
    assert run_train(anchor_prompts=str(path), **options)["train_anchor"][0] == 1
    path.write_text("input\nWhen?\n")
    with pytest.raises(TaskDescError, match="prompts have changed"):
        run_train(anchor_prompts=str(path), **options)
