import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT


def gpu_check(folder, *arguments):
    """Its exit status, each check's outcome, and all that it printed."""
    # With no compiler, the compiled recipe trains without one, and a minute sooner.
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "empty"), "CXX": "none"}
    command = [sys.executable, ROOT / "benchmarks/gpu_check.py", "--output_dir", folder / "logs", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=folder)
    outcomes = dict(re.findall(r"^(\w+) +(passed|FAILED) ", done.stdout, re.MULTILINE))
    return done.returncode, outcomes, done.stdout + done.stderr


@pytest.mark.slow
def test_every_check_passes_at_a_tiny_size_with_no_download_and_leaves_only_its_log(tmp_path):
    status, outcomes, printed = gpu_check(tmp_path, "--size", "tiny")
    names = ["float32", "fp16", "bf16", "fused_adam", "compile", "resume", "scoring", "long_replies", "audit"]
    names += ["conversations", "float16_base", "anchor", "speed", "lora", "qlora"]
    assert (status, outcomes) == (0, dict.fromkeys(names, "passed")), printed
    assert {path.name for path in (tmp_path / "logs").iterdir()} == {f"{name}.log" for name in names}


@pytest.mark.slow
def test_an_adapter_that_learns_nothing_fails_and_does_not_stop_the_rest(tmp_path):
    arguments = ["--size", "tiny", "--checks", "lora", "float32", "--learning_rate", "1e-12"]
    status, outcomes, printed = gpu_check(tmp_path, *arguments)
    assert (status, outcomes) == (1, {"lora": "FAILED", "float32": "passed"})
    assert "It did not learn" in printed
    assert "Traceback" in (tmp_path / "logs/lora.log").read_text()


def test_a_model_that_cannot_fit_is_skipped_before_its_weights_are_written(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from gpu_checks import CHECKS, VICUNA_13B, Setup, Skipped

    with pytest.raises(Skipped, match="GB before activations"):
        CHECKS["lora"](Setup(tmp_path, VICUNA_13B | {"num_hidden_layers": 2, "intermediate_size": 10**8}), "lora")
    assert [path.name for path in (tmp_path / "llama").iterdir()] == ["config.json"]


def test_the_full_size_needs_a_gpu(tmp_path):
    status, outcomes, printed = gpu_check(tmp_path)
    assert (status, outcomes) == (1, {})
    assert "finds no CUDA GPU" in printed
