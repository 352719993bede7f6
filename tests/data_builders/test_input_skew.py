"""The skew changes the inputs of early training batches, and nothing else."""

import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, sampler_of, weights_of

from data_builders.families.synthetic.tasks import apply
from hf_taskdesc import TaskDescError, run_eval, run_train
from hf_taskdesc.settings.grid import load_grid, load_recipe

PLAIN = TINY | {"p": 11, "shots": 7, "max_steps": 1000}
SKEW = {"input_skew": 1.5, "input_skew_until": 0.4}


@pytest.mark.parametrize(
    ("until", "step", "exponent"),
    [(0.4, 0, 1.5), (0.4, 100, 1.125), (0.4, 300, 0.375), (0.4, 400, 0), (None, 999, 1.5)],
)
def test_x_and_y_follow_a_power_law_that_flattens_linearly_or_stays(until, step, exponent):
    batch = sampler_of(PLAIN, SKEW | {"input_skew_until": until}, training=True).sample("train", 50_000, step)
    x, y, r = batch.equations.transpose(2, 0, 1)
    weights = np.arange(1, 11.0) ** -exponent
    shares = np.bincount(((x - 1) * 10 + y - 1).ravel()) / x.size
    assert shares == pytest.approx(np.outer(weights, weights).ravel() / weights.sum() ** 2, abs=0.002)
    assert (r == apply(11, *batch.task.T[..., None], x, y)).all()


@pytest.mark.parametrize("repeats_in_training", [False, True])
def test_test_episodes_and_later_batches_are_those_of_a_run_without_it(repeats_in_training):
    settings = PLAIN | {"repeats_in_training": repeats_in_training}
    plain, skewed = sampler_of(settings, training=True), sampler_of(settings, SKEW, training=True)
    for split, index in (("test", 0), ("test_seen", 0), ("train", 400), ("train", 999)):
        assert plain.table(split, 50, index) == skewed.table(split, 50, index)
    early = [sampler.table("train", 50, 399) for sampler in (plain, skewed)]
    assert early[0]["query"] != early[1]["query"]
    assert early[0].select(["task", "description"]) == early[1].select(["task", "description"])


def test_a_skewed_run_resumes_to_the_same_weights_and_is_scored_like_any_other(tmp_path, capsys):
    options = {"input_skew": 2, "input_skew_until": 1, "save_steps": 2}
    results = run_train(TINY, output_dir=tmp_path / "whole", **options)
    shutil.copytree(tmp_path / "whole/checkpoint-2", tmp_path / "resumed/checkpoint-2")
    shutil.copy(tmp_path / "whole/run.json", tmp_path / "resumed")
    run_train(TINY, output_dir=tmp_path / "resumed", **options)
    run_train(TINY, output_dir=tmp_path / "uniform")
    whole, resumed, uniform = (weights_of(tmp_path / name) for name in ("whole", "resumed", "uniform"))
    assert torch.equal(whole, resumed) and not torch.equal(whole, uniform)

    again = run_eval(model_name_or_path=tmp_path / "whole", output_dir=tmp_path / "again")
    assert again["accuracy"].equals(results["accuracy"]) and "Ignoring" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_skew": -1}, "greater than or equal to 0"),
        ({"input_skew_until": 0}, "greater than 0"),
        ({"input_skew_until": 600}, "less than or equal to 1"),
        ({"max_train_samples": 100}, "max_train_samples fixes the episodes"),
    ],
)
def test_a_skew_that_cannot_be_followed_is_refused(options, message):
    with pytest.raises(TaskDescError, match=message):
        load_recipe(PLAIN | SKEW, options)


def test_the_papers_own_recipes_keep_uniform_inputs():
    paths = [*ROOT.glob("recipes/synthetic/*.yaml"), *ROOT.glob("recipes/vicuna/*.yaml")]
    skewed = [path.stem for path in paths if load_grid(path, {}).base.get("input_skew")]
    assert sorted(skewed) == ["p11", "p11_figure1"]
