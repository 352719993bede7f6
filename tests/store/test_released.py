"""What a release stored opens with today's code. `released/make.py` says how the fixtures were made."""

import json
import os
import runpy
import shutil
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
import torch
from conversations import row_of
from datasets import load_dataset
from helpers import ROOT, rows_of, weights_of
from servers import serving

from data_builders.sameness import digest
from hf_taskdesc import (
    TaskDescError,
    build_pairs,
    merge_adapter,
    run_attention,
    run_audit,
    run_eval,
    run_sweep,
    run_train,
    write_report,
)
from hf_taskdesc.store.trained_on import digests_to_look_up

MAKE = runpy.run_path(ROOT / "tests/released/make.py")
FIRST, SECOND, THIRD = "a85879e", "f9026b6", "ce38d27"
of_both = pytest.mark.parametrize("release", [FIRST, SECOND], indirect=True)  # of format 1
of_all = pytest.mark.parametrize("release", [FIRST, SECOND, THIRD], indirect=True)
of_third = pytest.mark.parametrize("release", [THIRD], indirect=True)
of_first = pytest.mark.parametrize("release", [FIRST], indirect=True)


@pytest.fixture(autouse=True)
def release(request, tmp_path, monkeypatch):
    """A release's folders. The working directory is a copy of them."""
    original = ROOT / "tests/released" / getattr(request, "param", SECOND)
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "stored", copy_function=shutil.copyfile))
    os.utime("dataset/build.json")  # it was written last
    return original


@pytest.fixture
def asked():
    """Runs the command that made a folder. Returns its result, and the requests that it sent."""

    def run(folder, **settings):
        command, model, own, _ = MAKE["ASKED"][folder]
        sent = []
        with serving(lambda request: sent.append(request.body) or model(request), MAKE["PORT"]):
            return command(folder, **own | settings), sent

    return run


def content_of(path):
    return json.loads(Path(path).read_text())


@of_all
def test_a_finished_run_is_kept_and_its_model_scores_as_it_did(release):
    before = Path("run/model.safetensors").stat().st_mtime_ns
    results = run_train(MAKE["RESUMABLE"], output_dir="run")
    assert results.equals(pd.DataFrame(rows_of(release / "run/results.jsonl")))
    assert Path("run/model.safetensors").stat().st_mtime_ns == before and len(run_attention("run"))
    assert run_eval(model_name_or_path="run", output_dir="again")["accuracy"].equals(results["accuracy"])
    assert torch.load("run/training_args.bin", weights_only=False).optim == "muon"
    record = content_of("run/run.json")
    assert record["format_version"] == 3
    assert record["settings"]["split_by"] == ("function" if release.name == THIRD else "pair")
    assert run_train(content_of(release / "run/run.json")["settings"]).equals(results)


@pytest.mark.parametrize(
    ("release", "settings", "folder", "whole"),
    [
        (FIRST, "RESUMABLE", "interrupted", "run"),
        (SECOND, "RESUMABLE", "interrupted", "run"),
        (SECOND, "WORDS", "interrupted_words", "words"),
    ],
    indirect=["release"],
)
def test_an_interrupted_run_goes_on_under_its_own_defaults_to_the_same_weights(settings, folder, whole):
    with pytest.raises(TaskDescError, match="split_by is 'pair' there and 'function' here"):
        run_train(MAKE[settings], output_dir=folder, split_by="function")
    results = run_train(MAKE[settings], output_dir=folder)
    assert content_of(f"{folder}/run.json")["resumed_from_step"] == 2
    assert set(results["run_id"]) == {content_of(f"{whole}/run.json")["run_id"]}
    # Another CPU rounds differently, and Muon magnifies that.
    start, resumed, finished = (weights_of(Path(name)) for name in (f"{folder}/checkpoint-2", folder, whole))
    assert (resumed - finished).norm() < 0.05 * (finished - start).norm()


@of_third
@pytest.mark.parametrize(
    ("settings", "folder", "whole"),
    [
        ("RESUMABLE", "interrupted", "run"),
        ("WORDS", "interrupted_words", "words"),
        ("OWN", "interrupted_own", "own"),
        ("CHATS", "interrupted_chats", "chats"),
    ],
)
def test_an_interrupted_run_of_format_2_ends_with_the_same_weights(settings, folder, whole):
    results = run_train(MAKE[settings], output_dir=folder)
    assert content_of(f"{folder}/run.json")["resumed_from_step"] == 2
    assert results["n"].tolist() == [row["n"] for row in rows_of(Path(whole, "results.jsonl"))]
    file = "adapter_model.safetensors" if settings == "CHATS" else "model.safetensors"
    start, resumed, finished = (weights_of(Path(name), file) for name in (f"{folder}/checkpoint-2", folder, whole))
    assert (resumed - finished).norm() < 0.05 * (finished - start).norm()


@of_third
@pytest.mark.parametrize(("settings", "folder"), [("OWN", "own"), ("CHATS", "chats")])
def test_a_run_on_a_users_file_is_kept_reported_and_scored_as_it_was(settings, folder, release):
    stored = pd.DataFrame(rows_of(release / folder / "results.jsonl"))
    assert run_train(MAKE[settings], output_dir=folder).equals(stored) and write_report(folder).exists()
    (again,) = run_eval(model_name_or_path=folder, output_dir="again", max_new_tokens=4).to_dict("records")
    assert (again["split"], again["queries_hash"]) == ("test", stored["queries_hash"][0])
    assert again["answer_loss"] == pytest.approx(stored["answer_loss"][0], abs=1e-4)


@of_third
@pytest.mark.parametrize(("settings", "folder"), [("SWEEP", "sweep"), ("OWN_SWEEP", "own_sweep")])
def test_a_sweep_of_format_2_keeps_its_cells(settings, folder, release):
    stored = pd.DataFrame(rows_of(release / folder / "results.jsonl"))
    assert run_sweep(MAKE[settings], output_dir=folder).equals(stored)


@of_third
def test_a_dataset_of_conversations_is_trained_on_with_its_history(capsys):
    run_train(dataset_name="chat_dataset", condition="careful", shots=1, model_name_or_path="chat_base", dry_run=True)
    printed = capsys.readouterr().out
    assert "system\nTake care.<|end|>" in printed and "<|turn|>assistant\n⟦Hello.<|end|>⟧" in printed


@of_first
def test_a_run_that_one_process_spread_over_gpus_goes_on_only_with_as_many_ranks():
    record = content_of("interrupted/run.json")
    record["hardware"]["gpus"] = ["GPU"] * 4
    Path("interrupted/run.json").write_text(json.dumps(record))
    with pytest.raises(TaskDescError, match="began on 4 ranks, not 1"):
        run_train(MAKE["RESUMABLE"], output_dir="interrupted")


@of_all
def test_an_adapter_is_scored_and_merged(release):
    expected = [row["accuracy"] for row in rows_of(Path("adapter/results.jsonl"))]
    assert run_train(content_of("adapter/run.json")["settings"])["accuracy"].tolist() == expected
    assert not torch.equal(weights_of(merge_adapter("adapter", "new")), weights_of(Path("run")))
    for model in ["adapter", "new", *["merged"] * (release.name != FIRST)]:
        assert run_eval(model_name_or_path=model, output_dir=f"{model}_again")["accuracy"].tolist() == expected


@of_both
def test_a_sweep_keeps_its_cells_and_finishes_and_grows_under_its_own_defaults(release, capsys):
    before = pd.DataFrame(rows_of(release / "sweep/results.jsonl"))
    assert write_report("sweep").exists() and run_sweep(MAKE["SWEEP"], output_dir="sweep").equals(before)
    assert "2 cells, of which 2 are finished already" in capsys.readouterr().err
    next(Path("sweep").glob("runs/*/results.jsonl")).unlink()
    after = run_sweep(MAKE["SWEEP"], output_dir="sweep", seeds=[100, 101], workers=1)
    assert "4 cells, of which 1 are finished already" in capsys.readouterr().err
    assert after["run_id"][:4].tolist() == before["run_id"].tolist() and after["run_id"].nunique() == 4
    assert {content_of(path)["settings"]["split_by"] for path in Path("sweep").glob("runs/*/run.json")} == {"pair"}


@of_both
def test_a_dataset_loads_and_is_rebuilt_without_losing_a_card_that_may_have_been_edited():
    test, card = load_dataset(str(Path("dataset").resolve()), "careful", split="test"), Path("dataset/README.md")
    assert len(test) == 6 and all(row["answers"] == [MAKE["PAIRS"][row["query"]]] for row in test)
    before, written = card.read_text(), card.stat().st_mtime
    os.utime(card, (written + 60, written + 60))
    with pytest.raises(TaskDescError, match=r"README\.md is not as hf-taskdesc wrote it"):
        build_pairs("dataset", **MAKE["DATASET"], seed=1)
    os.utime(card, (written, written))
    build_pairs("dataset", **MAKE["DATASET"], seed=1)
    assert Path("dataset/replaced/README.md").read_text() == before != card.read_text()


def holds(found, stored):
    """Whether all that was stored is still there. A row may have gained keys."""
    if isinstance(stored, list):
        return len(found) == len(stored) and all(map(holds, found, stored))
    return all(holds(found[key], stored[key]) for key in stored) if isinstance(stored, dict) else found == stored


@pytest.mark.parametrize(
    ("release", "folder"),
    [*product([SECOND, THIRD], ["audit", "ablated", "eval", "search"]), (THIRD, "chat_audit"), (THIRD, "cut_audit")],
    indirect=["release"],
)
def test_a_finished_folder_is_reported_and_repeated_without_asking(folder, release, asked):
    assert write_report(folder).exists()
    found, sent = asked(folder)
    assert not sent
    if folder == "eval":
        assert found.equals(pd.DataFrame(rows_of(release / "eval/results.jsonl")))
    else:
        stored = content_of(release / folder / ("search.json" if folder == "search" else "audit.json"))
        assert all(
            holds(found[key], stored[key]) for key in stored.keys() - {"format_version", "usage", "recommendation"}
        )


@pytest.mark.parametrize("release", [SECOND, THIRD], indirect=True)
@pytest.mark.parametrize(
    ("kind", "whole", "had"), [("audit", "ablated", 20), ("eval", "eval", 3), ("search", "search", 30)]
)
def test_an_interrupted_folder_asks_only_for_what_it_lacks(kind, whole, had, asked):
    found, sent = asked(f"interrupted_{kind}")
    if kind == "eval":
        (row,) = rows_of(Path("eval/results.jsonl"))
        assert found["scores"].tolist() == [row["scores"]] and len(sent) == row["n"] - had
    elif kind == "audit":
        stored = content_of("ablated/audit.json")
        assert holds(found["comparisons"], stored["comparisons"]) and len(sent) <= stored["calls"] - had
    else:
        stored = content_of("search/search.json")
        assert all(found[key] == stored[key] for key in ("challenger", "verdict", "difference"))
    keys = [row["key"] for path in Path(f"interrupted_{kind}").glob("journal.jsonl") for row in rows_of(path)]
    assert len(keys) == len(set(keys))


@pytest.mark.parametrize("folder", ["cut_audit", "cut_eval"])
def test_replies_that_were_left_out_for_being_cut_off_now_count_as_wrong(folder, release, asked):
    assert {row["accuracy"] for row in rows_of(release / folder / "results.jsonl")} == {1}
    assert "have been rescored" in write_report(folder).read_text()
    predictions = pd.read_parquet(f"{folder}/predictions.parquet")
    assert predictions["score"].tolist() == [float("sharp" not in query) for query in predictions["query"]]
    assert {row["accuracy"] for row in rows_of(Path(folder, "results.jsonl"))} == {predictions["score"].mean()}
    assert not asked(folder)[1]


def test_a_repeated_search_keeps_edited_descriptions(asked):
    Path("search/descriptions.yaml").write_text("mine: Edited.\n")
    asked("search")
    assert Path("search/descriptions.yaml").read_text() == "mine: Edited.\n"


@of_first
def test_an_audit_is_rescored_from_its_replies_and_says_so(capsys):
    Path("pairs.csv").unlink()
    before = content_of("audit/audit.json")
    page = write_report("audit").read_text()
    # Two replies dropped a sharp and are now wrong. One was quoted as code and is now right.
    assert [each["accuracies"][0]["accuracy"] for each in (before, content_of("audit/audit.json"))] == [7 / 8, 6 / 8]
    assert "changed 3 scores" in page and "did not record why a reply ended" in page
    assert content_of("audit/before_rescoring/audit.json") == before
    assert write_report("audit").read_text() == page and capsys.readouterr().err.count("Rescored") == 1


@of_first
@pytest.mark.parametrize("removed", [[], ["results.jsonl", "audit.json"]])
def test_an_audit_reads_its_journal_again_and_asks_nothing(removed, asked):
    for name in removed:
        Path("audit", name).unlink()
    found, sent = asked("audit")
    assert [row["accuracy"] for row in found["accuracies"]] == [6 / 8, 7 / 8] and not sent


@of_first
@pytest.mark.parametrize("draws", [{}, {"draws": 5}])
def test_an_audit_keeps_its_five_shared_draws_and_its_ablations(draws, asked):
    before = content_of("ablated/audit.json")
    for _ in range(2):
        after, sent = asked("ablated", **draws)
        assert not sent and after["descriptions"] == before["descriptions"] and after["calls"] == before["calls"]
    for key in ("comparisons", "against_description", "accuracies"):
        for was, now in zip(before[key], after[key], strict=True):
            assert {name: now[name] for name in was} == pytest.approx(was)
    assert after["usage"]["prompt_tokens"] is None


def test_a_stored_audit_goes_on_with_its_own_min_effect(asked):
    record = content_of("audit/run.json")
    record["settings"]["min_effect"] = 0.2
    Path("audit/run.json").write_text(json.dumps(record))
    assert [asked("audit", **given)[0]["min_effect"] for given in ({"min_effect": 0.2}, {})] == [0.2, 0.2]


def test_a_new_audit_takes_no_draws():
    with pytest.raises(TaskDescError, match=r"'draws' has been removed\. Use repeats"):
        run_audit("pairs.csv", "descriptions.yaml", output_dir="new", draws=5, **MAKE["SERVED"])


@of_first
def test_a_run_on_a_text_task_is_rescored_without_asking(asked):
    found, sent = asked("eval")
    predictions = pd.read_parquet("eval/predictions.parquet")
    assert predictions["correct"].tolist() == ["sharp" not in query for query in predictions["query"]]
    assert found["accuracy"].tolist() == [predictions["correct"].mean()] and not sent
    assert "rescored, which changed 2 scores" in Path("eval/report.html").read_text()


@of_first
def test_a_sweep_shows_the_figures_of_cells_that_were_rescored_on_their_own():
    shutil.copytree("eval", "text/runs/cell")
    shutil.copy("eval/results.jsonl", "text")
    sweep = {"format_version": 1, "axes": [], "cells": {"id": {"folder": "runs/cell", "status": "finished"}}}
    Path("text/sweep.json").write_text(json.dumps(sweep))
    for folder in ("text/runs/cell", "text"):
        write_report(folder)
    assert "n_cut_off" in rows_of(Path("text/results.jsonl"))[0]
    assert rows_of(Path("text/before_rescoring/results.jsonl")) == rows_of(Path("eval/results.jsonl"))


def test_a_key_that_was_stored_is_gone_once_the_folder_is_written_to():
    record = content_of("eval/run.json")
    record["settings"]["scoring_options"] = {"jwt": "planted-secret"}
    Path("eval/run.json").write_text(json.dumps(record))
    write_report("eval")
    assert content_of("eval/run.json")["settings"]["scoring_options"] == {"jwt": "[key]"}


def test_cut_off_replies_are_rescored_without_the_users_own_scorer():
    record = content_of("cut_eval/run.json")
    record["settings"]["scoring"] = "absent.py:score"
    Path("cut_eval/run.json").write_text(json.dumps(record))
    assert "have been rescored" in write_report("cut_eval").read_text()


@pytest.mark.parametrize(
    ("record", "question", "answer"),
    [
        ({"system": "Be brief.", "instruction": "Shout.", "input": "hi", "output": "HI"}, "hi", "HI"),
        ({"instruction": "Shout.", "input": "hi", "output": "HI", "history": [["a", "A"]]}, "a\nA\nhi", "HI"),
        ({"input": "hi", "output": "<think>Hm.</think>HI"}, "hi", "<think>Hm.</think>HI"),
    ],
)
def test_a_row_is_known_by_the_input_and_the_answer_that_ce38d27_made_of_it(record, question, answer):
    assert digest(question, answer) in digests_to_look_up(row_of(record).episode([], "exact"))
