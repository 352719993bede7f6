"""A fine-tuning file gives episodes whose description is its instruction, whatever its shape."""

import csv
import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_builders.errors import TaskDescError
from data_builders.user_files.own_data import read_own_data
from data_builders.user_files.tables import Options

WORDS = ["apple", "bird", "cloud", "dune", "echo", "fern", "gate", "hill", "iris", "jade"]
SHOUT = "Shout the word."


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read(path, descriptions=None, test_share=None, seed=0, **options):
    return read_own_data(str(path), Options(**options), descriptions, test_share, seed)


def family_of(folder, rows, **options):
    (folder / "rows.jsonl").write_text(lines(rows))
    return read(folder / "rows.jsonl", **options)


def episodes_of(family, split=None):
    splits = [split] if split else family.splits
    return [episode for name in splits for episode in family.episodes(name, 0, np.random.default_rng(0))]


def seen(family, level="full"):
    """Each row's description, last message and answer."""
    found = episodes_of(family)
    return sorted((family.describe(each, level).description, each.user_messages[-1], each.answers[0]) for each in found)


def said(*turns):
    return [{"role": role, "content": text} for role, text in turns]


def alpaca(word):
    return {"instruction": SHOUT, "input": word, "output": word.upper()}


WITH_AN_INSTRUCTION = {
    "alpaca": alpaca,
    "dolly": lambda word: {"instruction": SHOUT, "context": word, "response": word.upper(), "category": "open_qa"},
    "messages": lambda word: {"messages": said(("system", SHOUT), ("user", word), ("assistant", word.upper()))},
    "sharegpt": lambda word: {
        "conversations": [
            {"from": who, "value": text} for who, text in (("system", SHOUT), ("human", word), ("gpt", word.upper()))
        ]
    },
    "prompt and completion, as messages": lambda word: {
        "prompt": said(("system", SHOUT), ("user", word)),
        "completion": said(("assistant", word.upper())),
    },
    "a column for the system": lambda word: {"system_prompt": SHOUT, "question": word, "response": word.upper()},
}


@pytest.mark.parametrize("shape", WITH_AN_INSTRUCTION)
def test_the_instruction_is_the_description_and_none_lacks_it(tmp_path, shape):
    family = family_of(tmp_path, map(WITH_AN_INSTRUCTION[shape], WORDS))
    assert family.levels == ["none", "wrong", "full"]
    assert seen(family) == [(SHOUT, word, word.upper()) for word in WORDS]
    assert seen(family, "none") == [("", word, word.upper()) for word in WORDS]
    episodes = episodes_of(family)
    assert not any(episode.examples or SHOUT in episode.query for episode in episodes)
    assert {episode.description_role for episode in episodes} == {"user" if shape in ("alpaca", "dolly") else "system"}


@pytest.mark.parametrize(
    "names",
    [("prompt", "completion"), ("question", "answer"), ("text", "label"), ("sentence", "label"), ("text", "category")],
)
def test_usual_columns_need_no_flags(tmp_path, names):
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("idx", *names), *((n, word, word.upper()) for n, word in enumerate(WORDS))])
    family = read(tmp_path / "rows.csv")
    assert family.levels == ["none"]
    assert seen(family, "none") == [("", word, word.upper()) for word in WORDS]


def test_columns_that_could_be_read_in_two_ways_are_refused(tmp_path):
    with pytest.raises(TaskDescError, match="'text' with 'label' or 'text' with 'category'"):
        family_of(tmp_path, [{"text": word, "label": 1, "category": "a"} for word in WORDS])


def test_a_packed_file_a_file_with_no_header_and_nested_fields_are_read(tmp_path):
    wanted = [("", word, word.upper()) for word in WORDS]
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(lines(map(alpaca, WORDS)).encode()))
    (tmp_path / "bare.tsv").write_text("".join(f"{word}\t{word.upper()}\tseen\n" for word in WORDS))
    nested = [{"instruction": SHOUT, "instances": [{"input": word, "output": word.upper()}]} for word in WORDS]
    assert seen(read(tmp_path / "rows.jsonl.gz"), "none") == wanted
    assert seen(read(tmp_path / "bare.tsv", input_column="0", output_column="1"), "none") == wanted
    family = family_of(tmp_path, nested, input_column="instances.input", output_column="instances.0.output")
    assert seen(family) == [(SHOUT, word, word.upper()) for word in WORDS]


def test_an_answer_keeps_its_layout(tmp_path):
    body = "    y = x + 1\n\n    return y"
    family = family_of(tmp_path, [{"prompt": f"def {word}(x):", "completion": body + "\n"} for word in WORDS])
    assert {answer for *_, answer in seen(family, "none")} == {body}


def test_a_conversation_keeps_its_history(tmp_path):
    def talk(word):
        turns = [f"Remember {word}.", "Done.", "Which word was it?", word, "Thanks, and one more thing"]
        return {"conversations": [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(turns)]}

    found = episodes_of(family_of(tmp_path, map(talk, WORDS)))
    assert sorted(
        (each.answers[0], list(map(tuple, each.earlier_turns)), each.user_messages[-1]) for each in found
    ) == [(word, [(f"Remember {word}.", "Done.")], "Which word was it?") for word in WORDS]


@given(st.permutations(WORDS + WORDS[:4]), st.integers(0, 5))
def test_the_held_out_rows_share_no_input_with_training_and_ignore_the_order(tmp_path_factory, words, seed):
    def split(order):
        family = family_of(tmp_path_factory.mktemp("rows"), map(alpaca, order), seed=seed)
        return [{episode.query for episode in episodes_of(family, name)} for name in ("train", "test")]

    train, test = split(words)
    assert len(test) == 2 and train == set(WORDS) - test
    assert [train, test] == split(WORDS)


def test_a_datasets_own_split_is_held_out_without_its_training_rows(tmp_path):
    parts = {"train": WORDS[:7], "validation": WORDS[6:]}
    for split, words in parts.items():
        pd.DataFrame({"sentence": words, "label": [len(word) for word in words]}).to_parquet(
            tmp_path / f"{split}.parquet"
        )
    family = read(tmp_path)
    assert [episode.query for episode in episodes_of(family, "test")] == WORDS[7:]
    assert len(episodes_of(family, "train")) == 7
    assert "are training rows too: 1" in family.left_out.sentences[0]


def test_a_wrong_instruction_is_another_rows(tmp_path):
    rows = [{"instruction": f"Task {n % 3}.", "input": word, "output": word} for n, word in enumerate(WORDS)]
    family = family_of(tmp_path, rows)
    pairs = {tuple(family.describe(each, at).description for at in ("full", "wrong")) for each in episodes_of(family)}
    assert all(own != wrong for own, wrong in pairs)
    assert {wrong for _, wrong in pairs} == {"Task 0.", "Task 1.", "Task 2."}


def test_descriptions_reword_the_instruction_or_give_the_one_that_is_missing(tmp_path):
    reworded = family_of(tmp_path, map(alpaca, WORDS), descriptions={"loud": "In capitals."})
    plain = [{"text": word, "label": word.upper()} for word in WORDS]
    supplied = family_of(tmp_path, plain, descriptions={"mine": SHOUT, "loud": "In capitals."}, input_prefix="")
    assert supplied.level("mine").name == "full"
    for family in (reworded, supplied):
        assert family.levels == ["none", "wrong", "loud", "full"]
        assert seen(family) == [(SHOUT, word, word.upper()) for word in WORDS]
        assert seen(family, "loud") == [("In capitals.", word, word.upper()) for word in WORDS]


def test_one_text_cannot_reword_several_instructions(tmp_path):
    rows = [{"instruction": f"Spell {word}.", "input": "", "output": word} for word in WORDS]
    with pytest.raises(TaskDescError, match="one text cannot reword them"):
        family_of(tmp_path, rows, descriptions={"short": "Spell."})
    family = family_of(tmp_path, rows, descriptions={"short": {f"Spell {word}.": word for word in WORDS}})
    assert seen(family, "short") == [(word, "", word) for word in WORDS]


@pytest.mark.parametrize(
    ("answer", "scoring"),
    [
        ("{}", "normalised"),
        ("The word {} is one of ten that stand in this list, in order.", "rouge_l"),
        ('{{"word": "{}"}}', "json"),
        ("Each {} costs 2, so three of them cost 3 * 2 = <<3*2=6>>6.\n#### 6", "number"),
        ("<think>The word is {}, which takes a long while to think about.</think>yes", "normalised"),
    ],
)
def test_the_scoring_suits_the_answers(tmp_path, answer, scoring):
    family = family_of(tmp_path, [{"input": word, "output": answer.format(word)} for word in WORDS])
    assert {episode.scoring for episode in episodes_of(family)} == {scoring}


def chat(*texts):
    return {"messages": said(*zip(["user", "assistant"] * len(texts), texts, strict=False))}


@pytest.mark.parametrize(
    "row",
    [
        lambda n: chat("Hi" if n < 40 else f"Hi, {n}", "Hello.", f"Double {n}.", str(2 * n)),
        lambda n: {"instruction": f"Double {n}.", "input": "<noinput>", "output": str(2 * n)},
        lambda n: {"instruction": f"What is on line {n}?", "context": "One passage.", "response": str(n)},
    ],
)
def test_a_fifth_is_held_out_although_most_rows_open_alike(tmp_path, row):
    family = family_of(tmp_path, map(row, range(50)))
    assert [len(episodes_of(family, split)) for split in ("train", "test")] == [40, 10]


def test_a_held_out_row_that_training_asks_in_any_turn_is_not_scored(tmp_path):
    (tmp_path / "train.jsonl").write_text(lines(chat(word, "Yes.", "Sure?", "Sure.") for word in WORDS[:5]))
    (tmp_path / "test.jsonl").write_text(lines(chat(word, "Indeed.") for word in WORDS[3:]))
    assert [episode.query for episode in episodes_of(read(tmp_path), "test")] == WORDS[5:]
    assert len(episodes_of(read(tmp_path, test_share=1))) == 7  # its own test split, and no training row


def test_an_input_keeps_its_layout(tmp_path):
    code = "    if x:\n        return {}"
    rows = [{"instruction": "Run it.", "input": code.format(word), "output": word} for word in WORDS]
    assert [message for _, message, _ in seen(family_of(tmp_path, rows))] == list(map(code.format, WORDS))


def test_a_question_and_a_history_beside_an_instruction_are_sent_and_other_columns_are_named(tmp_path, capsys):
    rows = [{"instruction": SHOUT, "question": it, "output": "!", "history": [["Hi", it]], "by": "me"} for it in WORDS]
    family = family_of(tmp_path, rows)
    assert seen(family, "none") == [("", f"{SHOUT}\n\n{word}", "!") for word in WORDS]
    assert all(each.earlier_turns == [("Hi", each.user_messages[-1].split()[-1])] for each in episodes_of(family))
    assert "does not see: by." in capsys.readouterr().err


def test_a_role_is_read_in_any_case(tmp_path):
    rows = [{"messages": said(("System", SHOUT), ("USER ", word), ("Assistant", word))} for word in WORDS]
    assert seen(family_of(tmp_path, rows)) == [(SHOUT, word, word) for word in WORDS]


def test_an_answer_that_lacks_the_form_of_the_others_is_matched_as_text(tmp_path):
    rows = [{"input": word, "output": json.dumps({"word": word * 12})} for word in WORDS]
    found = episodes_of(family_of(tmp_path, [*rows, {"input": "x", "output": "{"}]))
    assert {each.query: each.scoring for each in found} == dict.fromkeys(WORDS, "json") | {"x": "normalised"}
