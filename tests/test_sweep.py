import json
import math
import os
import shutil

import pytest
import torch
from helpers import TINY, rows_of

from hf_taskdesc import TaskDescError, run_sweep
from hf_taskdesc.config.grid import load_recipe
from hf_taskdesc.studies.sweep import cost, pool
from hf_taskdesc.studies.sweep.preview import time_in_all

GRID = TINY | {"max_grad_norm": 0, "grid": {"info_nats": [0, 1.386], "learning_rate": [0.01, 1e30]}}


def test_a_sweep_reports_failed_cells_apart_and_skips_finished_ones(tmp_path, capsys):
    with pytest.raises(TaskDescError, match=r"2 of 4 cells failed.*NaN"):
        run_sweep(GRID, output_dir=tmp_path, workers=2)
    rows = rows_of(tmp_path / "results.jsonl")
    assert sorted((row["info_nats"], row["learning_rate"]) for row in rows) == [(0, 0.01)] * 2 + [(1.3863, 0.01)] * 2
    cells = json.loads((tmp_path / "sweep.json").read_text())["cells"].values()
    assert [cell["status"] for cell in cells] == ["finished", "failed"] * 2
    assert "2 of 4 cells failed" in (tmp_path / "report.html").read_text()
    assert "[4/4]" in capsys.readouterr().err

    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/*")}
    assert len(run_sweep(GRID, output_dir=tmp_path, learning_rate=0.01)) == 4
    assert {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/*/*")} == written

    grown = run_sweep(GRID, output_dir=tmp_path, learning_rate=0.01, seeds=[100, 101], dry_run=True)
    assert grown["status"].tolist() == ["finished", "pending"] * 2
    with pytest.raises(TaskDescError, match="different sweep: shots is 3 there and 2 here"):
        run_sweep(GRID, output_dir=tmp_path, shots=2)


def test_a_dry_run_lists_cells_and_cost_and_writes_nothing(tmp_path, capsys):
    cells = run_sweep("recipes/synthetic/figure4.yaml", output_dir=tmp_path / "out", n_embd=2048, dry_run=True)
    assert len(cells) == 21 * 6 * 3 * 2 and not cells["timed"].any()
    assert cells.groupby("shots")["flops"].mean().is_monotonic_increasing
    assert "756 cells, 756 to run" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_a_dry_run_tries_each_shape_once_and_leaves_the_process_as_it_was(tmp_path, monkeypatch):
    trials, time_run = [], cost.time_run
    monkeypatch.setattr(cost, "time_run", lambda *given: trials.append(time_run(*given)) or trials[-1])
    before = dict(os.environ), torch.get_num_threads()
    options = {"eval_strategy": "steps", "eval_steps": 100, "seeds": [0, 1], "max_steps": [100, 1000]}
    cells = run_sweep(TINY, output_dir=tmp_path / "out", dry_run=True, workers=1, **options)
    (trial,) = trials
    assert cells["timed"].all() and min(vars(trial).values()) > 0
    steps = cells["max_steps"]
    expected = trial.warm_up + steps * trial.step + steps / 100 * trial.validation + trial.scoring
    assert cells["seconds"].tolist() == pytest.approx(expected.tolist())
    assert (dict(os.environ), torch.get_num_threads()) == before and not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [{"do_train": False}, {"use_peft": True}])
def test_a_dry_run_tries_a_pretrained_model_without_its_weights(options, tiny_llama, tmp_path):
    shutil.copytree(tiny_llama, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    recipe = {"p": 5, "shots": 1, "max_steps": 4, "max_eval_samples": 4, "per_device_train_batch_size": 1}
    cells = run_sweep(recipe, model_name_or_path=tmp_path / "model", dry_run=True, **options)
    assert cells["timed"].all() and (cells["seconds"] > 0).all()


def test_only_a_setting_that_no_cell_uses_is_named(capsys):
    run_sweep(TINY, task_prediction=[False, True], task_loss_weight=2, lora_r=4, dry_run=True)
    notices = [line for line in capsys.readouterr().err.splitlines() if "Ignoring" in line]
    assert len(notices) == 1 and "Ignoring lora_r: use_peft is off." in notices[0]


def test_cells_that_do_not_share_out_evenly_take_longer():
    assert time_in_all([10, 10, 10], workers=2) == 20 and time_in_all([30, 10, 10], workers=2) == 30
    assert math.isnan(time_in_all([10, math.nan], workers=2))


def test_one_bad_cell_stops_the_sweep_before_it_starts(tmp_path):
    with pytest.raises(TaskDescError, match="shots = 99 is too many"):
        run_sweep(TINY, output_dir=tmp_path / "out", shots=[1, 99])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("limit", "threads"), [("", 4), ("1", 1), ("16", 4)])
def test_workers_share_the_cores_within_the_users_limit(limit, threads, monkeypatch):
    monkeypatch.setattr(pool, "available_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert [worker.threads for worker in pool.workers_for([load_recipe(TINY, {})] * 2, None)] == [threads] * 2
