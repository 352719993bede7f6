"""Every command reads a user's file alike, and asks with the prompt that the model was trained on."""

import json
import shutil

import datasets
import pandas as pd
import pytest
import torch
from conversations import TOOLS, WORDS, chat, episode_of, in_loss, said, tool_use, write
from helpers import END, TEMPLATE, byte_model, byte_tokenizer, rows_of
from servers import completion, serving

from hf_taskdesc import (
    TaskDescConfig,
    TaskDescError,
    TaskDescTrainer,
    build_pairs,
    merge_adapter,
    run_audit,
    run_eval,
    run_search,
    run_sweep,
    run_train,
)
from hf_taskdesc.cli import main

QUICK = {"max_steps": 1, "max_new_tokens": 2, "save_strategy": "no", "disable_tqdm": True}
SHOUT = "Shout the word."
WHOLE = {"messages": [said("system", SHOUT), *chat("Word: no", "NO", "Word: {{ input }}")]}
TABLE = [{"input": word, "output": word.upper()} for word in WORDS]
FILES = {
    "a table": TABLE,
    "Alpaca": [{"instruction": SHOUT, **row} for row in TABLE],
    "a context": [{"context": "A text.", "question": word, "answer": "yes"} for word in WORDS],
    "conversations": [{"messages": [said("system", SHOUT), *chat("Hi", "HI", word, word.upper())]} for word in WORDS],
    "one turn": [{"messages": chat(word, word.upper())} for word in WORDS],
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return byte_model(tmp_path_factory.mktemp("base"))


def requests_of(command, respond=lambda _: completion("yes"), **options):
    """Run a command on an endpoint, and return its result with the requests that it sent."""
    sent = []
    with serving(lambda request: sent.append(json.loads(request.body)) or respond(sent[-1])) as url:
        return command(**{"model_name_or_path": "m", "endpoint": url} | options), sent


@pytest.mark.parametrize("description", [SHOUT, WHOLE], ids=["plain", "whole"])
@pytest.mark.parametrize("shape", FILES)
def test_training_and_an_audit_send_the_same_messages_with_and_without_the_prompt(
    shape, description, base, tmp_path, capsys
):
    file, described = write(tmp_path / "rows.jsonl", FILES[shape]), {"mine": description}
    _, sent = requests_of(run_audit, data=file, descriptions=described, shots=[0], output_dir=tmp_path / "audit")
    prompts = [byte_tokenizer().apply_chat_template(each["messages"], tokenize=False) for each in sent]
    for dropout in (0, 1):
        capsys.readouterr()
        run_train(
            dataset_name=file,
            descriptions=described,
            description_dropout=dropout,
            model_name_or_path=base,
            dry_run=True,
        )
        shown = capsys.readouterr().out.replace("⟦", "").replace("⟧", "")
        assert any(f"loss.\n\n{prompt}<|turn|>assistant" in shown for prompt in prompts)
        assert (SHOUT in shown, "Word: " in shown) == (not dropout, description == WHOLE and not dropout)


def test_a_built_dataset_has_no_more_examples_than_it_holds_and_dropout_takes_its_fixed_ones(base, tmp_path, capsys):
    data = build_pairs(tmp_path / "data", source=TABLE, descriptions={"mine": WHOLE})
    for dropout in (0, 1):
        run_train(dataset_name=data, description_dropout=dropout, model_name_or_path=base, dry_run=True)
        assert ("Word: no" in capsys.readouterr().out) == (not dropout)
    data = build_pairs(
        tmp_path / "more", source=[{"input": n, "output": n} for n in range(20)], descriptions={"a": "A"}
    )
    run_train(dataset_name=data, model_name_or_path=base, dry_run=True)
    assert "Using 7 of each row's 10 examples" in capsys.readouterr().err


def test_a_build_keeps_tools_for_us_and_for_trl(base, tmp_path, capsys):
    rows = [{"messages": tool_use(word), "tools": TOOLS} for word in WORDS]
    options = {"source": rows, "descriptions": {"mine": "Help."}, "shots": 0}
    run_train(dataset_name=build_pairs(tmp_path / "episodes", **options), model_name_or_path=base, dry_run=True)
    called, answered = in_loss(capsys.readouterr().out)
    assert called.startswith('<call>{"name": "tide"') and answered == f"Four metres.{END}"
    folder = build_pairs(tmp_path / "messages", format="messages", **options)
    row = datasets.load_dataset(str(folder), "none", split="test")[0]
    assert row["messages"] in [each["messages"] for each in rows] and json.loads(row["tools"]) == TOOLS


def test_every_report_counts_the_rows_that_were_left_out(base, tmp_path, capsys):
    rows = [{"input": f"word {n}", "output": "yes"} for n in range(40)] + [{"input": "x", "output": ""}] * 3
    file, sentence = write(tmp_path / "rows.jsonl", rows), "since they have no answer: 3. The first is line 41."
    asked = {"data": file, "descriptions": {"a": "Go."}, "shots": 0}
    run_train(QUICK, dataset_name=file, model_name_or_path=base, output_dir=tmp_path / "run")
    requests_of(run_sweep, dataset_name=file, do_train=False, seeds=[0, 1], workers=1, output_dir=tmp_path / "sweep")
    requests_of(run_audit, **asked, output_dir=tmp_path / "audit")
    requests_of(run_search, **asked, max_calls=120, output_dir=tmp_path / "search")
    printed = capsys.readouterr()
    for name in ("run", "sweep", "audit", "search"):
        assert (tmp_path / name / "report.html").read_text().count(sentence) == 1
    assert printed.out.count(sentence) == 4
    card = build_pairs(tmp_path / "data", source=file, descriptions={"a": "Go."}) / "README.md"
    assert sentence in card.read_text() and sentence in capsys.readouterr().err


def test_an_endpoint_gets_the_tools_and_its_calls_are_counted(tmp_path, capsys):
    def respond(request):
        if request["messages"][-1]["role"] == "tool":
            called, answered = request["messages"][-2:]
            assert called["tool_calls"][0]["id"] == answered["tool_call_id"]
            assert json.loads(called["tool_calls"][0]["function"]["arguments"])["days"] == 2
            return completion("Four metres.")
        place = request["messages"][-1]["content"].removeprefix("Tide at ").rstrip("?")
        function = {"name": "tide", "arguments": json.dumps({"days": 2 if place < "h" else 3, "place": place})}
        message = said("assistant", None, tool_calls=[{"id": "1", "type": "function", "function": function}])
        return 200, {"choices": [{"message": message, "finish_reason": "tool_calls"}]}

    file = write(tmp_path / "rows.jsonl", [{"messages": tool_use(word), "tools": TOOLS} for word in WORDS])
    results, sent = requests_of(
        run_eval, respond=respond, dataset_name=file, test_share=1, output_dir=tmp_path / "eval"
    )
    assert results[["task", "n", "accuracy"]].values.tolist() == [["tool calls", 10, 0.7], ["rows", 10, 1]]
    assert all(each["tools"] == TOOLS for each in sent)
    assert "gets 7 of 10 held-out tool calls right" in capsys.readouterr().out
    file = write(tmp_path / "calls.jsonl", [{"messages": tool_use(word)[:2], "tools": TOOLS} for word in WORDS])
    audit, _ = requests_of(
        run_audit, respond=respond, data=file, descriptions={"a": "Go."}, shots=0, output_dir=tmp_path / "audit"
    )
    assert [row["accuracy"] for row in audit["accuracies"]] == [0.7, 0.7]


def test_a_template_that_cannot_write_most_rows_is_refused(tmp_path):
    file = write(tmp_path / "rows.jsonl", [{"messages": tool_use(word), "tools": TOOLS} for word in WORDS])
    with pytest.raises(TaskDescError, match=r"do not suit the chat template.*no place for tools"):
        run_train(dataset_name=file, model_name_or_path=byte_model(tmp_path / "base", template=None), dry_run=True)


@pytest.mark.parametrize("source", ["a file", "episodes"])
def test_a_reasoned_reply_is_scored_by_its_answer(source, tmp_path):
    trace = "<think>The customer was charged twice, which is about money.</think>"
    data = {"dataset": [{"query": word, "answers": [f"{trace}billing"]} for word in WORDS], "shots": 0}
    if source == "a file":
        data = {
            "dataset_name": write(tmp_path / "rows.jsonl", [{"input": it, "output": f"{trace}billing"} for it in WORDS])
        }
    for name, reply, score in (("wrong", f"{trace}bug", 0), ("right", "<think>Hm.</think>billing", 1)):
        results, _ = requests_of(
            run_eval, respond=lambda _, it=reply: completion(it), **data, output_dir=tmp_path / name
        )
        assert results["accuracy"].tolist() == [score]


def seen_by_the_model(episode):
    return json.dumps([episode.description_role, episode.description, episode.fixed_turns, episode.user_messages])


@pytest.mark.parametrize(
    ("shape", "options", "wanted"),
    [
        ("Alpaca", {}, ["user", SHOUT, [], ["new 0"]]),
        ("conversations", {}, ["system", SHOUT, [], ["new 0"]]),
        ("Alpaca", {"description_dropout": 1}, ["user", "", [], ["new 0"]]),
        ("a table", {"descriptions": {"mine": SHOUT}}, ["user", SHOUT, [], []]),
        ("a table", {"descriptions": {"mine": WHOLE}}, ["system", SHOUT, [["Word: no", "NO"]], ["Word: new 0"]]),
    ],
)
def test_all_rows_of_a_new_file_are_asked_with_the_prompt_of_training(shape, options, wanted, base, tmp_path, capsys):
    file = write(tmp_path / "rows.jsonl", FILES[shape])
    run_train(QUICK, dataset_name=file, model_name_or_path=base, use_peft=True, output_dir=tmp_path / "run", **options)
    (tmp_path / "rows.jsonl").unlink()
    new = write(tmp_path / "new.jsonl", [{"input": f"new {n}", "output": "NEW"} for n in range(40)])
    capsys.readouterr()
    model = merge_adapter(tmp_path / "run", tmp_path / "merged")
    results = run_eval(
        model_name_or_path=model, dataset_name=new, predictor=seen_by_the_model, output_dir=tmp_path / "a"
    )
    assert results["n"].tolist() == [40]
    assert json.loads(pd.read_parquet(tmp_path / "a/predictions.parquet")["raw"][0]) == wanted
    run_eval(model_name_or_path=tmp_path / "run", dataset_name=new, max_new_tokens=1, output_dir=tmp_path / "b")
    assert "lsewhere" not in capsys.readouterr().out


def test_no_twin_or_earlier_exchange_of_a_training_row_is_scored_as_new(base, tmp_path):
    rows = [
        {"messages": [said("system", SHOUT), *chat(f"Say {word}, please.", "Yes.", "Sure?", "Quite.")]}
        for word in WORDS
    ]
    file = write(tmp_path / "rows.jsonl", rows)
    trained = run_train(QUICK, dataset_name=file, model_name_or_path=base, output_dir=tmp_path / "run")
    twins = [{"messages": [said("system", "Reworded."), *chat(f'say "{word}" please', "yes")]} for word in WORDS]
    options = {"model_name_or_path": tmp_path / "run", "max_new_tokens": 1}
    for name, new in (
        ("twins", write(tmp_path / "twins.jsonl", twins)),
        ("copy", shutil.copy(file, tmp_path / "a.jsonl")),
    ):
        assert run_eval(dataset_name=new, output_dir=tmp_path / name, **options)["n"].tolist() == trained["n"].tolist()


def test_rows_that_share_only_a_mute_input_and_an_answer_are_all_scored(base, tmp_path):
    rows = [{"instruction": f"Route ticket {n}.", "input": "N/A", "output": f"team {n % 3}"} for n in range(50)]
    file = write(tmp_path / "rows.jsonl", rows)
    assert run_train(QUICK, dataset_name=file, model_name_or_path=base, output_dir=tmp_path / "run")["n"].tolist() == [
        10
    ]


def test_a_held_out_answer_needs_room_for_its_tokens_and_not_for_its_bytes(tiny_llama, tmp_path):
    rows = [{"prompt": f"List {n}.", "completion": "information " * 40} for n in range(10)]
    counts = run_train(
        dataset_name=write(tmp_path / "a.jsonl", rows), model_name_or_path=tiny_llama, max_length=100, dry_run=True
    )
    assert counts[["train", "test"]].values.tolist() == [[8, 2]]


@pytest.mark.parametrize("option", ["--shots 0 1", "--group_by kind"])
def test_an_audits_file_may_follow_a_list(option, tmp_path):
    file, described = write(tmp_path / "a.jsonl", [row | {"kind": "a"} for row in TABLE]), tmp_path / "a.yaml"
    described.write_text("a: Go.")
    words = f"audit --descriptions {described} --model_name_or_path m --endpoint http://127.0.0.1:9 --dry_run"
    assert main([*words.split(), *option.split(), file]) == 0


ROWS_OF_TRL = {
    "messages": [{"messages": chat("Hi", "Hello.", word, "yes")} for word in WORDS],
    "prompt and completion": [
        {"prompt": chat("Hi", "Hello.", word), "completion": chat("", "yes")[1:]} for word in WORDS
    ],
    "text": [{"prompt": word, "completion": "yes"} for word in WORDS],
}


def targets_of(trainer):
    """What each row of the first batch is taught."""
    batch = next(iter(trainer.get_train_dataloader()))
    rows = zip(batch["targets"], batch["in_loss"][..., 0], strict=True)
    return [trainer.processing_class.decode(targets[is_in_loss]) for targets, is_in_loss in rows]


def as_stream(rows):
    return datasets.Dataset.from_list(rows).to_iterable_dataset()


@pytest.mark.parametrize("table", [list, pd.DataFrame, datasets.Dataset.from_list, as_stream])
@pytest.mark.parametrize("shape", ROWS_OF_TRL)
def test_the_trainer_takes_the_rows_that_trls_does(shape, table, base, tmp_path):
    args = TaskDescConfig(output_dir=str(tmp_path), max_steps=1, save_strategy="no", disable_tqdm=True, use_cpu=True)
    rows = table(ROWS_OF_TRL[shape])
    trainer = TaskDescTrainer(base, args, train_dataset=rows, eval_dataset={"held": rows})
    assert set(targets_of(trainer)) == {f"Hello.{END}" * (shape == "messages") + f"yes{END}"}
    assert trainer.train().training_loss > 0 and trainer.evaluate()["eval_held_accuracy"] == 0


@pytest.mark.parametrize("as_episodes", [False, True])
def test_the_trainer_gives_each_rewritten_reply_a_row_and_counts_what_it_leaves_out(as_episodes, tmp_path, capsys):
    source = TEMPLATE.replace(
        "{{ m.content }}", "{% if loop.last and m.role == 'assistant' %}!{% endif %}{{ m.content }}"
    )
    rows = [{"messages": chat("Hi", "Hello.", "Well?", "yes")}, {"messages": chat("Hi" * 999, "yes")}]
    args = TaskDescConfig(output_dir=str(tmp_path), max_steps=1, save_strategy="no", disable_tqdm=True, use_cpu=True)
    dataset = [episode_of(rows[0]["messages"])] if as_episodes else rows
    trainer = TaskDescTrainer(byte_model(tmp_path / "base", template=source), args, train_dataset=dataset)
    assert torch.isfinite(torch.tensor(trainer.train().training_loss))
    assert sorted(targets_of(trainer)) == [f"!Hello.{END}", f"!yes{END}"]
    assert as_episodes or "exceed the limit of 1,024 tokens: 1. The first is row 2." in capsys.readouterr().err


def test_a_tuned_model_makes_the_calls_that_it_was_taught(base, tmp_path, capsys):
    def row(n):
        return {"messages": [said("user", f"{n:03d}"), *tool_use("Oslo")[1:]]}

    options = {"max_steps": 120, "learning_rate": 0.01, "save_strategy": "no", "disable_tqdm": True}
    file = write(tmp_path / "rows.jsonl", map(row, range(40)))
    run_train(options, dataset_name=file, model_name_or_path=base, output_dir=tmp_path / "run")
    assert [row["accuracy"] for row in rows_of(tmp_path / "run/results.jsonl")] == [1, 1]
    assert "The tuned model gets 8 of 8 held-out tool calls right" in (tmp_path / "run/report.html").read_text()


def test_an_audit_asks_for_the_call_too_and_never_pastes_a_conversation_into_an_example(tmp_path):
    rows = [{"messages": tool_use(word), "tools": TOOLS} for word in WORDS]
    options = {"data": rows, "descriptions": {"a": "Go."}}
    _, sent = requests_of(run_audit, **options, output_dir=tmp_path / "audit")
    assert sorted(len(each["messages"]) for each in sent) == [1] * 10 + [2] * 10 + [3] * 10 + [4] * 10
    assert json.dumps(sent[0]["tools"]) == json.dumps(TOOLS)
    with pytest.raises(TaskDescError, match="a tool call is no example"):
        requests_of(run_audit, **options, shots=[1], output_dir=tmp_path / "examples")


def test_a_training_row_is_known_whichever_of_its_columns_a_prompt_shows(base, tmp_path):
    rows = [{"subject": f"s{n}", "input": f"q{n}", "output": "yes"} for n in range(20)]
    prompts = {"plain": "Route it.", "whole": {"user": "{{ subject }} {{ input }}"}}
    file, copy = (write(tmp_path / name, rows) for name in ("rows.jsonl", "copy.jsonl"))
    run_train(QUICK, dataset_name=file, descriptions=prompts, model_name_or_path=base, output_dir=tmp_path / "run")
    options = {"model_name_or_path": tmp_path / "run", "max_new_tokens": 2}
    run_eval(**options, dataset_name=copy, output_dir=tmp_path / "eval")
    asked, again = (set(pd.read_parquet(tmp_path / name / "predictions.parquet")["query"]) for name in ("run", "eval"))
    assert asked == again and len(asked) == 4
    assert run_audit(copy, {"a": "Go."}, shots=[0], output_dir=tmp_path / "audit", **options)["queries"] == 4


def test_a_stream_has_its_classes_by_name_and_goes_on_past_rows_that_cannot_be_used(base, tmp_path, capsys):
    table = {"text": [""] * 300 + WORDS, "label": ["no", "yes"] * 155}
    stream = datasets.Dataset.from_dict(table).class_encode_column("label").to_iterable_dataset()
    trainer = TaskDescTrainer(base, TaskDescConfig(output_dir=tmp_path, max_steps=1), train_dataset=stream)
    assert [(each.id, *each.answers) for each in trainer.train_dataset][:2] == [("row 301", "no"), ("row 302", "yes")]
    assert "no input: 300." in capsys.readouterr().err


def test_the_trainer_takes_the_rows_of_a_transform_and_calls_as_answers(base, tmp_path):
    made = datasets.Dataset.from_dict({"word": WORDS}).with_transform(
        lambda batch: {"messages": [chat(word, "yes") for word in batch["word"]]}
    )
    calls = [{"query": "Tide?", "answers": '[{"name": "tide", "arguments": {}}]', "tools": json.dumps(TOOLS)}]
    trainer = TaskDescTrainer(base, TaskDescConfig(output_dir=tmp_path), train_dataset=made, eval_dataset=calls)
    assert [each.query for each in trainer.train_dataset] == WORDS and trainer.eval_dataset[0].scoring == "tool_call"
