"""What an audit tells its user to do: gates, several models, stopping early, classes and costs."""

import json
import random
from collections import Counter, defaultdict

import pandas as pd
import pytest
from helpers import python
from servers import completion, serving

from hf_taskdesc import Prediction, TaskDescError, run_audit, write_report
from hf_taskdesc.cli import main

ROWS = [{"input": f"q{n}", "output": f"a{n}", "region": "north" if n % 4 else "south"} for n in range(200)]


def by_chance(episode):
    """Its description is its accuracy. With none, that is a half."""
    luck = random.Random(repr((episode.description, episode.examples, episode.query))).random()
    return episode.answers[0] if luck < float(episode.description or 0.5) else "wrong"


class Served:
    """An endpoint on which the model `weak` is never right, and any other is as `by_chance`."""

    def __init__(self):
        self.requests = []

    def __call__(self, request):
        self.requests.append(body := json.loads(request.body))
        accuracy = body["messages"][0]["content"].partition("Input: ")[0].strip() or 0.5
        is_right = body["model"] != "weak" and random.Random(repr(body["messages"])).random() < float(accuracy)
        query = body["messages"][-1]["content"].rpartition("Input: ")[2]
        usage = {"prompt_tokens": 100, "completion_tokens": 3}
        return completion(query.replace("q", "a") if is_right else "wrong", usage=usage)


@pytest.fixture
def command(tmp_path):
    """Runs the command on an endpoint. Returns its status, `audit.json` and the requests that it sent."""
    pd.DataFrame(ROWS[:80]).to_csv(tmp_path / "data.csv", index=False)
    served = Served()

    def run(described, options, models="m"):
        (tmp_path / "d.yaml").write_text(json.dumps(described))
        served.requests.clear()
        files = f"--descriptions {tmp_path}/d.yaml --output_dir {tmp_path}/out --cache_dir {tmp_path}/cache"
        words = f"audit --model_name_or_path {models} {tmp_path}/data.csv {files} --endpoint {url} --shots 0"
        status = main([*words.split(), *options])
        return status, json.loads((tmp_path / "out/audit.json").read_text()), served.requests

    with serving(served) as url:
        yield run


def test_an_edit_that_is_no_worse_than_none_hurts_against_the_prompt_in_production(command, tmp_path, capsys):
    described = {"live": "0.91", "edit": "0.47"}
    assert command(described, [])[1]["comparisons"][1]["verdict"] == "inconclusive"
    status, audit, requests = command(described, ["--baseline", "live"])
    assert status == 0 and not requests
    found = [(row["description"], row["against"], row["model"], row["verdict"]) for row in audit["comparisons"]]
    assert found == [("none", "live", "m", "hurts"), ("edit", "live", "m", "hurts")]
    answer = (
        "Keep 'live': nothing clearly beats it. 'edit' hurts against 'live' with 0 examples: accuracy falls from 0."
    )
    assert answer in capsys.readouterr().out and answer in (tmp_path / "out/summary.md").read_text()
    status, gated, requests = command(described, ["--baseline", "live", "--fail_if_hurts"])
    assert status == 1 and not requests and gated["accuracies"] == audit["accuracies"]


def test_the_minimum_accuracy_is_for_the_new_prompt(command, capsys):
    described = {"live": "0.1", "edit": "0.9"}
    assert command(described, ["--baseline", "live", "--min_accuracy", "0.7"])[0] == 0
    assert "Use 'edit' with 0 examples" in capsys.readouterr().out
    status, audit, _ = command(described, ["--min_accuracy", "0.7"])
    assert status == 1 and [row["description"] for row in audit["below_min_accuracy"]] == ["live"]
    printed = capsys.readouterr().out
    assert printed.startswith("FAIL: 'live' scores 0.") and "Use " not in printed


def test_models_are_compared_on_the_same_prompts_and_their_usage_is_counted(command, tmp_path):
    prices = "{strong: {input: 2, output: 10}, weak: {input: 1, output: 0}}"
    status, audit, requests = command({"good": "0.95"}, ["--prices", prices], models="weak strong")
    prompts = defaultdict(set)
    for request in requests:
        prompts[request["model"]].add(repr(request["messages"]))
    assert status == 0 and prompts["weak"] == prompts["strong"] and len(requests) == audit["calls"] == 320
    assert [(row["model"], row["verdict"]) for row in audit["comparisons"]] == [
        ("weak", "inconclusive"),
        ("strong", "helps"),
    ]
    assert {(row["model"], row["against"], row["verdict"]) for row in audit["between_models"]} == {
        ("strong", "weak", "helps")
    }
    assert audit["family_size"] == 4 and audit["recommendation"]["model"] == "strong"
    usage = audit["usage"]
    assert (usage["calls"], usage["prompt_tokens"], usage["completion_tokens"]) == (320, 32_000, 960)
    assert usage["cost"] == pytest.approx(160 * (230 + 100) / 1e6)
    assert usage["by_prompt"][-1]["cost_per_1000"] == pytest.approx(0.23) and usage["by_prompt"][-1]["seconds"] > 0
    page = (tmp_path / "out/report.html").read_text()
    assert "with 0 examples on strong" in page and write_report(tmp_path / "out").read_text() == page
    assert command({"good": "0.95"}, ["--prices", prices], models="weak strong")[1]["usage"] == usage


def test_usage_counts_a_second_request_for_room_and_not_a_cached_reply(tmp_path):
    limits = []

    def respond(request):
        limits.append(limit := json.loads(request.body)["max_tokens"])
        usage = {"prompt_tokens": 50, "completion_tokens": 20 if limit < 1000 else 70}
        return completion("It is a1", "length" if limit < 1000 else "stop", usage)

    with serving(respond) as url:
        options = {"endpoint": url, "cache_dir": tmp_path / "cache", "shots": [0], "scoring": "contains"}
        first, again = (
            run_audit(ROWS[:4], {"a": "Go."}, model_name_or_path="m", output_dir=tmp_path / name, **options)["usage"]
            for name in "ab"
        )
    assert (first["calls"], first["prompt_tokens"], first["completion_tokens"]) == (len(limits), 16 * 50, 8 * 90)
    assert (again["calls"], again["cached"], again["prompt_tokens"]) == (0, 8, 0)
    assert again["by_prompt"] == first["by_prompt"] and first["by_prompt"][0]["completion_tokens"] == 70


def test_the_default_design_shares_each_draw_among_many_queries(tmp_path):
    audit = run_audit(ROWS, {"a": "0.65"}, shots=[4], predictor=by_chance, output_dir=tmp_path)
    rows = pd.read_parquet(tmp_path / "predictions.parquet")
    none, described = (rows[rows["condition"] == name][["id", "draw"]].to_numpy() for name in ("none", "a"))
    assert (none == described).all() and len(none) == 1000 and set(Counter(none[:, 1]).values()) == {25}
    assert audit["comparisons"][0]["verdict"] == "helps" and not rows["repeated_query"].any()


@pytest.mark.parametrize(("rows", "queries", "repeats"), [(40, 40, 5), (400, 400, 2), (700, 700, 1), (3000, 1000, 1)])
def test_the_default_design_spends_its_calls_on_queries_before_repeats(rows, queries, repeats):
    data = [{"input": f"q{n}", "output": f"a{n}"} for n in range(rows)]
    assert run_audit(data, {"a": "0.6"}, shots=[2], predictor=by_chance, dry_run=True)["calls"] == 2 * queries * repeats


def test_a_sequential_audit_stops_each_comparison_when_it_can(tmp_path):
    asked = Counter()

    def counted(episode):
        asked[episode.description] += 1
        if episode.description == "same":
            episode = type(episode)(query=episode.query, answers=episode.answers, examples=episode.examples)
        return by_chance(episode)

    described = {"large": "0.95", "same": "same", "unclear": "0.52"}
    options = {"shots": [2], "sequential": True}
    audit = run_audit(ROWS, described, predictor=counted, output_dir=tmp_path, **options)
    large, same, unclear = audit["comparisons"]
    assert [(row["verdict"], row["stopped"]) for row in (large, same, unclear)] == [
        ("helps", "settled"),
        ("inconclusive", "negligible"),
        ("inconclusive", None),
    ]
    assert asked == {"": 1000, "0.52": 1000, "0.95": large["calls"], "same": same["calls"]}
    assert large["calls"] <= 200 and same["could_have_missed"] < 0.05
    assert audit["calls"] == asked.total() == audit["usage"]["calls"] and audit["planned_calls"] == 4000
    assert audit["recommendation"]["description"] == "large" and audit["recommendation"]["confirmed"]


def test_an_interrupted_sequential_audit_ends_as_a_whole_one_does(command, tmp_path):
    options = ["2", "--sequential", "--min_accuracy", "0.5"]
    _, whole, requests = command({"a": "0.95", "b": "0.05"}, options)
    assert len(requests) <= whole["calls"] < whole["planned_calls"] / 2
    journal = tmp_path / "out/journal.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:100]))
    assert command({"a": "0.95", "b": "0.05"}, options)[1]["comparisons"] == whole["comparisons"]


def test_a_sequential_audit_goes_on_while_the_minimum_accuracy_is_in_doubt(tmp_path):
    options = {"shots": [2], "sequential": True, "predictor": by_chance, "output_dir": tmp_path}
    assert run_audit(ROWS, {"a": "0.95"}, **options)["calls"] <= 400
    assert run_audit(ROWS, {"a": "0.95"}, min_accuracy=0.95, **options)["calls"] > 1000


@pytest.mark.parametrize(
    ("described", "sequential", "opening"),
    [
        ({"a": "0.99", "b": "0.75"}, False, "Use 'a' with 0 examples: it scores"),
        ({"a": "0.9", "b": "0.90"}, True, "' or '"),
        ({"a": "0.5"}, False, "No description clearly beats having none.**"),
    ],
)
def test_the_answer_names_one_winner_only_where_it_stands_out(described, sequential, opening, tmp_path):
    run_audit(ROWS, described, shots=[0], sequential=sequential, predictor=by_chance, output_dir=tmp_path)
    summary = (tmp_path / "summary.md").read_text()
    assert opening in summary.split("\n\n")[1] and ("too rough to rank" in summary) == sequential


def test_the_answer_names_the_better_model_where_no_description_helps(command, capsys):
    command({"a": "0.5"}, [], models="strong weak")
    assert " with 0 examples on strong: its 0." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("small", "large", "best"),
    [
        ((20, 120), (118, 140), "a"),
        ((20, 160), (178, 190), "a"),
        ((180, 20), (190, 0), "none"),
        ((160, 160), (190, 20), "none"),
    ],
)
def test_the_page_and_the_record_advise_one_best_pair(small, large, best, tmp_path, capsys):
    class Ranked:
        def __init__(self, model_name_or_path):
            self.right = {"small": small, "large": large}[model_name_or_path]

        def predict(self, episodes):
            for each in episodes:
                number = int(each.query[1:])
                is_right = number < self.right[1] if each.description else 200 - number <= self.right[0]
                yield each.answers[0] if is_right else "wrong"

    options = {"model_name_or_path": ["small", "large"], "predictor": Ranked, "shots": [0], "output_dir": tmp_path}
    audit = run_audit(ROWS, {"a": "Go."}, **options)
    advice, printed = audit["recommendation"], capsys.readouterr().out
    assert advice["model"].startswith("large") and advice["description"] == best
    called = "no description" if best == "none" else "'a'"
    assert f"Use {called} with 0 examples on large" in printed and printed.count("Use ") == 1
    assert ("does not clearly beat" in printed) == (best == "a" and not advice["confirmed"])


def test_a_lost_class_is_pointed_out_though_the_mean_is_inconclusive(tmp_path, capsys):
    rows = [{**row, "output": "refund" if n < 7 else ("bug", "other")[n % 2]} for n, row in enumerate(ROWS[:60])]

    def classify(episode):
        knows_refunds = "refund" in episode.description and episode.query not in ("q0", "q1")
        return "Other." if episode.answers == ["refund"] and not knows_refunds else episode.answers[0]

    described = {"a": "Sort it. Money back is a refund."}
    audit = run_audit(rows, described, shots=[0], ablate=True, predictor=classify, output_dir=tmp_path)
    assert {row["verdict"] for row in audit["against_description"]} == {"inconclusive"}
    assert "'a without sentence 2' gets 0 of 7 queries of the class “refund” right, and 'a' gets 5 of 7" in (
        capsys.readouterr().out
    )
    confused = [
        (row["label"], row["given"], row["replies"]) for row in audit["confusions"] if row["description"] == "a"
    ]
    assert confused == [("refund", "other", 2)]
    f1 = {row["description"]: row["f1"] for row in audit["macro_f1"]}
    assert f1["a"] == pytest.approx((10 / 12 + 1 + 54 / 56) / 3) and f1["none"] == pytest.approx((1 + 54 / 61) / 3)
    assert "Macro-F1" in (tmp_path / "report.html").read_text()
    regions = {row["value"]: (row["n"], row["accuracy"]) for row in audit["groups"] if row["description"] == "none"}
    assert regions == {"north": (45, pytest.approx(40 / 45)), "south": (15, pytest.approx(13 / 15))}


def test_information_is_the_mean_gain_in_log_probability_and_decides_no_verdict(tmp_path):
    def surer(episode):
        number = int(episode.query[1:])
        return Prediction(episode.answers[0], answer_logprob=-1 - number % 2 if episode.description else -4)

    (row,) = run_audit(ROWS[:20], {"a": "Go."}, shots=[1], predictor=surer, output_dir=tmp_path)["comparisons"]
    assert row["verdict"] == "inconclusive" and row["information"]["nats"] == 2.5
    assert 2 < row["information"]["ci_low"] < 2.5 < row["information"]["ci_high"] < 3


def test_local_models_share_an_audit_and_give_their_information(tiny_llama, tiny_gpt2, tmp_path):
    options = {"shots": [1], "repeats": 1, "eval_method": "rank"}
    models = [tiny_llama, tiny_gpt2]
    both = run_audit(ROWS[:6], {"a": "Go."}, model_name_or_path=models, output_dir=tmp_path / "both", **options)
    alone = run_audit(ROWS[:6], {"a": "Go."}, model_name_or_path=tiny_gpt2, output_dir=tmp_path / "one", **options)
    assert both["accuracies"][2:] == alone["accuracies"] and both["usage"]["prompt_tokens"] > 24 * 10
    none, described = (row["answer_logprob"] for row in alone["accuracies"])
    assert both["comparisons"][1]["information"]["nats"] == pytest.approx(described - none)
    assert run_audit(ROWS[:6], {"a": "Go."}, model_name_or_path=models, output_dir=tmp_path / "both", **options) == both


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "liv"}, "no baseline 'liv'.*mean 'live'"),
        ({"min_accuracy": 80}, "'min_accuracy' cannot be 80"),
        ({"group_by": "regoin"}, "mean 'region'"),
        ({"prices": {"input": 1}}, "Prices are for a million tokens"),
        ({"prices": {"n": {"input": 1, "output": 1}}}, "no model 'n'"),
        ({"model_name_or_path": ["m", "m"]}, "names m twice"),
        ({"max_loss": 0.05}, "needs a baseline.*--baseline live"),
        ({"max_loss": 0.05, "baseline": "live"}, "nothing to compare with 'live'"),
        ({"max_loss": 5, "baseline": "none"}, "'max_loss' cannot be 5"),
        ({"repeats": 10**9}, "too many for repeats"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(TaskDescError, match=message):
        run_audit(ROWS, {"live": "0.9"}, dry_run=True, **{"model_name_or_path": "m"} | options)


def test_an_endpoints_audit_never_imports_torch(tmp_path):
    with serving(Served()) as url:
        options = {"endpoint": url, "cache_dir": str(tmp_path / "cache"), "shots": [1], "sequential": True}
        options |= {"model_name_or_path": ["weak", "strong"], "output_dir": str(tmp_path / "out"), "repeats": 1}
        described = {"a": {"user": "0.9 Input: {{ input }}"}}
        code = f"import sys, hf_taskdesc; hf_taskdesc.run_audit({ROWS[:8]}, {described}, **{options})"
        assert python("-c", f"{code}; print({{'torch', 'transformers'}} & set(sys.modules))").endswith("set()\n")
