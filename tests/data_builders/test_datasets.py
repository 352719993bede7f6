import json
import re

import pandas as pd
import pytest
from datasets import load_dataset
from helpers import TINY, on_a_hub, recipe_file, rows_of
from huggingface_hub import DatasetCard
from servers import Hub

from data_builders.episodes import SCHEMA
from data_builders.families.synthetic import sampler
from data_builders.families.synthetic.sampler import Sampler
from data_builders.publishing import publish
from hf_taskdesc import TaskDescError, build_synthetic, run_eval, run_train
from hf_taskdesc.cli import main
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.settings.grid import load_recipe

SMALL = {"p": 5, "info_nats": [0, 1.386], "size": 200, "test_size": 30, "shots": 4}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_synthetic(tmp_path_factory.mktemp("built"), **SMALL)


@pytest.mark.parametrize(
    ("family", "configs", "credit"),
    [
        ("synthetic", "nats_0.000 nats_0.575 nats_1.386 nats_2.773", "Insufficient Task Description"),
        ("cofe", "full partial none", "An et al."),
        ("spelling", "full partial none vague", "Honovich et al."),
    ],
)
def test_plain_datasets_loads_and_streams_each_family(family, configs, credit, tmp_path, request):
    options = (
        ["--p", "5", "--size", "50"] if family == "synthetic" else ["--source", request.getfixturevalue("upstream")]
    )
    assert main(["build", family, "--output_dir", str(tmp_path), "--shots", "3", *options]) == 0
    card = DatasetCard.load(tmp_path / "README.md")
    assert [config["config_name"] for config in card.data["configs"]] == configs.split()
    assert credit in card.text and "## Baselines" in card.text and card.data["license"]

    first = configs.split()[0]
    loaded, streamed = load_dataset(str(tmp_path), first), load_dataset(str(tmp_path), first, streaming=True)
    assert list(loaded) == ["train", "test", *["test_seen"] * (family != "spelling")]
    sample = json.loads(re.search(r"```json\n(.*?)```", card.text, re.DOTALL)[1])
    assert sample == loaded["test"][0] == next(iter(streamed["test"]))
    assert set(sample) >= set(SCHEMA.names) and len(sample["examples"]) == 3


def test_the_cards_command_gives_identical_files(built, tmp_path):
    command = re.search(r"taskdesc (build .*) DIR", (built / "README.md").read_text())[1]
    assert main([*command.split(), str(tmp_path)]) == 0
    assert contents(tmp_path) == contents(built)


def test_a_rebuild_is_never_stale_and_keeps_other_files(tmp_path):
    def queries(folder):
        return list(load_dataset(str(folder), "nats_0.000", split="train")["query"])

    folder = build_synthetic(tmp_path / "a/data", **SMALL)
    first = queries(folder)
    (folder / "notes.txt").write_text("mine")
    second = queries(build_synthetic(folder, **SMALL | {"seed": 1, "info_nats": 0}))
    third = queries(build_synthetic(tmp_path / "b/data", **SMALL | {"seed": 2, "info_nats": 0}))
    assert first != second != third != first
    assert sorted(path.name for path in folder.iterdir()) == [
        "README.md",
        "build.json",
        "lm_eval",
        "nats_0.000",
        "notes.txt",
    ]


def test_a_large_build_is_sharded_without_losing_or_repeating_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(sampler, "_NUMBERS_PER_TABLE", 600)
    monkeypatch.setattr(publish, "TABLES_PER_SHARD", 3)
    build_synthetic(tmp_path, **SMALL)
    assert len(list(tmp_path.glob("nats_0.000/train-*"))) == 3
    ids = list(load_dataset(str(tmp_path), split="train")["id"])
    assert len(ids) == len(set(ids)) == 200


def test_an_interrupted_rebuild_leaves_the_earlier_one(tmp_path, monkeypatch):
    before, table = contents(build_synthetic(tmp_path, **SMALL)), Sampler.table

    def interrupted(sampler, split, *rest):
        if split == "test_seen":
            raise KeyboardInterrupt
        return table(sampler, split, *rest)

    monkeypatch.setattr(Sampler, "table", interrupted)
    with pytest.raises(KeyboardInterrupt):
        build_synthetic(tmp_path, **SMALL, seed=1)
    assert contents(tmp_path) == before


def test_a_folder_of_other_things_is_refused(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(TaskDescError, match="already holds something else"):
        build_synthetic(tmp_path, **SMALL)


def test_an_eval_does_not_blame_the_user_for_settings_that_come_from_the_run(built, tmp_path, capsys):
    run_train(TINY, dataset_name=built, output_dir=tmp_path / "run")
    assert "Ignoring p:" in capsys.readouterr().err
    run_eval(model_name_or_path=tmp_path / "run", lora_r=4, output_dir=tmp_path / "eval")
    notices = [line for line in capsys.readouterr().err.splitlines() if "Ignoring" in line]
    assert len(notices) == 1 and "Ignoring lora_r:" in notices[0]


def test_a_recipe_picks_its_level_and_shots_from_a_dataset(built, tmp_path):
    results = run_train(TINY, dataset_name=built, p=11, output_dir=tmp_path)
    assert results[["condition", "shots", "n"]].values.tolist() == [["nats_1.386", 3, 24]] * 2
    assert results["memoriser"].iloc[1] > 0.9
    data = load_data(load_recipe(TINY, {"dataset_name": built, "dataset_config": "nats_0.000"}))
    assert (data.train[0].condition, len(data.train[0].examples)) == ("nats_0.000", 3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"info_nats": 2}, "no config .* 'nats_2.000'. Choose from nats_0.000, nats_1.386"),
        ({"shots": 5}, "has 4 examples a row"),
        ({"tasks": ["nope"]}, "no task 'nope'"),
        ({"dataset_name": "./nowhere"}, "no dataset folder at ./nowhere"),
    ],
)
def test_a_dataset_that_does_not_suit_the_recipe_says_so(built, overrides, message):
    with pytest.raises(TaskDescError, match=message):
        load_data(load_recipe(TINY, {"dataset_name": built} | overrides))


ROUND_TRIP = """
import sys, datasets, huggingface_hub
from hf_taskdesc.cli import main

datasets.config.USE_PARQUET_EXPORT = False  # that service is not behind HF_ENDPOINT
build = "build synthetic --p 5 --seed 100 --size 64 --output_dir data --push_to_hub me/tasks --test_size".split()
assert main([*build, "10"]) == 0
first = huggingface_hub.dataset_info("me/tasks").sha
assert len(datasets.load_dataset("me/tasks", "nats_1.386", split="test")) == 10
assert main([*build, "12", "--info_nats", "0", "1.386"]) == 0
assert main([word.replace("tasks", "secret") for word in [*build, "14", "--private"]]) == 0
train = "train --config recipe.yaml --dataset_name me/tasks --output_dir".split()
assert main([*train, "old", "--dataset_revision", first]) == 0
assert main([*train, "new", "--push_to_hub", "--hub_model_id", "me/model", "--save_steps", "2"]) == 0
sys.stderr = sys.stdout
assert main([*build, "14", "--private"]) == 2
assert main([*train, "new", "--push_to_hub", "--hub_model_id", "me/model", "--hub_private_repo"]) == 2
for model, status in (("model", 0), ("absent", 2), ("gated", 2)):
    assert main(f"eval --config recipe.yaml --model_name_or_path me/{model} --output_dir {model}".split()) == status
earlier = huggingface_hub.model_info("me/model").sha
huggingface_hub.upload_file(path_or_fileobj=b"{}", path_in_repo="notes.json", repo_id="me/model")
again = "eval --config recipe.yaml --model_name_or_path me/model --output_dir model".split()
assert (main(again), main([*again, "--model_revision", earlier])) == (2, 0)
"""


def test_build_push_load_train_and_push_again(tmp_path):
    hub = Hub()
    recipe_file(tmp_path, TINY)
    printed = on_a_hub(hub, ROUND_TRIP, tmp_path)

    sizes = [rows_of(tmp_path / run / "results.jsonl")[0]["n"] for run in ("old", "new", "model")]
    assert sizes == [10, 12, 24]
    assert "me/tasks exists and is public" in printed and "me/model exists and is public" in printed
    assert len(hub.commits["me/tasks"]) == 1 + 2 and hub.private["me/secret"]
    tasks = {f"lm_eval/{split}-nats_{nats}.yaml" for split in ("test", "test_seen") for nats in ("0.000", "1.386")}
    assert {name for name in hub.files("me/tasks") if name.endswith(".yaml")} == tasks
    uploaded = hub.files("me/model")
    assert uploaded["model.safetensors"] == (tmp_path / "new/model.safetensors").read_bytes()
    assert b"- me/tasks" in uploaded["README.md"] and "results.jsonl" in uploaded
    assert not any(name.startswith("checkpoint") or b"hf_stand_in" in data for name, data in uploaded.items())
    assert "'me/absent': it is missing" in printed and "'me/gated': it is gated. Accept its terms" in printed


CSV_ON_THE_HUB = """
import datasets, huggingface_hub
from hf_taskdesc.cli import main

datasets.config.USE_PARQUET_EXPORT = False
huggingface_hub.create_repo("me/codes", repo_type="dataset")
for split, rows in (("train", "a;1.10"), ("test", "thé;007\\nb;None")):
    content = f"input;output\\n{rows}".encode("cp1252")
    huggingface_hub.upload_file(
        path_or_fileobj=content, path_in_repo=f"{split}.csv", repo_id="me/codes", repo_type="dataset"
    )
open("echo.py", "w").write("def echo(episode): return episode.query")
assert not main("eval --dataset_name me/codes --predictor echo.py:echo --file_encoding cp1252 --output_dir out".split())
"""


def test_a_hub_datasets_csv_is_read_as_a_file_is(tmp_path):
    on_a_hub(Hub(), CSV_ON_THE_HUB, tmp_path)
    asked = pd.read_parquet(tmp_path / "out/predictions.parquet")
    assert dict(zip(asked["query"], asked["answers"].str[0], strict=True)) == {"thé": "007", "b": "None"}


def test_a_familys_flags_come_from_its_constructor(tmp_path):
    common = ["--size", "6", "--test_size", "4", "--shots", "2", "--info_nats", "0", "0.693", "--output_dir"]
    assert main(["build", "urns", "--tasks", "3", "--colours", "4", *common, str(tmp_path / "a")]) == 0
    named = ["--task_family", "urns", "--task_options", "{tasks: 3, colours: 4}"]
    assert main(["build", "family", *named, *common, str(tmp_path / "b")]) == 0
    first, second = ((tmp_path / name / "README.md").read_text() for name in "ab")
    assert first == second and "nats_0.693" in first
    assert main(["build", "synthetic", "--task_options", "{input_skew: 1}", "--output_dir", str(tmp_path / "c")]) == 2
