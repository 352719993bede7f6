"""A family from a user's file gets all that a built-in one gets, and is refused where it breaks the protocol."""

import json
import shutil
from collections import Counter
from contextlib import suppress

import pandas as pd
import pytest
import torch
from datasets import load_dataset
from helpers import ROOT, rows_of, weights_of
from transformers import TrainerCallback

import hf_taskdesc
from hf_taskdesc import TaskDescError, build_family, run_attention, run_eval, run_sweep, run_train, write_report
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.settings.grid import load_recipe

SOURCE = """
from itertools import count
from pathlib import Path

import pandas as pd

from hf_taskdesc import Episode, Section, Table

Path(__file__).with_suffix(".ran").touch()


class Suffix:
    '''Adds a <letter>.'''

    levels = ["none", "half", "whole"]

    def __init__(self, endless=False):
        self.endless = endless

    def episodes(self, split, shots, rng):
        letters = "ab" if split == "test" else "cdef"
        for number in count() if self.endless else range(24):
            letter = letters[number % len(letters)]
            words = map(str, rng.permutation(9)[: shots + 1])
            *examples, (query, answer) = [(word, f"{word} {letter}") for word in words]
            yield Episode(task=letter, examples=examples, query=query, answers=[answer], metadata={"score": number})

    def describe(self, episode, level):
        return {"none": "", "half": "Add one letter.", "whole": f"Add {episode.task} ."}[level]

    def references(self, episodes):
        return {"reader": [float(len(each.examples) > 0 or each.task in each.description.split()) for each in episodes]}

    def summarise(self, predictions):
        return {"longest": int(predictions["query"].str.len().max())}

    @classmethod
    def report_sections(cls, title, results, attention):
        table = Table("own", "Own", pd.DataFrame({"a": [1]}))
        yield Section("Its own", [f"Longest: {results['longest'].max()}."], tables=[table])
"""
SMALL = {"shots": 2, "n_layer": 1, "n_embd": 16, "n_head": 2, "max_steps": 4, "max_eval_samples": 8, "seed": 100}


def family_file(folder, old="", new=""):
    assert old in SOURCE
    (folder / "suffix.py").write_text(SOURCE.replace(old, new))
    return f"{folder}/suffix.py:Suffix"


@pytest.fixture
def family(tmp_path):
    return family_file(tmp_path)


def episodes_of(family, endless, **settings):
    data = load_data(load_recipe(SMALL | {"task_family": family, "task_options": {"endless": endless}}, settings))
    return list(data.train.batch("train", 400) if endless else data.train), data


@pytest.mark.parametrize("endless", [False, True])
def test_mixes_dropout_and_controls_change_only_what_they_name(family, endless):
    plain, data = episodes_of(family, endless, eval_controls=["wrong_description", "shuffled_labels"])
    varied, _ = episodes_of(family, endless, mix_conditions=["half", "whole"], description_dropout=0.5)
    assert [(each.query, each.examples) for each in varied] == [(each.query, each.examples) for each in plain]
    kinds = Counter(len(each.description) for each in varied)
    assert len(kinds) == 3 and kinds[0] / len(varied) == pytest.approx(0.5, abs=2.5 * (0.25 / len(varied)) ** 0.5)

    wrong, shuffled = (probe.tests["test"] for probe in data.probes)
    for true, misled, mixed in zip(data.tests["test"], wrong, shuffled, strict=True):
        assert (misled.description, misled.examples) == ({"a": "Add b .", "b": "Add a ."}[true.task], true.examples)
        assert sorted(dict(mixed.examples).values()) == sorted(dict(true.examples).values())
    assert any(mixed.examples != true.examples for mixed, true in zip(shuffled, data.tests["test"], strict=True))


def test_a_run_has_the_familys_references_columns_and_sections(family, tmp_path):
    out = tmp_path / "out"
    options = {"condition": "half", "eval_shots": [0, 2], "task_prediction": True}
    results = run_train(SMALL, task_family=family, output_dir=out, **options)
    assert set(results.query("split == 'test'")["task"]) == {"a", "b"}
    assert results.groupby("shots")["reader"].mean().to_dict() == {0: 0, 2: 1}
    assert results["accuracy_task"].notna().any() and set(results["longest"]) == {1}
    assert pd.read_parquet(out / "predictions.parquet")["metadata_score"].max() > 1
    assert "Longest: 1." in (out / "report.html").read_text() and (out / "tables/own.tex").exists()
    shares = run_attention(out, task_family=family)[["description", "examples", "query"]]
    assert shares.sum(axis=1).tolist() == pytest.approx([1, 1])


def test_a_stored_name_is_never_imported_until_the_user_gives_it(family, tmp_path):
    out = tmp_path / "out"
    run_train(SMALL, task_family=family, output_dir=out)
    family_file(tmp_path, "import Episode", "import  Episode")  # changed, so that it would be run again
    (tmp_path / "suffix.ran").unlink()
    assert "Longest" not in write_report(out).read_text()
    for command in (lambda: run_attention(out), lambda: run_eval(model_name_or_path=out, output_dir=tmp_path / "e")):
        with pytest.raises(TaskDescError, match="never run on a folder's word alone"):
            command()
    assert not (tmp_path / "suffix.ran").exists()
    assert "Longest" in write_report(out, task_family=family).read_text()
    with pytest.raises(TaskDescError, match="the task family's code has changed"):
        run_train(SMALL, task_family=family, output_dir=out)


def test_an_endless_family_resumes_bit_for_bit(family, tmp_path):
    class Stop(TrainerCallback):
        def on_save(self, *_, **__):
            raise KeyboardInterrupt

    settings = SMALL | {"task_family": family, "task_options": {"endless": True}, "description_dropout": 0.5}
    run_train(settings, output_dir=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        run_train(settings, output_dir=tmp_path / "parts", save_steps=2, callbacks=[Stop()])
    run_train(settings, output_dir=tmp_path / "parts", save_steps=2)
    assert torch.equal(weights_of(tmp_path / "whole"), weights_of(tmp_path / "parts"))


@pytest.mark.parametrize("use_peft", [False, True])
def test_a_pretrained_model_is_tuned_on_it(family, use_peft, tiny_llama, tmp_path):
    settings = {"task_family": family, "shots": 1, "max_steps": 6, "learning_rate": 0.01, "max_eval_samples": 2}
    run_train(settings, model_name_or_path=tiny_llama, use_peft=use_peft, max_new_tokens=4, output_dir=tmp_path / "out")
    losses = [row["loss"] for row in rows_of(tmp_path / "out/curves.jsonl")]
    assert losses[-1] < losses[0] - 1 and (tmp_path / "out/adapter_config.json").exists() == use_peft


@pytest.mark.parametrize("endless", [False, True])
def test_its_dataset_holds_the_same_queries_at_each_level_and_needs_no_code(family, endless, tmp_path):
    options = {"task_options": {"endless": endless}, "shots": 2, "size": 24, "test_size": 24}
    folder = build_family(tmp_path / "data", task_family=family, **options)
    none, whole = (load_dataset(str(folder), level, split="test") for level in ("none", "whole"))
    assert none["query"] == whole["query"] and (none[0]["description"], whole[0]["description"]) == ("", "Add a .")
    card = (folder / "README.md").read_text()
    assert "Adds a \\<letter\\>." in card and str(tmp_path) not in card
    (tmp_path / "suffix.py").unlink()
    results = run_train(SMALL, dataset_name=folder, condition="whole", output_dir=tmp_path / "out")
    assert set(results["condition"]) == {"whole"} and results["n"].sum() == 16


def test_a_recipe_finds_a_family_beside_itself(family, tmp_path, monkeypatch):
    (tmp_path / "recipe.yaml").write_text("task_family: suffix.py:Suffix\nshots: 1\n")
    monkeypatch.chdir(shutil.copytree(tmp_path, tmp_path / "elsewhere"))
    assert load_recipe(tmp_path / "recipe.yaml", {}).data.task_family == family


def test_a_sweep_refuses_a_class_that_its_workers_cannot_import(tmp_path):
    class Local(hf_taskdesc.TaskFamily):
        levels = ("none",)

    with pytest.raises(TaskDescError, match="file"):
        run_sweep(SMALL, task_family=Local, output_dir=tmp_path / "out")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import pandas as pd", "import pandas as", "Cannot load the task_family .*SyntaxError"),
        ("class Suffix", "class Sufix", "has no 'Suffix'. Did you mean 'Sufix'"),
        ('["none", "half", "whole"]', '"none"', "levels must list different names"),
        ("endless=False", "endles=False", "Did you mean 'endles'"),
        ("def describe", "def descibe", "needs a method `describe"),
        ("answers=[answer]", "answers=answer", "which must be a list"),
        ("query=query", "query=int(query)", "where text is expected"),
        ("[: shots + 1]", "[:2]", "has 1 examples, and shots = 2"),
        ("answers=[answer]", "answers=[answer], choices=['x']", "not among its choices"),
        ('{"score": number}', '{"query": number}', "needs a name that no field"),
        ('{"score": number}', '{"a": object()}', "must hold plain values"),
        ("count() if", "range(3) if", "episodes ended after 3"),
        ("rng.permutation(9)", "__import__('numpy').random.permutation(9)", "Take all randomness from the `rng`"),
        ('{"reader": [float(', '{"reader": [2 * float(', "one score from 0 to 1"),
        ("    @classmethod\n", "", "make it a @classmethod"),
        ('"none": "",', '"none": 1 / 0,', r"Suffix.describe failed: ZeroDivisionError.*suffix.py, line"),
        ('{"reader": [', '{"chance": 0.5, "reader": [', "one score from 0 to 1"),
        ('"reader"', '"accuracy"', "needs another name"),
    ],
)
def test_a_fault_in_a_family_is_named_before_any_training(old, new, message, tmp_path):
    settings = SMALL | {"task_family": family_file(tmp_path, old, new), "task_options": {"endless": True}}
    with pytest.raises(TaskDescError, match=message):
        run_train(settings, output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_dataset_gets_the_references_of_the_options_that_built_it(tmp_path):
    family = f"{ROOT}/examples/boolean_functions.py:Majority"
    data = build_family(tmp_path / "data", task_family=family, task_options={"bits": 8}, shots=2, size=4, test_size=64)
    settings = {"dataset_name": data, "task_family": family, "condition": "all_bits", "shots": 2}
    assert set(run_eval(settings, predictor=lambda episode: "1", output_dir=tmp_path / "a")["bayes"]) == {1}
    with pytest.raises(TaskDescError, match="was built with task_options"):
        run_eval(settings, predictor=lambda episode: "1", task_options={"bits": 7}, output_dir=tmp_path / "b")


def test_a_family_is_the_same_however_it_is_named(family, tmp_path, monkeypatch, caplog):
    run_train(SMALL, task_family=family, condition="half", output_dir=tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    run_train(SMALL, task_family="suffix.py:Suffix", condition="half", output_dir="out")
    assert "holds this run, finished" in caplog.text

    results = run_eval(model_name_or_path="out", task_family="./suffix.py:Suffix", output_dir="again")
    assert set(results["condition"]) == {"half"}
    family_file(tmp_path, '"ab" if', '"cd" if')
    with pytest.raises(TaskDescError, match="was trained on 2 of the 2 tasks"):
        run_eval(model_name_or_path="out", task_family="./suffix.py:Suffix", output_dir="edited")
    with pytest.raises(TaskDescError, match="training tasks would be scored as unseen"):
        run_eval(model_name_or_path="out", task_family="suffix.py:Suffix", seed=7, output_dir="reseeded")
    with pytest.raises(TaskDescError, match="Give their files different names"):
        run_sweep(SMALL, task_family=[family, "suffix.py:Suffix"], output_dir="sweep")


@pytest.mark.parametrize("key", ["scoring", "task_family", "trust_remote_code"])
def test_no_stored_setting_makes_a_folders_code_run(key, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    (folder / "theirs.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    record, config = (json.loads((folder / name).read_text()) for name in ("run.json", "config.json"))
    record["settings"][key] = True if key == "trust_remote_code" else [f"{folder}/theirs.py:f"]
    (folder / "run.json").write_text(json.dumps(record))
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoConfig": "theirs.Config"}}))
    with suppress(TaskDescError):
        run_eval(model_name_or_path=folder, output_dir=tmp_path / "eval")
    with suppress(TaskDescError):
        run_attention(folder, 2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["cofe", "spelling"])
def test_zero_nats_means_nothing_to_a_family_that_has_none(name):
    assert (
        load_recipe({"task_family": name, "info_nats": 0}, {}).digest == load_recipe({"task_family": name}, {}).digest
    )


def test_a_new_decoder_has_room_for_the_longest_training_row(tmp_path):
    rows = [{"query": "a " * (40 if number == 1 else 1), "answers": ["b"]} for number in range(130)]
    settings = SMALL | {"shots": 0, "max_steps": 1, "per_device_train_batch_size": 130}
    results = run_train(
        settings, dataset={"train": rows, "test": [{"query": "c", "answers": ["b"]}]}, output_dir=tmp_path
    )
    assert results[["dataset", "condition", "n"]].values.tolist() == [["episodes in memory", "none", 1]]
