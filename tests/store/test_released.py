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

from data_builders.user_files.sameness import digest
from hf_taskdesc import (
    TaskDescError,
    build_pairs,
    merge_adapter,
    run_attention,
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


@of_both
def test_work_of_format_1_does_not_go_on_and_its_checkpoint_is_still_scored(asked):
    before = Path("interrupted/run.json").read_bytes()
    for command in (
        lambda: run_train(MAKE["RESUMABLE"], output_dir="interrupted"),
        lambda: run_sweep(MAKE["SWEEP"], output_dir="sweep", seeds=[100, 101]),
        lambda: asked("ablated"),
    ):
        with pytest.raises(TaskDescError, match="Finish it with release ce38d27"):
            command()
    assert Path("interrupted/run.json").read_bytes() == before
    assert len(run_eval(model_name_or_path="interrupted/checkpoint-2", output_dir="again"))


@of_third
def test_a_folder_keeps_the_defaults_that_it_began_with():
    record = content_of("interrupted/run.json")
    for part in ("settings", "defaults"):
        record[part]["adam_beta2"] = 0.9
    Path("interrupted/run.json").write_text(json.dumps(record))
    with pytest.raises(TaskDescError, match=r"adam_beta2 is 0\.9 there and 0\.999 here"):
        run_train(MAKE["RESUMABLE"], output_dir="interrupted", adam_beta2=0.999)
    run_train(MAKE["RESUMABLE"], output_dir="interrupted")
    assert content_of("interrupted/run.json")["settings"]["adam_beta2"] == 0.9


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


@of_all
def test_an_adapter_is_scored_and_merged(release):
    expected = [row["accuracy"] for row in rows_of(Path("adapter/results.jsonl"))]
    assert not torch.equal(weights_of(merge_adapter("adapter", "new")), weights_of(Path("run")))
    for model in ["adapter", "new", *["merged"] * (release.name != FIRST)]:
        assert run_eval(model_name_or_path=model, output_dir=f"{model}_again")["accuracy"].tolist() == expected


@of_both
def test_a_sweep_of_format_1_keeps_its_cells(release, capsys):
    before = pd.DataFrame(rows_of(release / "sweep/results.jsonl"))
    assert write_report("sweep").exists() and run_sweep(MAKE["SWEEP"], output_dir="sweep").equals(before)
    assert "2 cells, of which 2 are finished already" in capsys.readouterr().err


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
    [*product([THIRD], ["audit", "ablated", "eval", "search", "chat_audit", "cut_audit"]), (SECOND, "eval")],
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


@of_third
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


@pytest.mark.parametrize(
    ("release", "folder"),
    [*product([FIRST, SECOND], ["audit", "ablated", "eval"]), *product([SECOND], ["search", "cut_audit", "cut_eval"])],
    indirect=["release"],
)
def test_a_folder_of_format_1_is_reported_with_its_own_figures_and_what_was_wrong_with_them(folder, release):
    page = write_report(folder).read_text()
    for stored in (release / folder).glob("*.*"):
        if stored.name in ("results.jsonl", "predictions.parquet", "audit.json", "search.json"):
            assert Path(folder, stored.name).read_bytes() == stored.read_bytes()
    assert ("did not record why a reply ended" in page) == (release.name == FIRST)
    assert ("left the replies that were cut off out" in page) == folder.startswith("cut")


@of_third
def test_replies_are_never_taken_for_those_to_another_ablation(asked):
    record = content_of("ablated/run.json")
    record["ablations"]["careful"].reverse()
    Path("ablated/run.json").write_text(json.dumps(record))
    with pytest.raises(TaskDescError, match="split into other sentences"):
        asked("ablated")


@of_third
def test_a_repeated_search_keeps_edited_descriptions(asked):
    Path("search/descriptions.yaml").write_text("mine: Edited.\n")
    asked("search")
    assert Path("search/descriptions.yaml").read_text() == "mine: Edited.\n"


def test_a_key_that_was_stored_is_gone_once_the_folder_is_written_to():
    record = content_of("eval/run.json")
    record["settings"]["scoring_options"] = {"jwt": "planted-secret"}
    Path("eval/run.json").write_text(json.dumps(record))
    write_report("eval")
    assert content_of("eval/run.json")["settings"]["scoring_options"] == {"jwt": "[key]"}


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
