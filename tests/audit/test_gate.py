"""The gate, through the command, on an endpoint whose replies its prompt dictates."""

import json
import re
from types import SimpleNamespace

import pandas as pd
import pytest
from servers import completion, serving

from hf_taskdesc import run_audit, write_report
from hf_taskdesc.cli import main

LIVE = "wrong 0 20"  # wrong on the queries whose numbers end in 00 to 19


def respond(request):
    """The system message is a manner of replying, and the range of the queries that it gets wrong."""
    messages = json.loads(request.body)["messages"]
    manner, start, stop = messages[0]["content"].split() if len(messages) > 1 else ("wrong", 0, 100)
    number = int(messages[-1]["content"].rpartition("q")[2])
    reply = "no" if int(start) <= number % 100 < int(stop) else f"a{number}"
    if manner == "down" and number % 10 == 7:
        return 500, {}
    if manner == "cut" and number % 10 == 7:
        return completion("a", "length")
    return {
        "wordy": completion(f"{reply}\nThat is what I would say, all things considered."),
        "thinks": completion(reply, usage={"prompt_tokens": 50, "completion_tokens": 400}),
        "endless": completion(f"{reply}\nAnd", "length"),
    }.get(manner, completion(reply, usage={"prompt_tokens": 50, "completion_tokens": 2}))


@pytest.fixture
def gate(tmp_path, capsys):
    asked = []

    def run(edit, options="--max_loss 0.05", rows=2000, live=LIVE):
        data = [{"input": f"q{number}", "output": f"a{number}"} for number in range(rows)]
        pd.DataFrame(data).to_csv(tmp_path / "data.csv", index=False)
        (tmp_path / "d.yaml").write_text(json.dumps({"live": {"system": live}, "edit": {"system": edit}}))
        folder = tmp_path / f"out{rows}"
        files = f"--descriptions {tmp_path}/d.yaml --output_dir {folder} --max_new_tokens 20 --max_retries 0"
        words = f"audit {files} --model_name_or_path m --baseline live {options} --endpoint {url} {tmp_path}/data.csv"
        asked.clear()
        status, audit = main(words.split()), json.loads((folder / "audit.json").read_text())
        line = capsys.readouterr().out.partition("\n")[0]
        return SimpleNamespace(status=status, audit=audit, line=line, asked=list(asked), folder=folder)

    with serving(lambda request: asked.append(json.loads(request.body)["messages"]) or respond(request)) as url:
        yield run


def test_a_harmless_edit_passes_early_and_nothing_is_asked_that_does_not_ship(gate):
    found = gate("wrong 0 21")
    assert found.status == 0 and found.line.startswith("PASS: 'edit' loses no more than 0.05: on ")
    assert found.audit["queries"] == 2000 and len(found.asked) < 800
    assert {(len(said), said[0]["content"]) for said in found.asked} == {(2, LIVE), (2, "wrong 0 21")}

    summary, page = (found.folder / "summary.md").read_text(), write_report(found.folder).read_text()
    assert summary.partition("\n")[0].replace("\\", "") == found.line and "Keep 'live'" not in summary
    assert re.sub("<.*?>", "", page.partition("<body>")[2]).strip().startswith("PASS: ")
    assert "<del>20</del><ins>21</ins>" in page
    assert not gate("wrong 0 21").asked


def test_a_large_loss_fails_early(gate):
    found = gate("wrong 0 50", "--fail_if_hurts")
    assert found.status == 1 and found.line.startswith("FAIL: 'edit' loses more than 0.05") and len(found.asked) < 400


def test_a_sure_loss_passes_if_it_is_within_the_margin_and_not_if_it_is_at_it(gate):
    found = gate("wrong 0 23")
    assert (found.status, found.audit["comparisons"][0]["verdict"]) == (0, "hurts")
    found = gate("wrong 0 23", "--max_loss 0.03 --fail_if_hurts")
    assert found.status == 1 and "may lose more than 0.03" in found.line and "too few" not in found.line


def test_a_small_file_fails_and_the_rows_that_it_asks_for_pass(gate):
    found = gate("wrong 5 25", rows=100)
    rows = int(re.search(r"too few to tell\. About (\d+) would do", found.line)[1])
    assert found.status == 1 and rows == found.audit["comparisons"][0]["rows_needed"]
    assert gate("wrong 5 25", rows=rows).status == 0


@pytest.mark.parametrize(
    ("live", "edit", "status", "reason"),
    [
        (LIVE, "cut 0 0", 1, "FAIL: 'edit' has .* of its replies cut off"),
        (LIVE, "wordy 0 0", 1, r"FAIL: 'edit' has far longer replies than 'live': 5\d characters against \d"),
        (LIVE, "thinks 0 0", 1, "400 tokens against 2"),
        (LIVE, "endless 0 0", 1, "100% go on past their answer, against 0%"),
        ("wordy 0 20", "wordy 0 0", 0, "PASS"),
        (LIVE, "down 0 0", 2, r"FAIL: The gate could not be judged\. .* failed"),
        ("cut 0 20", "wrong 0 0", 2, "The baseline has .* of its replies cut off"),
        ("wrong 0 100", "wrong 0 101", 2, "No reply was right"),
    ],
)
def test_accuracy_alone_does_not_pass(live, edit, status, reason, gate):
    found = gate(edit, rows=200, live=live)
    assert found.status == status and re.search(reason, found.line)


def test_the_plot_is_scaled_to_the_prompts_and_not_to_having_none(gate):
    page = (gate("wrong 1 21", "--shots 0", rows=400).folder / "report.html").read_text()
    assert "<span>+0.05</span>" in page and page.count("<path d=") == page.count("<circle") == 1


def test_a_model_that_is_never_right_does_not_pass_beside_one_that_is(tmp_path):
    class Model:
        def __init__(self, model_name_or_path):
            self.reply = model_name_or_path

        def predict(self, episodes):
            return [self.reply] * len(episodes)

    rows = [{"input": f"q{n}", "output": "yes"} for n in range(200)]
    options = {"model_name_or_path": ["yes", "no"], "predictor": Model, "baseline": "live", "max_loss": 0.05}
    found = run_audit(rows, {"live": "A.", "edit": "B."}, output_dir=tmp_path, **options)["gate"]
    assert found["status"] == "unjudged" and " on no through " in found["reasons"][0]


def test_a_pass_names_a_field_that_falls_by_more_than_the_margin(tmp_path):
    def model(episode):
        is_broken = episode.description == "B." and int(episode.query) % 10 == 0
        return episode.answers[0].replace("bug", "other") if is_broken else episode.answers[0]

    rows = [{"input": str(n), "output": {"intent": "bug", "a": 1, "b": 2, "c": 3}} for n in range(1000)]
    options = {"predictor": model, "scoring": "json", "baseline": "live", "max_loss": 0.05}
    found = run_audit(rows, {"live": "A.", "edit": "B."}, output_dir=tmp_path, **options)["gate"]
    assert found["status"] == "pass" and "intent falls from 1.00 to 0." in found["reasons"][-1]
