"""Users' scorers and predictors, in runs and audits alike."""

import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy
from helpers import TINY, rows_of

from data_builders.support.plugin_state import state_of
from hf_taskdesc import Prediction, Score, TaskDescError, build_pairs, run_audit, run_eval, run_sweep
from hf_taskdesc.statistics.intervals import mean_score

EPISODES = [{"id": str(n), "query": str(n), "answers": [str(n + 1)], "description": "Add one."} for n in range(20)]
PAIRS = [{"input": str(n), "output": str(n + 1)} for n in range(20)]
ASKED = []


class Successor:
    """Right for even numbers. It stops once, at the query that `TROUBLE` names."""

    def predict(self, episodes):
        for episode in episodes:
            if len(ASKED) == 7 and TROUBLE:
                raise TROUBLE.pop()
            ASKED.append((episode.condition, episode.query))
            yield str(int(episode.query) + 1 + int(episode.query) % 2)


TROUBLE = []


@pytest.fixture(autouse=True)
def _forget():
    ASKED.clear()


def run(folder, **settings):
    run_eval(dataset=EPISODES, shots=0, output_dir=folder, **{"predictor": Successor} | settings)
    return [row["accuracy"] for row in rows_of(folder / "results.jsonl")]


def audit(folder, **settings):
    found = run_audit(PAIRS, {"one": "Add one."}, shots=[0], output_dir=folder, **{"predictor": Successor} | settings)
    return [found["comparisons"][0]["accuracy"]]


def scorer_file(folder, body):
    (folder / "scorer.py").write_text(f"def score(prediction, answers):\n    return {body}\n")
    return f"{folder}/scorer.py:score"


@pytest.mark.parametrize("command", [run, audit])
@pytest.mark.parametrize("trouble", [KeyboardInterrupt, ZeroDivisionError])
def test_nothing_is_asked_twice_after_an_interruption(command, trouble, tmp_path):
    TROUBLE.append(trouble)
    with pytest.raises(KeyboardInterrupt if trouble is KeyboardInterrupt else TaskDescError):
        command(tmp_path)
    assert command(tmp_path) == [0.5]
    assert len(ASKED) == len(set(ASKED)) == (20 if command is run else 40)
    assert (tmp_path / "journal.jsonl").exists() == (command is audit)


@pytest.mark.parametrize("command", [run, audit])
def test_a_scorer_that_fails_can_be_mended_without_asking_again(command, tmp_path):
    with pytest.raises(TaskDescError, match=r"ZeroDivisionError.*scorer.py, line 2"):
        command(tmp_path / "out", scoring=scorer_file(tmp_path, "1 / (1 - (prediction == '3' != answers[0]))"))
    scoring = scorer_file(tmp_path, "1 if prediction in answers else 0.25")
    assert command(tmp_path / "out", scoring=scoring) == [0.625]
    assert len(ASKED) == len(set(ASKED))


def test_an_edited_scorer_rescores_an_audit_and_is_refused_by_a_finished_run(tmp_path):
    for command in (run, audit):
        command(tmp_path / command.__name__, scoring=scorer_file(tmp_path, "float(prediction in answers)"))
    ASKED.clear()
    edited = scorer_file(tmp_path, "0.75")
    assert audit(tmp_path / "audit", scoring=edited) == [0.75] and not ASKED
    with pytest.raises(TaskDescError, match="scorer"):
        run(tmp_path / "run", scoring=edited)


def test_a_datasets_scorer_runs_only_once_the_user_names_it(tmp_path):
    scoring = scorer_file(tmp_path, "0.25")
    data = build_pairs(tmp_path / "data", source=PAIRS, descriptions={"one": "Add one."}, scoring=scoring)
    settings = {"dataset_name": data, "condition": "one", "predictor": Successor, "output_dir": tmp_path / "out"}
    with pytest.raises(TaskDescError, match="never run on a dataset's word alone"):
        run_eval(settings)
    assert run_eval(settings, scoring=scoring)["accuracy"].tolist() == [0.25]


@pytest.mark.parametrize(
    ("reads", "seen"), [("line", "a"), ("answer", "a\nb"), ("reply", "Answer: ```\na\nb\n```"), (None, "a\nb")]
)
def test_a_scorer_says_how_much_of_a_reply_it_reads(reads, seen, tmp_path):
    def score(prediction, answers, episode):
        return Score(0.5, json.dumps([prediction, episode.query]))

    if reads:
        score.reads = reads
    run(tmp_path, predictor=lambda episode: "<think>hm</think>Answer: ```\na\nb\n```", scoring=score)
    assert json.loads(pd.read_parquet(tmp_path / "predictions.parquet")["reason"][0]) == [seen, "0"]


@pytest.mark.parametrize("value", [1.5, -0.1, float("nan"), "1", None])
def test_a_score_is_from_0_to_1(value, tmp_path):
    with pytest.raises(TaskDescError, match="A score is from 0 to 1"):
        run(tmp_path, scoring=lambda prediction, answers: value)


def test_replies_may_come_in_any_order_and_failures_are_asked_again(tmp_path):
    class Backwards:
        def __init__(self, seed, step):
            self.step, self.seed = step, seed

        def predict(self, episodes):
            for index, episode in reversed(list(enumerate(episodes))):
                ASKED.append(episode.query)
                if episode.query == "3" and ASKED.count("3") == 1:
                    yield index, Prediction(None, "failed", raw="busy")
                else:
                    yield index, Prediction(str(int(episode.query) + self.step), answer_logprob=-self.seed)

    for n, n_failed in ((19, 1), (20, 0)):
        run(tmp_path, predictor=Backwards, predictor_options={"step": 1}, seed=2)
        (row,) = rows_of(tmp_path / "results.jsonl")
        assert (row["n"], row["n_failed"], row["accuracy"], row["answer_logprob"]) == (n, n_failed, 1, -2)
    assert len(ASKED) == 21


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        (["1"] * 19, "gave no reply to 1 of 20"),
        (["1"] * 21, "answered number 20"),
        ([(0, "1"), (0, "2")], "has its reply already"),
        ([1] * 20, "A reply is text"),
        ("1", "must yield or list"),
        ([Prediction("1", answer_logprob=0.5)] * 20, "0 at most"),
        ([Prediction("1", "fine")] * 20, "status is 'fine'"),
    ],
)
def test_a_predictor_that_breaks_the_protocol_gives_no_result(replies, message, tmp_path):
    class Broken:
        def predict(self, episodes):
            return replies

    with pytest.raises(TaskDescError, match=message):
        run(tmp_path, predictor=Broken)
    assert not (tmp_path / "results.jsonl").exists()


class Constant:
    def __init__(self, reply):
        self.reply, self.calls = reply, 0

    def predict(self, episodes):
        self.calls += 1
        return [self.reply] * len(episodes)


@pytest.mark.parametrize("command", [run, audit])
@pytest.mark.parametrize(
    "make", [Constant, lambda reply: lambda episode: reply, lambda reply: partial(lambda text, episode: text, reply)]
)
def test_an_object_in_memory_is_known_by_its_values_too(command, make, tmp_path):
    first = make("1")
    assert [command(tmp_path, predictor=each) for each in (first, first, make("1"))] == [[0.05]] * 3
    with pytest.raises(TaskDescError, match="the predictor's code has changed"):
        command(tmp_path, predictor=make("no"))


def in_a_notebook(code, notebook):
    exec(code, notebook)
    return notebook["predict"]


def test_a_notebooks_variable_is_part_of_the_function_that_reads_it():
    notebook = {"__name__": "__main__", "LIMIT": 1, "OTHER": 1}
    predict = in_a_notebook("def predict(episode): return [LIMIT for _ in episode.examples]", notebook)
    states = []
    for change in ({}, {"OTHER": 2}, {"LIMIT": 2}):
        notebook.update(change)
        states.append(state_of(predict))
    assert states[0] == states[1] != states[2]


@pytest.mark.parametrize(
    "code",
    [
        "predict = lambda episode: REPLY",
        "def helper(): return REPLY\ndef predict(episode): return helper()",
        "class Own:\n    def predict(self, episodes): return REPLY\npredict = Own",
        "class Own:\n    def predict(self, episodes): return REPLY\npredict = Own().predict",
    ],
)
def test_a_cell_that_is_run_again_gives_the_same_plug_in_unless_it_was_edited(code):
    first, again, edited = (
        state_of(in_a_notebook(code.replace("REPLY", reply), {"__name__": "__main__"})) for reply in "112"
    )
    assert first == again != edited


def test_a_predictor_and_a_scorer_may_both_be_lambdas(tmp_path):
    assert run(tmp_path, predictor=lambda episode: "1", scoring=lambda prediction, answers: 0.5) == [0.5]


@pytest.mark.slow
def test_a_sweep_of_a_predictor_that_depends_on_its_run_can_be_run_again(tmp_path):
    (tmp_path / "mine.py").write_text(
        "class Mine:\n"
        "    def __init__(self, seed, run_data): self.name = f'{seed} {run_data.example.query}'\n"
        "    def fingerprint(self): return self.name\n"
        "    def predict(self, episodes): return ['1'] * len(episodes)\n"
    )
    settings = {"p": TINY["p"], "seeds": [1, 2], "predictor": f"{tmp_path}/mine.py:Mine", "max_eval_samples": 8}
    first, again = (run_sweep(settings, workers=1, output_dir=tmp_path / "out") for _ in range(2))
    assert len(first) == 4 and first.equals(again)


def test_a_loop_is_no_part_of_the_answer(tmp_path):
    def score(prediction, answers):
        return float(prediction == "a")

    assert run(tmp_path, predictor=lambda episode: " a\nOutput: a\nOutput: a", scoring=score) == [1]


def test_replies_that_never_end_are_wrong_and_not_left_out(tiny_gpt2, tmp_path):
    settings = {"model_name_or_path": tiny_gpt2, "max_length": 90, "shots": 0, "scoring": lambda *_: 0.25}
    (row,) = run_eval(settings, dataset=EPISODES[:3], output_dir=tmp_path).to_dict("records")
    assert (row["n"], row["n_cut_off"], row["n_at_limit"], row["accuracy"]) == (3, 3, 3, 0)


@pytest.mark.parametrize("right", [0, 1, 13, 30])
def test_the_interval_of_right_or_wrong_scores_is_wilsons(right):
    scores = np.arange(30) < right
    wilson = scipy.stats.binomtest(right, 30).proportion_ci(method="wilson")
    assert mean_score(scores.mean(), scores.std(), 30)[1:] == pytest.approx(tuple(wilson))


@pytest.mark.parametrize("n", [10, 50, 400])
@pytest.mark.parametrize(
    ("values", "chances"),
    [([0.4, 0.6], [0.5, 0.5]), ([0.9, 0], [0.97, 0.03]), ([0, 0.5, 1], [0.1, 0.2, 0.7]), ([0.1, 1], [0.99, 0.01])],
)
def test_the_interval_of_graded_scores_covers_their_mean(values, chances, n):
    samples = np.random.default_rng(0).choice(values, (1000, n), p=chances)
    _, low, high = np.transpose([mean_score(sample.mean(), sample.std(), n) for sample in samples])
    truth = np.dot(values, chances)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.935
    if values == [0.4, 0.6] and n == 400:
        assert np.mean(high - low) < 0.03  # right-or-wrong scores would give 0.1
