"""Models at several endpoints, each with its own key, and a scorer of the user's that is asked once for each reply."""

import json
import threading
from collections import Counter

import pandas as pd
import pytest
from servers import completion, serving

from hf_taskdesc import TaskDescError, run_audit
from hf_taskdesc.cli import main

ROWS = [{"input": f"q{n}", "output": f"a{n}"} for n in range(16)]
JUDGE = """
import urllib.request
from hf_taskdesc import Score

class Judge:
    reads = "line"

    def __init__(self, url, strict=False):
        self.url = url

    def __call__(self, prediction, answers):
        urllib.request.urlopen(self.url, f"{prediction} {answers}".encode()).close()
        return Score(float(prediction in answers), "Judged.")
"""


def test_each_model_gets_its_own_endpoint_and_key_beside_a_local_one(tiny_llama, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FIRST_KEY", "first-secret")
    seen = Counter()

    def respond(request):
        seen[request.url, json.loads(request.body)["model"], request.headers["Authorization"]] += 1
        return completion("a1")

    pd.DataFrame(ROWS[:4]).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "d.yaml").write_text("a: Go.")
    with serving(respond) as first, serving(respond) as second:
        words = f"audit --descriptions {tmp_path}/d.yaml --output_dir {tmp_path}/out --shots 0 --max_new_tokens 2"
        words += f" --dtype float32 --model_name_or_path m {tiny_llama} m --endpoint {first} local {second}"
        words += f" --api_key_env FIRST_KEY none none {tmp_path}/data.csv"
        assert main(words.split()) == main(words.split()) == 0
    assert seen == {(first, "m", "Bearer first-secret"): 8, (second, "m", "Bearer none"): 8}
    audit, record = (json.loads((tmp_path / "out" / name).read_text()) for name in ("audit.json", "run.json"))
    assert audit["models"] == [f"m at {first[7:]}", str(tiny_llama), f"m at {second[7:]}"]
    assert record["model_fingerprint"] and "Ignoring" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"api_key_env": "KEY"}, "several hosts, so api_key_env needs a variable for each"),
        ({"request_options": {"api_key": "planted-secret"}}, "would go to several hosts"),
        ({"api_key_env": ["A", "B", "C"]}, "api_key_env has 3 values, and model_name_or_path has 2"),
    ],
)
def test_no_key_reaches_a_host_that_it_was_not_named_for(options, problem):
    models = {"model_name_or_path": ["a", "b"], "endpoint": ["http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"]}
    with pytest.raises(TaskDescError, match=problem):
        run_audit(ROWS, {"a": "Go."}, dry_run=True, **models, **options)


def test_a_judge_is_asked_once_for_each_reply_and_several_times_at_once(tmp_path):
    (tmp_path / "judge.py").write_text(JUDGE)
    judged, together = [], threading.Barrier(4, timeout=60)

    def judge(request):
        judged.append(request.body)
        together.wait()
        return 200, {}

    def model(request):
        prompt = json.loads(request.body)["messages"][0]["content"]
        return completion(f"a{prompt.rpartition('q')[2]}\nAnd" if "Go" in prompt else "no", "length")

    with serving(judge) as judge_url, serving(model) as url:

        def audit(**options):
            served = {"model_name_or_path": "m", "endpoint": url, "concurrency": 4, "shots": [0]}
            scorer = {"scoring": f"{tmp_path}/judge.py:Judge", "scoring_options": {"url": judge_url, **options}}
            return run_audit(ROWS, {"a": "Go.", "b": "Go on."}, output_dir=tmp_path / "out", **served, **scorer)

        first = audit()
        assert (
            len(judged) == len(set(judged)) == len(ROWS)
        )  # the two prompts get the same replies, and `none` no answer
        assert audit()["accuracies"] == first["accuracies"] and len(judged) == len(ROWS)
        assert set(pd.read_parquet(tmp_path / "out/predictions.parquet")["reason"].dropna()) == {"Judged."}
        audit(strict=True)
        assert len(judged) == 2 * len(ROWS)
        (tmp_path / "judge.py").write_text(JUDGE.replace("float(prediction in answers)", "0.5"))
        assert audit()["accuracies"][1]["accuracy"] == 0.5


def test_a_judge_that_sees_the_episode_is_asked_under_each_prompt_and_may_keep_to_the_main_thread(tmp_path):
    def judge(prediction, answers, episode):
        assert threading.current_thread() is threading.main_thread()
        return float(bool(episode.description))

    options = {"predictor": lambda episode: "same", "scoring": judge, "shots": [0], "output_dir": tmp_path}
    with pytest.raises(TaskDescError, match="set concurrency to 1"):
        run_audit(ROWS, {"a": "Go."}, **options)
    assert run_audit(ROWS, {"a": "Go."}, concurrency=1, **options)["comparisons"][0]["difference"] == 1


def test_a_judge_is_asked_again_when_its_own_fingerprint_changes(tmp_path):
    rubric = tmp_path / "rubric.txt"

    class Judge:
        def fingerprint(self):
            return rubric.read_text()

        def __call__(self, prediction, answers):
            return float(rubric.read_text())

    for mark in (1, 0.25):
        rubric.write_text(str(mark))
        options = {
            "predictor": lambda episode: "same",
            "scoring": Judge(),
            "shots": [0],
            "output_dir": tmp_path / "out",
        }
        assert run_audit(ROWS, {"a": "Go."}, **options)["accuracies"][0]["accuracy"] == mark
