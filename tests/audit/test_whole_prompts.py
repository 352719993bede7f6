"""A system message and a user template: reading them, sending them, ablating them and training on them."""

import json

import pandas as pd
import pytest
from datasets import load_dataset
from helpers import SMOL, text_episode
from hypothesis import given
from hypothesis import strategies as st
from servers import completion, serving
from transformers import AutoTokenizer

from data_builders import wording
from data_builders.user_files.ablations import without_each_sentence
from data_builders.user_files.templates import WholePrompt
from hf_taskdesc import Episode, TaskDescError, build_pairs, run_audit, run_train
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.settings.predictor_parts import PromptSettings

ROWS = [{"Subject": f"s{n % 2}", "Ticket body": f"b{n // 2} {{{{ 7*7 }}}}", "output": f"a{n}"} for n in range(8)]
PROMPT = {"system": "Route it.", "user": "Re: {{ subject }}\n{{ ticket_body }}"}


def sent(tmp_path, data=ROWS, described=None, **options):
    """The messages of every request, as (role, text)."""
    asked = []

    def respond(request):
        asked.append(tuple((said["role"], said["content"]) for said in json.loads(request.body)["messages"]))
        return completion("a0")

    with serving(respond) as url:
        served = {"model_name_or_path": "m", "endpoint": url, "cache_dir": tmp_path / "cache", "shots": [0]}
        run_audit(data, described or {"a": PROMPT}, output_dir=tmp_path / "out", **served | options)
    return asked


def test_a_prompt_is_sent_as_it_ships_and_the_baseline_sees_the_same_cells(tmp_path):
    asked = sent(tmp_path, shots=[0, 1], repeats=1)
    assert (("system", "Route it."), ("user", "Re: s1\nb2 {{ 7*7 }}")) in asked
    assert (("user", "Input: subject: s1\nticket_body: b2 {{ 7*7 }}"),) in asked
    with_example = [said for said in asked if len(said) == 4]
    assert len(asked) == 32 and len(with_example) == 8
    for _, (_, example), (role, answer), (_, query) in with_example:
        row = next(row for row in ROWS if row["output"] == answer)
        assert role == "assistant" and example == f"Re: {row['Subject']}\n{row['Ticket body']}" != query


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx", "parquet"])
def test_every_kind_of_file_gives_the_same_prompts_and_keeps_its_other_columns(suffix, tmp_path):
    table = pd.DataFrame(ROWS).assign(model=["x", "y"] * 4, day=pd.Timestamp("2024-01-01")).iloc[:, ::-1]
    path = tmp_path / f"data.{suffix}"
    {
        "csv": lambda: table.to_csv(path, sep=";"),
        "jsonl": lambda: table.to_json(path, orient="records", lines=True, date_format="iso"),
        "xlsx": lambda: table.to_excel(path, startrow=2),
        "parquet": lambda: table.to_parquet(path),
    }[suffix]()
    assert set(sent(tmp_path / "file", path)) == set(sent(tmp_path / "rows"))
    predictions = pd.read_parquet(tmp_path / "file/out/predictions.parquet")
    assert set(predictions["metadata_model"]) == {"x", "y"} and set(predictions["model"]) == {"m"}


def test_a_template_gets_lists_as_lists_and_the_input_by_that_name(tmp_path):
    rows = [{"question": f"q{n}", "options": ["x", "é"], "output": "a0"} for n in range(4)]
    prompt = {"user": "{{ input }} {% for option in options %}({{ option }}){% endfor %} {{ options }}"}
    assert (("user", 'q1 (x)(é) ["x", "é"]'),) in sent(tmp_path, rows, {"a": prompt}, input_column="question")


def test_a_plain_description_stays_literal_and_may_be_the_system_message(tmp_path, capsys):
    rows = [{"input": f"q{n}", "tone": "calm", "output": "a0"} for n in range(4)]
    asked = sent(tmp_path, rows, {"a": 'Be {{ tone }}, as in {"a": 1}.'}, description_role="system")
    assert (("system", 'Be {{ tone }}, as in {"a": 1}.'), ("user", "Input: q1")) in asked
    assert (("user", "Input: q1"),) in asked and "{{ tone }} in 'Be" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ({"user": "{{ subject }} {{ ticket_bdy }}"}, "column 'ticket_bdy', which it lacks.*mean 'ticket_body'"),
        ({"user": "{{ titel }}"}, "no column named 'titel'"),
        ({"user": "{{ subject }}{% if false %}{{ unknown }}{% endif %}"}, "column 'unknown'"),
        ({"user": "{{ subject }} {{ Output }}"}, "give the answers away"),
        ({"user": "Route {subject}"}, "names no column"),
        ({"user": "{{ subject "}, "faulty template, in its line 1"),
        ({"user": "{{ subject | shout }}"}, "faulty template"),
        ({"user": "{{ subject.__class__ }}{{ ticket_body }}"}, "unsafe"),
        ({"user": "{% include 'secrets.txt' %}{{ subject }}{{ ticket_body }}"}, "fails on the row"),
        ({"sytem": "Hi.", "user": "{{ subject }}"}, "mean 'system'"),
        ({"system": "{{ subject }} {{ ticket_body }}", "user": "Go."}, "examples would look alike"),
    ],
)
def test_a_faulty_prompt_is_refused_before_anything_is_asked(prompt, message, tmp_path):
    with pytest.raises(TaskDescError, match=message):
        sent(tmp_path, described={"a": prompt}, shots=[1])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "sentence", "rest"),
    [
        ("One. Two.\n\nThree.", "Two.", "One.\n\nThree."),
        ("One.\n\nTwo. Three.", "Two.", "One.\n\nThree."),
        ("One.\n\nTwo.\n\nThree.", "Two.", "One.\n\nThree."),
        ("Rules:\n  - a\n  - b\n\nGo.", "- b", "Rules:\n  - a\n\nGo."),
        ("Rules:\n  - a\nGo.", "- a", "Rules:\nGo."),
        ("Rules:\n- a\n    - b", "- a", "Rules:\n    - b"),
        ("Rules:\n1. Be brief. Be kind.\n2. Go.", "1. Be brief.", "Rules:\n1. Be kind.\n2. Go."),
        ("一。二。\n三。", "二。", "一。\n三。"),
    ],
)
def test_an_ablation_leaves_the_layout_as_it_was(text, sentence, rest):
    assert dict(without_each_sentence(text))[sentence] == rest


@given(st.lists(st.sampled_from(["Aa.", "b c", "Dd!", " ", "\n", "\n\n", "  "]), max_size=12).map("".join))
def test_an_ablation_removes_its_sentence_and_nothing_else(text):
    for sentence, rest in without_each_sentence(text.strip()):
        assert sorted("".join((rest + sentence).split())) == sorted("".join(text.split()))
        assert len(rest.split("\n")) >= len([line for line in text.split("\n") if line.strip()]) - 1


def test_braces_and_fences_are_no_sentences():
    assert [sentence for sentence, _ in without_each_sentence('Like:\n```json\n{\n"a": 1\n}\n```')] == [
        "Like:",
        '"a": 1',
    ]


def test_a_plain_description_beside_a_template_is_said_to_get_its_columns(tmp_path, capsys):
    assert (("user", "Go.\n\nInput: subject: s1\nticket_body: b2 {{ 7*7 }}"),) in sent(
        tmp_path, ROWS, {"a": PROMPT, "b": "Go."}
    )
    assert "are sent every column that a template names" in capsys.readouterr().err


def test_a_column_may_have_any_name(tmp_path):
    names = ["2nd col", "self", "range", "repeated_query", "score", "metadata_score"]
    rows = [{"input": f"q{n}", "output": "a0", **{name: f"{name[0]}{n % 2}" for name in names}} for n in range(8)]
    described = {"a": {"user": "{{ input }} {{ _2nd_col }} {{ _self }} {{ range }}"}}
    assert (("user", "q3 21 s1 r1"),) in sent(tmp_path, rows, described, group_by=names)
    groups = json.loads((tmp_path / "out/audit.json").read_text())["groups"]
    assert {(row["column"], row["value"]) for row in groups} == {(name, name[0] + n) for name in names for n in "01"}


def test_an_ablation_keeps_a_templates_tags():
    prompt = WholePrompt("Be brief. Be kind.", "Read this.\nText: {{ body | default('a. b. c') }}")
    assert without_each_sentence(prompt) == [
        ("Be brief.", WholePrompt("Be kind.", prompt.user)),
        ("Be kind.", WholePrompt("Be brief.", prompt.user)),
        ("Read this.", WholePrompt(prompt.system, "Text: {{ body | default('a. b. c') }}")),
    ]


def test_a_local_model_reads_what_its_chat_template_would_give():
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    encoding = TextEncoding(tokenizer, PromptSettings(), 500)
    whole = text_episode(description_role="system", user_messages=["Of dog?", "Of bird?", "Of cat?"])
    for episode in (whole, whole.with_shots(1), whole.with_shots(0), text_episode(description_role="system")):
        expected = tokenizer.apply_chat_template(wording.messages(episode), add_generation_prompt=True)["input_ids"]
        assert encoding.prompt(episode).input_ids == expected
    assert wording.prompt_text(whole.with_shots(1), "plain").endswith("Of bird?\nOutput: i\nOf cat?\nOutput:")


@pytest.mark.parametrize("treatment", ["{{ raise_exception('No system role.') }}", ""])
def test_a_system_message_that_a_template_refuses_or_drops_opens_the_users(treatment):
    turn = f"{{% if m.role == 'system' %}}{treatment}{{% else %}}<|im_start|>{{{{ m.content }}}}<|im_end|>{{% endif %}}"
    tokenizer = AutoTokenizer.from_pretrained(SMOL, chat_template=f"{{% for m in messages %}}{turn}{{% endfor %}}")
    encoding = TextEncoding(tokenizer, PromptSettings(), 500)
    in_user_message = encoding.prompt(text_episode()).input_ids
    assert not encoding.remarks
    assert encoding.prompt(text_episode(description_role="system")).input_ids == in_user_message
    assert "no place for a system message" in " ".join(encoding.remarks)


def test_training_reads_the_prompts_that_an_audit_sends(tiny_llama, tmp_path, monkeypatch):
    folder = build_pairs(tmp_path / "data", source=ROWS, descriptions={"whole": PROMPT}, shots=2)
    asked = sent(tmp_path)
    for config in ("whole", "none"):
        for row in load_dataset(str(folder), config, split="train"):
            said = wording.messages(Episode.from_row(row).with_shots(0))
            assert tuple((each["role"], each["content"]) for each in said) in asked

    texts, sequence = [], TextEncoding.sequence

    def recorded(encoding, *arguments):
        texts.append(encoding.tokenizer.decode((found := sequence(encoding, *arguments)).input_ids))
        return found

    monkeypatch.setattr(TextEncoding, "sequence", recorded)
    options = {"condition": "whole", "shots": 1, "max_steps": 1, "max_new_tokens": 2, "output_dir": tmp_path / "run"}
    run_train(model_name_or_path=tiny_llama, dataset_name=folder, **options)
    start = "<|im_start|>system\nRoute it.<|im_end|>\n<|im_start|>user\nRe: s"
    texts = [text for text in texts if "{input}" not in text]  # that is the card's sample of the format
    assert len(texts) >= 6 and all(text.startswith(start) and text.count("Re: s") == 2 for text in texts)


def test_many_tasks_take_a_prompt_for_all_or_for_each(tmp_path):
    rows = [{"task": task, "word": f"w{n}", "output": f"{task}{n}"} for task in ("up", "down") for n in range(4)]
    levels = {
        "shared": {"system": "Do '{{ task }}'.", "user": "{{ word }}?"},
        "own": {"up": {"user": "Up: {{ word }}"}, "down": "Down."},
    }
    folder = build_pairs(tmp_path, source=rows, descriptions=levels, task_column="task", test_tasks=["up"], shots=0)
    shared, own = (load_dataset(str(folder), config) for config in levels)
    assert (shared["test"][0]["description"], shared["test"][0]["user_messages"]) == ("Do 'up'.", ["w0?"])
    assert (own["test"][0]["user_messages"], own["train"][0]["description"]) == (["Up: w0"], "Down.")
