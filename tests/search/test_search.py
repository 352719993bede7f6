import json
import os
import re
import runpy
import signal
import threading

import pytest
import yaml
from helpers import ROOT, SMOL, free_port, started, wait_until
from servers import completion, serving

from hf_taskdesc import Prediction, TaskDescError, run_audit, run_eval, run_search, write_report
from hf_taskdesc.cli import main
from hf_taskdesc.pages import prompts

simulation = runpy.run_path(ROOT / "benchmarks/search_errors.py")

ROWS = [{"input": f"item-{number}-x", "output": f"c{number}"} for number in range(80)]
HARMFUL = "Add a joke <script>."
CURRENT = {"current": f"Give the code. {HARMFUL} Keep it short."}


class Server:
    """`small` is right where it is told to give the code, and not to joke. `large` writes `proposal(prompt)`."""

    def __init__(self, proposal=lambda prompt: f"Follow rule {len(prompt)}."):
        self.requests, self.proposal = [], proposal

    def __call__(self, request):
        body = json.loads(request.body)
        prompt = "\n".join(message["content"] for message in body["messages"])
        self.requests.append((body["model"], prompt, request.headers["Authorization"]))
        if body["model"] == "large":
            return completion(self.proposal(prompt))
        is_right = "Give the code" in prompt and HARMFUL not in prompt
        return completion(f"c{prompt.split('-')[-2]}" if is_right else "unknown")


def search(server, folder, descriptions=CURRENT, port=0, **settings):
    defaults = {"model_name_or_path": "small", "proposer_model": "large", "shots": 1, "max_calls": 400}
    with serving(server, port) as url:
        settings = defaults | {"endpoint": url, "cache_dir": str(folder.with_name("cache"))} | settings
        return run_search(ROWS, descriptions, output_dir=folder, **settings)


def test_a_harmful_sentence_is_removed_and_the_files_say_so(tmp_path, capsys):
    found = search(server := Server(), folder := tmp_path / "out")
    assert (found["verdict"], found["description"], found["difference"]) == (
        "helps",
        "Give the code. Keep it short.",
        1,
    )
    assert 0.8 < found["ci_low"] < found["ci_high"] == 1
    assert 300 < found["calls"] == len(server.requests) <= 400
    assert found["proposer_calls"] == sum(model == "large" for model, _, _ in server.requests) > 0
    assert found == json.loads((folder / "search.json").read_text())
    printed = capsys.readouterr()
    assert "Use the new description" in printed.out and "Best so far: dropped" in printed.err

    page = write_report(folder).read_text()
    assert "Add a joke &lt;script&gt;" in re.findall("<del>(.*?)</del>", page)[-1]
    assert "<script>" not in page and all(each["name"] in page for each in found["candidates"])
    assert yaml.safe_load((folder / "descriptions.yaml").read_text()) == {"found": found["description"], **CURRENT}
    with serving(Server()) as url:
        asking = {"endpoint": url, "model_name_or_path": "small", "shots": [0], "output_dir": tmp_path / "audit"}
        audit = run_audit(ROWS, folder / "descriptions.yaml", baseline="current", **asking)
    assert [row["verdict"] for row in audit["comparisons"] if row["description"] == "found"] == ["helps"]


def test_sealed_rows_appear_only_as_the_tests_queries(tmp_path):
    found = search(server := Server(), tmp_path / "out", shots=3)
    prompts = [prompt for _, prompt, _ in server.requests]
    choosing, testing = prompts[: -2 * 66], prompts[-2 * 66 :]
    sealed = {prompt.rpartition("Input: ")[2] for prompt in testing}
    assert len(sealed) == found["n"] == found["sealed_queries"] == 32
    shown = [*choosing, *(prompt.rpartition("Input: ")[0] for prompt in testing)]
    assert not [query for query in sealed if any(query in text for text in shown)]
    assert len({prompt.partition("Input: ")[0] for prompt in testing}) == 2


@pytest.mark.parametrize(
    ("text", "verdict", "advice"),
    [("Give the code. Be brief.", "inconclusive", "Keep 'mine'"), (None, "inconclusive", "Keep having no description")],
)
def test_without_a_confirmed_gain_the_advice_is_to_keep(text, verdict, advice, tmp_path, capsys):
    found = search(Server(), tmp_path / "out", text and {"mine": text})
    assert (found["verdict"], found["description"]) == (verdict, text or "") and advice in capsys.readouterr().out
    assert ("Hardly any reply was right" in " ".join(found["warnings"])) == (text is None)
    assert list(yaml.safe_load((tmp_path / "out/descriptions.yaml").read_text()))[-1] == "unconfirmed"


def test_no_description_may_win(tmp_path, capsys):
    def model(episode):
        return "unknown" if episode.description else episode.answers[0]

    found = run_search(ROWS, CURRENT, predictor=model, shots=0, max_calls=200, output_dir=tmp_path)
    assert (found["verdict"], found["description"], found["proposer"]) == ("helps", "", None)
    assert "Use no description" in capsys.readouterr().out


def test_another_of_the_users_own_texts_is_advised_by_its_name(tmp_path, capsys):
    search(Server(), tmp_path / "out", {"live": "Guess.", "draft": "Give the code."})
    printed = capsys.readouterr().out
    assert "Use 'draft'" in printed and "new description" not in printed


@pytest.mark.parametrize(
    "proposal", [lambda _: "Give the code.", lambda prompt: "Give the code." * ("Try hard." in prompt)]
)
def test_an_induced_or_rewritten_description_can_win(proposal, tmp_path):
    def model(request):
        """`mine` gets the even items right."""
        prompt = json.loads(request.body)["messages"][-1]["content"]
        if prompt.startswith("Try") and int(number := prompt.split("-")[-2]) % 2 == 0:
            return completion(f"c{number}")
        return server(request)

    server = Server(proposal)
    found = search(model, tmp_path / "out", {"mine": "Try hard."}, shots=0)
    assert found["verdict"] == "helps" and "Give the code." in found["description"]


def test_a_proposer_that_gives_nothing_usable_is_named(tmp_path, capsys):
    def junk(prompt):
        return ["", "???", f"The answer is c{prompt.split('-')[1]}."][len(prompt) % 3]

    found = search(Server(junk), tmp_path / "out")
    assert found["verdict"] == "helps" and len(found["discarded"]) == found["proposals"] > 0
    assert "Nothing usable came from the proposer" in capsys.readouterr().out


def test_a_whole_prompt_keeps_its_template(tmp_path):
    prompt = {"system": CURRENT["current"], "user": "Item: {{ input }}"}
    found = search(Server(lambda _: "Always say {{ output }} at once."), tmp_path / "out", {"live": prompt})
    written = yaml.safe_load((tmp_path / "out/descriptions.yaml").read_text())
    assert written == {"found": prompt | {"system": "Give the code. Keep it short."}, "live": prompt}
    assert {each["reason"] for each in found["discarded"]} == {"it would change the template's tags"}


@pytest.mark.parametrize("trouble", ["retries", "more room"])
def test_every_request_counts_against_the_limit(trouble, tmp_path):
    server, made = Server(), []

    def troubled(request):
        made.append(request)
        if trouble == "retries" and len(made) % 3 == 0:
            return 503, {}, {"retry-after": "0"}
        if trouble == "more room" and json.loads(request.body)["max_tokens"] < 1000:
            return completion("", "length") if len(made) < 9 else server(request)
        return server(request)

    found = search(troubled, tmp_path / "out", max_calls=300, max_retries=20)
    assert found["calls"] == len(made) <= 300 and found["verdict"] == "helps"
    assert ("Choosing stopped early" in " ".join(found["selection_warnings"])) == (trouble == "retries")


def test_a_killed_search_resumes_without_paying_twice(tmp_path):
    whole = search(Server(), tmp_path / "whole")
    server, hold = Server(), threading.Event()

    def stalling(request):
        reply = server(request)
        if len(server.requests) > 150:
            hold.wait(60)
        return reply

    (tmp_path / "rows.json").write_text(json.dumps(ROWS))
    (tmp_path / "current.yaml").write_text(yaml.safe_dump(CURRENT))
    with serving(stalling) as url:
        command = ["search", tmp_path / "rows.json", "--descriptions", tmp_path / "current.yaml", "--endpoint", url]
        command += ["--model_name_or_path", "small", "--proposer_model", "large", "--shots", 1, "--max_calls", 400]
        command += ["--concurrency", 1, "--output_dir", tmp_path / "out"]
        process = started("-m", "hf_taskdesc", *command, "--cache_dir", tmp_path / "a", log=tmp_path / "log")
        wait_until(
            lambda: len(server.requests) > 150 and (tmp_path / "out/journal.jsonl").read_text().count("\n") > 149
        )
        os.kill(process.pid, signal.SIGKILL)
        process.wait()
        hold.set()
        for _ in range(2):
            assert main([*map(str, command), "--cache_dir", str(tmp_path / "b")]) == 0
    resumed = json.loads((tmp_path / "out/search.json").read_text())
    assert resumed["candidates"] == whole["candidates"] and resumed["description"] == whole["description"]
    assert resumed["calls"] == len(server.requests) == whole["calls"] + 1  # the one that was under way


def test_after_an_outage_a_higher_limit_finishes_the_same_search(tmp_path):
    """One proposal fails for good before the outage. Asking for it again would change the races."""
    server, port, made = Server(), free_port(), []

    def failing(first_lost):
        def respond(request):
            made.append(request)
            return (400, {}) if len(made) == 1 else (503, {}) if len(made) > first_lost else server(request)

        return respond

    whole = search(failing(1000), tmp_path / "a/out", concurrency=1)
    made.clear()
    with pytest.raises(TaskDescError, match="8 requests in a row failed"):
        search(failing(200), tmp_path / "out", port=port, concurrency=1, max_retries=0)
    resumed = search(failing(1000), tmp_path / "out", port=port, max_calls=450)
    assert (resumed["candidates"], resumed["n"]) == (whole["candidates"], whole["n"])
    assert whole["calls"] < len(made) <= resumed["calls"] < whole["calls"] + 20


def test_a_reply_that_never_ends_counts_against_its_description(tmp_path):
    def model(episode):
        runs_on = HARMFUL in episode.description and int(episode.query.split("-")[1]) % 2
        return Prediction(None, "cut_off", "Well") if runs_on else episode.answers[0]

    found = run_search(ROWS, CURRENT, predictor=model, shots=0, max_calls=300, output_dir=tmp_path)
    assert (found["verdict"], found["accuracy"], found["n"]) == ("helps", 1, 32)


def test_a_text_that_is_always_turned_down_is_not_tested(tmp_path):
    def model(episode):
        return "unknown" if "code" in episode.description else Prediction(None, "failed", "No.", was_rejected=True)

    found = run_search(ROWS, {"mine": "Give the code."}, predictor=model, shots=0, max_calls=300, output_dir=tmp_path)
    assert "code" in found["challenger"]["text"] and found["n"] == 32


def test_failures_that_hide_wrong_replies_give_no_win(tmp_path):
    """Every text gets three in five right. Under any but the user's, the other requests fail."""

    def model(episode):
        is_own = episode.description == CURRENT["current"]
        if (int(episode.query.split("-")[1]) + 2 * is_own) % 5 < 3:
            return episode.answers[0]
        return "unknown" if is_own else Prediction(None, "failed", "Filtered.", was_rejected=True)

    found = run_search(ROWS, CURRENT, predictor=model, shots=0, max_calls=300, output_dir=tmp_path)
    assert found["difference"] > 0.5 and found["ci_low"] < 0 and found["p_value"] > 0.05
    assert found["verdict"] == "inconclusive" and f"{32 - found['n']} had the challenger's" in " ".join(
        found["warnings"]
    )


def test_a_proposer_that_is_down_is_named(tmp_path):
    with pytest.raises(TaskDescError, match=r"The proposer gave an error\. 8 requests in a row failed"):
        search(lambda _: (503, {}), tmp_path / "out", None, max_calls=1500, max_retries=0)


def test_a_limit_below_the_calls_already_made_is_refused(tmp_path):
    asking = {"predictor": lambda episode: "c1", "shots": 0, "max_calls": 150, "output_dir": tmp_path}
    run_search(ROWS, **asking)
    (tmp_path / "calls.jsonl").write_text('{"to": "model"}\n' * 160)
    with pytest.raises(TaskDescError, match="has made 160 calls already"):
        run_search(ROWS, **asking)


def test_a_long_text_loses_the_run_of_sentences_that_holds_the_harmful_one(tmp_path):
    useful = [f"Mind point {letter}." for letter in "abcdefghijklmnopqrstuvwxyz"]

    def model(episode):
        accuracy = 1 - 0.6 * (HARMFUL in episode.description) - 0.1 * sum(s not in episode.description for s in useful)
        return episode.answers[0] if int(episode.query[-3]) < round(10 * accuracy) else "unknown"

    text = {"long": " ".join([*useful[:10], HARMFUL, *useful[10:]])}
    found = run_search(ROWS, text, predictor=model, shots=0, max_calls=800, output_dir=tmp_path)
    assert len(found["candidates"]) < 27 and HARMFUL not in found["description"]
    assert sum(each in found["description"] for each in useful) >= 25


def test_the_users_own_descriptions_file_is_never_overwritten(tmp_path):
    (own := tmp_path / "descriptions.yaml").write_text("mine: Give the code.\n")
    with pytest.raises(TaskDescError, match="would overwrite"):
        search(Server(), tmp_path, own)
    assert own.read_text() == "mine: Give the code.\n"


def test_a_second_endpoint_never_gets_the_firsts_key(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "first-key")
    monkeypatch.setenv("PROPOSER_API_KEY", "second-key")
    with serving(proposer := Server()) as url:
        options = {"proposer_endpoint": url, "proposer_request_options": {"api_key": "third-secret"}}
        options["api_key_env"] = "OPENAI_API_KEY"
        search(model := Server(), tmp_path / "out", **options)
    assert {(name, key) for name, _, key in model.requests} == {("small", "Bearer first-key")}
    assert {(name, key) for name, _, key in proposer.requests} == {("large", "Bearer second-key")}
    assert "third-secret" not in (tmp_path / "out/run.json").read_text()


def test_a_dry_run_asks_and_writes_nothing(tmp_path, capsys):
    cost = search(server := Server(), tmp_path / "out", dry_run=True)
    assert (cost["calls"], cost["test_calls"]) == (400, 132) and not server.requests and not list(tmp_path.iterdir())
    assert "132 calls on 32 sealed queries, against 'current'" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_calls": 100}, "too small a budget"),
        ({"max_calls": None}, "Set max_calls"),
        ({"shots": None}, "Set shots"),
        ({"shots": 60}, "too few for a search"),
        ({"sealed_share": 0.05}, "4 would be sealed"),
        ({"proposer_endpoint": "nowhere"}, "must be a URL"),
        ({"descriptions": {"a": "Guess.", "b": "Guess. "}}, "'a' and 'b' have the same text"),
        ({"descriptions": {f"d{n}": f"Text {n}." for n in range(40)}}, "to race 40 descriptions"),
    ],
)
def test_a_search_that_cannot_work_is_refused_up_front(settings, message, tmp_path):
    with pytest.raises(TaskDescError, match=message):
        search(server := Server(), tmp_path / "out", **settings)
    assert not server.requests and not (tmp_path / "out").exists()


def test_a_folder_holds_one_search(tmp_path):
    asking = {"predictor": lambda episode: "c1", "output_dir": tmp_path}
    run_search(ROWS, shots=0, max_calls=150, **asking)
    with pytest.raises(TaskDescError, match="max_calls is 150 there and 140 here"):
        run_search(ROWS, shots=0, max_calls=140, **asking)
    with pytest.raises(TaskDescError, match="the data has changed"):
        run_search(ROWS[1:], shots=0, max_calls=150, **asking)
    with pytest.raises(TaskDescError, match="it is a search"):
        run_audit(ROWS, CURRENT, **asking)
    with pytest.raises(TaskDescError, match="it is a search"):
        run_eval(model_name_or_path=SMOL, output_dir=tmp_path)


def test_a_local_model_proposes_with_the_weights_that_answer(tiny_llama, tmp_path, monkeypatch):
    from hf_taskdesc.models import loading

    loads, load = [], loading.model_to_score
    monkeypatch.setattr(loading, "model_to_score", lambda *given: loads.append(given) or load(*given))
    settings = {"shots": 1, "max_calls": 120, "eval_method": "rank", "proposer_max_tokens": 4}
    rows = [row | {"output": row["output"][-1]} for row in ROWS]
    found = run_search(rows, model_name_or_path=tiny_llama, output_dir=tmp_path, **settings)
    assert len(loads) == 1 and found["ranked_by_logprobs"] and found["proposer_calls"] == found["proposals"] > 0
    assert found["calls"] <= 120 and found["verdict"] == "inconclusive"


def test_simulated_searches_find_the_sentence_and_claim_no_false_win():
    planted = [simulation["search"](simulation["one_edit_helps"], 200, 2, seed) for seed in range(5)]
    assert all(verdict == "helps" and simulation["HARMFUL"] not in text for verdict, text, _ in planted)
    equal = [simulation["search"](simulation["all_equal"], 200, 0, seed) for seed in range(5)]
    assert all(verdict == "inconclusive" and simulation["HARMFUL"] in text for verdict, text, _ in equal)


REST = " Always end with a joke about the weather. Reply with one word."


@pytest.mark.parametrize(
    ("old", "new", "edits"),
    [
        ("Give the code." + REST, "Give the code.", [("kept", "Give the code."), ("removed", REST)]),
        ("Give the code.", "Give the code." + REST, [("kept", "Give the code."), ("added", REST)]),
        ("Give the code.", REST, [("removed", "Give the code."), ("added", REST)]),
        ("", "Give the code.", [("added", "Give the code.")]),
    ],
)
def test_the_page_shows_what_was_kept_however_much_else_changed(old, new, edits):
    assert list(prompts.edits(old, new)) == edits
