"""A fine-tune's report: whether it got better, where it fails, and whether it still listens."""

import json
import re
import shutil
from collections import Counter

import pandas as pd
import pytest
from helpers import ROOT, SMOL, byte_model, comparisons_in, rows_of
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

from data_builders import wording
from hf_taskdesc import Episode, run_eval, run_train, write_report
from hf_taskdesc.listening.questions import INSTRUCTIONS, RULE, SHOWN, TOLD, questions_for

ROWS = [{"instruction": "Copy it", "input": f"{it * 12} {n}", "output": it} for n in range(100, 160) for it in "xz"]
HELD_OUT = [Episode(query=f"Order {n} is late.", answers=["late"], description="Sort it.") for n in range(50)]


def printed(capsys):
    return " ".join(capsys.readouterr().out.split())


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A run that has learnt its task without ever seeing the instruction."""
    folder = tmp_path_factory.mktemp("bare")
    (folder / "rows.json").write_text(json.dumps(ROWS))
    options = {"learning_rate": 0.01, "num_train_epochs": 4, "eval_strategy": "epoch", "description_dropout": 1}
    options |= {"dataset_name": str(folder / "rows.json"), "model_name_or_path": byte_model(folder / "base")}
    run_train(output_dir=folder / "run", max_new_tokens=4, seed=100, **options)
    return folder


def test_the_questions_are_passed_by_their_answers_and_not_by_an_echo_or_a_label():
    questions = questions_for(HELD_OUT)
    assert Counter(each.part for each in questions) == {INSTRUCTIONS: 32, RULE: 24, TOLD: 60, SHOWN: 40}
    for each in questions:
        prompt = wording.messages(each.episode)[-1]["content"]
        assert not each.is_passed_by("late") and not each.is_passed_by("")
        assert ("Sort it." in prompt) == (each.part == RULE)
        if each.part in (TOLD, SHOWN):
            answer = re.sub(r"\\b|\^\\W\*|[()]", "", each.pattern).split("|")[0]
            assert each.is_passed_by(answer.upper()) and not each.is_passed_by(prompt)


def test_inputs_are_asked_without_an_instruction_that_is_written_into_them():
    rows = [Episode(query=f"Sort this ticket:\n{name} (a+b) [{name}", answers=["a"]) for name in ("Ann", "Al", "Bo")]
    first = questions_for(rows)[0]
    assert first.episode.query == "Repeat this text exactly.\n\nAnn (a+b) [Ann"
    assert first.is_passed_by("Sure: ann (a + b) ann")


def test_a_run_is_compared_with_the_untuned_model_which_has_the_prompt(bare, capsys):
    own, with_prompt = rows_of(bare / "run/results.jsonl")
    assert (own["condition"], own["probe"], own["untuned_condition"]) == ("none", None, "full")
    assert with_prompt["condition"] == "full" and "untuned_accuracy" not in with_prompt
    assert own["untuned_prompt_tokens"] - own["prompt_tokens"] == len("Copy it\n\n")
    (gain,) = comparisons_in(bare / "run", question="tuning")
    assert (gain["score"], gain["baseline_score"], gain["verdict"]) == (1, 0, "helps") and 0.7 < gain["low"] < 1
    write_report(bare / "run")
    said = printed(capsys)
    assert said.startswith("The model that was tuned without the instruction is better than the untuned one")
    assert "too weak to tell" in said and "stopped listening" not in said and "Without the prompt it reads" in said


def test_a_model_that_never_saw_its_prompt_is_never_shown_with_it(bare, tmp_path):
    assert "{description}" not in (bare / "run/README.md").read_text()
    last = [point for point in rows_of(bare / "run/curves.jsonl") if point["split"] == "test"][-1]
    own = rows_of(bare / "run/results.jsonl")[0]
    assert last["accuracy"] == own["accuracy"] and last["loss"] == pytest.approx(own["answer_loss"], abs=1e-3)
    again = run_eval(model_name_or_path=str(bare / "run"), max_new_tokens=4, output_dir=tmp_path)
    assert list(again["condition"]) == ["none"]


def test_the_comparison_can_be_left_out_and_added_later(bare, tmp_path):
    options = {"dataset_name": str(bare / "rows.json"), "model_name_or_path": str(bare / "base"), "max_new_tokens": 2}
    results = run_train(max_steps=1, compare_with_base=False, output_dir=tmp_path, **options)
    assert "untuned_accuracy" not in results and not (tmp_path / "listening.jsonl").exists()
    saved = (tmp_path / "model.safetensors").stat().st_mtime_ns
    assert "listening" in run_train(max_steps=1, output_dir=tmp_path, **options)
    scored = (tmp_path / "results.jsonl").stat().st_mtime_ns
    run_train(max_steps=1, output_dir=tmp_path, **options)
    assert [(tmp_path / name).stat().st_mtime_ns for name in ("model.safetensors", "results.jsonl")] == [saved, scored]


def test_two_runs_are_compared_in_the_check_too(bare, tmp_path, capsys):
    other = shutil.copytree(bare / "run", tmp_path / "other")
    row = rows_of(other / "results.jsonl")[0]
    passed = {part: [1] * len(scores) for part, scores in row["listening_scores"].items()}
    (other / "results.jsonl").write_text(json.dumps(row | {"listening_scores": passed}))
    write_report(bare / "run", other)
    assert "In the listening check it is better than that one: it passes 1.00" in printed(capsys)


@pytest.mark.parametrize(
    ("untuned", "tuned", "finding"),
    [
        ((1, 1), (0, 1), "It has stopped listening"),
        ((1, 1), (0.5, 1), "It listens less in 'told'"),
        ((1, 0), (1, 0), "It still listens"),
        ((0.1, 0.1), (0, 0), "too weak to tell"),
    ],
)
def test_the_report_says_what_the_check_has_found(untuned, tuned, finding, bare, tmp_path, capsys):
    def scores(shares):
        return {
            part: [int(n < 40 * share) for n in range(40)] for part, share in zip((TOLD, SHOWN), shares, strict=True)
        }

    row = rows_of(bare / "run/results.jsonl")[0] | {"listening_scores": scores(tuned)}
    (tmp_path / "results.jsonl").write_text(json.dumps(row | {"untuned_listening_scores": scores(untuned)}))
    write_report(tmp_path)
    assert finding in (said := printed(capsys))
    assert ("--anchor_weight 1" in said) == (tuned != untuned and untuned[0] == 1)
    assert ("too weak in 'shown'" in said) == (untuned == (1, 0))
    assert comparisons_in(tmp_path, split="listening", task="all questions")[0]["score"] == sum(tuned) / 2


@pytest.mark.parametrize(
    ("heard", "advice"),
    [(4, "Keep the instruction in your data, although"), (36, "Whether your data carries the instruction makes no")],
)
def test_the_advice_takes_listening_into_account(heard, advice, bare, tmp_path, capsys):
    def arm(number, passed, **columns):
        listening = {"listening_scores": {TOLD: [int(n < passed) for n in range(40)]}}
        row = rows_of(bare / "run/results.jsonl")[0] | {"untuned_listening_scores": {TOLD: [1] * 36 + [0] * 4}}
        return json.dumps(row | listening | {"run_id": str(number)} | columns)

    arms = [arm(0, 36, condition="full", train_dropout=0), arm(1, heard), arm(2, 34, train_anchor=1)]
    (tmp_path / "results.jsonl").write_text("\n".join(arms))
    write_report(tmp_path)
    assert (said := printed(capsys)).startswith(advice)
    assert ("anchor the model: it then scores 1.00, and passes 0.85" in said) == (heard == 4)


@pytest.mark.parametrize(("scores", "is_undertrained"), [((0.4, 0.1), True), ((1, 0.1), True), ((1, 0.45), False)])
def test_arms_below_the_commonest_answer_give_no_advice(scores, is_undertrained, bare, tmp_path, capsys):
    def arm(score, **columns):
        measured = {"n": 40, "accuracy": score, "ci_high": score + 0.1, "scores": [n < 40 * score for n in range(40)]}
        row = {key: value for key, value in rows_of(bare / "run/results.jsonl")[0].items() if "untuned" not in key}
        return json.dumps(row | measured | {"run_id": str(score), "majority": 0.5, "listening": None} | columns)

    (tmp_path / "results.jsonl").write_text(f"{arm(scores[0], condition='full', train_dropout=0)}\n{arm(scores[1])}")
    write_report(tmp_path)
    said = printed(capsys)
    assert ("undertrained. So we cannot tell" in said) == is_undertrained != ("Keep the instruction" in said)


def test_failures_are_given_by_class_and_by_example_and_a_wrong_form_is_told_apart(tmp_path, capsys):
    labels = ["billing", "bugs", "sales"]
    pd.DataFrame({"input": [f"<b>{n}" for n in range(30)], "output": labels * 10}).to_csv(
        tmp_path / "t.csv", index=False
    )

    def predictor(episode):
        return {"bugs": "sales", "sales": "That is one for sales, I think."}.get(episode.answers[0], "billing")

    run_eval(dataset_name=str(tmp_path / "t.csv"), test_share=1, predictor=predictor, output_dir=tmp_path / "run")
    assert "Of 20 wrong replies by this model, 10 had the right answer in the wrong form" in (said := printed(capsys))
    assert "It misses most in the class 'bugs': 10 of 10 rows" in said
    classes = pd.read_csv(tmp_path / "run/tables/by_class.csv")
    assert classes[["Class", "Rows", "Score"]].values.tolist() == [
        ["bugs", 10, 0],
        ["sales", 10, 0],
        ["billing", 10, 1],
    ]
    assert classes["Commonest wrong reply"][0] == "sales"
    assert len(pd.read_csv(tmp_path / "run/tables/failures.csv")) == 20
    assert "&lt;b&gt;1" in (page := (tmp_path / "run/report.html").read_text()) and "<b>1" not in page


def zeros(base, folder):
    get_peft_model(AutoModelForCausalLM.from_pretrained(base), LoraConfig(task_type="CAUSAL_LM")).save_pretrained(
        folder
    )
    return str(folder)


def test_an_adapter_from_elsewhere_is_compared_with_its_base(bare, tmp_path):
    options = {"dataset_name": str(bare / "rows.json"), "max_new_tokens": 4}
    run_eval(model_name_or_path=zeros(bare / "base", tmp_path / "zeros"), output_dir=tmp_path / "run", **options)
    asked = rows_of(tmp_path / "run/listening.jsonl")
    assert len(asked) > 140 and all(row["reply"] == row["untuned_reply"] for row in asked)
    assert {(line["arm"], line["difference"]) for line in comparisons_in(tmp_path / "run")} == {("tuned", 0)}
    run_eval(model_name_or_path=str(bare / "base"), output_dir=tmp_path / "base", **options)
    assert not comparisons_in(tmp_path / "base")


@pytest.mark.slow
def test_a_real_model_stops_listening_unless_it_is_anchored_and_zeros_raise_no_alarm(tmp_path, capsys):
    options = {"dataset_name": str(ROOT / "examples/routing.csv"), "max_eval_samples": 40, "seed": 100}
    run_eval(model_name_or_path=zeros(SMOL, tmp_path / "zeros"), output_dir=tmp_path / "eval", **options)
    assert "It still listens" in printed(capsys)
    options |= {"model_name_or_path": SMOL, "use_peft": True, "bf16": True}
    bare = run_train(output_dir=tmp_path / "bare", **options).iloc[0]
    assert "It has stopped listening" in printed(capsys)
    held = run_train(output_dir=tmp_path / "held", anchor_weight=1, **options).iloc[0]
    assert "stopped listening" not in printed(capsys)
    assert held["listening"] > 2 * bare["listening"] and held["accuracy"] > held["majority"] + 0.2
