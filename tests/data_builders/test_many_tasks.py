"""`taskdesc build pairs` with a task column, or with a folder of Super-NaturalInstructions task files."""

import json

import pandas as pd
import pytest
from datasets import get_dataset_config_names, load_dataset
from helpers import ROOT

from hf_taskdesc import TaskDescError, build_pairs, run_eval
from hf_taskdesc.cli import main
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.settings.grid import load_recipe

SOURCE, DESCRIPTIONS = (ROOT / f"examples/word_tasks.{suffix}" for suffix in ("csv", "yaml"))
ROWS = [{"kind": task, "input": f"{n}", "output": f"{task}{n}"} for task in "abc" for n in range(6)]


def task_folder(folder, encoding="utf-8"):
    folder.mkdir(parents=True)
    for task in "abc":
        instances = [{"id": n, "input": f"é{n}", "output": [f"{task}{n}", f"or {n}"]} for n in range(8)]
        content = {"Definition": [f"Do {task}."], "Positive Examples": [], "Instances": instances}
        (folder / f"task_{task}.json").write_text(json.dumps(content, ensure_ascii=False), encoding=encoding)
    (folder / "README.md").write_text("Tasks")
    return folder


def test_tasks_and_queries_are_held_out_and_examples_are_of_the_querys_own_task(tmp_path):
    options = ["--source", SOURCE, "--task_column", "task", "--descriptions", DESCRIPTIONS, "--output_dir", tmp_path]
    assert main(["build", "pairs", *map(str, options)]) == 0
    assert get_dataset_config_names(str(tmp_path)) == ["vague", "partial", "full", "none"]
    data = load_dataset(str(tmp_path), "full")
    tasks = {split: set(rows["task"]) for split, rows in data.items()}
    assert len(tasks["test"]) == 1 and tasks["train"] == tasks["test_seen"] and not tasks["train"] & tasks["test"]
    assert [len(data[split]) for split in ("train", "test_seen", "test")] == [64, 16, 20]

    truth, held_out = pd.read_csv(SOURCE).set_index(["task", "input"])["output"], set(data["test_seen"]["query"])
    assert not held_out & set(data["train"]["query"])
    for split, rows in data.items():
        for row in rows:
            shown = {example["input"]: example["output"] for example in row["examples"]}
            assert shown == {given: truth[row["task"], given] for given in shown} and len(shown) == 10
            assert row["query"] not in shown and (split == "test" or not held_out & set(shown))
            assert (row["description"] == "Write the word backwards.") == (row["task"] == "reversed")
    settings = {"dataset_name": tmp_path, "condition": "full", "eval_controls": ["wrong_description"]}
    (probe,) = load_data(load_recipe(settings, {})).probes  # the one unseen task borrows the others' descriptions
    assert {each.description for each in probe.tests["test"]} <= set(data["train"]["description"])
    none = load_dataset(str(tmp_path), "none", split="test")
    assert none["examples"] == data["test"]["examples"] and set(none["description"]) == {""}


@pytest.mark.parametrize("every", [{"test_share": 1}, {"test_tasks": ["a", "b", "c"]}])
def test_every_task_can_be_held_out_for_prompting(every, tmp_path):
    data = build_pairs(tmp_path / "data", source=ROWS, task_column="kind", descriptions={"full": "Do it."}, **every)
    assert {split: len(rows) for split, rows in load_dataset(str(data), "full").items()} == {"test": len(ROWS)}
    settings = {"dataset_name": data, "condition": "full", "shots": 1}
    results = run_eval(settings, predictor=lambda episode: f"a{episode.query}", output_dir=tmp_path / "out")
    assert dict(zip(results["task"], results["accuracy"], strict=True)) == {"a": 1, "b": 0, "c": 0}


def test_its_report_has_an_overall_row_and_no_name_from_the_paper(tmp_path):
    options = {"task_column": "kind", "descriptions": {"full": {"a": "A", "b": "B", "c": "C"}}}
    data = build_pairs(tmp_path / "data", source=ROWS, test_tasks=["a", "b"], test_share=0.5, **options)
    settings = {"dataset_name": data, "condition": "full", "shots": 1, "eval_splits": ["test"]}
    run_eval(settings, predictor=lambda episode: f"a{episode.query}", output_dir=tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/tables/accuracy_by_task.csv", index_col="Task")
    assert table["full"].to_dict() == {"a": 1, "b": 0, "Overall": 0.5}
    page = (tmp_path / "out/report.html").read_text()
    assert "Figure 5B" not in page and "Table 2" not in page
    assert (tmp_path / "out/figures/accuracy_by_description.png").exists()


@pytest.mark.parametrize(("inside", "encoding"), [("", "utf-8"), ("tasks", "utf-8-sig"), ("", "utf-16")])
def test_a_folder_of_task_files(inside, encoding, tmp_path):
    task_folder(tmp_path / "clone" / inside, encoding)
    options = {"descriptions": {"vague": "Do it."}, "test_tasks": ["task_c"], "max_task_size": 5}
    folder = str(build_pairs(tmp_path / "data", source=tmp_path / "clone", **options))
    assert get_dataset_config_names(folder) == ["full", "vague", "none"]
    rows = load_dataset(folder, "full", split="test")
    n = rows[0]["query"].removeprefix("é")
    assert (len(rows), rows[0]["description"], rows[0]["answers"]) == (5, "Do c.", [f"c{n}", f"or {n}"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"Definition": ["x"], "Instances": [{"input": "a"}]}', "instance 1 is not an object with"),
        ('{"Instances": [{"input": "a", "output": ["b"]}]}', "no text in 'Definition'"),
        ('{"Definition": ["x"], "Instances": [', "task_b.json"),
    ],
)
def test_a_bad_task_file_is_named(content, message, tmp_path):
    (task_folder(tmp_path / "tasks") / "task_b.json").write_text(content)
    with pytest.raises(TaskDescError, match=message):
        build_pairs(tmp_path / "data", source=tmp_path / "tasks")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"descriptions": {"full": {"a": "A", "b": "B", "cc": "C"}}}, "'full' has no description of 'c'"),
        ({"descriptions": None}, "Give the descriptions"),
        ({"task_column": "sort"}, "sort"),
        ({"task_column": None, "source": ROWS[:6], "descriptions": {"full": {"a": "A"}}}, "--task_column"),
        ({"source": ROWS[:6]}, "only the task 'a'"),
        ({"source": [{"kind": "", "input": "1", "output": "2"}]}, "have nothing in 'kind'"),
        ({"test_tasks": ["d"]}, "'d'"),
        ({"task_column": None, "source": ROWS[:6], "test_share": 1}, "test_share = 1 needs a task_column"),
        ({"scoring": lambda prediction, answers: 1}, "Put it in a file"),
        ({"scoring": "nowhere.py:score"}, "There is no file"),
        ({"shots": 5}, "shots = 5 is too many"),
    ],
)
def test_bad_tasks_are_refused(options, message, tmp_path):
    with pytest.raises(TaskDescError, match=message):
        build_pairs(tmp_path, **{"source": ROWS, "task_column": "kind", "descriptions": {"full": "Do it."}} | options)
    assert not list(tmp_path.iterdir())


def test_a_clones_published_split_is_the_split(tmp_path):
    task_folder(tmp_path / "clone/tasks")
    (lists := tmp_path / "clone/splits/default").mkdir(parents=True)
    (lists / "test_tasks.txt").write_text("task_b\r\ntask_that_was_not_copied\r\n")
    (lists / "train_tasks.txt").write_text("task_c\n")

    def tasks(source, *options):
        folder = tmp_path / f"data-{len(list(tmp_path.iterdir()))}"
        assert main(["build", "pairs", "--source", str(tmp_path / source), "--output_dir", str(folder), *options]) == 0
        return [set(load_dataset(str(folder), "full")[split]["task"]) for split in ("train", "test")]

    assert tasks("clone") == tasks("clone/tasks") == [{"task_c"}, {"task_b"}]
    assert tasks("clone", "--test_tasks", "task_c") == [{"task_a", "task_b"}, {"task_c"}]
