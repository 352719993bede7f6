import json
import os
import signal

import psutil
import pytest
from helpers import TINY, have_ended, recipe_file, rows_of, started, wait_until

from hf_taskdesc import TaskDescError, run_sweep
from hf_taskdesc.settings.grid import load_grid
from hf_taskdesc.sweep import slurm
from hf_taskdesc.sweep.record import SweepRecord


def sweep(tmp_path, recipe, *options):
    arguments = ["--config", recipe_file(tmp_path, recipe), "--output_dir", tmp_path / "out", *options]
    return started("-m", "hf_taskdesc", "sweep", *arguments, log=tmp_path / "log")


def test_two_sweeps_on_one_folder_run_each_cell_once(tmp_path):
    recipe = TINY | {"max_steps": 60, "logging_steps": 60}
    sweeps = [sweep(tmp_path, recipe, "--workers", 1, "--seeds", *seeds) for seeds in ([1, 2, 3, 4], [1, 2, 3, 5])]
    assert [process.wait(240) for process in sweeps] == [0, 0], (tmp_path / "log").read_text()
    assert [log.read_text().count("train_runtime") for log in tmp_path.glob("out/runs/*/run.log")] == [1] * 5
    assert sorted(row["seed"] for row in rows_of(tmp_path / "out/results.jsonl")) == sorted([1, 2, 3, 4, 5] * 2)
    cells = json.loads((tmp_path / "out/sweep.json").read_text())["cells"].values()
    assert [cell["status"] for cell in cells] == ["finished"] * 5


def test_a_sweep_that_has_not_stored_a_run_yet_keeps_a_different_one_out_while_it_lives(tmp_path):
    first, other = (load_grid(TINY, {"shots": shots}).recipes() for shots in (1, 2))
    with SweepRecord.joined(tmp_path, [], first), pytest.raises(TaskDescError, match="shots is 1 there and 2 here"):
        SweepRecord.open(tmp_path, [], other)
    assert list(SweepRecord.open(tmp_path, [], other).cells) == [other[0].digest]


def test_ctrl_c_saves_the_running_cell_and_leaves_no_worker(tmp_path):
    recipe = TINY | {"max_steps": 10**6, "save_steps": 10**6, "seeds": [1, 2]}
    process = sweep(tmp_path, recipe, "--workers", 1)
    wait_until(lambda: any("'loss'" in log.read_text() for log in tmp_path.glob("out/runs/*/run.log")))
    workers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 130 and workers and have_ended(workers)
    assert len(list(tmp_path.glob("out/runs/*/checkpoint-*/manifest.json"))) == 1


@pytest.mark.slow
def test_a_pre_empted_job_is_queued_again_and_resumes(tmp_path):
    recipe = TINY | {"max_steps": 500, "save_steps": 10**6}
    process = sweep(tmp_path, recipe, "--slurm", "{cluster: local, timeout_min: 60}")
    wait_until(lambda: any("'loss'" in log.read_text() for log in tmp_path.glob("out/runs/*/run.log")))
    (job,) = (each for each in psutil.Process(process.pid).children(True) if "submitit.core._submit" in each.cmdline())
    os.kill(job.pid, signal.SIGUSR2)
    assert process.wait(240) == 0, (tmp_path / "log").read_text()
    (record,) = tmp_path.glob("out/runs/*/run.json")
    assert 0 < json.loads(record.read_text())["resumed_from_step"] < 500
    assert len(rows_of(tmp_path / "out/results.jsonl")) == 2


def test_a_job_that_dies_on_a_cluster_without_accounting_fails_its_cell(tmp_path, monkeypatch):
    """Job 7_0 is never in the queue. 7_1 is missing at one look, and leaves after the controller has been down."""
    looks = tmp_path / "looks"
    programs = {
        "sbatch": "echo Submitted batch job 7",
        "srun": "",
        "scancel": "",
        "sacct": "exit 1",
        "squeue": f"echo >> {looks}; case $(wc -l < {looks}) in *[13]) echo 7_1;; *[45]) exit 1;; esac",
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "_QUEUE_SECONDS", 0)
    with pytest.raises(TaskDescError, match="left the queue without a result"):
        run_sweep(TINY, output_dir=tmp_path / "out", seeds=[1, 2], slurm={"partition": "any"})
    cells = json.loads((tmp_path / "out/sweep.json").read_text())["cells"].values()
    assert [(cell["status"], cell["error"][:7]) for cell in cells] == [("failed", "Job 7_0"), ("failed", "Job 7_1")]
    assert len(looks.read_text()) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [({"partiton": "gpu"}, "Did you mean 'partition'"), ({"cluster": "local", "timeout_min": "long"}, "timeout_min")],
)
def test_bad_job_options_name_their_cause(options, message, tmp_path):
    with pytest.raises(TaskDescError, match=message):
        run_sweep(TINY, output_dir=tmp_path, slurm=options)
