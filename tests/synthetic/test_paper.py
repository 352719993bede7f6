import shutil

import pandas as pd
import pytest
from helpers import ROOT, rows_of

from hf_taskdesc import write_report


def drawn(stored, figure, tmp_path):
    folder = shutil.copytree(ROOT / "docs" / stored, tmp_path / "study")
    write_report(folder, figure=figure)
    return pd.read_csv(folder / f"figures/{figure}.csv"), pd.DataFrame(rows_of(folder / "results.jsonl"))


def test_the_papers_numbers_are_drawn_beside_ours_in_the_same_setting(tmp_path):
    numbers, results = drawn("results/table3", "beside_table_3", tmp_path)
    ours, theirs = (numbers[numbers["model"] == name]["accuracy"] for name in ("ours", "paper, GPT-2 Large"))
    assert list(theirs) == [0, 0.001, 0, 0.0002, 0.0007]
    assert list(ours) == pytest.approx(list(results.query("shots == 15").sort_values("info_nats")["accuracy"]))


def test_spelling_is_drawn_beside_table_2(tmp_path):
    numbers, _ = drawn("results/spelling", "beside_table_2", tmp_path)
    theirs = numbers[numbers["model"] == "paper, GPT-4"]
    assert dict(zip(theirs["condition"], theirs["accuracy"], strict=True)) == {"none": 0.5, "partial": 0.1, "full": 1}
