"""The family in examples/, through worker processes that know it by its name alone."""

import math

import pandas as pd
import pytest
from helpers import ROOT, comparisons_in, python, rows_of

from hf_taskdesc import run_eval
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.settings.grid import load_recipe

RECIPE = ROOT / "examples/boolean_functions.yaml"


def sweep(folder, *options):
    python("-m", "hf_taskdesc", "sweep", "--config", RECIPE, "--output_dir", folder, "--workers", 2, *options, cwd=ROOT)
    rows = pd.DataFrame(rows_of(folder / "results.jsonl"))
    return rows.set_index(["split", "condition", "shots"])["accuracy"]


@pytest.mark.slow
def test_a_short_sweep_learns_and_is_plotted_against_nats(tmp_path):
    assert len(RECIPE.with_suffix(".py").read_text().splitlines()) < 80
    accuracy = sweep(tmp_path, "--max_steps=200", "--shots=2", "--eval_shots=2", "--max_eval_samples=200", "--seed=100")
    assert accuracy["test_seen", "all_bits", 2] > 0.9 > accuracy["test_seen", "none", 2] > 0.6
    plotted = pd.read_csv(tmp_path / "figures/accuracy_by_information.csv").query("split == 'test'")
    assert plotted["info_nats"].tolist() == pytest.approx([0, math.log(2), math.log(20)], abs=1e-4)
    assert plotted["bayes"].is_monotonic_increasing and plotted["bayes"].iloc[-1] == 1
    assert (tmp_path / "figures/training_loss.png").exists()
    assert "Figure" not in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_the_whole_sweep_learns_from_examples(tmp_path):
    accuracy = sweep(tmp_path, "--seed", 100)
    assert accuracy["test_seen", "none", 12] > accuracy["test_seen", "none", 0] + 0.08
    assert accuracy["test", "all_bits", 12] > 0.8


@pytest.mark.parametrize("level", ["one_bit", "all_bits"])
def test_its_wrong_descriptions_are_false(level):
    data = load_data(load_recipe(RECIPE, {"condition": level, "control": "wrong_description"}))
    assert not any(set(each.description.split()[2:]) <= set(each.task.split()) for each in data.test_episodes())


def test_the_last_level_is_never_called_partial(tmp_path):
    settings = {"task_family": f"{RECIPE.with_suffix('.py')}:Majority", "eval_conditions": ["none"], "shots": 0}
    run_eval(settings, predictor=lambda episode: "1", max_eval_samples=16, output_dir=tmp_path)
    assert (
        not comparisons_in(tmp_path, question="recovery") and "a partial" not in (tmp_path / "report.html").read_text()
    )


def test_an_outside_predictor_and_scorer_on_it(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from hf_taskdesc import Score\n"
        "def follow(episode):\n"
        "    named = [int(word) for word in episode.description.split() if word.isdigit()]\n"
        "    return str(round(sum(int(episode.query[bit]) for bit in named) / len(named)))\n"
        "def kind(prediction, answers):\n"
        "    return 1 if prediction in answers else Score(0.2, 'wrong')\n"
    )
    plugins = {"predictor": f"{tmp_path}/mine.py:follow", "scoring": f"{tmp_path}/mine.py:kind"}
    settings = {"task_family": f"{RECIPE.with_suffix('.py')}:Majority", "eval_conditions": ["one_bit"], "shots": 0}
    results = run_eval(settings | plugins, eval_splits=["test"], max_eval_samples=1000, output_dir=tmp_path / "out")
    accuracy = dict(zip(results["condition"], results["accuracy"], strict=True))
    # One of three bits agrees with their majority three times in four.
    assert accuracy == {"all_bits": 1, "one_bit": pytest.approx(0.75 + 0.25 * 0.2, abs=0.04)}
    predictions = pd.read_parquet(tmp_path / "out/predictions.parquet")
    assert set(predictions.query("score < 1")["reason"]) == {"wrong"} and len(predictions["relevant"][0]) == 3
