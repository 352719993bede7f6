"""The scorers json, number and regex, on replies as they come."""

import pytest
from helpers import text_episode

from hf_taskdesc import Episode, TaskDescError, run_audit, run_eval
from hf_taskdesc.scoring.replies import parse_reply
from hf_taskdesc.scoring.scorers import CheckedScorer, score_of, scorer_of

TICKET = '{"team": "billing", "urgent": true, "order": {"items": [1, 2], "total": 2.5}}'


def scored(reply, answer, name, **options):
    episode = text_episode(answer=answer, scoring=name, scorer=CheckedScorer.named(name, options))
    return score_of(episode, parse_reply(episode, reply))


@pytest.mark.parametrize(
    ("reply", "answer", "value"),
    [
        ('{"order": {"total": 2.50, "items": [1.0, 2]},\n"urgent": true, "team": "billing"}', TICKET, 1),
        (f"Sure [1], with {{braces}}:\n```json\n{TICKET}\n```\nAnything else?", TICKET, 1),
        (f'<think>{{"team": "sales"}}</think>{TICKET}', TICKET, 1),
        (f'The form is {{"team": "…"}}, so: {TICKET}', TICKET, 1),
        (f'```\n{TICKET}\n```\nAnother would be {{"team": "sales"}}', TICKET, 1),
        (f"Here:\n```json\n{TICKET}\n```\nAn empty one would be {{}}.", TICKET, 1),
        ('{"team": "billing", "urgent": true, "why": "a reason"}', TICKET, 0.5),
        ('{"team": "Billing", "urgent": 1, "order": {"items": [2, 1], "total": "2.5"}}', TICKET, 0),
        ("{'team': 'billing', 'urgent': True}", TICKET, 0),
        ('{"ticket": {"team": "billing"}, oops', '{"team": "billing"}', 0),
        ('[{"team": "billing"}, {"team": "sales"}]', '{"team": "billing"}', 0),
        ('{"a.b": 1}', '{"a": {"b": 1}}', 0),
        ("{}", '{"due": null}', 0),
        ('{"due": null}', '{"due": null}', 1),
        ('{"id": 9007199254740993}', '{"id": 9007199254740992}', 0),
        ('{"name": "caf\\u00e9"}', '{"name": "café"}', 1),
        ("They are [1, 2].", "[1,2]", 1),
        ("true", "true", 1),
        ("1 or 2", "1", 0),
        ("[" * 3000, "[1]", 0),
    ],
    ids=lambda value: str(value)[:30],
)
def test_json_is_scored_field_by_field(reply, answer, value):
    assert scored(reply, answer, "json").value == value


def test_the_reason_names_the_wrong_fields():
    reason = scored('{"team": "sales"}', '{"team": "billing", "urgent": true}', "json").reason
    assert reason == 'team is "sales", not "billing"; urgent is missing, not true'


@pytest.mark.parametrize(
    ("reply", "answer", "value"),
    [
        ("She has 3 + 4 = 7, and 7 × 2 = 14.", "3 + 4 = <<3+4=7>>7 eggs, twice.\n#### 14", 1),
        ("It is 14, less 7.", "#### 14", 0),
        ("That makes $1,234.50.", "1234.5", 1),
        ("The answer is 18 dollars for 2 days.", "18", 1),
        ("The answer is 9 + 9 = 18.", "18", 1),
        ("The answer is 12. Wait, that is wrong: 12 + 6 = 18.", "18", 1),
        ("The answer is 18 or 19.", "18", 0),
        ("**Final answer:**\n18\n\nIt took 3 steps.", "18", 1),
        ("#### 1. Add\n9 + 9 is 18", "18", 1),
        ("So $\\boxed{1{,}000}$ in 2 steps.", "1000", 1),
        ("\\boxed{-\\frac{1}{2}}", "-0.5", 1),
        ("**Answer:**\n1. Start with 16 eggs.\n2. So she makes 18.", "18", 1),
        ("To find the answer: first take 16 eggs. She makes 18.", "18", 1),
        ("Twice 9. Answer: 18 eggs in 2 days", "18", 1),
        ("So \\boxed{18} for x = 2", "18", 1),
        ("The answer is 18 = 9*2", "18", 1),
        ("\\boxed{1,\\!000}", "1\\,000", 1),
        ("\\boxed{10\\,000}", "10000", 1),
        ("\\boxed{\\frac{-1}{2}}", "-0.5", 1),
        ("The answer is –5", "-5", 1),
        ("It falls to −7.", "7", 0),
        ("A loss: -$7", "-7", 1),
        ("Pages 3-5", "5", 1),
        ("44 g of CO2", "44", 1),
        ("12 m^2", "12", 1),
        ("2.5e3", "2500", 1),
        ("1/3", "0.3333333", 1),
        ("0.33", "1/3", 0),
        ("0.0000002", "0.0000001", 0),
        ("10000000000000000001", "10000000000000000000", 0),
        ("I cannot tell.", "0", 0),
        ("<think>18</think>No idea.", "18", 0),
    ],
)
def test_the_final_number_counts(reply, answer, value):
    assert scored(reply, answer, "number").value == value


def test_a_number_may_be_near():
    assert scored("3.14", "3.15", "number", tolerance="0.01").value == 1
    assert [scored(reply, "200", "number", relative_tolerance=0.01).value for reply in ("202", "203")] == [1, 0]


@pytest.mark.parametrize(
    ("reply", "answer", "pattern", "value"),
    [
        ("Order AB-123 has left.", r"AB-\d{3}\b", None, 1),
        ("Order AB-1234 has left.", r"AB-\d{3}\b", None, 0),
        ("Yes, it is.", "^(?i:yes)$", None, 0),
        ("<label>ham</label> or rather <label>Spam</label>", "spam", "<label>(.*?)</label>", 1),
        ("Well. <label>spam</label>", "<label>spam</label>", "<label>(.*?)</label>", 1),
        ("spam", "spam", "<label>(.*?)</label>", 0),
    ],
)
def test_regex(reply, answer, pattern, value):
    assert scored(reply, answer, "regex", pattern=pattern).value == value


def never_asked(episode):
    raise AssertionError("A call was paid for.")


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        ("{'a': 1}", {"scoring": "json"}, "needs outputs that are JSON"),
        ("none", {"scoring": "number"}, "needs a number in each output"),
        ("(", {"scoring": "regex"}, "is no regular expression"),
        ("1", {"scoring": "number", "scoring_options": {"tolerance": -1}}, "tolerance must be a number"),
        ("1", {"scoring": "number", "scoring_options": {"tolerence": 1}}, "Did you mean 'tolerance'"),
        ("1", {"scoring": "exact", "scoring_options": {"tolerance": 1}}, "not for exact"),
    ],
)
def test_what_a_scorer_cannot_read_is_refused_before_any_call(output, options, message, tmp_path):
    rows = [{"input": f"q{number}", "output": output if number == 3 else "1"} for number in range(6)]
    with pytest.raises(TaskDescError, match=message):
        run_audit(rows, {"a": "Do it."}, shots=[0], predictor=never_asked, output_dir=tmp_path / "audit", **options)
    episodes = [{"query": row["input"], "answers": [row["output"]]} for row in rows]
    with pytest.raises(TaskDescError, match=message):
        run_eval(dataset=episodes, shots=0, predictor=never_asked, output_dir=tmp_path / "eval", **options)


def nearly_three(episode):
    return "About 3.01, I think."


def test_a_run_takes_a_scorers_options(tmp_path):
    options = {
        "dataset": [{"query": "q", "answers": ["3"]}],
        "shots": 0,
        "predictor": nearly_three,
        "scoring": "number",
    }
    assert run_eval(output_dir=tmp_path / "a", **options)["accuracy"].item() == 0
    assert run_eval(output_dir=tmp_path / "b", scoring_options={"tolerance": 0.1}, **options)["accuracy"].item() == 1


def test_patterns_as_examples_get_a_warning(tmp_path, capsys):
    rows = [{"input": f"q{number}", "output": r"3\.\d+"} for number in range(6)]
    run_audit(rows, {"a": "Do it."}, shots=[1], scoring="regex", predictor=nearly_three, dry_run=True)
    assert "would not be right as replies" in capsys.readouterr().err


@pytest.mark.parametrize("scoring", ["normalised", "contains", "number"])
def test_a_long_dash_that_opens_a_number_is_its_sign(scoring):
    def score(reply, answer):
        return scorer_of(episode := Episode(query="q", answers=[answer], scoring=scoring))(
            reply, [answer], episode
        ).value

    assert (score("—3", "-3"), score("—3", "3")) == (1, 0)
    assert scoring == "normalised" or score("It is odd—3", "3") == 1
