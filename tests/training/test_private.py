"""No text of the user's and no local path reaches any commit, from any kind of data."""

import io
import json
import zipfile

import pyarrow.parquet as pq
import pytest
from helpers import ROOT, on_a_hub
from servers import Hub

MARKER = "zq7marker"
FAMILY = """
from hf_taskdesc import Episode, TaskFamily

class Family(TaskFamily):
    levels, splits = ["none", "MARKER level"], ["train", "test"]

    def __init__(self, colour, source=None):
        pass

    def episodes(self, split, shots, rng):
        return [Episode(query=f"MARKER {split} {n}", answers=["yes"], task=f"MARKER {n % 2}") for n in range(8)]

    def describe(self, episode, level):
        return "Say MARKER." * (level != "none")

    def summarise(self, predictions):
        return {"remark": "MARKER", "recall_MARKER": 1.0}

def score(prediction, answers):
    return 1.0
"""
SCRIPT = """
import json, os, shutil, sys
sys.stderr = sys.stdout
sys.path.insert(0, TESTS)
import datasets, huggingface_hub, pytest, transformers
import hf_taskdesc as td
import hf_taskdesc.run.report.page
from helpers import byte_model

datasets.config.USE_PARQUET_EXPORT = False  # that service is not behind HF_ENDPOINT
hf_taskdesc.run.report.page.draw_report = lambda *_, **__: None
del transformers.Trainer._push_from_checkpoint  # as if a release had renamed it

def saved(name, rows):
    with open(name, "w") as file:
        file.writelines(json.dumps(row) + "\\n" for row in rows)
    return name

base = byte_model(os.path.abspath("MARKER base"))
huggingface_hub.create_repo("me/base")
huggingface_hub.upload_folder(repo_id="me/base", folder_path=base)
said = lambda role, content: {"role": role, "content": content}
system = said("system", "Be MARKER.")
chats = [{"messages": [system, said("user", f"MARKER {n}"), said("assistant", "MARKER")]} for n in range(10)]
chats.append({"messages": [said("MARKER role", "a"), said("assistant", "b")]})
table = [{"MARKER in": f"MARKER {n}", "output": f"MARKER{n % 2}", "MARKER more": "a"} for n in range(10)]
table = {"dataset_name": saved("MARKER.jsonl", table), "input_column": "MARKER in"}
pairs = [{"input": f"MARKER {n}", "output": "ab"[n % 2], "task": f"MARKER{n % 4}"} for n in range(48)]
built = td.build_pairs("MARKER built", source=pairs, descriptions={"MARKER": "Do MARKER."}, task_column="task", shots=1)
marked = dict.fromkeys(("description", "task", "condition"), "MARKER")
episodes = [td.Episode(query=f"MARKER {n}", answers=["a"], **marked) for n in range(8)]
family = {"task_family": os.path.abspath("MARKER.py") + ":Family", "task_options": {"colour": "MARKER"}, "shots": 0}
decoder = {"n_layer": 1, "n_embd": 8, "n_head": 1}
runs = {
    "chats": {"dataset_name": saved("chats.jsonl", chats), "model_name_or_path": "me/base", "use_peft": True},
    "table": table | {"descriptions": {"full": "Do MARKER."}, "model_name_or_path": base},
    "built": {"dataset_name": str(built), "condition": "MARKER", "shots": 1, "model_name_or_path": "MARKER base"},
    "memory": {"dataset": {"train": episodes[:6], "test": episodes[6:]}, "shots": 0, "model_name_or_path": base},
    "family": family | decoder | {"scoring": "MARKER.py:score", "source": "MARKER base"},
    "words": table | decoder,
}
push = {"push_to_hub": True, "hub_strategy": "all_checkpoints", "hub_always_push": True}
push |= {"max_steps": 2, "save_steps": 1}
push |= {"run_name": "MARKER", "eval_strategy": "steps", "eval_steps": 1, "disable_tqdm": True}
for name, settings in runs.items():
    settings |= {"hub_model_id": f"me/{name}", "output_dir": os.path.abspath(f"MARKER {name} run")}
    td.run_train(**settings, **push, max_new_tokens=2)
td.merge_adapter("MARKER chats run", "MARKER merged")
td.merge_adapter("MARKER chats run", "MARKER merged", push_to_hub="me/merged")
os.truncate("MARKER merged/model.safetensors", 99)
with pytest.raises(td.TaskDescError, match="model.safetensors"):
    td.merge_adapter("MARKER chats run", "MARKER merged", push_to_hub="me/merged")

palette = {"colour": os.path.abspath("MARKER.py")}
td.build_family("MARKER family", **family | {"task_options": palette}, push_to_hub="me/family-rows")
td.build_pairs("MARKER pairs", source=pairs[:8], descriptions={"full": "Go."}, shots=1, push_to_hub="me/pair-rows",
               scoring=os.path.abspath("MARKER.py") + ":score")
td.run_eval(dataset_name="me/family-rows", **family | {"task_options": palette}, model_name_or_path=base, dry_run=True)

best = {"load_best_model_at_end": True, "hub_model_id": "me/trainer", "output_dir": os.path.abspath("MARKER trainer")}
trainer = td.TaskDescTrainer(base, td.TaskDescConfig(**push, **best), train_dataset=chats[:8], eval_dataset=chats[8:10])
trainer.train()
trainer.save_model()

shutil.copytree(TESTS + "/released/ce38d27/run", "MARKER old")
stored = json.load(open("MARKER old/run.json"))["settings"]
del stored["tie_word_embeddings"], stored["loss_on_all_tokens"]
td.run_train(stored | {"output_dir": "MARKER old", "push_to_hub": True, "hub_model_id": "me/old"})

with pytest.raises(td.TaskDescError, match="Pass --dataset_name and --descriptions and --input_column"):
    td.run_eval(model_name_or_path="me/table", output_dir="refused")
with pytest.raises(td.TaskDescError, match="--source"):
    td.run_eval(model_name_or_path="me/family", output_dir="refused")
td.run_eval(model_name_or_path="me/merged", dataset_name="chats.jsonl", max_new_tokens=2, output_dir="pulled")
"""


@pytest.fixture(scope="module")
def pushed(tmp_path_factory):
    folder, hub = tmp_path_factory.mktemp(MARKER), Hub()
    (folder / f"{MARKER}.py").write_text(FAMILY.replace("MARKER", MARKER))
    script = SCRIPT.replace("MARKER", MARKER).replace("TESTS", repr(str(ROOT / "tests")))
    return folder, hub, on_a_hub(hub, script, folder)


def readable(content):
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return b"".join(name.encode() + archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize("repo", ["chats", "table", "built", "memory", "family", "words", "merged", "trainer", "old"])
def test_the_marker_reaches_no_commit(repo, pushed):
    folder, hub, _ = pushed
    published = {item for files in hub.commits[f"me/{repo}"].values() for item in files.items()}
    names = {name for name, _ in published}
    assert "README.md" in names and names & {"model.safetensors", "adapter_model.safetensors"}
    assert ("checkpoint-1/optimizer.pt" in names) == (repo not in ("merged", "old"))
    assert not any(name.endswith((".parquet", ".bin", "prompt.json")) for name in names)
    for text in (MARKER, str(folder.parent)):
        assert [name for name, content in published if text.encode() in name.encode() + readable(content)] == []


@pytest.mark.parametrize("repo", ["me/family-rows", "me/pair-rows"])
def test_a_dataset_holds_its_rows_and_no_local_path(repo, pushed):
    for name, content in pushed[1].files(repo).items():
        text = str(pq.read_table(io.BytesIO(content)).to_pylist()) if name.endswith(".parquet") else content.decode()
        assert pushed[0].name not in text, name


def test_the_scores_are_published_with_a_users_tasks_numbered(pushed):
    folder, hub, _ = pushed
    rows = [json.loads(line) for line in hub.files("me/built")["results.jsonl"].splitlines()]
    own = [json.loads(line) for line in (folder / f"{MARKER} built run/results.jsonl").read_text().splitlines()]
    assert [row["accuracy"] for row in rows] == [row["accuracy"] for row in own]
    assert {(row["task"], row["condition"]) for row in rows} == {(f"task {n}", "level 1") for n in (1, 2, 3, 4)}
    assert b"base_model:\n- me/base" in hub.files("me/chats")["README.md"]


def test_only_a_tokenizer_of_the_users_words_stays_behind_and_the_run_says_so(pushed):
    _, hub, printed = pushed
    assert {repo for repo in hub.commits if "tokenizer.json" not in hub.files(repo) and "rows" not in repo} == {
        "me/family",
        "me/words",
    }
    assert printed.count("tokenizer.json is not uploaded") == 2


def test_a_pulled_model_is_still_not_scored_on_its_training_rows(pushed):
    (row,) = map(json.loads, (pushed[0] / "pulled/results.jsonl").read_text().splitlines())
    assert (row["split"], row["n"]) == ("test", 2)
