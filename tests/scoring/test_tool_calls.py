import json

import pytest
from conversations import TOOLS, episode_of, tool_use

from hf_taskdesc.scoring.replies import parse_reply
from hf_taskdesc.scoring.scorers import CheckedScorer, score_of

RIGHT = '{"name": "tide", "arguments": {"place": "Oslo", "days": 2}}'


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        (f"<tool_call>\n{RIGHT}\n</tool_call>", 1),
        ('Let me look. [{"arguments":{"days":2.0,"place":"Oslo"},"name":"tide","id":"x"}]', 1),
        ('{"name": "tide", "parameters": "{\\"place\\": \\"Oslo\\", \\"days\\": 2}"}', 1),
        ('<|channel|>analysis<|message|>{}assistant to=functions.tide json<|message|>{"place": "Oslo", "days": 2}', 1),
        (f"<think>{RIGHT.replace('Oslo', 'Rome')}</think>{RIGHT}", 1),
        (f"<think>{RIGHT}</think>No.", 0),
        (RIGHT.replace("tide", "tides"), 0),
        (RIGHT.replace("2", '"2"'), 0),
        (RIGHT.replace("Oslo", "oslo"), 0),
        (RIGHT.replace(', "days": 2', ""), 0),
        (RIGHT.replace("2", '2, "unit": "m"'), 0),
        (RIGHT[:-1], 0),
        (RIGHT + RIGHT, 0),
        ("The tide at Oslo is 2.", 0),
    ],
)
def test_a_call_is_right_by_its_name_and_all_of_its_arguments(reply, score):
    episode = episode_of(tool_use("Oslo")[:2], TOOLS)
    assert score_of(episode, parse_reply(episode, reply)).value == score


def test_several_calls_may_come_in_any_order():
    calls = [{"name": "f", "arguments": {"x": x}} for x in (1, 2)]
    assert CheckedScorer.named("tool_call")(json.dumps(calls[::-1]), [json.dumps(calls)]).value == 1
