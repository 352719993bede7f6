"""A family's option as an axis, any column as the metric, and the diagram of the two."""

import json

import pandas as pd
import pytest
from helpers import comparisons_in, rows_of

from hf_taskdesc import TaskDescError, run_eval, run_sweep, write_report
from hf_taskdesc.cli import main
from hf_taskdesc.settings.grid import load_grid

# It memorises where fewer than three training urns fit the description, and otherwise generalises.
PLANTED = """
import math
import numpy as np
from hf_taskdesc import Prediction

class Planted:
    def __init__(self, run_data):
        self.family = run_data.family

    def predict(self, episodes):
        fitting = len(self.family.training) / math.exp(episodes[0].metadata["info_nats"])
        for chances in self.family.references(episodes)["memoriser" if fitting < 3 else "bayes"]:
            yield Prediction(self.family.colours[chances.argmax()], choice_logprobs=np.log(chances))
"""


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    (folder / "planted.py").write_text(PLANTED)
    command = (
        f"sweep --task_family urns --predictor {folder}/planted.py:Planted --max_eval_samples 700 --metric log_loss"
    )
    command += f" --shots 4 --eval_shots 0 4 --info_nats 0 0.693 2.079 --workers 1 --output_dir {folder}/sweep"
    assert main([*command.split(), "--task_options.tasks", "4", "16"]) == 0
    assert main([*command.split(), "--task_options.tasks", "64", "256"]) == 0  # the grid grows
    return folder / "sweep"


def harms_in(folder, metric):
    lines = comparisons_in(folder, question="level", split="test", shots=4, metric=metric, verdict="hurts")
    return [(int(line["variant"].split()[-1]), line["arm"]) for line in lines]


def test_a_planted_transition_is_drawn_and_put_into_words(planted, capsys):
    write_report(planted)
    assert harms_in(planted, "log_loss") == [(4, "nats_0.693"), (4, "nats_2.079"), (16, "nats_2.079")]
    assert "hurts in 2 of 4 variants (task_options.tasks = 4; task_options.tasks = 16)" in capsys.readouterr().out
    assert {path.stem for path in (planted / "figures").iterdir()} == {"heat_map", "memorising", "lines"}
    nearness = pd.read_csv(planted / "figures/memorising.csv").query("split == 'test'")["memorising"]
    assert ((nearness > 0.5).sum(), len(nearness)) == (3, 12)

    drawn = pd.read_csv(planted / "figures/heat_map.csv").query("split == 'test'")
    stored = pd.DataFrame(rows_of(planted / "results.jsonl")).query("split == 'test' and shots == 4")
    stored = stored.sort_values(["task_options.tasks", "info_nats"])
    assert list(drawn["task_options.tasks"]) == [tasks for tasks in (4, 16, 64, 256) for _ in range(3)]
    assert list(drawn["log_loss"]) == pytest.approx(list(stored["log_loss"]))
    assert "on urns, 4 examples, 1 seed" in (planted / "figures/heat_map.txt").read_text()


def test_coming_nearer_to_the_memoriser_is_the_harm(planted, tmp_path):
    write_report(edited(planted, tmp_path, lambda row: {}), metric="kl_memoriser")
    assert {tasks for tasks, _ in harms_in(tmp_path, "kl_memoriser")} == {4, 16}


def test_a_model_is_near_neither_reference_where_the_two_agree(planted, tmp_path):
    def agreeing_on_seen_tasks(row):
        return {"kl_bayes": 0.3, "kl_memoriser": 0.3} if row["split"] == "test_seen" else {}

    folder = edited(planted, tmp_path, agreeing_on_seen_tasks)
    write_report(folder, figure="memorising")
    assert set(pd.read_csv(folder / "figures/memorising.csv")["split"]) == {"test"}
    assert "leaves out" not in write_report(folder, metric="memorising").read_text()


def test_one_figure_is_drawn_alone_with_any_metric_and_axes(planted, tmp_path):
    (tmp_path / "results.jsonl").write_text((planted / "results.jsonl").read_text())
    options = ["--metric", "kl_bayes", "--axes", "shots", "task_options.tasks", "--figure", "lines_3"]
    assert main(["report", str(tmp_path), *options]) == 0
    assert {path.stem for path in (tmp_path / "figures").iterdir()} == {"lines_3"}
    assert not (tmp_path / "report.html").exists() and "2.079 nats" in (tmp_path / "figures/lines_3.txt").read_text()
    drawn = pd.read_csv(tmp_path / "figures/lines_3.csv")
    assert list(drawn["kl_bayes"] > 1e-9) == list(drawn["task_options.tasks"] < 64)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "kl_bays"}, "Did you mean 'kl_bayes'"),
        ({"metric": "description"}, "cannot be the metric"),
        ({"axes": ["tasks"]}, "Choose from task_options.tasks"),
        ({"axes": ["shots", "shots"]}, "one key or two different"),
        ({"figure": "phase"}, "They have heat_map, memorising, lines"),
    ],
)
def test_what_the_results_lack_is_refused_and_the_report_stays(planted, options, message):
    before = (planted / "report.html").read_bytes()
    with pytest.raises(TaskDescError, match=message):
        write_report(planted, **options)
    assert (planted / "report.html").read_bytes() == before


def test_an_option_that_is_not_swept_must_stay_the_same(planted):
    settings = json.loads((planted / "sweep.json").read_text())["settings"]
    kept = {key: settings[key] for key in ("task_family", "predictor", "max_eval_samples", "shots", "eval_shots")}
    with pytest.raises(TaskDescError, match=r"task_options is .*many"):
        run_sweep(output_dir=planted, info_nats=0, task_options={"tasks": 4, "many": 2}, **kept)


def test_a_dotted_key_changes_one_option_and_a_whole_mapping_replaces_it():
    recipe = {
        "task_family": "urns",
        "max_steps": 1,
        "task_options": {"many": 4},
        "grid": {"task_options.tasks": [2, 8]},
    }

    def options(**overrides):
        return [each.data.task_options for each in load_grid(recipe, overrides).recipes()]

    assert options() == [{"many": 4, "tasks": 2}, {"many": 4, "tasks": 8}]
    assert options(**{"task_options.tasks": "fresh"}) == [{"many": 4, "tasks": "fresh"}]
    assert options(task_options={"tasks": 3}) == [{"tasks": 3}]
    with pytest.raises(TaskDescError, match="one entry of a mapping"):
        options(**{"shots.most": 3})
    with pytest.raises(TaskDescError, match="Did you mean 'tasks'"):
        options(**{"task_options.task": 3})


def test_a_secret_under_a_dotted_key_is_not_shown(capsys):
    options = {"predictor": "json:dumps", "task_family": "urns", "predictor_options.api_key": "sk-planted0123456789"}
    cells = run_sweep(dry_run=True, grid={"predictor_options.api_key": ["sk-other0123456789"]}, **options)
    assert "sk-" not in cells.to_csv() + "".join(capsys.readouterr())


def edited(planted, folder, *changes):
    """Write the planted results once for each change, which maps a row to its new columns."""
    rows = [row | change(row) for change in changes for row in rows_of(planted / "results.jsonl")]
    (folder / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def test_a_level_with_an_infinite_loss_is_never_taken_for_harmless(planted, tmp_path):
    folder = edited(planted, tmp_path, lambda row: {"log_loss": None if row["info_nats"] > 2 else 1.0})
    page = write_report(folder, metric="log_loss").read_text()
    assert "leaves out 4 settings where log-loss is infinite" in page and "no description clearly" not in page


def test_a_key_that_is_part_of_the_models_name_is_an_axis_too(planted, tmp_path):
    def wider(row):
        width = row["task_options.tasks"]
        return {"n_embd": width, "variant": f"n_embd = {width}", "model": f"decoder 2×{width}"}

    write_report(edited(planted, tmp_path, wider), figure="heat_map")
    assert list(pd.read_csv(tmp_path / "figures/heat_map.csv")["n_embd"].unique()) == [4, 16, 64, 256]


def test_models_that_trained_with_other_numbers_of_examples_are_not_averaged(planted, tmp_path):
    changes = (lambda row, n=n: {"train_shots": n, "log_loss": n, "run_id": f"{n}{row['run_id']}"} for n in (4, 9))
    write_report(edited(planted, tmp_path, *changes), metric="log_loss")
    assert [set(pd.read_csv(path)["log_loss"]) for path in sorted(tmp_path.glob("figures/heat_map*.csv"))] == [{4}, {9}]


def test_a_model_at_chance_is_not_said_to_memorise(planted, tmp_path):
    write_report(edited(planted, tmp_path, lambda row: {"accuracy": 0.06}), metric="log_loss")
    assert not (tmp_path / "figures/memorising.png").exists()


def test_a_recipes_metric_that_the_results_lack_costs_no_report(tmp_path, capsys):
    run_eval(task_family="urns", predictor=lambda _: "red", metric="log_loss", max_eval_samples=8, output_dir=tmp_path)
    assert "no 'log_loss', so the report is on accuracy" in " ".join(capsys.readouterr().err.split())
    assert write_report(tmp_path).exists()
