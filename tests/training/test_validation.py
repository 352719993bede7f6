"""Choosing by validation rows, and the other defaults of a fine-tune on a user's rows."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import byte_model, rows_of, weights_of
from huggingface_hub import ModelCard
from transformers import TrainerCallback

from hf_taskdesc import TaskDescError, merge_adapter, run_eval, run_sweep, run_train
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.settings.grid import load_grid, load_recipe

ADAPTER = "adapter_model.safetensors"


def table(path, numbers, answer=lambda n: "ab"[n % 2]):
    pd.DataFrame({"input": [f"row {n}" for n in numbers], "output": map(answer, numbers)}).to_csv(path, index=False)
    return str(path)


def inputs_of(**settings):
    data = load_data(load_recipe({"model_name_or_path": "any"}, settings))
    return [{each.query for each in part} for part in (data.train, data.validation, data.tests["test"])]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = byte_model(tmp_path_factory.mktemp("base"))
    Path(folder, "README.md").write_text("---\nlicense: apache-2.0\nlicense_link: https://in.house\n---\n")
    return folder


@pytest.fixture(scope="module")
def overfitting(base, tmp_path_factory):
    """Validation has other answers than training, so its loss falls for a while and then rises."""
    folder = tmp_path_factory.mktemp("splits")
    table(folder / "train.csv", range(16), lambda _: "aaaa")
    table(folder / "validation.csv", range(20, 24), lambda _: "abbb")
    table(folder / "test.csv", range(30, 34), lambda _: "aaaa")
    settings = {"model_name_or_path": base, "dataset_name": str(folder), "use_peft": True, "learning_rate": 0.03}
    return settings | {"max_steps": 40, "eval_steps": 1, "save_total_limit": 1, "max_new_tokens": 5, "seed": 100}


def test_validation_rows_come_out_of_training_and_leave_the_test_rows_alone(tmp_path):
    name = table(tmp_path / "rows.csv", range(100))
    train, none, test = inputs_of(dataset_name=name, eval_strategy="epoch")
    fewer, validation, same = inputs_of(dataset_name=name, load_best_model_at_end=True)
    assert (len(none), len(validation), same) == (0, 8, test)
    assert fewer | validation == train and not fewer & validation


def test_the_test_prompts_keep_their_examples_and_training_never_shows_a_validation_row(tmp_path):
    settings = {"model_name_or_path": "any", "dataset_name": table(tmp_path / "rows.csv", range(60)), "shots": 3}
    plain, data = (load_data(load_recipe(settings, {"load_best_model_at_end": flag})) for flag in (False, True))
    assert data.tests == plain.tests
    shown = {given for each in [*data.train, *data.validation] for given, _ in each.examples}
    assert not shown & {each.query for each in data.validation}


def test_a_sweep_is_repeated_whatever_defaults_and_rows_follow_from_its_axes(base, tmp_path):
    grid = [{"use_peft": [True], "seed": [100]}, {"early_stopping_patience": [1], "seed": [100, 101]}]
    settings = {"model_name_or_path": base, "dataset_name": table(tmp_path / "rows.csv", range(20)), "grid": grid}
    settings |= {"max_steps": 2, "max_new_tokens": 1, "output_dir": tmp_path / "sweep"}
    first = run_sweep(settings, workers=1)
    assert len(first) == 3 and run_sweep(settings, workers=1).equals(first)
    with pytest.raises(TaskDescError, match="learning_rate is"):
        run_sweep(settings, workers=1, learning_rate=0.1)


def test_the_datas_own_validation_split_is_used_without_the_rows_of_the_others(tmp_path):
    for split, numbers in {"train": range(20), "dev": range(18, 26), "test": range(24, 30)}.items():
        table(tmp_path / f"{split}.csv", numbers)
    train, validation, test = inputs_of(dataset_name=str(tmp_path), early_stopping_patience=1)
    assert (len(train), validation, len(test)) == (20, {f"row {n}" for n in range(20, 24)}, 6)
    (tmp_path / "test.csv").unlink()
    train, validation, test = inputs_of(dataset_name=str(tmp_path), early_stopping_patience=1)
    assert (len(train), len(validation), test) == (18, 2, {f"row {n}" for n in range(20, 26)})


class Crash(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.step:
            raise KeyboardInterrupt


def test_training_stops_early_with_the_best_weights_also_when_it_is_resumed(overfitting, tmp_path):
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    run_train(overfitting, early_stopping_patience=3, output_dir=whole)
    curves = pd.DataFrame(rows_of(whole / "curves.jsonl"))
    assert set(curves["split"]) == {"train", "validation"}
    losses = curves.query("split == 'validation'").set_index("step")["loss"]
    best = losses.idxmin()
    assert losses.index.max() == best + 3 < 40
    assert torch.equal(weights_of(whole, ADAPTER), weights_of(whole / f"checkpoint-{best}", ADAPTER))
    assert set(pd.read_csv(whole / "figures/learning_curves.csv")["split"]) == {"validation"}
    again = {"dataset_name": f"{overfitting['dataset_name']}/validation.csv", "max_new_tokens": 1}
    assert list(run_eval(model_name_or_path=whole, output_dir=tmp_path / "eval", **again)["split"]) == ["test_seen"]

    with pytest.raises(KeyboardInterrupt):
        run_train(overfitting, early_stopping_patience=3, output_dir=resumed, callbacks=[Crash(best + 2)])
    with pytest.raises(TaskDescError, match="metric_for_best_model"):
        run_train(overfitting, early_stopping_patience=3, output_dir=resumed, metric_for_best_model="accuracy")
    run_train(overfitting, early_stopping_patience=3, output_dir=resumed)
    assert rows_of(resumed / "curves.jsonl") == rows_of(whole / "curves.jsonl")
    assert torch.equal(weights_of(resumed, ADAPTER), weights_of(whole, ADAPTER))


@pytest.mark.parametrize(
    "options",
    [
        {"load_best_model_at_end": True, "metric_for_best_model": "eval_accuracy", "use_peft": False},
        {"save_strategy": "best"},
        {"lr_scheduler_type": "reduce_lr_on_plateau"},
    ],
)
def test_every_way_of_choosing_goes_by_the_validation_rows(options, overfitting, tmp_path):
    run_train(overfitting | {"max_steps": 4, "eval_steps": None} | options, output_dir=tmp_path)
    scored = [(row["split"], row["step"]) for row in rows_of(tmp_path / "curves.jsonl") if row["split"] != "train"]
    assert scored == [("validation", 2), ("validation", 4)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"load_best_model_at_end": True, "metric_for_best_model": "eval_test_loss"}, "metric_for_best_model"),
        ({"load_best_model_at_end": True, "eval_strategy": "no"}, "needs validation scores"),
        ({"early_stopping_patience": 1, "load_best_model_at_end": False}, "keeps the best model"),
        ({"load_best_model_at_end": True, "save_steps": 5}, "Leave out save_steps"),
        ({"greater_is_better": False}, "chooses nothing by itself"),
    ],
)
def test_a_choice_that_cannot_be_made_is_refused(options, message, overfitting):
    with pytest.raises(TaskDescError, match=message):
        load_recipe(overfitting, options)


def test_an_adapter_gets_a_learning_rate_of_its_own_unless_its_folder_began_with_another(base, tmp_path):
    settings = {"model_name_or_path": base, "dataset_name": table(tmp_path / "rows.csv", range(10)), "max_steps": 1}
    rates = [each.flat["learning_rate"] for each in load_grid(settings, {"use_peft": [False, True]}).recipes()]
    assert rates == [5e-5, 3e-4]
    assert load_recipe(settings, {"use_peft": True, "learning_rate": 5e-5}).flat["learning_rate"] == 5e-5
    old = Path(__file__).parents[1] / "released/ce38d27/adapter"
    assert load_recipe(settings, {"use_peft": True, "output_dir": str(old)}).flat["learning_rate"] == 5e-5


def test_the_card_has_the_bases_licence_and_the_score_as_metadata(overfitting, tmp_path):
    results = run_train(overfitting | {"eval_steps": None, "max_steps": 12}, output_dir=tmp_path / "run")
    card = ModelCard.load(tmp_path / "run/README.md").data
    (score,) = card.eval_results
    assert (card.license, card.get("license_link")) == ("apache-2.0", None)
    assert (score.dataset_type, score.dataset_split, score.metric_value) == ("private", "test", results["accuracy"][0])
    merge_adapter(tmp_path / "run", output_dir=tmp_path / "merged")
    assert ModelCard.load(tmp_path / "merged/README.md").data.license == "apache-2.0"
