"""A prompt as a list of messages, with fixed turns and fixed text, in audits, searches and builds."""

import json

import pytest
import yaml
from datasets import load_dataset
from servers import completion, serving

from data_builders import wording
from data_builders.user_files.templates import WholePrompt
from hf_taskdesc import Episode, TaskDescError, build_pairs, run_audit, run_search
from hf_taskdesc.search.candidates import Candidate

ROWS = [{"input": f"item-{number}-x", "output": f"c{number}"} for number in range(80)]
RULE = "Never guess. Reply with a code."
TURNS = [("user", "An item. Just one."), ("assistant", "c0 <b>")]


def prompt(system=f"Be brief. Add a joke.\n{{% fixed %}}{RULE}{{% endfixed %}}", turns=TURNS, last="{{ input }}"):
    said = [("system", system), *turns, ("user", last)]
    return {"messages": [{"role": role, "content": text} for role, text in said]}


def asked_by(command, folder, described, respond=lambda model, messages: "c1", **options):
    """Give the command's result, and the model and the (role, text) messages of each request."""
    asked = []

    def server(request):
        body = json.loads(request.body)
        asked.append((body["model"], [(said["role"], said["content"]) for said in body["messages"]]))
        return completion(respond(*asked[-1]))

    with serving(server) as url:
        return command(ROWS, described, model_name_or_path="m", endpoint=url, output_dir=folder, **options), asked


def test_an_audit_sends_the_messages_as_they_stand_and_adds_no_examples(tmp_path):
    audit, asked = asked_by(run_audit, tmp_path, {"a": prompt()})
    system = ("system", f"Be brief. Add a joke.\n{RULE}")
    assert sorted(said for _, said in asked if said[0][0] == "system") == sorted(
        [system, *TURNS, ("user", row["input"])] for row in ROWS
    )
    assert len(asked) == 2 * len(ROWS) and audit["descriptions"][1]["messages"] == prompt()["messages"]
    assert "c0 &lt;b&gt;" in (tmp_path / "report.html").read_text()
    assert asked_by(run_audit, tmp_path, {"a": prompt()}, dry_run=True)[0]["calls"] == len(asked)


def test_examples_that_are_asked_for_follow_the_fixed_ones(tmp_path):
    _, asked = asked_by(run_audit, tmp_path, {"a": prompt()}, shots=[1], repeats=1)
    own = [said for _, said in asked if said[0][0] == "system"]
    assert own and all(said[1:3] == TURNS and said[4][1] == f"c{said[3][1].split('-')[1]}" for said in own)


def test_a_comment_may_follow_a_role(tmp_path):
    (tmp_path / "d.yaml").write_text("a:\n  messages:\n    - role: user  # the query\n      content: '{{ input }}'\n")
    assert asked_by(run_audit, tmp_path / "out", tmp_path / "d.yaml")[1][-1][1][0][1].startswith("item-")


def test_a_row_that_is_a_fixed_example_is_not_asked(tmp_path, capsys):
    audit, _ = asked_by(run_audit, tmp_path, {"a": prompt(turns=[("user", "Item-3-x"), ("assistant", "c3")])})
    assert audit["queries"] == len(ROWS) - 1 and "fixed examples: 1" in capsys.readouterr().err


def test_ablations_leave_what_is_fixed_alone(tmp_path):
    audit, asked = asked_by(run_audit, tmp_path, {"a": prompt()}, ablate=True, max_eval_samples=4)
    assert [each["left_out"] for each in audit["descriptions"][2:]] == ["Be brief.", "Add a joke."]
    assert all(said[0][1].endswith(RULE) and said[1:3] == TURNS for _, said in asked if said[0][0] == "system")


def test_a_search_rewrites_only_what_is_free(tmp_path):
    def respond(model, messages):
        if model == "proposer":
            return "Give the code."
        return f"c{messages[-1][1].split('-')[1]}" if "Give the code" in messages[0][1] else "unknown"

    found, asked = asked_by(run_search, tmp_path, {"a": prompt()}, respond, proposer_model="proposer", max_calls=400)
    assert found["verdict"] == "helps"
    assert not [said for model, said in asked if model == "proposer" and "Never guess" in str(said)]
    own = [said for model, said in asked if model == "m"]
    assert own and all(RULE in said[0][1] and said[1:-1] == TURNS for said in own)
    written = yaml.safe_load((tmp_path / "descriptions.yaml").read_text())
    assert written["a"] == prompt() and written["found"]["messages"][1:] == prompt()["messages"][1:]


@pytest.mark.parametrize(
    ("words", "reworded"),
    [
        ("Hi.\n[<rules>]\nRule one. Rule two.\n[</rules>]", "Hi.\n[<rules>]\nNew.\n[</rules>]"),
        ("[Only this.]", "New.\n[Only this.]"),
        ("", "New."),
    ],
)
def test_a_rewrite_keeps_fixed_text_in_its_place(words, reworded):
    words, reworded = (text.replace("[", "{% fixed %}").replace("]", "{% endfixed %}") for text in (words, reworded))
    assert Candidate(WholePrompt(words, "{{ input }}"), "yours").reworded("New.", "rewritten").words == reworded


def test_a_search_accepts_a_proposal_as_long_as_the_users_prompt(tmp_path):
    own, proposal = "Think of " + "a thing, " * 120 + "and reply.", "Give the code of " + "the item, " * 100 + "please."
    respond = lambda model, _: proposal if model == "proposer" else "unknown"  # noqa: E731
    found, _ = asked_by(run_search, tmp_path, {"a": own}, respond, proposer_model="proposer", shots=0, max_calls=200)
    assert proposal in [each["text"] for each in found["candidates"] if each["origin"] == "induced"]


def test_a_built_dataset_keeps_the_turns_and_does_not_train_on_them(tmp_path):
    build_pairs(tmp_path / "built", source=ROWS, descriptions={"a": prompt()})
    episode = Episode.from_row(load_dataset(str(tmp_path / "built"), "a", split="train")[0])
    assert (episode.examples, episode.fixed_turns) == ([], [tuple(text for _, text in TURNS)])
    replies = [each[wording.PART] for each in wording.conversation(episode) if each["role"] == "assistant"]
    assert replies == [wording.Role.DESCRIPTION, wording.Role.ANSWER]


@pytest.mark.parametrize(
    ("described", "problem"),
    [
        (prompt(turns=TURNS[:1]), "Their roles are: system, user, user"),
        (prompt(last="No query."), "names no column"),
        (prompt("{% fixed %}Open."), "needs an {% endfixed %}"),
        (prompt()["messages"], "is a list"),
        (prompt() | {"system": "Both."}, "or `messages` alone"),
        ({"messages": [{"role": "user"}]}, "message 1 of 'a' needs a `role` and a `content`"),
        ("{% fixed %}Plain.{% endfixed %}", "is sent as it is, marks too"),
    ],
)
def test_faulty_messages_are_refused_with_the_cause(described, problem):
    with pytest.raises(TaskDescError, match=problem):
        run_audit(ROWS, {"a": described}, predictor=lambda episode: "", dry_run=True)
