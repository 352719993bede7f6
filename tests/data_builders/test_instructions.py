import hashlib
from dataclasses import astuple

import pytest
from datasets import load_dataset
from helpers import rows_of

from data_builders.families.instructions.family import Instructions
from data_builders.families.instructions.tasks import TASKS
from data_builders.publishing.build import whole_splits
from hf_taskdesc import TaskDescError, run_eval
from hf_taskdesc.cli import main
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.scoring.scorers import scorer_of
from hf_taskdesc.settings.grid import load_recipe


@pytest.fixture(scope="module")
def splits(upstream):
    return whole_splits(Instructions(0, upstream), 4, 0)


def test_the_descriptions_are_those_that_the_results_were_measured_with():
    texts = repr({name: astuple(task) for name, task in TASKS.items()})
    assert hashlib.sha256(texts.encode()).hexdigest()[:12] == "e56690a185c7"


def test_the_seed_or_a_list_decides_the_unseen_tasks():
    first, second = Instructions(0), Instructions(1)
    assert (len(first.test_tasks), len(first.training_tasks)) == (7, 15) and first.test_tasks != second.test_tasks
    assert Instructions(test_tasks=["sum", "diff"]).test_tasks == ["diff", "sum"]
    assert Instructions(test_share=1).splits == ("test",)
    with pytest.raises(TaskDescError, match="Did you mean 'rhymes'"):
        Instructions(test_tasks=["rhyme"])


def test_echoing_the_query_is_never_right(splits):
    tests = splits["test"] + splits["test_seen"]
    assert {episode.task for episode in tests} == set(TASKS)
    assert all(scorer_of(each)(each.answers[0], each.answers, each).value == 1 for each in tests)
    assert not [each.query for each in tests if scorer_of(each)(each.query, each.answers, each).value]


def test_no_test_query_or_unseen_task_is_shown_anywhere(splits):
    tasks = {split: {episode.task for episode in episodes} for split, episodes in splits.items()}
    assert tasks["train"] == tasks["test_seen"] and not tasks["train"] & tasks["test"]
    tests = splits["test"] + splits["test_seen"]
    shown = {(each.task, *pair) for episodes in splits.values() for each in episodes for pair in each.examples}
    shown |= {(each.task, each.query, each.answers[0]) for each in splits["train"]}
    assert not {each.query for each in tests} & {given for _, given, _ in shown}
    assert not {(each.task, each.answers[0], each.query) for each in tests if each.task == "antonyms"} & shown


def test_the_dataset_has_each_level_and_credits_its_authors(upstream, tmp_path):
    options = ["--source", upstream, "--shots", "1", "--test_share", "1", "--output_dir", str(tmp_path)]
    assert main(["build", "instructions", *options]) == 0
    said = {}
    for level in ("none", "vague", "partial", "full", "wrong"):
        rows = load_dataset(str(tmp_path), level, split="test").to_pandas()
        (said[level],) = set(rows["description"][rows["task"] == "sum"])
    assert said["none"] == "" and said["wrong"] == TASKS["sum"].wrong and len(set(said.values())) == 5
    card = (tmp_path / "README.md").read_text()
    assert "model-written" in card and "that dataset's annotators" in card and "license: apache-2.0" in card


def test_skipped_queries_are_fresh_ones(upstream):
    def queries(**settings):
        recipe = load_recipe("recipes/instructions/lora.yaml", {"source": upstream, "do_train": False, **settings})
        return {(each.task, each.query) for each in load_data(recipe).tests["test"]}

    task = Instructions(0).test_tasks[-1]
    first, fresh = queries(max_eval_samples=70), queries(max_eval_samples=30, skip_queries=10, tasks=[task])
    assert (len(first), len(fresh)) == (70, 30) and not first & fresh
    with pytest.raises(TaskDescError, match="skip_queries = 100 leaves no query"):
        queries(skip_queries=100)


def test_a_run_lists_each_querys_score(upstream, tiny_llama, tmp_path):
    settings = {"tasks": ["sum", "diff"], "max_eval_samples": 6, "eval_shots": [0, 1], "max_new_tokens": 2}
    settings |= {"task_family": "instructions", "test_share": 1, "source": upstream, "shots": 1}
    run_eval(model_name_or_path=tiny_llama, output_dir=tmp_path, **settings)
    rows = rows_of(tmp_path / "results.jsonl")
    assert [len(row["scores"]) for row in rows] == [3] * 4 and len({row["queries_hash"] for row in rows}) == 2
    for row in (row for row in rows if row["shots"] == 0):
        assert sum(row["answer_logprobs"]) / 3 == pytest.approx(row["answer_logprob"], abs=1e-3)
