"""What is pushed replaces what it makes stale, and behaves as the local folder does."""

import pytest
from helpers import TINY, on_a_hub, recipe_file, rows_of
from servers import Hub

from hf_taskdesc import TaskDescError, run_train

SCRIPT = """
import datasets
from hf_taskdesc.cli import main

def run(command):
    assert main(command.split()) == 0

datasets.config.USE_PARQUET_EXPORT = False  # that service is not behind HF_ENDPOINT
train = "train --config recipe.yaml --push_to_hub --hub_model_id"
run(f"{train} me/base --output_dir base")
run(f"{train} me/run --output_dir adapter --model_name_or_path me/base --use_peft --lora_r 2")
run("train --config recipe.yaml --output_dir further --model_name_or_path me/run --lora_r 2")
run(f"{train} me/run --output_dir full --save_steps 2")
run("eval --model_name_or_path me/run --output_dir pulled")
run(f"{train} me/base --output_dir base --hub_revision new")
build = "build synthetic --p 5 --size 8 --test_size 8 --push_to_hub me/tasks --output_dir"
run(f"{build} first --info_nats 0 1.386 2.773")
run(f"{build} second --info_nats 0 1.386")
run("train --config recipe.yaml --dataset_name me/tasks --output_dir online")
open("rows.csv", "w").write("input,output\\n" + "".join(f"private {n},{n % 2}\\n" for n in range(10)))
own = "--dataset_name rows.csv --n_layer 1 --n_embd 16 --n_head 2 --max_steps 1"
run(f"train {own} --push_to_hub --hub_model_id me/own --output_dir own")
"""
OFFLINE = """
from hf_taskdesc.cli import main

assert main("train --config recipe.yaml --dataset_name me/tasks --output_dir offline".split()) == 0
"""


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    folder, hub = tmp_path_factory.mktemp("hub"), Hub()
    recipe_file(folder, TINY)
    printed = on_a_hub(hub, f"import sys; sys.stderr = sys.stdout\n{SCRIPT}", folder)
    return folder, hub, printed


def accuracies(folder):
    return [(row["split"], row["accuracy"], row["answer_logprob"]) for row in rows_of(folder / "results.jsonl")]


def test_a_pushed_run_is_scored_on_its_own_split(pushed):
    assert accuracies(pushed[0] / "pulled") == accuracies(pushed[0] / "full")


def test_a_users_own_rows_are_not_published(pushed):
    files = pushed[1].files("me/own")
    assert "results.jsonl" in files and "predictions.parquet" not in files
    assert (pushed[0] / "own/predictions.parquet").exists()


def test_no_commit_holds_two_models_or_a_dropped_config(pushed):
    commits = pushed[1].commits["me/run"].values()
    assert all("run.json" in files for files in commits if "tokenizer.json" in files)
    assert any("adapter_config.json" in files for files in commits)
    assert not any({"adapter_config.json", "model.safetensors"} <= files.keys() for files in commits)
    assert {name.partition("/")[0] for name in pushed[1].files("me/tasks")} == {
        "README.md",
        "build.json",
        "lm_eval",
        "nats_0.000",
        "nats_1.386",
    }


def test_a_new_revision_is_created_and_an_adapters_own_rank_gets_no_notice(pushed):
    assert pushed[1].branches == {"new"} and "Ignoring lora_r" not in pushed[2]


def test_a_cached_dataset_loads_offline(pushed):
    on_a_hub(pushed[1], OFFLINE, pushed[0], HF_HUB_OFFLINE="1")
    assert accuracies(pushed[0] / "offline") == accuracies(pushed[0] / "online")


def test_an_adapter_on_a_local_base_is_refused_before_anything_is_sent(trained, tmp_path):
    with pytest.raises(TaskDescError, match="nobody else could load"):
        run_train(TINY, model_name_or_path=trained, use_peft=True, push_to_hub=True, output_dir=tmp_path)
    assert not list(tmp_path.iterdir())
