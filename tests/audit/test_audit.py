import json
from collections import defaultdict

import pandas as pd
import pytest
import yaml
from datasets import load_dataset
from helpers import SMOL, comparisons_in
from servers import completion, serving

from hf_taskdesc import TaskDescError, run_audit, run_train, write_report
from hf_taskdesc.cli import main
from hf_taskdesc.predictors.local import LocalPredictor

EXAMPLE = ("examples/past_tense.csv", "examples/past_tense.yaml")
DESCRIBED = {"good": "Be nice. Reverse {x}.", "bad": "Copy it."}


class Model:
    """Right if told to reverse, wrong if told to copy, and otherwise right on half of the queries."""

    def __init__(self, wrong="wrong"):
        self.asked, self.wrong = [], wrong

    def __call__(self, request):
        texts = [message["content"] for message in json.loads(request.body)["messages"] if message["role"] == "user"]
        description = texts[0].rpartition("Input: ")[0].strip()
        *examples, query = (text.rpartition("Input: ")[2] for text in texts)
        self.asked.append((description, tuple(examples), query))
        right = "Reverse {x}." in description or ("Copy" not in description and int(query[1:]) % 2)
        return completion(query[::-1] if right else self.wrong)


@pytest.fixture
def audit(tmp_path):
    """Runs the command against an endpoint, on 42 inputs of which some repeat."""
    inputs = [f"w{number}" for number in range(42)] + ["w1", "W2", "W3"]
    pd.DataFrame({"input": inputs, "output": [text[::-1] for text in inputs]}).to_csv(tmp_path / "data.csv")

    def run(model, options="", described=DESCRIBED):
        (tmp_path / "d.yaml").write_text(yaml.safe_dump(described, sort_keys=False))
        current[0] = model
        files = f"{tmp_path}/data.csv --descriptions {tmp_path}/d.yaml --output_dir {tmp_path}/out"
        common = f"--cache_dir {tmp_path}/cache --model_name_or_path m --endpoint {url} --max_retries 0 --repeats 2"
        return main(f"audit {files} {common} --shots 0 {options}".split())

    current = [None]
    with serving(lambda request: current[0](request)) as url:
        yield run


def stored(tmp_path):
    return json.loads((tmp_path / "out/audit.json").read_text())


def test_verdicts_come_from_the_same_queries_and_examples(audit, tmp_path, capsys):
    model = Model()
    assert audit(model, "6") == 0
    prompts = defaultdict(set)
    for description, examples, query in model.asked:
        prompts[description].add((examples, query))
        assert query.lower() not in map(str.lower, examples) and len(examples) in (0, 6)
    assert prompts[""] == prompts[DESCRIBED["good"]] == prompts[DESCRIBED["bad"]]
    assert len(model.asked) == stored(tmp_path)["calls"] == 3 * 42 * (1 + 2)

    found = [
        (row["description"], row["shots"], row["difference"], row["verdict"]) for row in stored(tmp_path)["comparisons"]
    ]
    assert found == [
        ("good", 0, 0.5, "helps"),
        ("good", 6, 0.5, "helps"),
        ("bad", 0, -0.5, "hurts"),
        ("bad", 6, -0.5, "hurts"),
    ]
    assert "Use 'good' with 0 examples" in capsys.readouterr().out
    assert stored(tmp_path)["recommendation"]["confirmed"]
    changes = pd.read_csv(tmp_path / "out/changed_queries.csv").groupby(["Description", "Change"]).size()
    assert changes.to_dict() == {("bad", "broke"): 42, ("good", "fixed"): 42}
    assert "fixed 21, broke 0" in write_report(tmp_path / "out").read_text()


def test_ablations_find_the_sentence_that_carries_it_and_controls_do_nothing(audit, tmp_path, capsys):
    assert audit(Model(), "--ablate --controls", {"good": DESCRIBED["good"]}) == 0
    found = stored(tmp_path)
    assert [row["verdict"] for row in found["comparisons"]] == ["helps", "helps", "inconclusive", "inconclusive"]
    assert [row["verdict"] for row in found["against_description"]] == ["inconclusive", "hurts", "hurts"]
    assert found["family_size"] == 7
    printed = capsys.readouterr().out
    assert "“Reverse {x}.” carries 'good'" in printed
    assert "could have missed" in (tmp_path / "out/report.html").read_text()
    lines = comparisons_in(tmp_path / "out", corrected_for=7, split="test", metric="accuracy")
    assert [line["question"] for line in lines] == [*["level"] * 4, "ablation", "ablation", "control"]
    for line, row in zip(lines, [*found["comparisons"], *found["against_description"]], strict=True):
        keys = ("arm", "baseline", "n", "difference", "low", "high", "verdict")
        stored_keys = ("description", "against", "n", "difference", "ci_low", "ci_high", "verdict")
        assert [line[key] for key in keys] == [row[key] for key in stored_keys]


def test_text_stays_text(audit, tmp_path, capsys):
    name = "=<i>[red]$x_$\x1b[2J"
    assert audit(Model(wrong="=<script>1</script>"), described={name: "Copy <b>it</b>."}) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "out/report.html").read_text()
    assert "=<i>[red]$x_$\\x1b[2J" in printed and "\x1b" not in printed
    assert "&lt;script&gt;" in page and not any(tag in page for tag in ("<script>", "<i>", "<b>"))
    for path in (tmp_path / "out").rglob("*.csv"):
        assert not pd.read_csv(path, dtype=str).stack().str.startswith("=").any()


def test_a_dry_run_shows_a_prompt_and_asks_nothing(audit, tmp_path, capsys):
    model = Model()
    assert audit(model, "2 --dry_run") == 0
    printed = capsys.readouterr().out
    assert "[user]\nBe nice. Reverse {x}.\n\nInput: " in printed and "378 calls, with about" in printed
    assert not model.asked and not (tmp_path / "out").exists()


def test_failed_requests_do_not_pass_a_gate_and_only_they_are_asked_again(audit, tmp_path):
    model, good, gate = Model(), {"good": DESCRIBED["good"]}, "--fail_if_hurts --baseline none --sequential false"
    assert audit(lambda request: (500, {}) if b'w7"' in request.body else model(request), gate, good) == 2
    assert stored(tmp_path)["comparisons"][0]["n"] == 41
    again = Model()
    assert audit(again, gate, good) == 0
    assert [query for *_, query in again.asked] == ["w7", "w7"]


def test_a_different_audit_never_overwrites_a_folder(audit, capsys):
    assert audit(Model()) == 0
    assert audit(Model(), described={"other": "Other."}) == 2
    assert "different audit: descriptions changed" in capsys.readouterr().err


def test_an_interrupted_local_audit_keeps_its_replies(tiny_llama, tmp_path, monkeypatch):
    options = {"model_name_or_path": tiny_llama, "shots": [1], "repeats": 2, "max_eval_samples": 4, "max_new_tokens": 2}
    predict, made = LocalPredictor.predict, []

    def interrupted_once(predictor, episodes, task_label):
        for found in predict(predictor, episodes, task_label):
            made.append(found)
            if len(made) == 11:
                raise KeyboardInterrupt
            yield found

    run_audit(*EXAMPLE, output_dir=tmp_path / "whole", **options)
    monkeypatch.setattr(LocalPredictor, "predict", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run_audit(*EXAMPLE, output_dir=tmp_path / "cut", **options)
    with (tmp_path / "cut/journal.jsonl").open("a") as journal:
        journal.write('{"key": "cut sho')
    assert run_audit(*EXAMPLE, output_dir=tmp_path / "cut", **options)["calls"] == len(made) - 1 == 24
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(tmp_path / run / "predictions.parquet") for run in ("whole", "cut"))
    )


def test_a_real_model_is_audited_on_the_packaged_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"model_name_or_path": SMOL, "shots": 4, "repeats": 2, "max_eval_samples": 8}
    found = run_audit(EXAMPLE[0], {"precise": "Give the past tense."}, output_dir="out", **options)
    assert found["comparisons"][0]["accuracy"] > 0.3
    assert run_audit(*EXAMPLE, dry_run=True, **options)["calls"] == 3 * 2 * 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shots": [80]}, "shots = 80 is too many"),
        ({"repeats": 0}, "'repeats' cannot be 0"),
        ({"shot": 1}, "mean 'shots'"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(TaskDescError, match=message):
        run_audit(*EXAMPLE, model_name_or_path=SMOL, dry_run=True, **options)


def test_a_users_file_becomes_a_dataset_to_fine_tune_on(tiny_gpt2, tmp_path):
    assert (
        main(["build", "pairs", "--source", EXAMPLE[0], "--descriptions", EXAMPLE[1], "--output_dir", f"{tmp_path}/d"])
        == 0
    )
    train, test = load_dataset(f"{tmp_path}/d", "none").values()
    shown = {*train["query"], *(example["input"] for row in [*train, *test] for example in row["examples"])}
    assert (len(train), len(test)) == (64, 16) and not shown & set(test["query"])
    options = {
        "condition": "half_right",
        "shots": 2,
        "max_steps": 2,
        "max_eval_samples": 4,
        "output_dir": tmp_path / "run",
    }
    (row,) = run_train(model_name_or_path=tiny_gpt2, dataset_name=tmp_path / "d", **options).to_dict("records")
    assert (row["task"], row["description"], row["n"]) == ("past_tense", "Add -ed to the end of the verb.", 4)
