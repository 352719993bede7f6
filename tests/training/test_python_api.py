"""What users of TRL expect: names, adapters and tables for the Trainer, real types, and logging."""

import ast
import logging
import re
from pathlib import Path

import pandas as pd
import pytest
import torch
from datasets import Dataset
from helpers import ROOT, TINY, python, text_episode
from peft import LoraConfig
from transformers import AutoModelForCausalLM, HfArgumentParser, TrainerCallback

import hf_taskdesc
from hf_taskdesc import Episode, TaskDescConfig, TaskDescError, TaskDescTrainer, run_eval, run_sweep

EPISODES = [text_episode(word, word[1]) for word in ("cat", "hen", "fox", "elk")]
ROWS = [episode.to_row() for episode in EPISODES]


def args_for(folder, **options):
    options = {"max_steps": 2, "learning_rate": 0.01, "per_device_train_batch_size": 2} | options
    return TaskDescConfig(output_dir=str(folder), use_cpu=True, **options)


def trained_weights(trainer):
    trainer.train()
    return torch.cat([weight.flatten() for weight in trainer.model.parameters() if weight.requires_grad])


def test_a_name_a_model_and_model_init_train_alike_on_any_kind_of_table(tiny_llama, tmp_path):
    def load():
        return AutoModelForCausalLM.from_pretrained(tiny_llama)

    given = [
        {"model": tiny_llama, "train_dataset": pd.DataFrame(ROWS)},
        {"model": Path(tiny_llama), "train_dataset": Dataset.from_list(ROWS).to_pandas()},
        {"model": load(), "train_dataset": Dataset.from_list(ROWS)},
        {"model_init": load, "train_dataset": EPISODES},
    ]
    first, *others = (
        trained_weights(TaskDescTrainer(args=args_for(tmp_path), peft_config=LoraConfig(r=2), **parts))
        for parts in given
    )
    assert len(first) < 2000 and all(torch.equal(first, other) for other in others)


def test_model_init_starts_afresh_each_time(tiny_gpt2, tmp_path):
    parts = {"model_init": lambda: AutoModelForCausalLM.from_pretrained(tiny_gpt2), "train_dataset": ROWS}
    trainer = TaskDescTrainer(args=args_for(tmp_path), **parts)
    assert torch.equal(trained_weights(trainer), trained_weights(trainer))


def test_model_init_kwargs_and_a_scorer_of_ones_own(tiny_gpt2, tmp_path):
    args = args_for(tmp_path, model_init_kwargs={"attn_implementation": "eager", "n_layer": 1})
    trainer = TaskDescTrainer(tiny_gpt2, args, scoring=lambda prediction, answers: 0.25)
    assert len(trainer.model.transformer.h) == 1
    assert trainer.evaluate(pd.DataFrame(ROWS).assign(choices=[list("aeol")] * 4))["eval_accuracy"] == 0.25
    with pytest.raises(TaskDescError, match="given by its name"):
        TaskDescTrainer(trainer.model, args)


def test_the_config_is_parsed_as_trls_are_and_callbacks_get_the_tokenizer(tiny_gpt2, tmp_path):
    class Note(TrainerCallback):
        def on_init_end(self, args, state, control, processing_class, **_):
            self.tokenizer = processing_class

    words = ["--output_dir", str(tmp_path), "--task_prediction", "--model_init_kwargs", '{"dtype": "bfloat16"}']
    (args,) = HfArgumentParser(TaskDescConfig).parse_args_into_dataclasses(words)
    trainer = TaskDescTrainer(tiny_gpt2, args, callbacks=[note := Note()])
    assert args.task_prediction and trainer.model.dtype == torch.bfloat16
    assert note.tokenizer is trainer.processing_class is not None


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (Episode(query="a", answers="xyz"), "must be a list"),
        ({"query": "a", "answers": [1]}, "where text is expected"),
        ({"query": "a", "answers": []}, "has no answer"),
        ({"query": "a", "answers": ["b"], "examples": ["ab"]}, "not .input, output. pairs"),
    ],
)
def test_episodes_in_memory_are_checked(row, message, tmp_path):
    with pytest.raises(TaskDescError, match=message):
        run_eval(dataset=[row], shots=0, predictor=lambda episode: "x", output_dir=tmp_path)


def test_resuming_from_the_last_step_takes_no_further_step(tiny_gpt2, tmp_path):
    def trainer():
        return TaskDescTrainer(tiny_gpt2, args_for(tmp_path, max_steps=3, save_steps=3), train_dataset=ROWS)

    whole, again = trained_weights(trainer()), trainer()
    assert again.train(resume_from_checkpoint=True).global_step == 3
    assert torch.equal(whole, torch.nn.utils.parameters_to_vector(again.model.parameters()))


@pytest.mark.slow
def test_a_sweeps_workers_get_episodes_that_are_in_memory(tmp_path):
    dataset = {"train": pd.DataFrame(ROWS[3:]), "test": Dataset.from_list(ROWS[:3])}
    settings = {"shots": 1, "n_layer": 1, "n_embd": 8, "max_steps": 1, "seeds": [1, 2]}
    results = run_sweep(settings, dataset=dataset, output_dir=tmp_path, workers=1)
    assert results[["seed", "n"]].values.tolist() == [[1, 3], [2, 3]]


def test_notices_go_through_logging(tmp_path, caplog, capsys):
    def score(name):
        run_eval(TINY, predictor=lambda episode: "1", lora_r=2, output_dir=tmp_path / name)
        return capsys.readouterr().err

    assert "lora_r" in score("shown")
    assert [(each.name, each.levelname) for each in caplog.records if "lora_r" in each.message] == [
        ("hf_taskdesc", "WARNING")
    ]
    with caplog.at_level(logging.ERROR, "hf_taskdesc"):
        assert "lora_r" not in score("hidden")


def test_a_type_checker_sees_the_same_names_as_a_program():
    tree = ast.parse(Path(hf_taskdesc.__file__).read_text())
    (typed,) = [node.body for node in tree.body if isinstance(node, ast.If)]
    assert {name.asname: node.module for node in typed for name in node.names} == hf_taskdesc._HOMES


@pytest.mark.slow
def test_mypy_knows_the_public_types(tmp_path):
    code = "import hf_taskdesc as t\nreveal_type(t.build_pairs('a', source='b'))\n"
    code += "reveal_type(t.run_audit('a', 'b', output_dir='c')['comparisons'][0]['ci_low'])"
    (tmp_path / "mine.py").write_text(code)
    printed = python("-m", "mypy", tmp_path / "mine.py", cwd=ROOT)
    assert re.findall(r'type is "(?:\w+\.)*(\w+)"', printed) == ["Path", "float"]


def test_only_its_own_folders_and_the_settings_know_the_synthetic_family():
    its_own = {"synthetic", "window", "op", "leaked", "true_info_nats", "widths", "split_by"}
    found = set()
    for path in [*ROOT.glob("hf_taskdesc/**/*.py"), *ROOT.glob("data_builders/**/*.py")]:
        if path.parent.name in ("synthetic", "settings") or path.stem in ("cli", "build", "__init__", "migration"):
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            is_named = isinstance(node, ast.Constant) and node.value in its_own
            if is_named or (isinstance(node, ast.ImportFrom) and "synthetic" in node.module):
                found.add(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert not found
