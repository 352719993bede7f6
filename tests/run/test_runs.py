import json
import shutil
import subprocess

import pandas as pd
import pytest
from filelock import FileLock
from helpers import ROOT, TINY, rows_of, sampler_of
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_taskdesc import TaskDescError, run_eval, run_train, write_report
from hf_taskdesc.cli import main
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.settings.grid import load_recipe


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_holds_the_documented_files(trained):
    record = json.loads((trained / "run.json").read_text())
    assert record["format_version"] == 3 and record["settings"]["p"] == 5
    assert record.keys() >= {"versions", "git_commit", "hardware", "data_fingerprint", "resumed_from_step"}
    for name in ("checkpoint-2", "checkpoint-4", "README.md", "report.html", "figures/figure_1b.pdf"):
        assert (trained / name).exists()

    predictions, results = pd.read_parquet(trained / "predictions.parquet"), rows_of(trained / "results.jsonl")
    assert len(predictions) == 2 * 4 * 24 and len(results) == 2 * 4
    for row in results:
        cell = predictions[(predictions["split"] == row["split"]) & (predictions["shots"] == row["shots"])]
        assert row["accuracy"] == (cell["prediction"] == cell["answers"].str[0]).mean()
        assert row["ci_low"] <= row["accuracy"] <= row["ci_high"]
        assert row["bayes"] == pytest.approx(cell["bayes"].mean())
        assert row["info_nats"] == row["train_info_nats"] == 1.3863


def test_plain_transformers_loads_a_run_and_gives_its_predictions(trained):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(trained), AutoTokenizer.from_pretrained(trained)
    assert type(model).__name__ == "GPT2LMHeadModel" and tokenizer.is_fast
    stored = pd.read_parquet(trained / "predictions.parquet").query("split == 'test' and shots == 3")
    episodes = sampler_of(TINY).table("test", 24).to_pylist()
    for episode, prediction in zip(episodes, stored["prediction"], strict=True):
        examples = [f"{example['input']} {example['output']}" for example in episode["examples"]]
        text = " ".join(map(str, [*episode["window"], episode["op"], *examples, episode["query"]]))
        logits = model(**tokenizer(text, return_tensors="pt")).logits[0, -1, :5]
        assert tokenizer.decode(logits.argmax()) == prediction


def test_a_checkpoint_is_scored_at_another_level(trained, tmp_path):
    results = run_eval(TINY, model_name_or_path=trained / "checkpoint-2", info_nats=0, output_dir=tmp_path)
    assert results[["info_nats", "train_info_nats"]].values.tolist() == [[0, 1.3863]] * 2


def test_a_model_is_not_scored_on_a_split_that_would_call_its_training_tasks_unseen(trained, tmp_path):
    with pytest.raises(TaskDescError, match="--data_seed 100"):
        run_eval(TINY, model_name_or_path=trained, seed=101, output_dir=tmp_path)


def test_a_different_run_never_overwrites_a_folder(trained):
    before = snapshot(trained)
    with pytest.raises(TaskDescError, match=r"different run.*learning_rate is 0\.01 there and 0\.02 here"):
        run_train(TINY, output_dir=trained, learning_rate=0.02)
    assert snapshot(trained) == before


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(TaskDescError, match=r"already holds something else \(README\.md\)"):
        run_train(TINY, output_dir=tmp_path)
    assert snapshot(tmp_path) == {tmp_path / "README.md": b"mine"}


def test_a_finished_run_is_not_trained_again(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "moved")
    before = (folder / "model.safetensors").stat().st_mtime_ns
    results = run_train(json.loads((folder / "run.json").read_text())["settings"], output_dir=folder)
    assert len(results) == 8 and (folder / "model.safetensors").stat().st_mtime_ns == before


def test_a_folder_has_one_writer(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(TaskDescError, match="Another process"):
        run_train(TINY, output_dir=tmp_path)


@pytest.mark.parametrize(("line", "message"), [('{"format_version": 99}', "Upgrade"), ('{"run', "line 1 is damaged")])
def test_unreadable_results_name_their_cause(line, message, tmp_path):
    (tmp_path / "results.jsonl").write_text(line)
    with pytest.raises(TaskDescError, match=message):
        write_report(tmp_path)


def test_the_record_names_the_packages_commit(trained):
    described = subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True).stdout.strip()
    recorded = json.loads((trained / "run.json").read_text())["git_commit"] or ""
    assert recorded.removesuffix("-dirty") == described


READS_A_SOURCE = """
from pathlib import Path
from hf_taskdesc import Episode, TaskFamily

class Fixed(TaskFamily):
    levels, splits, words = ["none", "full"], ["test"], ["a"]

    def episodes(self, split, shots, rng):
        return [Episode(query=word, answers=["yes"]) for word in self.words]

    def describe(self, episode, level):
        return "Agree." * (level == "full")

class Read(Fixed):
    def __init__(self, source):
        self.words = Path(source).read_text().split()
"""


def test_a_dry_eval_of_an_own_family_shows_a_prompt_from_its_source(tiny_llama, tmp_path, capsys):
    (tmp_path / "sourced.py").write_text(READS_A_SOURCE)
    (tmp_path / "words.txt").write_text("heron otter larch")
    command = f"eval --model_name_or_path {tiny_llama} --shots 0 --source {tmp_path}/words.txt --dry_run"
    command += f" --output_dir {tmp_path}/out --task_family {tmp_path}/sourced.py:"
    assert main(f"{command}Read".split()) == 0 and not (tmp_path / "out").exists()
    printed = capsys.readouterr().out
    assert "Agree.\n\nInput: heron<|im_end|>" in printed and "3 in 'test' to score" in printed
    assert main(f"{command}Fixed".split()) == 2 and "has no parameter `source`" in capsys.readouterr().err


def test_an_instruction_that_varies_only_in_training_is_sent_in_the_test_rows_too(tmp_path):
    for split, instructions in (("train", ["Add.", "Halve."]), ("test", ["Add.", "Add."])):
        rows = [{"instruction": each, "input": f"{split} {n}", "output": "1"} for n, each in enumerate(instructions)]
        (tmp_path / f"{split}.json").write_text(json.dumps(rows))
    data = load_data(load_recipe({"dataset_name": str(tmp_path), "descriptions": {"full": "Be brief."}}, {}))
    assert all("Add." in episode.query for episode in data.tests["test"])
