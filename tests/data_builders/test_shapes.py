"""A record gives the same conversation however it is spelt, and one that cannot be used is counted under its reason."""

import json
from itertools import chain

import datasets
import numpy as np
import pandas as pd
import pytest
from conversations import TOOLS, WORDS, call, chat, result, row_of, said, tool_use, write
from hypothesis import given
from hypothesis import strategies as st

from data_builders.messages import masked
from data_builders.user_files.asked import read_pairs
from data_builders.user_files.left_out import LeftOut
from data_builders.user_files.own_data import read_own_data
from data_builders.user_files.pairs import Pair
from data_builders.user_files.sameness import gist
from data_builders.user_files.splitting import grouped, hold_out, random_places
from data_builders.user_files.tables import Options
from hf_taskdesc import TaskDescError

USED = tool_use("Oslo")
ARGUMENTS, SCHEMA = {"place": "Oslo", "days": 2}, TOOLS[0]["function"]
FUNCTION = {"name": "tide", "arguments": ARGUMENTS}


def shared(*turns):
    return [{"from": who, "value": text} for who, text in turns]


def sharegpt(calls, results):
    texts = ["Tide at Oslo?", json.dumps(FUNCTION), "HEIGHT=4", "Four metres."]
    return shared(*zip(["human", calls, results, "gpt"], texts, strict=True))


def with_call(message, *rest):
    return {"messages": [USED[0], message, *(rest or USED[2:])], "tools": TOOLS}


TOOL_USE = {
    "Hugging Face": with_call(USED[1]),
    "OpenAI": with_call(
        said("assistant", None, tool_calls=[{"function": FUNCTION | {"arguments": json.dumps(ARGUMENTS)}}])
    ),
    "OpenAI, earlier": {
        "messages": [USED[0], {"role": "assistant", "function_call": FUNCTION}, said("function", "HEIGHT=4"), USED[3]],
        "functions": [SCHEMA],
    },
    "a bare call": with_call(said("assistant", "", tool_calls=[FUNCTION])),
    "ShareGPT": {"conversations": sharegpt("function_call", "observation"), "tools": json.dumps([SCHEMA])},
    "ms-swift": {"conversations": sharegpt("tool_call", "tool_response"), "tools": [json.dumps(TOOLS[0])]},
    "Anthropic": with_call(
        said("assistant", [{"type": "tool_use", "name": "tide", "input": ARGUMENTS}]),
        said("user", [{"type": "tool_result", "content": [{"type": "text", "text": "HEIGHT=4"}]}]),
        said("assistant", [{"type": "text", "text": "Four "}, {"type": "text", "text": "metres."}]),
    ),
    "prompt and completion": {"prompt": USED[:1], "completion": USED[1:], "tools": TOOLS},
}


def saved_as(form, records, folder):
    if form == "jsonl":
        return write(folder / "rows.jsonl", records)
    if form == "csv":
        cells = [{key: json.dumps(cell) for key, cell in record.items()} for record in records]
        pd.DataFrame(cells).to_csv(folder / "rows.csv", sep=";")
        return folder / "rows.csv"
    pd.DataFrame(records).to_parquet(folder / "rows.parquet")
    loaders = {"parquet": str, "dataframe": pd.read_parquet, "dataset": datasets.Dataset.from_parquet}
    return loaders[form](str(folder / "rows.parquet"))


@pytest.mark.parametrize("spelling", TOOL_USE)
def test_every_spelling_of_a_call_gives_the_usual_one(spelling, tmp_path):
    (row,) = read_pairs(write(tmp_path / "rows.jsonl", [TOOL_USE[spelling]]))
    assert (row.messages, row.tools) == (USED, TOOLS)


@pytest.mark.parametrize("form", ["jsonl", "csv", "parquet", "dataframe", "dataset"])
def test_calls_keep_their_own_arguments_in_every_kind_of_table(form, tmp_path):
    other = said("assistant", "", tool_calls=[{"type": "function", "function": {"name": "f", "arguments": {"x": 0.5}}}])
    conversations = [USED, [said("user", "Half?"), other]]
    rows = read_pairs(saved_as(form, [{"messages": each, "tools": TOOLS} for each in conversations], tmp_path))
    assert [(row.messages, row.tools) for row in rows] == [(each, TOOLS) for each in conversations]


KIND, RUDE, HISTORY = said("assistant", "Kind."), said("assistant", "Rude."), chat("Hi", "Hello.", "Go on.")
AFTER_HISTORY = [*map(masked, HISTORY), KIND]


@pytest.mark.parametrize(
    ("record", "wanted"),
    [
        ({"prompt": "Hi", "chosen": "Kind.", "rejected": "Rude."}, chat("Hi", "Kind.")),
        ({"question": "Hi", "chosen": "Kind.", "rejected": "Rude.", "response": "Rude."}, chat("Hi", "Kind.")),
        ({"prompt": HISTORY, "chosen": [KIND], "rejected": [RUDE]}, AFTER_HISTORY),
        ({"chosen": [*HISTORY, KIND], "rejected": [*HISTORY, RUDE]}, AFTER_HISTORY),
        ({"prompt": "Hi", "chosen": [*HISTORY, KIND], "rejected": [*HISTORY, RUDE], "messages": [RUDE]}, AFTER_HISTORY),
        (
            {"chosen": "\n\nHuman: Hi\n\nAssistant: Hello.\n\nHuman: Go on.\n\nAssistant: Kind.", "rejected": "…"},
            AFTER_HISTORY,
        ),
        ({"prompt": HISTORY, "response": "Kind."}, AFTER_HISTORY),
        ({"messages": [*HISTORY, KIND], "answer": "a summary"}, [*HISTORY, KIND]),
        ({"instruction": "Go on.", "input": "", "output": "Kind.", "history": [["Hi", "Hello."]]}, [*HISTORY, KIND]),
        ({"messages": [*HISTORY, KIND, said("user", "Thanks.")]}, [*HISTORY, KIND]),
        ({"messages": [*HISTORY, KIND | {"weight": 0}]}, HISTORY[:2]),
        ({"messages": [said("user", {"type": "text", "text": "Hi"}), said("bot", {"a": 1})]}, chat("Hi", '{"a": 1}')),
        ({"messages": chat(" Hi\n", "Kind.\n")}, chat(" Hi\n", "Kind.\n")),
        ({"context": "A text.", "question": "Hi", "answer": "Kind."}, chat("A text.\n\nHi", "Kind.")),
        ({"prompt": "def f():", "completion": "    return\xa01"}, chat("def f():", "    return\xa01")),
        ({"prompt": "Hi ", "completion": " Kind."}, chat("Hi", "Kind.")),
        ({"prompt": chat("Hi", "Well,"), "completion": [KIND]}, [*map(masked, chat("Hi", "Well,")), KIND]),
        ({"instruction": None, "input": None, "output": None, "messages": chat("Hi", "Kind.")}, chat("Hi", "Kind.")),
        ({"input": "Hi", "history": "smoker", "output": "Kind."}, chat("Hi", "Kind.")),
        ({"input": "Hi", "a": 1, "b": 2, "c": 3, "output": "Kind."}, chat("Hi", "Kind.")),
        ({"problem": "Hi", "solution": "Kind."}, chat("Hi", "Kind.")),
        ({"input": "Hi", "output": '[{"from": "Oslo", "to": "Rome"}]'}, chat("Hi", '[{"from": "Oslo", "to": "Rome"}]')),
        ({"input": "Hi", "output": '[{"role": "CEO", "text": "Ann"}]'}, chat("Hi", '[{"role": "CEO", "text": "Ann"}]')),
        ({"input": "Hi", "output": {"name": "Bob"}, "tools": TOOLS}, chat("Hi", '{"name": "Bob"}')),
        ({"messages": [said("user", {"type": "profile"}), KIND]}, chat('{"type": "profile"}', "Kind.")),
        ({"conversations": shared(("human", "Tide at Oslo?"), ("gpt", ""), ("function_call", FUNCTION))}, USED[:2]),
        ({"query": "Tide at Oslo?", "answers": json.dumps([FUNCTION]), "tools": json.dumps([SCHEMA])}, USED[:2]),
    ],
)
def test_a_shape_gives_its_conversation(record, wanted):
    assert list(row_of(record).conversation) == wanted


@pytest.mark.parametrize(
    "mark",
    [{"weight": 0}, {"weight": "0.0"}, {"train": False}, {"loss": False}, {"masked": True}, {"step_loss_mask": 0}],
)
def test_a_marked_reply_is_context(mark):
    assert row_of({"messages": [HISTORY[0] | mark, HISTORY[1] | mark, HISTORY[2], KIND]}).messages == AFTER_HISTORY


@pytest.mark.parametrize(
    "reply",
    [
        said("assistant", "<think>\nHm.\n</think>\n\nyes"),
        said("assistant", "Hm.\n</think>\n\nyes"),
        said("assistant", "yes", thinking="Hm."),
        said("assistant", [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "yes"}]),
    ],
)
def test_a_reasoned_reply_keeps_its_reasoning_and_has_its_answer_as_the_output(reply):
    row = row_of({"messages": [said("user", "Well?"), reply]})
    assert row.outputs == ["yes"] and "Hm." in str(row.messages[-1])


def test_a_system_column_beside_an_instruction_is_the_system_message():
    row = row_of({"system": "Be brief.", "instruction": "Shout.", "input": "hi", "output": "HI"})
    assert (row.instruction, row.role, row.input) == ("Be brief.", "system", "Shout.\n\nhi")


UNUSABLE = {
    "have no answer": [{"messages": chat("Hi")}, {"input": "Hi", "output": " "}, {"messages": chat("Hi", "")}],
    "are empty": [{"messages": []}, {"messages": None, "id": 3}],
    "are labelled false": [
        {"prompt": "Hi", "completion": "Rude.", "label": False},
        {"input": "a", "output": "b", "kto_tag": 0},
    ],
    "have an image": [
        {"messages": chat("<image>What is it?", "A boat."), "images": ["1.png"]},
        {"messages": [said("user", [{"type": "image_url", "image_url": {"url": "1.png"}}]), KIND]},
    ],
    "have a message from 'narrator'": [{"messages": [said("narrator", "Later."), *chat("Hi", "Yes.")]}],
    "have a tool call whose arguments": [with_call(said("assistant", "", tool_calls=[FUNCTION | {"arguments": "{"}]))],
    "have options in 'choices'": [{"question": "Which?", "choices": ["this", "that"], "answer": 1}],
    "have options in 'A'": [{"question": "Which?", "A": "this", "B": "that", "C": "none", "answer": "B"}],
    "have a list of labels": [{"text": "A film.", "label": ["comedy", "drama"]}],
    "have no input": [{"input": "", "output": "Yes."}],
    "are not objects": ["Hi"],
}


def test_each_row_that_cannot_be_used_is_counted_under_its_own_reason(tmp_path):
    records = [{"messages": chat(word, "yes"), "label": 0} for word in WORDS] + list(chain(*UNUSABLE.values()))
    left_out = LeftOut()
    assert len(read_pairs(write(tmp_path / "rows.jsonl", records), left_out=left_out)) == len(WORDS)
    line = len(WORDS) + 1
    for sentence, (reason, its) in zip(left_out.sentences, UNUSABLE.items(), strict=True):
        assert f"since they {reason}" in sentence and sentence.endswith(f": {len(its)}. The first is line {line}.")
        line += len(its)


def test_options_that_a_prompt_names_are_sent(tmp_path):
    rows = [{"question": word, "choices": ["this", "that"], "answer": "this"} for word in WORDS]
    prompt = {"full": {"user": "{{ input }} {{ choices | join(' or ') }}?"}}
    family = read_own_data(write(tmp_path / "rows.jsonl", rows), Options(), prompt, None, 0)
    assert family.describe(family.episodes("train", 0, None)[0], "full").user_messages[0].endswith(" this or that?")


def splits_of(folder):
    family = read_own_data(str(folder), Options(), None, None, 0)
    return {split: [(row.input, *row.outputs) for row in rows] for split, rows in family.parts.items()}


@pytest.mark.parametrize(
    ("train", "test", "card"),
    [
        ("train.csv", "test.csv", ""),
        ("data.csv", "test.csv", ""),
        ("data/train-00000.csv", "data/dev_1.csv", ""),
        ("train/a.csv", "validation/a.csv", ""),
        ("a.csv", "b.csv", "[{split: train, path: a.csv}, {split: test, path: b.csv}]"),
    ],
)
def test_a_folder_is_read_as_its_files_are(train, test, card, tmp_path):
    wanted = {"train": [("café, noir", "007"), ("2024-03-01", "None")], "test": [("thé", "1.10")]}
    for name, rows in ((train, wanted["train"]), (test, wanted["test"])):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("\r\n".join(["input;output", *map(";".join, rows)]), encoding="cp1252")
    (tmp_path / "README.md").write_text(
        f"---\nconfigs: [{{config_name: default, data_files: {card}}}]\n---" * bool(card)
    )
    assert splits_of(tmp_path) == wanted
    assert [(row.input, *row.outputs) for row in read_pairs(tmp_path)] == wanted["test"]


def test_a_fault_in_a_folder_names_its_file(tmp_path):
    (tmp_path / "train.csv").write_text("input,output\na,b\nc,d,e\n")
    with pytest.raises(TaskDescError, match=r"train\.csv: line 3 has more cells"):
        splits_of(tmp_path)


def test_a_folders_test_file_is_never_trained_on_and_one_with_no_answers_is_passed_over(tmp_path):
    write(tmp_path / "test.jsonl", [{"input": "a", "output": "b"}])
    assert list(splits_of(tmp_path)) == ["test"]
    for name, output in (("train", "b"), ("test", None), ("dev", "c")):
        write(tmp_path / f"{name}.jsonl", [{"input": name, "output": output}])
    assert splits_of(tmp_path) == {"train": [("train", "b")], "test": [("dev", "c")]}


@pytest.mark.parametrize(
    ("first", "second", "are_same"),
    [
        ('Is "it" red, or blue?', "is it  red or BLUE", True),
        ("Don’t go.", "don't go", True),
        ("a+b", "a + b", True),
        ("1 23", "12 3", False),
        ("3.5", "35", False),
        ("C#", "C", False),
        ("10²", "102", False),
        ("?", "!", False),
    ],
)
def test_the_same_row(first, second, are_same):
    assert (gist(first) == gist(second)) == are_same


def twins(word):
    return [f"Is {word} red, or blue?", f'is "{word}" red or blue', f"IS  {word}, RED OR BLUE."]


@given(st.permutations([text for word in WORDS for text in twins(word)]), st.integers(0, 9))
def test_twins_are_never_parted_whatever_their_order(texts, seed):
    def held_out(order):
        pairs = grouped([Pair.of(text, ["red"]) for text in order], 0.3)
        return {pair.input for pair in hold_out(pairs, 0.3, random_places(pairs, np.random.default_rng(seed)))[1]}

    found = held_out(texts)
    assert len(found) == 9 and len(set(map(gist, found))) == 3 and found == held_out(sorted(texts))


def test_twins_count_once_in_an_audit_unless_their_answers_differ():
    rows = [{"input": text, "output": "red"} for word in WORDS for text in twins(word)]
    rows += [{"input": "Polish", "output": "a language"}, {"input": "polish", "output": "to shine"}]
    *others, first, second = read_pairs(rows)
    assert len(others) == len(WORDS) and first.group == second.group and first.outputs != second.outputs


def test_a_held_out_conversation_is_asked_for_its_last_call_and_its_last_reply(tmp_path):
    rows = [{"messages": [*tool_use(word)[:3], call("Bergen"), result("5"), KIND], "tools": TOOLS} for word in WORDS]
    family = read_own_data(write(tmp_path / "rows.jsonl", rows), Options(), None, 0.1, 0)
    first, second = family.episodes("test", 0, None)
    assert (first.scoring, json.loads(first.answers[0])[0]["arguments"]["place"]) == ("tool_call", "Bergen")
    assert (second.scoring, second.answers, family.count_rows([first, second])) == ("normalised", ["Kind."], 1)


def test_a_prompts_system_message_stays_where_the_chosen_reply_repeats_only_its_question():
    prompt = [said("system", "Be brief."), said("user", "Hi")]
    assert row_of({"prompt": prompt, "chosen": chat("Hi", "Kind."), "rejected": [RUDE]}).instruction == "Be brief."


def test_calls_that_are_written_out_stay_as_they_are_and_are_scored_as_calls():
    system, called = f"<tools>{json.dumps(TOOLS)}</tools>", f"<tool_call>\n{json.dumps(FUNCTION)}\n</tool_call>"
    texts = ["Tide?", called, "<tool_response>\n4\n</tool_response>", "Four."]
    turns = shared(("system", system), *zip(["human", "gpt", "tool", "gpt"], texts, strict=True))
    row = row_of({"conversations": turns, "tools": json.dumps(TOOLS)})
    assert (row.instruction, row.messages, list(row.tools)) == (system, chat(*texts), [])
    assert [each.episode([], "exact").scoring for each in row.to_score()] == ["tool_call", "exact"]


def test_a_label_of_0_and_1_is_refused_unless_it_is_plainly_a_class():
    def rows(reply, classes=2):
        return [{"prompt": word, "completion": reply(n), "label": n % classes} for n, word in enumerate(WORDS)]

    assert len(read_pairs(rows(lambda n: ["no", "yes"][n % 2]))) == len(read_pairs(rows(str, 3))) == 10
    with pytest.raises(TaskDescError, match="write it as false and true"):
        read_pairs(rows(str))


def test_one_question_with_other_tools_or_another_rejected_reply_is_no_contradiction():
    rows = [{"messages": USED[:2], "tools": TOOLS}, {"messages": chat("Tide at Oslo?", "I cannot.")}]
    assert [len(row.outputs) for row in read_pairs(rows)] == [1, 1]
    (row,) = read_pairs([{"prompt": "Hi", "chosen": f"Kind {n}.", "rejected": f"Rude {n}."} for n in range(2)])
    assert row.outputs == ["Kind 0.", "Kind 1."]


def test_a_description_replaces_only_an_instruction_that_all_rows_share():
    rows = [{"instruction": f"What is {word}?", "context": "A text.", "response": word} for word in WORDS]
    assert read_pairs(rows)[0].input == "What is apple?\n\nA text."
    assert read_pairs([{"instruction": "Say it.", "input": word, "output": word} for word in WORDS])[0].input == "apple"


def test_naming_the_output_leaves_the_usual_names_for_the_input():
    rows = [{"question": "Who?", "answers": {"text": ["Ann"], "answer_start": [3]}}]
    assert [(row.input, row.outputs) for row in read_pairs(rows, output_column="answers.text")] == [("Who?", ["Ann"])]


def test_a_saved_split_is_read_and_a_file_that_is_not_read_is_named(tmp_path, capsys):
    datasets.Dataset.from_dict({"text": WORDS, "label": ["a", "b"] * 5}).class_encode_column("label").save_to_disk(
        tmp_path / "saved"
    )
    assert {output for rows in splits_of(tmp_path / "saved").values() for _, output in rows} == {"a", "b"}
    (tmp_path / "files").mkdir()
    for name in ("train", "extra"):
        write(tmp_path / f"files/{name}.jsonl", [{"input": word, "output": name} for word in WORDS])
    assert {output for _, output in splits_of(tmp_path / "files")["train"]} == {"train"}
    assert "are not read: extra.jsonl" in capsys.readouterr().err
