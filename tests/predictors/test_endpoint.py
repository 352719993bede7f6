import json
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from email.utils import formatdate
from urllib.request import urlopen

import pandas as pd
import pytest
from helpers import SMOL, free_port, predictor_of, sampler_of, text_episode
from servers import completion, serving

from data_builders.wording import messages
from hf_taskdesc import TaskDescError, run_eval
from hf_taskdesc.predictors.client import Client, Failed
from hf_taskdesc.settings.predictor_parts import EndpointSettings

KEY = "sk-stand-in-0123456789"
SOON = {"retry-after-ms": "1"}


def predict(url, queries, cache, model="m", **settings):
    predictor = predictor_of(model_name_or_path=model, endpoint=url, cache_dir=str(cache), **settings)
    shown = [(word, word) for word in ("sun", "pen", "map")]
    found = dict(predictor.predict([text_episode(query, query, shown, description="Copy.") for query in queries]))
    return [found[row] for row in range(len(queries))]


def query_of(request):
    return json.loads(request.body)["messages"][-1]["content"].rpartition("Input: ")[2]


def evaluate(url, folder, **options):
    options = {"model_name_or_path": "m", "p": 5, "shots": 2, "max_eval_samples": 12, "eval_splits": "test"} | options
    return run_eval(endpoint=url, output_dir=folder / "run", cache_dir=folder / "cache", max_retries=0, **options)


def test_errors_are_retried_and_what_still_fails_is_not_an_answer(tmp_path):
    calls, release = Counter(), threading.Event()

    def respond(request):
        calls[query := query_of(request)] += 1
        if query == "slow":
            release.wait()
        bad = {"broken": (500, {}, SOON), "html": (200, b"<p>"), "bare": (200, {"choices": []}), "long": (400, {})}
        bad |= {"busy": (429, {}, SOON), "flaky": (500, {}, SOON)} if calls[query] == 1 else {}
        return bad.get(query) or completion({"empty": "", "null": None}.get(query, query))

    expected = {"busy": "ok", "flaky": "ok", "empty": "unparsed", "null": "failed"}
    expected |= dict.fromkeys(("broken", "slow", "html", "bare", "long"), "failed")
    with serving(respond) as url:
        found = predict(url, expected, tmp_path, max_retries=1, request_timeout=1.5)
        release.set()
    assert [prediction.status for prediction in found] == list(expected.values())
    assert [calls[query] for query in ("busy", "flaky", "broken", "slow", "long")] == [2, 2, 2, 2, 1]
    assert "request_timeout" in found[5].raw


def test_requests_run_concurrently_and_a_rerun_costs_nothing(tmp_path):
    together, paths = threading.Barrier(4, timeout=30), []

    def respond(request):
        paths.append(request.path)
        together.wait()
        return completion(query_of(request))

    with serving(respond) as url:
        first, again = (predict(url, "abcda", tmp_path, concurrency=4) for _ in range(2))
    assert [prediction.answer for prediction in first] == list("abcda") and again == first
    assert paths == ["/v1/chat/completions"] * 4


def test_failed_requests_are_left_out_of_accuracy_and_retried_by_a_rerun(tmp_path):
    episodes = sampler_of({"p": 5, "shots": 2, "max_steps": 1}).batch("test", 12)
    answers, calls = {json.dumps(messages(row), sort_keys=True): row.answers[0] for row in episodes}, []

    def respond(request):
        calls.append(json.dumps(json.loads(request.body)["messages"], sort_keys=True))
        return (500, {}) if len(calls) <= 3 else completion("?" if len(calls) == 4 else answers[calls[-1]])

    with serving(respond) as url:
        (row,) = evaluate(url, tmp_path, concurrency=1).to_dict("records")
        assert (row["n"], row["n_failed"], row["n_unparsed"], row["accuracy"]) == (9, 3, 1, 8 / 9)
        predictions = pd.read_parquet(tmp_path / "run/predictions.parquet")
        assert predictions["correct"].isna().tolist() == (predictions["status"] == "failed").tolist()
        page = (tmp_path / "run/report.html").read_text()
        assert "3 of 12 requests failed" in page and "1 of 12 replies were empty or could not be parsed" in page
        (row,) = evaluate(url, tmp_path).to_dict("records")
    assert (row["n"], row["n_failed"], len(calls)) == (12, 0, 15)


def test_the_key_comes_from_the_environment_and_is_never_written(tmp_path, monkeypatch, capsys):
    def respond(request):
        sent = request.headers["Authorization"]
        return completion(f"1 {sent}") if sent == f"Bearer {KEY}" else (401, {"error": {"message": f"Bad: {sent}"}})

    with serving(respond) as url:
        with pytest.raises(TaskDescError, match=r"refused the key.*None was sent.*--api_key_env"):
            evaluate(url, tmp_path)
        monkeypatch.setenv("MY_KEY", "sk-wrong-0123456789")
        with pytest.raises(TaskDescError, match=r"refused the key.*MY_KEY") as error:
            evaluate(url, tmp_path, api_key_env="MY_KEY")
        assert "sk-wrong" not in str(error.value) and not (tmp_path / "run/results.jsonl").exists()
        monkeypatch.setenv("MY_KEY", KEY)
        assert evaluate(url, tmp_path, api_key_env="MY_KEY")["n"].tolist() == [12]
    assert set(pd.read_parquet(tmp_path / "run/predictions.parquet")["raw"]) == {"1 Bearer [key]"}
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY not in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("status", "samples", "message"),
    [(404, 2, "has no model 'm'"), (500, 2, "Every request failed.*HTTP 500"), (500, 99, "25 requests in a row")],
)
def test_an_endpoint_that_never_answers_gives_no_results(status, samples, message, tmp_path):
    with serving(lambda _: (status, {})) as url, pytest.raises(TaskDescError, match=message):
        evaluate(url, tmp_path, max_eval_samples=samples)
    assert not (tmp_path / "run/results.jsonl").exists()


@pytest.mark.parametrize(
    ("url", "message"),
    [("http://127.0.0.1:{}", "Cannot reach"), ("127.0.0.1:{}", "must be a URL"), ("http://u:k@127.0.0.1:{}", "no key")],
)
def test_a_bad_address_says_so(url, message, tmp_path):
    with pytest.raises(TaskDescError, match=message):
        evaluate(url.format(free_port()), tmp_path)


def test_request_options_add_and_remove_fields(tmp_path):
    bodies = []
    with serving(lambda request: bodies.append(json.loads(request.body)) or completion("a")) as url:
        predict(url, "a", tmp_path, request_options={"max_tokens": None, "max_completion_tokens": 9})
    assert bodies[0].keys() == {"model", "messages", "temperature", "max_completion_tokens"}


def test_a_new_folder_gets_new_replies_unless_it_is_given_a_cache(tmp_path):
    model = {}
    with serving(lambda _: completion(model["says"])) as url:
        for model["says"] in "12":
            run_eval(model_name_or_path="m", endpoint=url, p=5, max_eval_samples=2, output_dir=tmp_path / model["says"])
    assert set(pd.read_parquet(tmp_path / "2/predictions.parquet")["raw"]) == {"2"}


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [({}, 60, 120), ({"Retry-After": "30"}, 120, 120), ({"Retry-After": "in 100 s"}, 4 * 40, 4 * 100)],
)
def test_a_429_is_waited_out_for_as_long_as_the_server_asks_or_else_for_a_minute(headers, least, most, capsys):
    class Clock(threading.Event):
        waited = 0

        def wait(self, seconds):
            self.waited += seconds

    headers = {
        name: formatdate(time.time() + 100, usegmt=True) if "in" in said else said for name, said in headers.items()
    }
    with serving(lambda _: (429, {}, headers)) as url, pytest.raises(Failed):
        Client(EndpointSettings(endpoint=url), lambda _: None).complete({"model": "m"}, clock := Clock())
    assert least <= clock.waited <= most and "Waiting" in capsys.readouterr().err


def test_a_wait_of_a_day_stops_the_run(tmp_path):
    with (
        serving(lambda _: (429, {}, {"Retry-After": "86400"})) as url,
        pytest.raises(TaskDescError, match="1,440 minutes"),
    ):
        predict(url, "a", tmp_path)


def test_a_server_that_drips_times_out(tmp_path):
    def drip(listener):
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")
            for _ in range(600):
                connection.sendall(b" ")
                time.sleep(0.05)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, args=[listener], daemon=True).start()
        (found,) = predict(
            f"http://127.0.0.1:{listener.getsockname()[1]}", "a", tmp_path, request_timeout=0.5, max_retries=0
        )
    assert found.status == "failed" and "request_timeout" in found.raw


def test_a_refused_connection_is_no_call():
    counted = []
    client = Client(EndpointSettings(endpoint=f"http://127.0.0.1:{free_port()}"), counted.append)
    with pytest.raises(TaskDescError, match="Cannot reach"):
        client.complete({"model": "m"}, threading.Event())
    assert counted == [1, -1]


def test_azures_older_url_gets_a_hint_and_ollamas_own_template_is_refused(tmp_path):
    with pytest.raises(TaskDescError, match="/openai/v1"):
        evaluate("http://127.0.0.1:9/openai/deployments/m?api-version=1", tmp_path)
    response = 200, {"system_fingerprint": "fp_ollama", "choices": [{"text": "a", "finish_reason": "stop"}]}
    with serving(lambda _: response) as url, pytest.raises(TaskDescError, match="is Ollama, which wraps"):
        predict(url, "a", tmp_path, prompt_format="plain")


@pytest.mark.slow
def test_a_real_server_answers_as_the_local_model_does(tmp_path):
    port, words = free_port(), ["cat", "house", "river"]
    options = f"serve {SMOL} --host 127.0.0.1 --port {port} --device cpu --dtype float32".split()
    with (tmp_path / "log").open("w") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", "transformers.cli.transformers", *options], stdout=log, stderr=log
        )
    try:
        prompts = [{"prompt_format": form, "max_new_tokens": 4} for form in ("chat", "plain")]
        expected = [predict(None, words, tmp_path, SMOL, dtype="float32", **prompt) for prompt in prompts]
        for _ in range(600):
            try:
                urlopen(f"http://127.0.0.1:{port}/health").close()
                break
            except OSError:
                assert server.poll() is None, (tmp_path / "log").read_text()
                time.sleep(0.3)
        served = [predict(f"http://127.0.0.1:{port}/v1", words, tmp_path, SMOL, **prompt) for prompt in prompts]
    finally:
        server.kill()
        server.wait()
    assert [[found.answer for found in form] for form in served] == [
        [found.answer for found in form] for form in expected
    ]
    assert [found.answer for found in served[1]] == words
