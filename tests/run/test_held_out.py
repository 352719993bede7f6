"""Nothing that a model was trained on is scored as held out, and every row is checked before training."""

import json

import pandas as pd
import pytest
from helpers import TINY
from transformers import TrainerCallback

from hf_taskdesc import (
    Episode,
    TaskDescError,
    WordEncoding,
    build_pairs,
    build_synthetic,
    merge_adapter,
    run_audit,
    run_eval,
    run_train,
)
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.settings.grid import load_recipe
from hf_taskdesc.settings.predictor_parts import PromptSettings

QUICK = {"shots": 0, "max_steps": 1, "max_new_tokens": 1, "save_strategy": "no"}
PAIRS = [{"input": f"item{number}", "output": "ab"[number % 2]} for number in range(20)]


def rows(numbers, **fields):
    return [{"query": f"item{number}", "answers": ["ab"[number % 2]], "examples": [], **fields} for number in numbers]


@pytest.fixture(scope="module")
def adapter(tiny_gpt2, tmp_path_factory):
    """Trained on the first 12 of PAIRS."""
    folder, data = tmp_path_factory.mktemp("adapter"), {"train": rows(range(12)), "test": rows(range(12, 20))}
    run_train(QUICK, dataset=data, model_name_or_path=tiny_gpt2, use_peft=True, output_dir=folder)
    return folder


def test_by_default_no_unseen_task_computes_a_training_function():
    assert not any(each.metadata["leaked"] for each in load_data(load_recipe({"max_steps": 1}, {})).tests["test"])


@pytest.mark.parametrize(
    "recipe", ["synthetic/p11_figure1", "synthetic/figure4", "synthetic/table3", "vicuna/lora", "vicuna/table5"]
)
def test_the_papers_recipes_keep_its_split(recipe):
    assert load_recipe(f"recipes/{recipe}.yaml", {}).data.split_by == "pair"


def test_the_quickstart_has_no_leaked_task():
    tests = load_data(load_recipe("recipes/quickstart.yaml", {})).tests["test"]
    assert len(tests) and not any(each.metadata["leaked"] for each in tests)


def test_training_rows_in_test_are_refused_with_their_count(tmp_path):
    data = {"train": rows(range(8)), "test": [*rows(range(6, 10)), {"query": "Item1?", "answers": ["b"]}]}
    with pytest.raises(TaskDescError, match="3 of the 5 rows to score in `test` are in `train` too"):
        run_train(QUICK, dataset=data, output_dir=tmp_path)
    assert not list(tmp_path.glob("[!.]*"))


def test_one_table_for_both_splits_is_reported_as_seen(tmp_path):
    data = rows(range(8))
    assert run_train(QUICK, dataset={"train": data, "test": data}, output_dir=tmp_path)["split"].tolist() == [
        "test_seen"
    ]


@pytest.mark.parametrize("case", ["ids", "marks"])
def test_a_build_never_parts_rows_that_some_prompt_shows_alike(case, tmp_path):
    if case == "ids":
        source = [{"id": number, "text": f"item{number % 10}", "output": "a"} for number in range(40)]
        descriptions = {"bare": {"user": "{{ text }}"}, "numbered": {"user": "{{ id }}: {{ text }}"}}
    else:
        source = [{"input": f"item{number}{mark}", "output": "a"} for number in range(10) for mark in ("", "?", ".")]
        descriptions = {"bare": {"user": "{{ input }}"}}
    build_pairs(tmp_path, source=source, descriptions=descriptions, shots=0, test_share=0.5)
    train, test = (
        {
            messages[-1].rstrip("?.")
            for messages in pd.read_parquet(tmp_path / f"bare/{split}-00000.parquet")["user_messages"]
        }
        for split in ("train", "test")
    )
    assert len(train) == len(test) == 5 and not train & test


@pytest.mark.parametrize("kind", ["adapter", "merged"])
def test_an_audit_leaves_out_and_counts_the_rows_that_its_model_was_trained_on(kind, adapter, tmp_path):
    model = adapter if kind == "adapter" else merge_adapter(adapter, tmp_path / "merged")
    options = {"model_name_or_path": model, "shots": 0, "max_new_tokens": 1}
    assert run_audit(PAIRS, {"a": "Go."}, output_dir=tmp_path / "out", **options)["queries"] == 8
    assert set(pd.read_parquet(tmp_path / "out/predictions.parquet")["query"]) == {each["input"] for each in PAIRS[12:]}
    assert "trained on 12 of the 20 rows" in (tmp_path / "out/report.html").read_text()
    with pytest.raises(TaskDescError, match="trained on all 12 rows"):
        run_audit(PAIRS[:12], {"a": "Go."}, output_dir=tmp_path / "other", **options)


@pytest.mark.parametrize(("numbers", "expected"), [(range(8, 20), ["test", 8]), (range(5), ["test_seen", 5])])
def test_an_eval_scores_no_training_row_as_test(numbers, expected, adapter, tmp_path):
    results = run_eval(dataset=rows(numbers), model_name_or_path=adapter, max_new_tokens=1, output_dir=tmp_path)
    assert results[["split", "n"]].values.tolist() == [expected]
    assert "The model was trained on" in json.loads((tmp_path / "run.json").read_text())["warnings"][0]


def test_a_dataset_that_was_split_with_another_seed_is_refused(trained, tmp_path):
    def scored(seed):
        data = build_synthetic(tmp_path / f"data{seed}", p=5, size=8, test_size=60, info_nats=1.386, shots=3, seed=seed)
        return run_eval(model_name_or_path=trained, dataset_name=data, output_dir=tmp_path / f"eval{seed}")

    assert set(scored(TINY["seed"])["split"]) == {"test", "test_seen"}
    with pytest.raises(TaskDescError, match=r"was trained on \d+ of the \d+ tasks that .* holds out"):
        scored(0)


@pytest.mark.parametrize("column", ["passage", "Annotator", "topic"])
def test_an_output_that_depends_on_any_unsent_column_is_refused(column):
    source = [
        {"id": n, column: f"text {n}", "input": f"Is it {n // 2}?", "output": ["yes", "no"][n % 2]} for n in range(12)
    ]
    options = {"model_name_or_path": "m", "endpoint": "http://127.0.0.1:9", "shots": 0, "dry_run": True}
    with pytest.raises(TaskDescError, match=f"depends on '{column}'"):
        run_audit(source, {"a": "Go."}, **options)
    assert run_audit(pd.DataFrame(source).drop(columns=column), {"a": "Go."}, **options)["calls"] == 12


class NoStep(TrainerCallback):
    def on_step_begin(self, *_, **__):
        pytest.fail("Training began.")


@pytest.mark.parametrize(
    ("split", "fault", "message"),
    [
        ("train", {"query": "word " * 2000}, "Episode bad does not fit"),
        ("test", {"query": "word " * 2000}, "Episode bad does not fit"),
        ("train", {"answers": []}, "'bad' has no answer"),
        ("train", {"answers": [None]}, "'bad' has no answer"),
        ("test", {"answers": None}, "'bad' has no answer"),
        ("train", {"query": None}, "'bad' has no query"),
        ("train", {"examples": [{"input": None, "output": "a"}]}, "Training row 101 holds None"),
    ],
)
def test_a_bad_row_stops_the_run_before_its_first_step(split, fault, message, tiny_gpt2, tmp_path):
    fields = {"id": "good", "task": "t", "condition": "none", "description": "", "scoring": "exact", "choices": []}
    fields["examples"] = [{"input": "x", "output": "y"}]
    splits = {"train": rows(range(200), **fields), "test": rows(range(200, 400), **fields)}
    splits[split][101] |= {"id": "bad", **fault}
    for name, part in splits.items():
        (tmp_path / "data").mkdir(exist_ok=True)
        pd.DataFrame(part).to_parquet(tmp_path / f"data/{name}.parquet")
    options = QUICK | {"shots": 1, "model_name_or_path": tiny_gpt2, "dataset_name": tmp_path / "data"}
    with pytest.raises(TaskDescError, match=message):
        run_train(options, output_dir=tmp_path / "run", callbacks=[NoStep()])
    assert not list(tmp_path.glob("run/[!.]*"))  # so a remedy is no different run


def test_an_empty_prompt_stops_the_run_before_its_first_step():
    class Bare(WordEncoding):
        input_words = staticmethod(str.split)

    episode = Episode(id="bad", query="", answers=["a"])
    with pytest.raises(TaskDescError, match="Episode bad has an empty prompt"):
        Bare(Bare.new_tokenizer([episode]), PromptSettings(), 10).encode(episode)


def test_only_an_adapter_inherits_quantisation(tiny_llama, tmp_path):
    data = {"train": rows(range(4)), "test": rows(range(4, 6))}
    run_train(
        QUICK,
        dataset=data,
        model_name_or_path=tiny_llama,
        use_peft=True,
        load_in_4bit=True,
        output_dir=tmp_path / "run",
    )
    for model, is_quantised in (
        (tmp_path / "run", True),
        (merge_adapter(tmp_path / "run", tmp_path / "merged"), False),
    ):
        run_eval(model_name_or_path=model, max_new_tokens=1, output_dir=model.with_suffix(".eval"))
        assert (
            json.loads((model.with_suffix(".eval") / "run.json").read_text())["settings"]["load_in_4bit"]
            == is_quantised
        )


def test_a_test_query_that_was_a_training_example_is_left_out(tmp_path):
    data = {"train": rows(range(4), examples=[("item5", "b")]), "test": rows(range(4, 7), examples=[("item0", "a")])}
    assert run_train(QUICK, dataset=data, shots=1, output_dir=tmp_path)["n"].tolist() == [2]


def test_training_rows_are_known_under_other_names_of_tasks(adapter, tmp_path):
    data = [*rows(range(4), task="renamed"), *rows(range(10, 16), task="other")]
    results = run_eval(dataset=data, model_name_or_path=adapter, max_new_tokens=1, output_dir=tmp_path)
    assert results[["task", "n"]].values.tolist() == [["other", 6]]
