"""What a build writes for TRL and lm-eval. `test_readers.py` gives the same files to those libraries."""

import ast
import json
import re
import shlex
from pathlib import Path

import jinja2
import pyarrow.parquet as pq
import pytest
import yaml
from datasets import load_dataset
from helpers import ROOT

from data_builders import wording
from data_builders.episodes import as_episodes
from data_builders.families.synthetic import sampler
from data_builders.publishing import exports, publish
from hf_taskdesc import (
    TaskDescError,
    build_cofe,
    build_family,
    build_instructions,
    build_pairs,
    build_spelling,
    build_synthetic,
)
from hf_taskdesc.cli import main

AWKWARD = f"{Path(__file__).with_name('awkward_tasks.py')}:Awkward"
SMALL = {"p": 11, "info_nats": [0, 4.605], "size": 12, "test_size": 9, "shots": 2}
VERBS = {"source": ROOT / "examples/past_tense.csv", "descriptions": {"full": "Give the past tense."}}


def rows_in(folder, config, split="test"):
    return [
        row for path in sorted(folder.glob(f"{config}/{split}-*.parquet")) for row in pq.read_table(path).to_pylist()
    ]


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def task_of(folder, name):
    return yaml.safe_load((folder / "lm_eval" / f"{name}.yaml").read_text(encoding="utf-8"))


def filled(template, rows):
    """Fill in a template for each row, with lm-eval's settings."""
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    environment.filters["regex_replace"] = lambda text, pattern, new: re.sub(pattern, new, text)
    return list(map(environment.from_string(template).render, rows))


def test_messages_are_the_chat_prompt_and_then_the_first_answer(tmp_path):
    build_family(tmp_path, task_family=AWKWARD, shots=1, format="messages")
    description, query = 'Copy {{ query }}, "as it is".', "{{ 7 * 7 }}"
    example = [("user", "Input: {% raw %} {# x"), ("assistant", "{% raw %} {# x")]
    described = [("user", f"{description}\n\n{example[0][1]}"), example[1]]
    last = [("user", f"Input: {query}"), ("assistant", query)]
    expected = {
        "none": [*example, *last],
        "plain": [*described, *last],
        "system": [("system", description), *example, *last],
        "whole": [("user", description), example[1], ("user", f"Say {query}"), last[1]],
        "turns": [*described, ("user", "Hello {"), ("assistant", "Hi }"), *last],
        "fixed": [("user", f"{description}\n\nHello {{"), ("assistant", "Hi }"), *example, *last],
    }
    for config, said in expected.items():
        row = rows_in(tmp_path, config)[0]
        assert list(row) == ["id", "task", "condition", "scoring", "messages"]
        assert [(message["role"], message["content"]) for message in row["messages"]] == said


@pytest.mark.parametrize(
    ("builder", "options", "config"), [(build_synthetic, SMALL, "nats_4.605"), (build_pairs, VERBS, "full")]
)
def test_both_formats_hold_the_same_rows(builder, options, config, tmp_path, monkeypatch):
    monkeypatch.setattr(sampler, "_NUMBERS_PER_TABLE", 100)
    monkeypatch.setattr(publish, "TABLES_PER_SHARD", 2)
    monkeypatch.setattr(exports, "_ROWS_AT_ONCE", 2)
    episodes = as_episodes(rows_in(builder(tmp_path / "episodes", **options), config, "train"))
    rows = load_dataset(str(builder(tmp_path / "messages", **options, format="messages")), config, split="train")
    for episode, row in zip(episodes, rows, strict=True):
        assert row["id"] == episode.id
        assert row["messages"] == [*wording.messages(episode), {"role": "assistant", "content": episode.answers[0]}]


@pytest.mark.parametrize("builder", [build_cofe, build_spelling, build_instructions])
def test_the_text_families_build_as_messages(builder, upstream, tmp_path):
    row = rows_in(builder(tmp_path, source=upstream, shots=1, format="messages"), "none")[0]
    assert [message["role"] for message in row["messages"]] == ["user", "assistant"] * 2


def test_the_card_of_messages_describes_and_rebuilds_them(tmp_path):
    folder = build_synthetic(tmp_path / "first", **SMALL, format="messages")
    card = (folder / "README.md").read_text()
    assert "SFTTrainer" in card and "lm_eval" not in card and "`answers`" not in card and "Metadata" not in card
    assert json.loads(re.search(r"```json\n(.*?)```", card, re.DOTALL)[1]) == rows_in(folder, "nats_0.000")[0]
    assert main([*shlex.split(re.search(r"taskdesc (build .*) DIR", card)[1]), str(tmp_path / "second")]) == 0
    assert files_in(tmp_path / "second") == files_in(folder)


def test_a_rebuild_leaves_no_task_without_its_rows(tmp_path):
    build_synthetic(tmp_path, **SMALL)
    build_synthetic(tmp_path, **SMALL | {"info_nats": 0})
    tasks = ["lm_eval/test-nats_0.000.yaml", "lm_eval/test_seen-nats_0.000.yaml"]
    assert sorted(name for name in files_in(tmp_path) if name.endswith(".yaml")) == tasks
    assert set(tasks) <= set(json.loads((tmp_path / "build.json").read_text())["files"])
    build_synthetic(tmp_path, **SMALL, format="messages")
    assert not (tmp_path / "lm_eval").exists()


@pytest.mark.parametrize("family", ["synthetic", "cofe", "spelling", "instructions", "pairs", "family"])
def test_an_unknown_format_is_refused_before_anything_is_read(family, tmp_path, capsys):
    needed = {"synthetic": [], "family": ["--task_family", "absent.py:Family"]}.get(family, ["--source", "./absent"])
    assert main(["build", family, *needed, "--format", "message", "--output_dir", str(tmp_path / "data")]) == 2
    assert "Did you mean 'messages'?" in " ".join(capsys.readouterr().err.split())
    assert not (tmp_path / "data").exists()


def test_an_edited_task_is_never_overwritten(tmp_path):
    (build_pairs(tmp_path, **VERBS) / "lm_eval/test-full.yaml").write_text("mine")
    with pytest.raises(TaskDescError, match="would be overwritten"):
        build_pairs(tmp_path, **VERBS, scoring="chrf")


@pytest.mark.parametrize("shots", [0, 2])
def test_a_task_asks_our_plain_prompt_and_holds_no_text_of_the_rows(shots, tmp_path):
    build_family(tmp_path, task_family=AWKWARD, shots=shots)
    for config in ("plain", "none", "system", "whole", "turns", "fixed", "lm_eval"):
        task, rows = task_of(tmp_path, f"test-{config}"), rows_in(tmp_path, config)
        assert filled(task["doc_to_text"], rows) == [wording.prompt_text(each, "plain") for each in as_episodes(rows)]
        assert list(map(ast.literal_eval, filled(task["doc_to_target"], rows))) == [row["answers"] for row in rows]
        assert task["dataset_kwargs"] == {"data_files": {"test": [f"{config}/test-00000.parquet"]}}
        assert "Copy" not in str(task) and str(tmp_path) not in str(task)


def test_each_choice_ends_in_a_newline_and_every_accepted_one_is_right(tmp_path):
    build_family(tmp_path, task_family=AWKWARD, task_options={"ranked": True}, shots=0)
    task, rows = task_of(tmp_path, "test-none"), rows_in(tmp_path, "none")
    assert task["output_type"] == "multiple_choice"
    assert ast.literal_eval(filled(task["doc_to_choice"], rows)[0]) == [f"{text}\n" for text in rows[0]["choices"]]
    right = list(map(ast.literal_eval, filled(task["doc_to_target"], rows)))
    assert right == [[0, 5], [1, 5], [2, 5], [3, 5], [4, 5], [5], [5, 6]]


@pytest.mark.parametrize(
    ("options", "read"), [({}, "one"), ({"ending": "\n."}, "one\ntwo"), ({"scoring": "rouge_l"}, "one\ntwo")]
)
def test_a_task_reads_as_many_lines_as_we_do(options, read, tmp_path):
    build_family(tmp_path, task_family=AWKWARD, task_options=options, shots=0)
    task = task_of(tmp_path, "test-none")
    assert re.findall(task["filter_list"][0]["filter"][0]["regex_pattern"], "\n one\ntwo")[0] == read
    longest = max(len(answer.encode()) for row in rows_in(tmp_path, "none") for answer in row["answers"])
    assert task["generation_kwargs"]["max_gen_toks"] > longest
