"""A search's edits, its reading of proposals, and its ranking."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_builders.user_files.pairs import Pair
from hf_taskdesc.scoring.replies import answer_text
from hf_taskdesc.search.candidates import Candidate, gist, without_sentences
from hf_taskdesc.search.proposals import Reader, Request
from hf_taskdesc.search.proposer import as_episode_set
from hf_taskdesc.search.race import merits

ROWS = [
    Pair.of(given, [answer]) for given, answer in [("go", "went"), ("eat", "ate"), ("fine", "good"), ("猫", "ねこ")]
]
RULE = "Give the past tense."


def read(reply, was_cut=False, own_text="", rewritten=""):
    return Reader(ROWS, ["good"], [own_text]).read(
        Request("Look. It got these wrong.", [ROWS[0], *ROWS[2:]], rewritten), reply, was_cut
    )


@pytest.mark.parametrize(
    "reply",
    [
        f'Sure! Here is the instruction:\n\n"{RULE}"',
        f"Sure! Here is the instruction: {RULE}",
        f'Here is a clearer instruction: "{RULE}"',
        f'A clearer instruction would be:\n\n"{RULE}"',
        f"The rule is: {RULE}",
        f"<think>It went well.</think>**Instruction:** {RULE}",
        f"```text\n{RULE}\n```\nI hope this helps.",
        f"{RULE}\n\nThis works because of tenses.",
        f"Here you go!\n\n**Task:** Tenses\n\n**Instruction:** {RULE}\n\nI hope this helps!",
        f"{RULE} For example, went.",
        f"{RULE[:-1]}, such as went for go.",
        f"{RULE} So eat becomes ate.",
        f"{RULE}\nInput: run\nOutput: ran",
        f"{RULE} {RULE} {RULE}",
    ],
)
def test_an_instruction_is_found_among_chatter(reply):
    assert read(reply) == (RULE, None)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("The answer is WENT.", "it quotes answers"),
        ("猫はねこと書きます。", "it quotes answers"),
        ("The rule is:\n\n```python\ndef rule(verb): ...\n```", "it holds no instruction"),
        ("It got these wrong.", "it repeats the request"),
        ("12345 67890", "it holds no instruction"),
        ("<think>Let me see", "it holds no instruction"),
        ("Be brief, " * 80, "it is too long"),
    ],
)
def test_junk_is_discarded_with_its_reason(reply, reason):
    assert read(reply)[1] == reason


@pytest.mark.parametrize(
    "reply",
    [
        "Given a shell command, label it as one of: safe, unsafe.",
        "Label it.\nOutput format: a word.",
        f"{RULE}\nRule: use one word.",
        "写出反义词。",
    ],
)
def test_a_good_instruction_is_left_whole(reply):
    assert read(reply) == (reply, None)


def test_labels_and_the_users_own_examples_may_be_quoted():
    assert read("Reply good or bad.")[1] is None
    assert read("Like go and went, always.", own_text="For go, say went.")[1] is None


def test_a_reply_that_was_cut_off_loses_its_last_sentence():
    assert read(f"{RULE} Then add", was_cut=True) == (RULE, None)


def test_a_rewrite_of_a_long_prompt_keeps_its_paragraphs():
    text = f"{RULE}\n\nOutput format: one word."
    assert read(text, rewritten="Tense.\n\nOne word.") == (text, None)


@given(st.text(), st.booleans())
def test_any_reply_can_be_read(reply, was_cut):
    text, reason = read(reply, was_cut)
    assert reason or text.removesuffix(".") in reply


@given(st.integers(2, 12), st.integers(2, 12))
def test_every_sentence_is_dropped_once_however_little_room_there_is(total, most):
    sentences = [f"Do step {'abcdefghijkl'[number]}." for number in range(total)]
    children = list(without_sentences(Candidate(" ".join(sentences), "yours"), most))
    left_out = [[each for each in sentences if each not in child.description] for child in children]
    assert len(children) == min(total, most) and [each for dropped in left_out for each in dropped] == sentences
    for child, dropped in zip(children, left_out, strict=True):
        assert child.description == " ".join(each for each in sentences if each not in dropped)


def test_a_proposal_is_read_past_an_example():
    (episode,) = as_episode_set([Request("Rewrite it.", [])]).episodes
    reply = f"{RULE}\nInput: a verb\nOutput: one word"
    assert answer_text(episode, reply) == (reply, False)


def test_only_what_changes_no_meaning_makes_a_duplicate():
    assert gist('"Add  ONE."') == gist("add one") and gist("Add 1.5") != gist("Add 1 5") != gist("Add -1 5")


def test_log_probabilities_break_near_ties_but_do_not_outweigh_sure_scores():
    def best(calls):
        scores = np.array([np.arange(calls) < 0.5 * calls, np.arange(calls) < 0.4 * calls], dtype=float)
        return merits(scores, np.array([[-3.0] * calls, [-2.0] * calls])).argmax()

    assert (best(10), best(100)) == (1, 0)


def test_a_failed_request_is_not_a_wrong_answer():
    scores = np.array([[1, np.nan, 1], [1, 1, 0]])
    assert merits(scores, np.full_like(scores, np.nan)).tolist() == pytest.approx([1, 2 / 3])


def test_a_candidate_whose_requests_all_fail_comes_last():
    scores = np.array([[np.nan, np.nan], [0, 0]])
    assert merits(scores, np.full_like(scores, np.nan)).argmin() == 0
