"""A damaged or deleted folder never passes for a result. The command exits with status 2, and names the file."""

import json
import shutil

import pandas as pd
import pytest
from helpers import TINY, recipe_file, rows_of
from servers import completion, serving
from transformers import TrainerCallback

import hf_taskdesc
from hf_taskdesc import TaskDescError, run_eval, run_sweep, run_train
from hf_taskdesc.cli import main
from hf_taskdesc.store.trained_on import TrainedOn


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    run_train(TINY, output_dir=folder)
    return folder


def without_run_id(path):
    path.write_text(json.dumps({key: value for key, value in json.loads(path.read_text()).items() if key != "run_id"}))


def emptied(path):
    path.write_bytes(b"")


def zeroed(path):
    path.write_bytes(path.read_bytes()[:-99] + bytes(99))


@pytest.mark.parametrize(
    ("name", "damage", "spoils_the_report"),
    [
        ("results.jsonl", emptied, True),
        ("predictions.parquet", emptied, True),
        ("predictions.parquet", zeroed, True),
        ("run.json", without_run_id, False),
        ("model.safetensors", zeroed, False),
    ],
)
def test_a_damaged_file_is_named(name, damage, spoils_the_report, finished, tmp_path, capsys):
    damage((folder := shutil.copytree(finished, tmp_path / "run")) / name)
    commands = [["train", "--config", recipe_file(tmp_path, TINY), "--output_dir", str(folder)]]
    for command in commands + [["report", str(folder)]] * spoils_the_report:
        assert main(command) == 2 and f"{folder / name} is damaged" in capsys.readouterr().err


def test_results_are_written_again_as_the_message_says(finished, tmp_path):
    emptied((folder := shutil.copytree(finished, tmp_path / "run")) / "predictions.parquet")
    (folder / "results.jsonl").unlink()
    run_train(TINY, output_dir=folder)
    assert rows_of(folder / "results.jsonl") == rows_of(finished / "results.jsonl")


def test_weights_that_were_damaged_before_scoring_are_not_scored(finished, tmp_path):
    zeroed((folder := shutil.copytree(finished, tmp_path / "run")) / "model.safetensors")
    (folder / "results.jsonl").unlink()
    (folder / "run.json").write_text(json.dumps(json.loads((folder / "run.json").read_text()) | {"is_trained": True}))
    with pytest.raises(TaskDescError, match=r"model\.safetensors is damaged"):
        run_train(TINY, output_dir=folder)


def test_an_unforeseen_error_is_no_verdict_of_a_gate(monkeypatch, capsys):
    monkeypatch.setattr(hf_taskdesc, "run_audit", lambda **_: {}["a"], raising=False)
    assert main(["audit", "a.csv", "--descriptions", "b.yaml"]) == 2 and "KeyError" in capsys.readouterr().err


def test_a_run_that_was_killed_just_after_its_record_notes_what_it_trains_on(finished, tmp_path, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt  # like SIGKILL, it leaves the record

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainedOn, "write", killed)
        run_train(TINY, output_dir=tmp_path)
    assert [path.name for path in tmp_path.glob("*.json")] == ["run.json"]
    run_train(TINY, output_dir=tmp_path)
    assert (tmp_path / "trained_on.json").read_text() == (finished / "trained_on.json").read_text()


def test_a_run_whose_folder_is_deleted_stops(tmp_path):
    class Delete(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            shutil.rmtree(args.output_dir, ignore_errors=True)

    with pytest.raises(TaskDescError, match="was deleted"):
        run_train(TINY, output_dir=tmp_path / "run", callbacks=[Delete()])
    assert not list(tmp_path.glob("run/*.json*"))


def test_a_sweep_compares_no_versions_of_a_file_and_tells_what_it_left_out(tmp_path, capsys):
    path, rows = tmp_path / "rows.csv", pd.DataFrame({"input": [*"abcde"], "output": [*"ynyn", ""], "ledger": 7})
    rows.to_csv(path, index=False)
    edits = [rows.assign(output="y")]

    def respond(_):
        if edits:
            edits.pop().to_csv(path, index=False)
        return completion("y")

    with serving(respond) as url:
        settings = {"model_name_or_path": ["a", "b"], "endpoint": url, "dataset_name": str(path), "test_share": 1}
        settings |= {"do_train": False, "workers": 1, "concurrency": 1, "output_dir": tmp_path / "sweep"}
        with pytest.raises(TaskDescError, match=r"rows\.csv changed while the sweep ran"):
            run_sweep(**settings)
        assert [row["model"] for row in rows_of(tmp_path / "sweep/results.jsonl")] == ["a"]
        rows.to_csv(path, index=False)
        assert run_sweep(**settings)["accuracy"].tolist() == [0.5, 0.5]
    for text in (capsys.readouterr().out, (tmp_path / "sweep/report.html").read_text()):
        assert "does not see: ledger" in text and "line 6" in text


def test_a_description_that_speaks_of_a_key_is_stored_as_written(tmp_path):
    texts = {"full": "Reply with the answer key: positive or negative", "password": "Ask for it."}
    pd.DataFrame({"input": [*"abcde"], "output": "y"}).to_csv(tmp_path / "rows.csv", index=False)
    with serving(lambda _: completion("y")) as url:
        run_eval(
            dataset_name=str(tmp_path / "rows.csv"),
            descriptions=texts,
            model_name_or_path="m",
            endpoint=url,
            output_dir=tmp_path / "out",
        )
    assert json.loads((tmp_path / "out/run.json").read_text())["settings"]["descriptions"] == texts
