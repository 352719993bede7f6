"""The docs' code runs as it is written, and their links lead somewhere."""

import json
import logging
import re
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, SMOL, rows_of
from servers import serving
from tickets import route

import hf_taskdesc
from hf_taskdesc.cli import main
from hf_taskdesc.store import columns

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/**/*.md")])


def text_of(name, heading=None):
    """A page of the manual, or its section under this heading."""
    page = (ROOT / "docs" / name).read_text()
    return page.split(f"\n## {heading}\n")[1].split("\n## ")[0] if heading else page


def run_code(text, skip=()):
    """A Python block that opens with a file's name is saved as that file. The rest are run, in order."""
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.S):
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(compile(code, "<docs>", "exec"), {"__name__": "__main__"})
        else:
            for line in code.replace("\\\n", "").splitlines():
                if (words := shlex.split(line, comments=True)) and not set(skip) & set(words):
                    assert words[0] == "taskdesc" and main(words[1:]) == 0, line


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    yield tmp_path
    logging.getLogger("hf_taskdesc").setLevel(logging.INFO)


def test_the_guide_to_extending(elsewhere):
    run_code(text_of("extending.md"), skip=["examples/boolean_functions.yaml"])  # test_example.py runs that
    outputs = elsewhere / "outputs"
    assert {row["probe"] for row in rows_of(outputs / "picks/results.jsonl")} == {
        None,
        "other_level",
        "wrong_description",
    }
    assert (outputs / "picks/figures/attention.png").exists() and (outputs / "lora/adapter_config.json").exists()
    assert {path.parent.name for path in elsewhere.glob("data/picks/*/*.parquet")} == {"none", "first", "both"}
    for run in ("graded", "nearest"):
        assert 0.5 in set(pd.read_parquet(outputs / run / "predictions.parquet")["score"])
    assert {row["accuracy"] for row in rows_of(outputs / "echo/results.jsonl")} < {0, 0.025, 0.05}
    assert all(0 < row["accuracy"] < 1 for row in rows_of(outputs / "first_letter/results.jsonl"))


def test_the_guide_to_the_python_api(elsewhere, capsys):
    run_code(text_of("python.md"))
    printed = capsys.readouterr().out
    assert "step 2" in printed and "'accuracy': 1.0" in printed
    assert rows_of(elsewhere / "outputs/in_memory/results.jsonl")[0]["n"] == 2


def test_the_trainer_in_a_script(elsewhere, tiny_gpt2, capsys):
    run_code(text_of("fine_tuning.md", "The Trainer in your own script").replace("distilbert/distilgpt2", tiny_gpt2))
    assert 0 <= float(capsys.readouterr().out.splitlines()[-1]) <= 1


def test_fine_tuning_on_a_cpu_goes_from_a_dataset_to_a_merged_model(elsewhere, tiny_llama):
    run_code(text_of("fine_tuning.md", "The same steps on a CPU").replace(SMOL, tiny_llama))
    outputs = elsewhere / "outputs"
    assert (outputs / "lora/adapter_config.json").exists() and (outputs / "merged/model.safetensors").exists()
    scored = {(row["condition"], row["shots"]) for row in rows_of(outputs / "eval/results.jsonl")}
    assert scored == {("nats_3.912", 0), ("nats_3.912", 3), ("nats_0.000", 3)}


def test_the_anchor_in_a_script(elsewhere, tiny_llama):
    run_code(text_of("listening.md", "The anchor").replace(SMOL, tiny_llama))
    assert (elsewhere / "outputs/anchored/checkpoint-2/anchor.safetensors").exists()


def test_the_episode_that_the_pages_show_is_the_one_that_the_dataset_holds(elsewhere, capsys):
    section, names = text_of("datasets.md", "Build and load one"), {}
    assert main(shlex.split(re.search(r"^taskdesc (build .*)", section, re.M)[1])) == 0
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], names)
    assert f"```text\n{capsys.readouterr().out}```" in section
    episode = names["episode"]
    examples = "     ".join(f"{each['input']} → {each['output']}" for each in episode["examples"])
    query = f"{episode['query']} → ?     (the answer is {episode['answers'][0]})"
    for page in ((ROOT / "README.md").read_text(), text_of("getting_started.md")):
        assert f"Description   {episode['description']}\nExamples      {examples}\nQuery         {query}" in page


def test_the_tickets_go_from_a_prompt_to_a_passed_and_a_failed_gate(elsewhere, capsys):
    commands = re.findall(r"^taskdesc (.*)", text_of("tickets.md").replace("\\\n", ""), re.M)
    with serving(route) as url:
        assert [main([*shlex.split(command), "--endpoint", url]) for command in commands] == [0, 0, 1, 0]
    assert "At most 800 calls, with about" in capsys.readouterr().out
    assert (elsewhere / "outputs/bare/summary.md").read_text().startswith("FAIL: 'bare' loses more than 0.05")
    audit = json.loads((elsewhere / "outputs/tickets/audit.json").read_text())
    assert [(row["difference"], row["verdict"]) for row in audit["comparisons"]] == [(0.375, "helps")]
    assert [row["accuracy"] for row in audit["fields"] if row["description"] == "none"] == [0.25, 0.25, 1]
    assert {(row["field"], row["given"], row["replies"]) for row in audit["confusions"]} == {("team", '"bugs"', 24)}
    assert audit["group_by"] == ["plan"]


def test_every_public_name_and_every_column_is_explained():
    assert not [name for name in hf_taskdesc.__all__ if f"`{name}`" not in (ROOT / "docs/python.md").read_text()]
    page = (ROOT / "docs/files.md").read_text()
    predictions, results = re.findall(r"## (?:predictions.parquet|results.jsonl)\n(.*?)(?=\n## )", page, re.S)
    assert not [name for name in columns.PREDICTIONS if f"`{name}`" not in predictions]
    assert not [name for name in columns.RESULTS if f"`{name}`" not in results]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_page_and_every_recipe_is_listed():
    readme = (ROOT / "README.md").read_text()
    assert not [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme]
    recipes = ROOT.glob("recipes/**/*.yaml")
    assert not [path for path in recipes if f"`{path.name}`" not in path.with_name("README.md").read_text()]
