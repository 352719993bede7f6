import runpy
import shutil

import pandas as pd
import pytest
from helpers import ROOT, rows_of

from hf_taskdesc import write_report
from hf_taskdesc.results.rows import read_results
from hf_taskdesc.synthetic.report import sections
from hf_taskdesc.synthetic.results import summarise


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


@pytest.mark.parametrize(
    ("table", "ours", "theirs"),
    [(4, "shots == 15", [0.162, 0.9284]), (7, "info_nats == 0", [0.1017, 0.5367]), (8, "shots == 0", [0.1017, 0.9107])],
)
def test_a_trained_decoder_is_drawn_beside_each_table_of_its_setting(tmp_path, table, ours, theirs):
    numbers, results = drawn("findings/paper_split", f"beside_table_{table}", tmp_path)
    means = results.query(f"split == 'test' and {ours}").groupby(["info_nats", "shots"])["accuracy"].mean()
    assert list(numbers.query("model == 'ours'")["accuracy"]) == pytest.approx(list(means))
    assert list(numbers[numbers["model"].str.endswith("layers")]["accuracy"].iloc[[0, -1]]) == theirs


@pytest.mark.parametrize(("stored", "share"), [("no_leak", "0%"), ("paper_split", "68%")])
def test_a_report_says_how_many_of_its_own_unseen_episodes_leak(stored, share):
    results = read_results(ROOT / "docs/findings" / stored / "results.jsonl", ())
    detail, beside = (" ".join(each.sentences) for each in sections(stored, results, pd.DataFrame()))
    assert detail.startswith("No unseen task is leaked" if share == "0%" else f"{share} of the unseen episodes")
    assert beside.endswith(f"Of our unseen episodes, {share} are.")


def test_accuracy_is_split_by_whether_one_example_gives_the_answer():
    asked = pd.DataFrame({"shortcut": [1, 1, 1, 0.1, 0.1], "score": [1, 1, 0, 0, 1], "window": [[1, 10, 1, 10]] * 5})
    row = summarise(asked.assign(p=11, op="+", split="test_seen", control=None, predicted_task=None))
    assert (row["n_with_shortcut"], row["accuracy_with_shortcut"]) == (3, pytest.approx(2 / 3))
    assert (row["n_without_shortcut"], row["accuracy_without_shortcut"]) == (2, 0.5)


def test_a_model_leaves_chance_between_two_evaluations_or_else_at_its_last_step(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    measure = runpy.run_path(ROOT / "benchmarks/delay.py")["measure"]
    found = [
        measure(pd.DataFrame({"step": [50, 100, 150], "accuracy": curve})).tolist()
        for curve in ([0.1, 0.4, 0.2], [0.1, 0.1, 0.2])
    ]
    assert found == [pytest.approx([75, 0, 0.2]), [150, 1, 0.2]]
