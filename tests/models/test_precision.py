"""bfloat16 is used on a CPU that has it, is recorded, and is kept when the work goes on elsewhere.

Only the CPU's report of its instructions is replaced. Without them torch emulates bfloat16, so the arithmetic is real.
"""

import json
import shutil
from functools import partial

import pandas as pd
import pytest
import torch
from helpers import SMOL, TINY, tiny_copy, weights_of

from hf_taskdesc import run_audit, run_eval, run_train
from hf_taskdesc.models.precision import scoring_dtype
from hf_taskdesc.run.execution import execute
from hf_taskdesc.settings.grid import load_grid
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.sweep.record import SweepRecord, agreed_precision

BF16 = TINY | {"split_by": "pair", "task_loss_weight": 1, "bf16": True, "save_steps": 2}
EXAMPLE = ("examples/past_tense.csv", "examples/past_tense.yaml")


@pytest.fixture
def cpu_has(monkeypatch):
    def report(*instructions):
        others = {name: value for name, value in real.items() if "bf16" not in name}
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: others | dict.fromkeys(instructions, True))

    real = torch.cpu.get_capabilities()
    return report


@pytest.fixture(scope="module")
def wide_decoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    run_train(TINY, output_dir=folder, split_by="pair", n_embd=512, n_inner=8, max_steps=1, max_eval_samples=2)
    return folder


def record_of(folder):
    return json.loads((folder / "run.json").read_text())


def interrupted(finished, folder):
    shutil.copytree(finished / "checkpoint-2", folder / "checkpoint-2")
    shutil.copy(finished / "run.json", folder)
    return folder


def test_training_keeps_the_precision_that_it_began_in(cpu_has, tmp_path, capsys):
    machines = {"bf16": ["avx512_bf16"], "no": []}
    for name, instructions in machines.items():
        cpu_has(*instructions)
        run_train(BF16, output_dir=tmp_path / name)
        assert record_of(tmp_path / name)["mixed_precision"] == name
        assert ("no bfloat16 instructions" in capsys.readouterr().err) == (name == "no")
    assert 0 < (weights_of(tmp_path / "bf16") - weights_of(tmp_path / "no")).abs().mean() < 0.005

    assert "trained in bf16, scored in float32" in (tmp_path / "bf16/report.html").read_text()

    for began, goes_on in (("bf16", "no"), ("no", "bf16")):
        cpu_has(*machines[goes_on])
        run_train(BF16, output_dir=(folder := interrupted(tmp_path / began, tmp_path / f"{began}-moved")))
        assert (record_of(folder)["mixed_precision"], record_of(folder)["resumed_from_step"]) == (began, 2)
        assert torch.equal(weights_of(folder), weights_of(tmp_path / began))


def test_a_sweeps_cells_all_take_the_precision_of_the_first(cpu_has, tmp_path):
    recipes = load_grid(BF16, {"seeds": [100, 101], "n_embd": 512, "n_inner": 8, "max_steps": 1}).recipes()
    with SweepRecord.joined(tmp_path, ["seed"], recipes) as sweep:
        for recipe, instructions in zip(recipes, ([], ["avx512_bf16"]), strict=True):
            cpu_has(*instructions)
            values = sweep.values_of(recipe)
            execute(cell := Recipe.parse(values), agree=partial(agreed_precision, cell))
    records = [cell.read() for cell in sweep.started()]
    assert [(each["mixed_precision"], each["scoring_dtype"]) for each in records] == [("no", "float32")] * 2


def test_a_mac_never_scores_in_float16():
    assert scoring_dtype(torch.device("mps"), 64) == "float32" and scoring_dtype(torch.device("mps"), 4096) != "float16"


def test_scoring_uses_bfloat16_for_a_wide_model_where_it_is_native(cpu_has, wide_decoder, trained, tmp_path):
    def scored(name, model=wide_decoder, **options):
        data = {"split_by": "pair", "task_loss_weight": 1, "p": 5, "shots": 3, "seed": 100, "max_eval_samples": 4}
        run_eval(data, model_name_or_path=model, output_dir=tmp_path / name, **options)
        logprobs = pd.read_parquet(tmp_path / name / "predictions.parquet")["answer_logprob"].tolist()
        return record_of(tmp_path / name)["scoring_dtype"], logprobs

    cpu_has()
    full, half = scored("plain"), scored("forced", dtype="bfloat16")
    assert (full[0], half[0]) == ("float32", "bfloat16") and full[1] != half[1]
    cpu_has("amx_bf16")
    assert scored("native") == half and scored("refused", dtype="float32") == full
    assert scored("narrow", model=trained, split_by="function")[0] == "float32"

    (tmp_path / "plain/results.jsonl").unlink()
    assert scored("plain") == full


def test_an_audit_goes_on_in_the_type_that_it_began_in(cpu_has, tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 8, "num_attention_heads": 1, "num_key_value_heads": 1}
    model = tiny_copy(SMOL, tmp_path / "model", num_hidden_layers=1, head_dim=8, **sizes)
    options = {"model_name_or_path": model, "shots": [0], "max_eval_samples": 4, "max_new_tokens": 1}
    logprobs = []
    for instructions in ([], ["avx512_bf16"]):
        cpu_has(*instructions)
        (tmp_path / "out/journal.jsonl").unlink(missing_ok=True)
        run_audit(*EXAMPLE, output_dir=tmp_path / "out", **options)
        assert record_of(tmp_path / "out")["scoring_dtype"] == "float32"
        logprobs.append(pd.read_parquet(tmp_path / "out/predictions.parquet")["answer_logprob"].tolist())
    assert logprobs[0] == logprobs[1]
