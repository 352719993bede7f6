"""Release f9026b6 could train models with look-back heads, which today's code cannot. What it stored still opens.

That release made the folders from `SETTINGS`. `induction` is a run with n_layer 2, n_embd 40, n_head 4, look_back_heads
2, look_back_at inputs and init induction. `look_back` is a sweep of look_back_heads 0 and 2, with position_init slots.
"""

import shutil
from pathlib import Path

import pytest
from helpers import ROOT, TINY, rows_of

from hf_taskdesc import TaskDescError, run_attention, run_eval, run_train, write_report

SETTINGS = TINY | {"max_eval_samples": 8, "n_inner": 8, "save_strategy": "no"}
WITH = "look_back/runs/look_back_heads=2-28d4603a5d"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/f9026b6", tmp_path / "stored"))


@pytest.mark.parametrize("folder", ["induction", WITH])
def test_a_run_is_reported_and_scored_as_it_was(folder):
    assert write_report(folder).exists() and len(run_attention(folder))
    before, again = rows_of(Path(folder, "results.jsonl")), run_eval(model_name_or_path=folder, output_dir="again")
    for column in ("accuracy", "answer_logprob"):
        assert again[column].tolist() == pytest.approx([row[column] for row in before], abs=1e-4)


def test_a_sweep_is_reported_with_cells_that_differ_only_in_their_heads():
    assert "look_back_heads = 2" in write_report("look_back").read_text()


def test_a_run_with_the_heads_is_never_taken_for_one_without():
    with pytest.raises(TaskDescError, match="look_back_heads is 2 there and 0 here"):
        run_train(SETTINGS, position_init="slots", output_dir=WITH)
