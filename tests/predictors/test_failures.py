"""A failed request is never a score, a cached reply or a passing gate. A reply that cannot finish is wrong."""

import json
import shutil
import signal
import threading

import pandas as pd
import pytest
from helpers import started, wait_until
from servers import completion, serving

from hf_taskdesc import TaskDescError, run_audit, run_eval
from hf_taskdesc.cli import main

WORDS = {f"q{number}": f"answer{number}" for number in range(240)}
EXPLANATION = "Let me think about that. " * 30


def query_of(request):
    return json.loads(request.body)["messages"][-1]["content"].rpartition("Input: ")[2]


def right(request):
    return completion(WORDS[query_of(request)])


def explains_first(request):
    """Always right, at length if it has a description. A token is a word."""
    body = json.loads(request.body)
    words = (EXPLANATION * (b"Explain" in request.body) + WORDS[query_of(request)]).split()
    limit = body.get("max_tokens") or body["max_completion_tokens"]
    return completion(" ".join(words[:limit]), "length" if len(words) > limit else "stop")


class Audit:
    """The command, with its gate, against a model that may change from one call to the next."""

    def __init__(self, folder):
        self.folder, self.requests, self.model, self.url = folder, [], None, None
        pd.DataFrame({"input": WORDS.keys(), "output": WORDS.values()}).to_csv(folder / "data.csv", index=False)
        (folder / "d.yaml").write_text("long: Explain, and then answer.")

    def respond(self, request):
        self.requests.append(json.loads(request.body))
        return self.model(request)

    def command(self, *options):
        files = f"{self.folder}/data.csv --descriptions {self.folder}/d.yaml --output_dir {self.folder}/out"
        model = f"--model_name_or_path m --endpoint {self.url} --cache_dir {self.folder}/cache"
        usual = {"--max_retries": 0, "--shots": 0, "--max_eval_samples": 12, "--min_accuracy": 0.5}
        given = [*(word for flag in usual if flag not in options for word in (flag, usual[flag])), *options]
        return [*f"audit {files} {model}".split(), *map(str, given)]

    def __call__(self, model, *options):
        self.model, self.requests = model, []
        return main(self.command(*options))

    @property
    def result(self):
        return json.loads((self.folder / "out/audit.json").read_text())

    @property
    def predictions(self):
        return pd.read_parquet(self.folder / "out/predictions.parquet")

    @property
    def cached(self):
        return len(list(self.folder.glob("cache/*/*.json")))


@pytest.fixture
def audit(tmp_path):
    found = Audit(tmp_path)
    with serving(found.respond) as found.url:
        yield found


def test_a_reply_that_our_limit_cuts_off_is_asked_for_again_with_more_room(audit):
    assert audit(explains_first, "--scoring", "contains") == 0
    (row,) = audit.result["comparisons"]
    assert (row["accuracy"], row["baseline_accuracy"], len(audit.requests)) == (1, 1, 12 + 2 * 12)


@pytest.mark.parametrize("limit", [("--max_new_tokens", 20), ("--request_options", "{max_completion_tokens: 20}")])
def test_a_reply_that_the_users_limit_cuts_off_is_wrong_and_is_not_asked_for_again(limit, audit, capsys):
    assert audit(explains_first, "--scoring", "contains", *limit) == 1
    (row,) = audit.result["comparisons"]
    assert (row["verdict"], row["difference"], audit.result["n_cut_off"], len(audit.requests)) == ("hurts", -1, 12, 24)
    assert "12 of 24 replies were cut off" in capsys.readouterr().out
    shutil.rmtree(audit.folder / "cache")
    assert audit(explains_first, "--scoring", "contains", *limit) == 1 and not audit.requests


@pytest.mark.parametrize(("context", "scoring"), [(300, "normalised"), (2000, "contains"), (10**6, "normalised")])
def test_a_model_that_rambles_half_of_the_time_scores_a_half_whatever_the_servers_context(context, scoring, audit):
    def respond(request):
        limit, number = json.loads(request.body)["max_tokens"], int(query_of(request)[1:])
        if 20 + limit > context:
            said = (
                f"maximum context length is {context} tokens. However, you requested {20 + limit} tokens ({limit} more)"
            )
            return 400, {"message": said, "code": 400}
        if number % 2 or limit < 250:  # the others need most of the shortest context
            return completion("<think>Well", "length", {"prompt_tokens": 20, "completion_tokens": limit})
        return right(request)

    audit(respond, "--scoring", scoring, "--max_eval_samples", 240)
    assert [row["accuracy"] for row in audit.result["accuracies"]] == [0.5, 0.5] and not audit.result["n_failed"]
    assert len(audit.requests) <= 4 * 480


@pytest.mark.parametrize(("code", "status", "cached"), [(400, "cut_off", 24), (503, "failed", None)])
def test_a_refusal_of_more_room_is_a_wrong_reply_and_an_outage_is_none(code, status, cached, audit):
    def respond(request):
        if int(query_of(request)[1:]) % 2 == 0:
            return right(request)
        return (code, {}) if json.loads(request.body)["max_tokens"] > 100 else completion("<think>Well", "length")

    audit(respond)
    assert set(audit.predictions["status"]) == {"ok", status}
    assert audit.cached == (cached or (audit.predictions["status"] == "ok").sum())
    audit(right)
    assert audit.predictions["correct"].all() == (status == "failed")


@pytest.mark.parametrize(
    "refusal", ["cannot be greater than max_model_len=max_total_tokens=4096", "max_model_len (4096)"]
)
def test_a_server_that_names_its_max_model_len_is_asked_for_what_fits(refusal, audit):
    def respond(request):
        if (asked := json.loads(request.body)["max_tokens"]) > 4096:
            return 400, {"error": {"message": f"max_tokens={asked} {refusal}."}}
        return completion("<think>Well", "length") if asked < 2000 else right(request)

    assert audit(respond) == 0 and audit.predictions["correct"].all()


@pytest.mark.parametrize(("reply", "score"), [("one two three", 6 / 7), ("<think>one two three", 0)])
def test_free_text_that_is_cut_off_scores_what_it_wrote(reply, score, tmp_path):
    pd.DataFrame({"input": ["a", "b"], "output": "one two three four"}).to_csv(tmp_path / "rows.csv", index=False)
    options = {"dataset_name": str(tmp_path / "rows.csv"), "test_share": 1, "scoring": "rouge_l", "max_new_tokens": 3}
    with serving(lambda _: completion(reply, "length")) as url:
        found = run_eval(model_name_or_path="m", endpoint=url, output_dir=tmp_path / "out", **options)
    assert found[["accuracy", "n_at_limit"]].to_numpy().tolist() == [[pytest.approx(score), 2]]


def test_every_reply_that_ends_at_the_limit_is_counted_and_its_tokens_are_a_lower_bound(audit):
    def respond(request):
        return completion(
            f"{WORDS[query_of(request)]}\nThat is", "length", {"prompt_tokens": 20, "completion_tokens": 9}
        )

    assert audit(respond) == 0 and audit.result["n_at_limit"] == 24
    assert "at least 9.0" in (audit.folder / "out/report.html").read_text()


def test_a_server_that_gives_no_finish_reason_is_judged_by_its_token_count(audit):
    def respond(request):
        text = explains_first(request)[1]["choices"][0]["message"]["content"]
        return completion(text, None, {"completion_tokens": len(text.split())})

    assert audit(respond, "--scoring", "contains") == 0 and audit.predictions["correct"].all()


@pytest.mark.parametrize("room", ["given", "refused", "firm"])
def test_reasoning_with_no_opening_mark_is_not_taken_for_the_answer(room, audit, capsys):
    def respond(request):
        if json.loads(request.body)["max_tokens"] < 100:
            return completion("Okay, the user wants a word.\nFirst I", "length")
        return (400, {}) if room == "refused" else completion(f"Okay.</think>{WORDS[query_of(request)]}")

    assert audit(respond, *["--max_new_tokens", 20] * (room == "firm")) == (room != "given")
    assert set(audit.predictions["status"]) == {"ok"}
    assert ("If this model reasons before it answers" in capsys.readouterr().out) == (room != "given")


def test_a_description_that_is_always_rejected_does_not_stop_the_audit(audit, capsys):
    for _ in range(2):
        assert (
            audit(lambda request: (400, {}) if b"Explain" in request.body else right(request), "--max_eval_samples", 40)
            == 2
        )
        assert audit.result["n_failed"] == 40 and "in a row" not in capsys.readouterr().err


def test_a_run_counts_cut_replies_as_wrong_too(tmp_path):
    def respond(request):
        return completion("So far", "length") if query_of(request).startswith("1") else completion("3")

    options = {"p": 5, "shots": 1, "max_eval_samples": 20, "eval_splits": "test", "max_new_tokens": 2}
    with serving(respond) as url:
        (row,) = run_eval(model_name_or_path="m", endpoint=url, output_dir=tmp_path, **options).to_dict("records")
    assert row["n"] == 20 and row["n_cut_off"] and "were cut off" in (tmp_path / "report.html").read_text()


def test_a_cut_that_cannot_change_the_score_costs_no_second_call(audit):
    assert audit(lambda request: completion(f"{WORDS[query_of(request)]}\nThat is because", "length")) == 0
    assert len(audit.requests) == 24 and audit.predictions["correct"].all()


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (completion("answer", "error"), "finish_reason: error"),
        (completion(None, "content_filter"), "content_filter"),
        ((200, {"error": {"code": 502, "message": "Upstream is down"}}), "Upstream is down"),
        ((200, {"choices": [{"error": {"message": "Overloaded"}, "message": {"content": ""}}]}), "Overloaded"),
        (completion(None, reasoning_content="Hmm."), "reasoned"),
        (completion("", usage={"completion_tokens_details": {"reasoning_tokens": 9}}), "reasoned"),
        (completion(None), "no content"),
    ],
)
def test_a_failure_inside_a_200_is_not_scored_or_cached_and_is_asked_again(response, reason, audit):
    assert audit(lambda request: response if int(query_of(request)[1:]) % 3 == 0 else right(request)) == 2
    failed = audit.predictions.query("status == 'failed'")
    assert len(failed) and failed["correct"].isna().all() and failed["raw"].str.contains(reason).all()
    assert audit.cached == 24 - len(failed) and audit.result["comparisons"][0]["accuracy"] == 1
    assert audit(right) == 0 and len(audit.requests) == len(failed)


def test_a_refusal_is_a_reply_and_content_may_come_in_parts(audit, capsys):
    def respond(request):
        if b"Explain" in request.body:
            return completion(None, refusal="I will not say.")
        answer = WORDS[query_of(request)]
        return completion([{"type": "thinking", "thinking": "Hm."}, *({"type": "text", "text": c} for c in answer)])

    assert audit(respond) == 1
    assert audit.predictions.groupby("status")["correct"].mean().to_dict() == {"ok": 1, "refused": 0}
    assert "12 of 24 replies were refusals" in capsys.readouterr().out
    assert "I will not say." in (audit.folder / "out/report.html").read_text()


@pytest.mark.parametrize("reply", ["wrong", ""])
def test_a_model_that_is_never_right_passes_no_gate(reply, audit, capsys):
    assert audit(lambda _: completion(reply), "--min_accuracy", 0) == 2
    assert audit.result["recommendation"] is None and "No reply was right" in capsys.readouterr().out


@pytest.mark.parametrize("status", [400, 500])
def test_queries_that_always_fail_do_not_stop_a_rerun(status, audit):
    def respond(request):
        return (status, {}) if int(query_of(request)[1:]) % 8 == 0 else right(request)

    for asked in (480, 60):
        (audit.folder / "out/audit.json").unlink(missing_ok=True)
        assert audit(respond, "--max_eval_samples", 240) == 2
        assert (len(audit.requests), audit.result["n_failed"], audit.result["comparisons"][0]["n"]) == (asked, 60, 210)


def test_an_empty_account_stops_the_run_at_once(audit, capsys):
    assert (
        audit(lambda _: (429, {"error": {"code": "insufficient_quota"}}), "--max_retries", 4, "--concurrency", 2) == 2
    )
    assert len(audit.requests) <= 2 and "no credit left" in capsys.readouterr().err


def test_a_reasoning_model_gets_its_own_limit_field_and_the_option_for_its_temperature(audit, capsys):
    def respond(request):
        body = json.loads(request.body)
        if "max_tokens" in body:
            return 400, {"error": {"message": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'."}}
        if "temperature" in body:
            return 400, {"error": {"message": "Unsupported value: 'temperature' does not support 0."}}
        return completion(None, "length") if body["max_completion_tokens"] < 200 else right(request)

    assert (
        audit(respond, "--concurrency", 1) == 2 and "--request_options '{temperature: null}'" in capsys.readouterr().err
    )
    assert audit(respond, "--request_options", "{temperature: null}", "--concurrency", 1) == 0
    assert audit.predictions["correct"].all() and len(audit.requests) == 24 + 2


@pytest.mark.parametrize("stalls", [False, True])
def test_ctrl_c_waits_for_neither_a_retry_nor_a_stalled_server(stalls, audit):
    release = threading.Event()
    audit.model = lambda _: (stalls and release.wait(), (429, {}, {"Retry-After": "120"}))[1]
    process = started("-m", "hf_taskdesc", *audit.command("--max_retries", 9), log=audit.folder / "log")
    try:
        wait_until(lambda: audit.requests)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130  # long before the server or the retry would let it go
    finally:
        release.set()
        process.kill()


@pytest.mark.parametrize(("context", "truncated"), [(10**6, 0), (10, 12), (2, 24)])
def test_a_server_that_drops_the_start_of_a_prompt_is_noticed(context, truncated, audit, capsys):
    def respond(request):
        sizes = [len(message["content"].split()) for message in json.loads(request.body)["messages"]]
        return completion(WORDS[query_of(request)], usage={"prompt_tokens": min(sum(sizes), context)})

    assert audit(respond, "--shots", 3, "--repeats", 2, "--max_eval_samples", 6) == (2 if truncated else 0)
    assert (audit.result["n_truncated"], audit.cached) == (truncated, 24 - truncated)
    assert (audit.result["gate"]["status"], audit.result["recommendation"] is None) == (
        ("unjudged", True) if truncated else ("pass", False)
    )
    assert ("truncated by the server" in capsys.readouterr().out) == bool(truncated)


def test_truncated_prompts_give_no_score_and_no_advice(tmp_path, capsys):
    rows = [{"input": query, "output": answer} for query, answer in list(WORDS.items())[:8]]
    with serving(lambda _: completion("1", usage={"prompt_tokens": 2})) as url:
        served = {"model_name_or_path": "m", "endpoint": url}
        with pytest.raises(TaskDescError, match="4 of 4 prompts seem to have been truncated"):
            run_eval(**served, p=5, max_eval_samples=4, output_dir=tmp_path / "eval")
        with pytest.raises(TaskDescError, match="gives no advice"):
            run_audit(rows, {"a": "Answer it."}, **served, shots=[0], output_dir=tmp_path / "audit")
    assert not (tmp_path / "eval/results.jsonl").exists() and "no ground for any advice" in capsys.readouterr().out


def test_a_key_among_the_request_options_is_sent_and_never_written(audit, capsys):
    secret = "0123456789abcdef"
    extra = {"note": f"sk-{secret}", "X-Auth": f"a{secret}", "base": f"http://u:{secret}@h"}
    options = json.dumps({"api_key": secret, "extra": extra, "credentials": {"x": f"b{secret}"}})
    assert audit(lambda request: (400, request.body), "--request_options", options) == 2
    assert audit.requests[0]["api_key"] == secret
    settings = {"model_name_or_path": "m", "endpoint": audit.url, "p": 5, "shots": 1, "max_eval_samples": 2}
    audit.model = lambda request: completion(json.loads(request.body)["api_key"])
    run_eval(output_dir=audit.folder / "eval", request_options={"api_key": secret}, **settings)
    written = [path.read_bytes() for path in audit.folder.rglob("*") if path.is_file()]
    assert not any(secret.encode() in content for content in written) and secret not in "".join(capsys.readouterr())


def test_a_password_in_the_address_is_refused(tmp_path):
    with pytest.raises(TaskDescError, match="may hold no key") as error:
        run_eval(model_name_or_path="m", endpoint="http://:hunter2@127.0.0.1:9", output_dir=tmp_path)
    assert "hunter2" not in str(error.value) and not list(tmp_path.iterdir())


def test_an_audit_takes_a_dataframe_knows_its_labels_and_says_when_its_scoring_flatters(tmp_path):
    data = pd.DataFrame({"input": [f"mail {number}" for number in range(8)], "output": ["spam", "not spam"] * 4})
    with serving(lambda _: completion("This is not spam.")) as url:
        options = {"model_name_or_path": "m", "endpoint": url, "shots": 0, "scoring": "contains"}
        assert (
            run_audit(data, {"a": "Sort it."}, output_dir=tmp_path / "a", **options)["accuracies"][0]["accuracy"] == 0.5
        )
        run_audit(data.assign(output=data["input"]), {"a": "Copy it."}, output_dir=tmp_path / "b", **options)
    assert "Echoing the input would score 1.00" in (tmp_path / "b/report.html").read_text()
