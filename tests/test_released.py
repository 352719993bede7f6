"""What a release stored opens with today's code. `released/make.py` says how the fixtures were made."""

import json
import os
import runpy
import shutil
from dataclasses import fields

import pandas as pd
import pytest
import torch
from datasets import load_dataset
from helpers import ROOT, rows_of, weights_of
from servers import completion, serving
from transformers import TrainingArguments

from hf_taskdesc import merge_adapter, run_attention, run_audit, run_eval, run_sweep, run_train, write_report
from hf_taskdesc.config.grid import load_grid, load_recipe
from hf_taskdesc.config.identity import INCIDENTAL, TRAINING_DEFAULTS, identity_of
from hf_taskdesc.config.recipe import Recipe, defaults, known_fields

RELEASE = ROOT / "tests/released/a85879e"
MAKE = runpy.run_path(ROOT / "tests/released/make.py")
RUN_IDS = json.loads((RELEASE / "run_ids.json").read_text())
# CHANGELOG.md lists these as removed or rewritten.
REPLACED = {f"recipes/findings/{name}.yaml" for name in ("base", "levels", "remedies", "robustness", "task_prediction")}
REPLACED.add("recipes/quickstart.yaml")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the release's folders, as the working directory."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "stored"))
    return tmp_path / "stored"


def settings_of(folder):
    return json.loads((folder / "run.json").read_text())["settings"]


@pytest.mark.parametrize("name", sorted(RUN_IDS.keys() - REPLACED))
def test_every_cell_of_a_packaged_recipe_keeps_its_run_id(name):
    # These two named a model that has been shut down.
    overrides = {"model_name_or_path": "gpt-4"} if name.endswith(("api/figure5a.yaml", "table2.yaml")) else {}
    assert MAKE["summary_of"](load_grid(name, overrides).recipes()) == RUN_IDS[name]


def test_no_default_has_changed():
    record = json.loads((RELEASE / "run/run.json").read_text())
    recipe = Recipe.stored(record["settings"])
    assert recipe.identity.keys() <= {*MAKE["DECODER"], "optim", "eval_strategy", "eval_steps"}
    assert recipe.run_id == record["run_id"]


def test_the_installed_transformers_has_no_say_in_a_runs_identity(monkeypatch):
    assert {field.name for field in fields(TrainingArguments) if field.init} <= INCIDENTAL | set(TRAINING_DEFAULTS)
    monkeypatch.setattr(known_fields()["adam_beta2"], "default", 0.5)
    assert defaults.__wrapped__() == defaults()


def test_keys_are_left_out_of_the_identity_by_their_exact_names():
    assert len(load_grid(MAKE["DECODER"], {"dataloader_drop_last": [False, True]}).recipes()) == 2
    assert len(load_grid(MAKE["DECODER"], {"dataloader_num_workers": [0, 1]}).recipes()) == 1
    assert identity_of({"log_probs": True}, {"log_probs": False}) == {"log_probs": True}
    assert load_recipe(MAKE["DECODER"], {"dataloader_in_order": False}).identity["dataloader_in_order"] is False


def test_a_finished_run_is_kept_and_its_model_scores_as_it_did(stored):
    before = (stored / "run/model.safetensors").stat().st_mtime_ns
    results = run_train(settings_of(stored / "run"))
    assert results.equals(pd.DataFrame(rows_of(RELEASE / "run/results.jsonl")))
    assert (stored / "run/model.safetensors").stat().st_mtime_ns == before
    assert run_eval(model_name_or_path="run", output_dir="again")["accuracy"].equals(results["accuracy"])
    assert torch.load(stored / "run/training_args.bin", weights_only=False).optim == "muon"


def test_an_interrupted_run_goes_on_to_the_same_weights(stored):
    run_train(settings_of(stored / "run"), output_dir="interrupted")
    assert json.loads((stored / "interrupted/run.json").read_text())["resumed_from_step"] == 2
    # Another CPU rounds differently, and Muon magnifies that.
    start, resumed, whole = (weights_of(stored / name) for name in ("interrupted/checkpoint-2", "interrupted", "run"))
    assert (resumed - whole).norm() < 0.05 * (whole - start).norm()


def test_an_adapter_is_scored_and_merged(stored):
    expected = [row["accuracy"] for row in rows_of(stored / "adapter/results.jsonl")]
    assert run_train(settings_of(stored / "adapter"))["accuracy"].tolist() == expected
    assert run_eval(model_name_or_path="adapter", output_dir="again")["accuracy"].tolist() == expected
    assert not torch.equal(weights_of(merge_adapter("adapter", "merged")), weights_of(stored / "run"))


def test_a_sweep_keeps_its_cells_even_where_a_key_was_missing_from_their_ids(stored, capsys):
    assert write_report("sweep").exists()
    options = {"save_strategy": "no", "info_nats": [0, 1.386], "dataloader_drop_last": True}
    results = run_sweep(MAKE["DECODER"], output_dir="sweep", **options)
    assert "2 cells, of which 2 are finished already" in capsys.readouterr().err
    assert results.equals(pd.DataFrame(rows_of(RELEASE / "sweep/results.jsonl")))


def test_a_dataset_loads(stored):
    test = load_dataset(str(stored / "dataset"), "careful", split="test")
    assert len(test) == 6 and all(row["answers"] == [MAKE["PAIRS"][row["query"]]] for row in test)


def test_an_audit_is_rescored_from_its_replies_and_says_so(stored, capsys):
    (stored / "pairs.csv").unlink()
    before = json.loads((stored / "audit/audit.json").read_text())
    page = write_report("audit").read_text()
    after = json.loads((stored / "audit/audit.json").read_text())
    # Two replies dropped a sharp and are now wrong. One was quoted as code and is now right.
    assert [each["accuracies"][0]["accuracy"] for each in (before, after)] == [7 / 8, 6 / 8]
    assert "changed 3 scores" in page and "stored 1 prediction that may have been cut off" in page
    assert json.loads((stored / "audit/before_rescoring/audit.json").read_text()) == before
    assert write_report("audit").read_text() == page and capsys.readouterr().err.count("Rescored") == 1


@pytest.mark.parametrize("kept", ["everything", "journal", "cache"])
def test_an_audit_pays_again_only_for_a_reply_that_may_have_been_a_failure(kept, stored):
    settings, asked = settings_of(stored / "audit"), []
    removed = {"journal": ["cache", "audit/results.jsonl", "audit/audit.json"], "cache": ["audit"]}.get(kept, [])
    for path in map(stored.joinpath, removed):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    with serving(lambda request: asked.append(request.body) or completion("y"), MAKE["PORT"]):
        found = run_audit("pairs.csv", "descriptions.yaml", output_dir="audit", **settings)
    assert [row["accuracy"] for row in found["accuracies"]] == [6 / 8, 1]
    assert len(asked) == 1 and b"Input: x" in asked[0]
    assert "Do not rely" not in (stored / "audit/report.html").read_text()


@pytest.mark.parametrize("draws", [{}, {"draws": 5}])
def test_an_audit_keeps_its_five_shared_draws_and_its_ablations(draws, stored):
    before, asked = json.loads((stored / "ablated/audit.json").read_text()), []
    with serving(lambda request: asked.append(request) or (500, {}), MAKE["PORT"]) as url:
        options = {"model_name_or_path": "m", "endpoint": url, "shots": [1], "ablate": True, **draws}
        for _ in range(2):
            after = run_audit("pairs.csv", MAKE["ABLATED"], output_dir="ablated", **options)
    assert not asked and after["descriptions"] == before["descriptions"] and after["calls"] == before["calls"]
    for key in ("comparisons", "against_description", "accuracies"):
        for was, now in zip(before[key], after[key], strict=True):
            assert {name: now[name] for name in was} == pytest.approx(was)
    assert after["recommendation"]["confirmation"] == pytest.approx(before["recommendation"]["confirmation"])
    assert after["usage"]["prompt_tokens"] is None


def test_a_run_on_a_text_task_is_rescored_without_asking(stored):
    shutil.rmtree(stored / "cache")
    with serving(lambda _: (500, {}), MAKE["PORT"]):
        (row,) = run_eval(settings_of(stored / "eval")).to_dict("records")
    predictions = pd.read_parquet(stored / "eval/predictions.parquet")
    assert predictions["correct"].tolist() == ["sharp" not in query for query in predictions["query"]]
    assert row["accuracy"] == predictions["correct"].mean()
    assert "rescored, which changed 2 scores" in (stored / "eval/report.html").read_text()


def test_a_sweep_shows_the_figures_of_cells_that_were_rescored_on_their_own(stored):
    shutil.copytree(stored / "eval", stored / "text/runs/cell")
    shutil.copy(stored / "eval/results.jsonl", stored / "text")
    ledger = {"format_version": 1, "axes": [], "cells": {"id": {"folder": "runs/cell", "status": "finished"}}}
    (stored / "text/sweep.json").write_text(json.dumps(ledger))
    for folder in ("text/runs/cell", "text"):
        write_report(folder)
    assert "n_cut_off" in rows_of(stored / "text/results.jsonl")[0]
    assert rows_of(stored / "text/before_rescoring/results.jsonl") == rows_of(stored / "eval/results.jsonl")


def test_an_old_eval_of_weights_that_are_newer_than_it_is_scored_again(stored, monkeypatch):
    run_eval(model_name_or_path="run", output_dir="old")
    record = json.loads((stored / "old/run.json").read_text())
    released_keys = json.loads((RELEASE / "run/run.json").read_text())
    (stored / "old/run.json").write_text(json.dumps({key: record[key] for key in released_keys}))
    os.utime(stored / "old/results.jsonl", (0, 0))
    (stored / "old/attention.jsonl").write_text("")
    monkeypatch.chdir("old")
    assert "run was not found" in write_report(".").read_text()
    monkeypatch.chdir(stored)
    assert "Do not rely" in write_report("old").read_text() and not (stored / "old/attention.jsonl").exists()
    assert len(run_attention("old")) == len(rows_of(stored / "old/attention.jsonl")) == 1
    run_eval(model_name_or_path="run", output_dir="old")
    assert (stored / "old/results.jsonl").stat().st_mtime > 0 and "Do not rely" not in write_report("old").read_text()
