import os
import tomllib
from importlib import metadata

import pytest
from helpers import ROOT, python, rows_of
from packaging.requirements import Requirement

import hf_taskdesc
from hf_taskdesc.cli import main


@pytest.mark.parametrize("command", [[], ["train"], ["audit"], ["build"]])
def test_help_imports_nothing_heavy(command):
    script = "import atexit, sys, hf_taskdesc.cli as c; atexit.register(lambda: print(*sys.modules)); c.main()"
    printed = python("-c", script, *command, "--help", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert "usage: taskdesc" in printed
    assert not {"torch", "transformers", "numpy", "pandas", "datasets"} & set(printed.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train --config recipes/quickstrat.yaml", "Did you mean 'recipes/quickstart.yaml'?"),
        ("train --config recipes/synthetic/small.yaml", "Set output_dir"),
        ("sweep --config recipes/quickstart.yaml --output_dir out --p 6", "p = 6 is not prime"),
        ("eval --output_dir out", "Set model_name_or_path"),
        ("train recipes/quickstart.yaml", "--config recipes/quickstart.yaml"),
        ("report nowhere", "has no results.jsonl"),
        ("train --\x1b[2J 1", "Unknown key '\\x1b[2J'"),
        ("fly", "invalid choice"),
    ],
)
def test_bad_input_is_one_line_and_status_2(words, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(words.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: ") and message in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", hf_taskdesc.__all__)
def test_the_public_api_is_documented(name):
    assert getattr(hf_taskdesc, name).__doc__


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_copy_trains_from_a_packaged_recipe(source, tmp_path):
    alone = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        python("-m", "pip", "wheel", *alone, "--wheel-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    python("-m", "pip", "install", *alone, "--target", site, package)
    assert (site / "hf_taskdesc/accelerate_configs/cpu.yaml").exists() and not (site / "recipes").exists()

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in python("-c", "import hf_taskdesc; print(hf_taskdesc.__file__)", **outside)
    options = (
        "--config recipes/synthetic/small.yaml --output_dir out --max_steps 2 --max_eval_samples 8 --eval_shots 11"
    )
    python(site / "bin/taskdesc", "train", *options.split(), **outside)
    assert [row["n"] for row in rows_of(tmp_path / "out/results.jsonl")] == [8, 8]


@pytest.mark.parametrize(
    "command",
    [
        "audit a.csv --descriptions d.yaml --endpoint http://127.0.0.1:1 --endpoint http://127.0.0.1:2",
        "sweep --info_nats 0 --info-nats=1.386",
        "build synthetic --p 5 --p 7 --output_dir unused",
    ],
)
def test_a_flag_that_is_given_twice_is_refused(command, capsys):
    assert main(command.split()) == 2 and "is given twice" in capsys.readouterr().err


@pytest.mark.parametrize("key", ["dataset_name", "model_name_or_path"])
def test_a_dry_run_fails_where_no_cell_loads(key, capsys):
    assert main(f"sweep --{key} ./absent --max_steps 1 --seeds 0 1 --dry_run".split()) == 2
    assert "None of the 2 cells can be loaded" in capsys.readouterr().err


def test_no_floor_is_below_what_a_dependency_needs():
    ours = {
        each.name: each
        for each in map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    }
    for needed in (Requirement(line) for name in ours for line in metadata.requires(name) or ()):
        if needed.name in ours and not needed.marker:
            floor = next(each.version for each in ours[needed.name].specifier if each.operator == ">=")
            assert floor in needed.specifier, needed
