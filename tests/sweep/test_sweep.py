import json
import os
import shutil

import pytest
import torch
from helpers import TINY, rows_of

from hf_taskdesc import TaskDescError, run_sweep
from hf_taskdesc.settings.grid import load_recipe
from hf_taskdesc.sweep import pool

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


def test_a_dry_run_lists_cells_and_tokens_and_writes_nothing(tmp_path, capsys):
    cells = run_sweep("recipes/synthetic/figure4.yaml", output_dir=tmp_path / "out", n_embd=2048, dry_run=True)
    assert len(cells) == 21 * 6 * 3 * 2
    assert cells.groupby("shots")["tokens"].mean().is_monotonic_increasing
    assert "756 cells, 756 to run" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


def test_a_dry_run_counts_a_new_decoders_tokens_and_leaves_the_process_as_it_was(tmp_path):
    before = dict(os.environ), torch.get_num_threads()
    cells = run_sweep(TINY, output_dir=tmp_path / "out", dry_run=True, max_steps=[100, 1000])
    length = 5 + 4 * 3 + 3  # the description, four equations and the task label
    assert cells["tokens"].tolist() == [(steps * 8 + 2 * 24) * length for steps in (100, 1000)]
    assert cells["prompts"].tolist() == [2 * 24] * 2
    assert (dict(os.environ), torch.get_num_threads()) == before and not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [{"do_train": False}, {"use_peft": True}])
def test_a_dry_run_counts_for_a_pretrained_model_without_its_weights(options, tiny_llama, tmp_path):
    shutil.copytree(tiny_llama, tmp_path / "model", ignore=shutil.ignore_patterns("*.safetensors"))
    recipe = {"p": 5, "shots": 1, "max_steps": 4, "max_eval_samples": 4, "per_device_train_batch_size": 1}
    cells = run_sweep(recipe, model_name_or_path=tmp_path / "model", dry_run=True, **options)
    assert (cells["tokens"] > 0).all()


def test_a_dry_run_counts_a_probe_for_every_level_but_the_probed_one():
    cells = run_sweep(TINY, info_nats=[0, 1.386], eval_info_nats=[0], eval_shots=[0], dry_run=True)
    assert cells["prompts"][1] == 2 * cells["prompts"][0]


def test_a_dry_run_fails_if_no_decoder_can_be_built():
    with pytest.raises(TaskDescError, match=r"None of the 2 cells.*no causal model_type 'nosuch'"):
        run_sweep(TINY, model_type="nosuch", seeds=[0, 1], dry_run=True)


def test_only_a_setting_that_no_cell_uses_is_named(capsys):
    run_sweep(TINY, task_prediction=[False, True], task_loss_weight=2, lora_r=4, dry_run=True)
    notices = [line for line in capsys.readouterr().err.splitlines() if "Ignoring" in line]
    assert len(notices) == 1 and "Ignoring lora_r: use_peft is off." in notices[0]


def test_one_bad_cell_stops_the_sweep_before_it_starts(tmp_path):
    with pytest.raises(TaskDescError, match="shots = 99 is too many"):
        run_sweep(TINY, output_dir=tmp_path / "out", shots=[1, 99])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("limit", "threads"), [("", 4), ("1", 1), ("16", 4)])
def test_workers_share_the_cores_within_the_users_limit(limit, threads, monkeypatch):
    monkeypatch.setattr(pool, "available_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    workers = pool.workers_for([load_recipe(TINY, {})] * 2, None)
    assert [worker.environment["OMP_NUM_THREADS"] for worker in workers] == [str(threads)] * 2
