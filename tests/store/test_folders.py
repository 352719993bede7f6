"""An output folder goes on under its own record, and never loses a file of the user's."""

import json
import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from helpers import TINY, rows_of
from servers import completion, serving

from data_builders.store.folder import OutputFolder
from hf_taskdesc import TaskDescError, build_synthetic, merge_adapter, run_audit, run_train, write_report
from hf_taskdesc.settings import recipe
from hf_taskdesc.settings.audit_and_search_parts import AuditSettings

SMALL = {"p": 3, "size": 2, "test_size": 2, "shots": 1, "info_nats": 0}


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_goes_on_under_the_defaults_that_it_began_with(tmp_path, monkeypatch):
    first = run_train(TINY, output_dir=tmp_path / "run", weight_decay=0.5)
    monkeypatch.setitem(recipe.defaults(), "adam_beta2", 0.5)
    assert run_train(TINY, output_dir=tmp_path / "run", weight_decay=0.5).equals(first)
    assert run_train(TINY, output_dir=tmp_path / "new", weight_decay=0.5)["run_id"][0] != first["run_id"][0]
    # A setting that was given, and is now left out, is no default.
    with pytest.raises(TaskDescError, match=r"weight_decay is 0\.5 there and 0\.0 here"):
        run_train(TINY, output_dir=tmp_path / "run")


def test_an_audit_goes_on_under_the_defaults_that_it_began_with(tmp_path, monkeypatch):
    sent = []
    with serving(lambda request: sent.append(request) or completion("went")) as url:
        options = {
            "model_name_or_path": "m",
            "endpoint": url,
            "shots": 1,
            "max_eval_samples": 4,
            "output_dir": tmp_path,
        }
        first, calls = run_audit("examples/past_tense.csv", {"a": "Go."}, **options), len(sent)
        monkeypatch.setattr(AuditSettings.__dataclass_fields__["repeats"], "default", 2)
        assert run_audit("examples/past_tense.csv", {"a": "Go."}, **options) == first and len(sent) == calls


def test_a_folders_defaults_name_no_server_and_no_code(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    record["defaults"] |= {"endpoint": "http://127.0.0.1:9", "scoring": "absent.py:score"}
    (folder / "run.json").write_text(json.dumps(record))
    options = {"task_prediction": True, "eval_shots": "all", "eval_strategy": "steps", "eval_steps": 2}
    assert len(run_train(TINY, output_dir=folder, **options)) == 8


def test_a_report_replaces_and_removes_only_its_own_unchanged_files(trained, tmp_path, capsys):
    folder = shutil.copytree(trained, tmp_path / "run")
    mine = {
        "figures/figure_3a.svg": b"mine",
        "figures/figure_1a.png": b"mine",
        "tables/accuracy_by_level.tex": b"edited",
    }
    for name, content in mine.items():
        (folder / name).write_bytes(content)
    rows = [row | {"accuracy": 0.5} for row in rows_of(folder / "results.jsonl") if row["shots"] == 3]
    (folder / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_report(folder)
    assert mine.items() <= files_in(folder).items() and not (folder / "figures/figure_1b.png").exists()
    assert "accuracy_by_level.tex is not as hf-taskdesc wrote it, so it is kept" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["README.md", "nats_0.000/test-00000.parquet", "nats_1.386/train-00000.parquet"])
def test_a_rebuild_never_overwrites_an_edited_or_a_foreign_file(name, tmp_path):
    folder = build_synthetic(tmp_path / "data", **SMALL)
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("mine")
    before = files_in(folder)
    with pytest.raises(TaskDescError, match=f"{name} is not as hf-taskdesc wrote it"):
        build_synthetic(folder, **SMALL | {"info_nats": [0, 1.386], "test_size": 3})
    assert files_in(folder) == before


def test_the_same_build_again_keeps_an_edited_card(tmp_path):
    (build_synthetic(tmp_path, **SMALL) / "README.md").write_text("mine")
    for _ in range(2):
        assert (build_synthetic(tmp_path, **SMALL) / "README.md").read_text() == "mine"


@pytest.mark.parametrize("content", [{"files": ["a/b.parquet"]}, {"files": [], "format_version": 1}, []])
def test_another_programs_build_json_is_left_alone(content, tmp_path):
    (tmp_path / "build.json").write_text(json.dumps(content))
    with pytest.raises(TaskDescError, match="was not written by hf-taskdesc"):
        build_synthetic(tmp_path, **SMALL)
    assert files_in(tmp_path) == {"build.json": json.dumps(content).encode()}


def test_a_build_takes_the_lock_and_looks_again_once_it_has_it(tmp_path, monkeypatch):
    with FileLock(tmp_path / ".lock"), pytest.raises(TaskDescError, match="Another process"):
        build_synthetic(tmp_path, **SMALL)

    def after_a_run(folder, claimed=OutputFolder.claimed):
        (folder.path / "run.json").write_text("{}")
        return claimed(folder)

    monkeypatch.setattr(OutputFolder, "claimed", after_a_run)
    with pytest.raises(TaskDescError, match=r"already holds something else \(run\.json\)"):
        build_synthetic(tmp_path, **SMALL)


def test_a_build_removes_what_a_killed_one_left(tmp_path):
    (tmp_path / ".staging/nats_0.000").mkdir(parents=True)
    build_synthetic(tmp_path, **SMALL)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["README.md", "build.json", "lm_eval", "nats_0.000"]


@pytest.mark.parametrize("command", ["merge", "rebuild"])
def test_ctrl_c_at_any_move_does_not_block_the_rerun(command, trained, tmp_path, monkeypatch):
    if command == "merge":
        run_train(TINY, model_name_or_path=trained, use_peft=True, output_dir=tmp_path / "adapter", max_steps=1)

    def run(folder):
        if command == "merge":
            return merge_adapter(tmp_path / "adapter", folder)
        return build_synthetic(folder, **SMALL | {"test_size": 3})

    expected = files_in(run(tmp_path / "whole"))
    for stop in range(len(expected) - 1):
        folder, moves = tmp_path / str(stop), []
        if command == "rebuild":
            build_synthetic(folder, **SMALL)

        def move(source, target, replace=Path.replace, moves=moves, stop=stop):
            if ".staging" in source.parts and ".staging" not in Path(target).parts:
                if len(moves) == stop:
                    raise KeyboardInterrupt
                moves.append(target)
            return replace(source, target)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "replace", move)
            run(folder)
        assert files_in(run(folder)) == expected
