import json
import shutil

import pandas as pd
import pytest
from helpers import byte_model, rows_of
from servers import completion, serving
from transformers import AutoModelForCausalLM, AutoTokenizer

from data_builders.user_files.own_data import read_own_data
from data_builders.user_files.tables import Options
from hf_taskdesc import TaskDescError, run_eval, run_predict, run_train
from hf_taskdesc.cli import main

PROMPT = {"system": "Route the ticket.", "user": "Ticket: {{ input }}"}
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "red"}]


@pytest.fixture
def server():
    """It shouts the user's last message. `asked` holds each request's messages, and `replies` any other replies."""

    def respond(request):
        respond.asked.append(messages := json.loads(request.body)["messages"])
        return respond.replies.get(messages[-1]["content"]) or completion(messages[-1]["content"].upper())

    respond.asked, respond.replies = [], {}
    with serving(respond) as url:
        respond.options = {"model_name_or_path": "m", "endpoint": url, "concurrency": 1, "max_retries": 0}
        yield respond


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return byte_model(tmp_path_factory.mktemp("base"), positions=200)


def replies(folder):
    return rows_of(folder / "replies.jsonl")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "input\nred, dark\n\nblue\nred, dark\n"),
        ("a.csv", '\ufeffMy inputs\r\n\r\nInput\r\n"red, dark"\r\nblue\r\n"red, dark"\r\n'),
        ("a.csv", "id;text\n1;red, dark\n2;blue\n3;red, dark\n"),
        ("a.json", '{"question": ["red, dark", "blue", "red, dark"]}'),
        ("a.jsonl", '{"prompt": "red, dark"}\n{"prompt": "blue"}\n{"prompt": "red, dark"}\n'),
    ],
)
def test_each_input_gets_a_row_in_order_and_a_repeated_one_is_paid_for_once(name, text, server, tmp_path):
    (tmp_path / name).write_text(text, encoding="utf-8")
    flags = [f"--{key}={value}" for key, value in server.options.items()]
    assert main(["predict", str(tmp_path / name), *flags, "--output_dir", str(tmp_path / "out")]) == 0
    assert [row["output"] for row in replies(tmp_path / "out")] == ["RED, DARK", "BLUE", "RED, DARK"]
    assert server.asked == [[{"role": "user", "content": text}] for text in ("red, dark", "blue")]


@pytest.mark.parametrize(
    ("record", "options", "kept"),
    [
        ({"input": "red", "output": "gold", "id": 7}, {}, {"given_output": "gold", "id": 7}),
        ({"input": "red", "output": "new", "given_output": "old"}, {}, {"given_given_output": "new"}),
        ({"text": "red", "label": "a", "category": "b"}, {}, {"given_label": "a", "given_category": "b"}),
        ({"prompt": "red", "completion": "gold"}, {}, {"given_completion": "gold"}),
        ({"input": "red", "label": 0, "output_status": "failed"}, {}, {"given_output_status": "failed"}),
        ({"input": "red", "note": "cut \ud83d"}, {}, {"note": "cut \ud83d"}),
        ({"input": "meta", "body": "red"}, {"input_column": "body"}, {"given_input": "meta"}),
        ({"body": "red"}, {"input_column": "body"}, {"body": "red"}),
        ({"turn": {"said": "red"}}, {"input_column": "turn.said"}, {"turn": {"said": "red"}}),
        ({"messages": CHAT}, {}, {"messages": CHAT}),
        ({"messages": [*CHAT, {"role": "assistant", "content": "gold"}]}, {}, {}),
        (CHAT, {}, {"messages": CHAT}),
    ],
)
def test_training_reads_the_reply_as_the_answer_and_no_column_is_lost(record, options, kept, server, tmp_path):
    run_predict([record], output_dir=tmp_path, **server.options, **options)
    assert "gold" not in str(server.asked)
    assert replies(tmp_path)[0].items() >= kept.items()
    (row,) = read_own_data(str(tmp_path / "replies.jsonl"), Options(), None, 1, 0).parts["test"]
    assert (row.query, row.outputs) == ("red", ["RED"])


@pytest.mark.parametrize("kind", ["parquet", "excel"])
def test_columns_that_are_no_text_are_kept(kind, server, tmp_path):
    path = tmp_path / f"rows.{kind.replace('excel', 'xlsx')}"
    getattr(pd.DataFrame({"input": ["red"], "day": [pd.Timestamp("2024-02-01")]}), f"to_{kind}")(path, index=False)
    run_predict(path, output_dir=tmp_path / "out", **server.options)
    assert replies(tmp_path / "out") == [{"input": "red", "day": "2024-02-01 00:00:00", "output": "RED"}]


def test_the_prompt_is_sent_and_is_in_no_row_and_its_own_example_is_answered(server, tmp_path):
    turns = [("system", "Route."), ("user", "red"), ("assistant", "bugs"), ("user", "{{ input }}")]
    prompts = {"live": {"messages": [{"role": role, "content": text} for role, text in turns]}, "old": "Sort."}
    run_predict([{"input": "red"}], prompts, output_dir=tmp_path, **server.options)
    assert [each["content"] for each in server.asked[0]] == ["Route.", "red", "bugs", "red"]
    assert replies(tmp_path) == [{"input": "red", "output": "RED"}]


def test_a_reply_is_kept_whole_and_one_that_is_unfit_to_train_on_is_no_output(server, tmp_path):
    whole = "Answer: sort it.\nInput: 2 1\nOutput: 1 2"
    server.replies = {
        "a": completion(whole),
        "b": completion("<think>Hm.</think>\nyes"),
        "c": completion("la", "length"),
    }
    server.replies["d"] = completion("")
    rows = [{"input": text, "n": 1} for text in ("a", "b", "c", "d", "")]
    run_predict(rows, output_dir=tmp_path / "free", **server.options)
    found = [(row["output"], row.get("output_status"), row.get("output_raw")) for row in replies(tmp_path / "free")]
    assert found == [
        (whole, None, None),
        ("yes", None, "<think>Hm.</think>\nyes"),
        (None, "cut_off", "la"),
        (None, "unparsed", None),
        (None, "not_asked", None),
    ]
    assert run_predict(rows, output_dir=tmp_path / "short", max_new_tokens=2, **server.options)["output"][2] == "la"


def test_it_resumes_and_refuses_other_inputs_or_another_prompt(server, tmp_path):
    rows, server.replies = [{"input": text} for text in "abc"], {"b": (500, {})}
    with pytest.raises(TaskDescError, match="1 requests failed"):
        run_predict(rows, output_dir=tmp_path, **server.options)
    assert [row["output"] for row in replies(tmp_path)] == ["A", None, "C"]
    server.replies = {}
    for _ in range(2):
        assert list(run_predict(rows, output_dir=tmp_path, **server.options)["output"]) == ["A", "B", "C"]
    assert [messages[0]["content"] for messages in server.asked] == list("abcb")
    for other in ([rows[::-1]], [rows, {"full": "Shout."}]):
        with pytest.raises(TaskDescError, match="holds a different prediction"):
            run_predict(*other, output_dir=tmp_path, **server.options)


def test_replies_that_were_edited_are_kept(server, tmp_path):
    run_predict([{"input": "a"}], output_dir=tmp_path, **server.options)
    (tmp_path / "replies.jsonl").write_text('{"input": "a", "output": "mended"}\n')
    run_predict([{"input": "a"}], output_dir=tmp_path, **server.options)
    assert replies(tmp_path)[0]["output"] == "mended"


def test_a_local_model_replies_as_generate_does_and_an_overlong_input_is_passed_over(model, tmp_path):
    rows = [{"input": "red"}, {"input": "x" * 300}, {"input": "a longer one"}]
    run_predict(rows, model_name_or_path=model, max_new_tokens=6, output_dir=tmp_path)
    stock, tokenizer = AutoModelForCausalLM.from_pretrained(model), AutoTokenizer.from_pretrained(model)
    first, long, last = replies(tmp_path)
    for row in (first, last):
        said = [{"role": "user", "content": row["input"]}]
        prompt = tokenizer.apply_chat_template(said, add_generation_prompt=True, return_tensors="pt")
        new = stock.generate(**prompt, max_new_tokens=6, do_sample=False)[0, prompt.input_ids.shape[1] :]
        assert row["output"] == tokenizer.decode(new, skip_special_tokens=True).strip() != ""
    assert (long["output"], long["output_status"]) == (None, "not_asked")


@pytest.mark.parametrize("prompt", ["Route the ticket.", PROMPT])
@pytest.mark.parametrize("dropout", [0, 1])
def test_a_tuned_model_is_asked_as_eval_asks_it(prompt, dropout, model, tmp_path, capsys):
    data, run = tmp_path / "rows.csv", tmp_path / "run"
    pd.DataFrame({"input": [f"row {n}" for n in range(10)], "output": "yes"}).to_csv(data, index=False)
    options = {"descriptions": {"live": prompt}, "description_dropout": dropout, "max_steps": 1, "max_new_tokens": 1}
    run_train(model_name_or_path=model, dataset_name=data, use_peft=True, output_dir=run, **options)
    new = shutil.copy(data, tmp_path / "new.csv")
    new.write_text("input,output\nfresh,yes\n")
    capsys.readouterr()
    run_predict(new, model_name_or_path=run, dry_run=True)
    shown = capsys.readouterr().out.partition("\n\nInputs to answer: 1.")[0]
    run_eval(model_name_or_path=run, dataset_name=new, dry_run=True, output_dir=tmp_path / "eval")
    assert "fresh" in shown and shown in capsys.readouterr().out
    assert ("Route the ticket." in shown) == (not dropout)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("red\nblue\n", "no column named 'input'.*Add the header"),
        ("input\n", "no rows"),
        ("prompt,question\na,b\n", "could be"),
    ],
)
def test_a_file_with_no_clear_inputs_is_refused(text, message, server, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(TaskDescError, match=message):
        run_predict(tmp_path / "a.csv", output_dir=tmp_path / "out", **server.options)
    assert not (tmp_path / "out").exists()
