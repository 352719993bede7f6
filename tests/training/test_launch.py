import json
import subprocess
import sys

import psutil
import pytest
from accelerate.commands import launch
from accelerate.utils import prepare_multi_gpu_env
from helpers import ROOT, TINY, free_port, have_ended, recipe_file, rows_of, started, wait_until

from hf_taskdesc import TaskDescError, run_train
from hf_taskdesc.settings.grid import load_recipe

LAUNCH = ["-m", "accelerate.commands.launch", "--config_file"]
CONFIGS = ROOT / "accelerate_configs"


@pytest.mark.parametrize(
    ("name", "launcher", "processes"),
    [
        ("cpu", "cpu", 1),
        ("one_gpu", None, 1),
        ("two_cpu_ranks", "multi_gpu", 2),
        ("ddp", "multi_gpu", 4),
        ("multi_node", "multi_gpu", 4),
        ("fsdp2", "use_fsdp", 4),
        ("deepspeed_zero3", "use_deepspeed", 4),
    ],
)
def test_accelerate_reads_each_configuration(name, launcher, processes):
    args = launch.launch_command_parser().parse_args(["--config_file", str(CONFIGS / f"{name}.yaml"), "script"])
    args = launch._validate_launch_command(args)[0]
    assert args.num_processes == processes and (launcher is None or args.use_cpu or getattr(args, launcher))
    if name == "fsdp2":
        assert prepare_multi_gpu_env(args).items() >= {"FSDP_VERSION": "2", "ACCELERATE_USE_FSDP": "true"}.items()


@pytest.mark.parametrize(("name", "gpus"), [("lora", 1), ("qlora", 1), ("lora_4_gpus", 4), ("full", 4)])
def test_the_vicuna_recipes_have_one_whole_batch(name, gpus):
    recipe = load_recipe(f"recipes/vicuna/{name}.yaml", {})
    assert recipe.training.per_device_train_batch_size * recipe.training.gradient_accumulation_steps * gpus == 16


def test_two_nodes_train_as_one_group(tmp_path):
    network = ["--num_processes", 2, "--main_process_port", free_port()]
    train = ["-m", "hf_taskdesc.train", "--config", recipe_file(tmp_path, TINY), "--output_dir", tmp_path / "run"]
    log = tmp_path / "log"
    nodes = [
        started(*LAUNCH, CONFIGS / "multi_node.yaml", *network, "--machine_rank", n, *train, log=log) for n in (0, 1)
    ]
    assert [node.wait(240) for node in nodes] == [0, 0], log.read_text()
    assert json.loads((tmp_path / "run/run.json").read_text())["world_size"] == 2
    assert [row["n"] for row in rows_of(tmp_path / "run/results.jsonl")] == [24, 24]


def test_ranks_save_and_end_when_their_launcher_is_killed(tmp_path):
    recipe = recipe_file(tmp_path, TINY | {"max_steps": 10**6, "save_steps": 10**6, "disable_tqdm": True})
    train = ["-m", "hf_taskdesc.train", "--config", recipe, "--output_dir", tmp_path / "run"]
    log = tmp_path / "log"
    launcher = started(
        "-u", *LAUNCH, CONFIGS / "two_cpu_ranks.yaml", "--main_process_port", free_port(), *train, log=log
    )
    wait_until(lambda: "'loss'" in log.read_text())
    ranks = psutil.Process(launcher.pid).children()
    launcher.kill()
    launcher.wait()
    wait_until(lambda: have_ended(ranks))
    assert len(ranks) == 2 and len(list(tmp_path.glob("run/checkpoint-*/manifest.json"))) == 1


def test_a_launch_that_yields_fewer_ranks_than_asked_is_an_error(tmp_path):
    config = tmp_path / "launch.yaml"
    config.write_text("compute_environment: LOCAL_MACHINE\ndistributed_type: MULTI_CPU\nnum_processes: 2\n")
    train = ["-m", "hf_taskdesc.train", "--config", recipe_file(tmp_path, TINY), "--output_dir", tmp_path / "run"]
    done = subprocess.run([sys.executable, *LAUNCH, config, *train], capture_output=True, text=True)
    assert done.returncode and "asked for several processes and started one" in done.stderr
    assert not (tmp_path / "run").exists()


def test_sharding_on_a_cpu_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(TaskDescError, match="FSDP and DeepSpeed need GPUs"):
        run_train(TINY, output_dir=tmp_path)
