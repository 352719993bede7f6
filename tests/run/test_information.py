"""Reports on text tasks: paired differences, and the information in a description."""

import numpy as np
import pandas as pd
import pytest
from helpers import comparisons_in, interval_of, verdicts_in
from matplotlib.figure import Figure

from data_builders.store.records import write_rows
from hf_taskdesc import write_report
from hf_taskdesc.statistics.seeds import paired_difference

NATS = {"wrong": -1.0, "none": 0.0, "partial": 1.0, "full": 3.0}
RIGHT = {"wrong": 20, "none": 50, "partial": 38, "full": 80}  # of a task's 100 queries, with one example


def rows_for(level, shots=(0, 1), variant="", is_tuned=False, nats=NATS):
    for task in ("b", "a") if level == "full" else ("a", "b"):
        for k in shots:
            scores = (np.arange(100) < RIGHT[level] * k).astype(float)
            logprobs = np.linspace(-20, -4, 100) - 5 * (task == "b") + nats[level]
            yield (
                {"run_id": level + variant, "model": "m", "dataset": "d", "variant": variant, "split": "test"}
                | {"condition": level, "task": task, "shots": k, "seed": 0, "task_prediction": False, "n": 100}
                | {"accuracy": scores.mean(), "majority": 0.1, "answer_logprob": logprobs.mean()}
                | {"train_shots": 1 if is_tuned else None, "queries_hash": task, "scores": scores.tolist()}
                | ({"answer_logprobs": logprobs.tolist()} if k == 0 else {})
            )


def page_of(folder, rows):
    write_rows(folder / "results.jsonl", rows)
    return write_report(folder).read_text().replace("&#39;", "'")


def nats_added(folder):
    return {line["arm"]: interval_of(line) for line in comparisons_in(folder, metric="answer_logprob")}


def test_levels_are_placed_by_the_nats_that_they_add(tmp_path):
    page_of(tmp_path, [row for level in NATS for row in rows_for(level)])
    # Only paired queries can give intervals of no width here.
    assert nats_added(tmp_path) == {level: [nats] * 3 for level, nats in NATS.items() if nats}
    drawn = pd.read_csv(tmp_path / "figures/accuracy_by_information.csv").query("shots == 1")
    assert drawn["nats_added"].tolist() == pytest.approx(list(NATS.values()))
    assert drawn["accuracy"].tolist() == [0.2, 0.5, 0.38, 0.8]
    assert verdicts_in(tmp_path, shots=1, corrected_for=3) == {"wrong": "hurts", "partial": "hurts", "full": "helps"}


@pytest.mark.parametrize("change", [{"queries_hash": "other"}, {"scores": None}, {"scores": [None] * 100}])
def test_rows_that_cannot_be_paired_get_the_wider_interval(change, tmp_path):
    partial = [row | change for row in rows_for("partial")]
    page_of(tmp_path, [*rows_for("none"), *partial, *rows_for("full"), *rows_for("wrong")])
    (line,) = comparisons_in(tmp_path, arm="partial", shots=1)
    assert line["high"] - line["low"] > 0.2  # paired, it is 0.12


def test_a_query_that_one_side_lacks_is_left_out_of_both(tmp_path):
    rows = [row for level in NATS for row in rows_for(level)]
    for row in rows:
        if row["condition"] == "partial" and row["shots"] == 0:
            row["answer_logprobs"][0] = None
        elif row["condition"] == "partial":
            row["scores"][-20:] = [None] * 20
            row |= {"n": 80, "accuracy": 38 / 80}
    page_of(tmp_path, rows)
    assert nats_added(tmp_path)["partial"] == [1, 1, 1]
    (line,) = comparisons_in(tmp_path, arm="partial", shots=1)
    assert (line["n"], line["score"], line["baseline_score"], line["verdict"]) == (160, 38 / 80, 50 / 80, "hurts")


def test_with_several_models_each_caption_names_its_own_and_no_title_does(tmp_path, monkeypatch):
    titles, save = {}, Figure.savefig

    def recording(figure, *given, **options):
        titles[id(figure)] = figure.get_suptitle()
        save(figure, *given, **options)

    monkeypatch.setattr(Figure, "savefig", recording)
    rows = [row for level in ("none", "full") for row in rows_for(level)]
    page_of(tmp_path, rows + [row | {"model": "a$b$", "run_id": f"other {row['run_id']}"} for row in rows])
    assert list(titles.values()) == [""] * 4
    captions = [path.read_text().partition("Model: ")[2] for path in sorted(tmp_path.glob("figures/*.txt"))]
    assert captions == ["m on d, 1 seed.\n", "a$b$ on d, 1 seed.\n"] * 2


def test_tuned_models_share_the_untuned_models_axis(tmp_path):
    own = {level: 2 * nats for level, nats in NATS.items()}
    tuned = [row for level in NATS for row in rows_for(level, variant="do_train = True", is_tuned=True, nats=own)]
    untuned = [row for level in NATS for row in rows_for(level, variant="do_train = False")]
    for rows, nats in ((tuned, 2), (tuned + untuned, 1)):
        page_of(tmp_path, rows)
        drawn = pd.read_csv(tmp_path / "figures/accuracy_by_information.csv").query("shots == 1")
        assert drawn["nats_added"].tolist() == pytest.approx([nats * each for each in NATS.values()])


def test_without_zero_shots_the_report_says_how_to_get_the_figure(tmp_path):
    rows = [row for level in NATS for row in rows_for(level, shots=[1])]
    assert "add 0 to eval_shots" in page_of(tmp_path, rows)
    assert "add 0 to eval_shots" not in page_of(tmp_path, [row | {"answer_logprob": None} for row in rows])
    assert not (tmp_path / "figures/accuracy_by_information.png").exists()


@pytest.mark.parametrize(("n", "gained", "lost"), [(10, 0.3, 0.0), (40, 0.05, 0.05), (200, 0.02, 0.0), (200, 0.3, 0.1)])
def test_the_paired_interval_covers_the_truth(n, gained, lost):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        changes = rng.choice([1, -1, 0], n, p=[gained, lost, 1 - gained - lost])
        sides = np.array([changes == 1, changes == -1], dtype=float)
        _, low, high = paired_difference([sides], (-1, 1), 0.05)
        covered.append(low <= gained - lost <= high)
    assert np.mean(covered) >= 0.93
