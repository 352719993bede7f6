"""The scorers rouge_l and chrf, against values worked out from their definitions."""

import random

import pytest
from helpers import text_episode
from rouge_score.rouge_scorer import RougeScorer

from data_builders.episodes import SCORINGS
from hf_taskdesc.scoring.overlap import chrf, rouge_l
from hf_taskdesc.scoring.replies import parse_reply
from hf_taskdesc.scoring.scorers import score_of
from hf_taskdesc.settings.built_ins import SCORERS


@pytest.mark.parametrize(
    ("reply", "answer", "value"),
    [
        ("police kill the gunman", "police killed the gunman", 3 / 4),
        ("the gunman kill police", "police killed the gunman", 2 / 4),
        ("The cat.", "the cat sat down", 2 / 3),
        ("кошка спит дома", "Кошка ест дома", 2 / 3),
        ("schön", "schon", 0),
        ("cafe\u0301 noir", "café crème", 1 / 2),
        ("STRASSE", "Straße", 1),
        ("मैं घर जाता हूँ", "मैं घर जाती हूँ", 3 / 4),
        ("القط ينام", "القط يأكل", 1 / 2),
        ("고양이가 잔다", "고양이가 먹는다", 1 / 2),
        ("我喜欢狗。", "我喜欢猫", 3 / 4),
        ("我用Python写", "我用Rust写", 3 / 4),
        ("コーヒーが好き", "コーヒーが嫌い", 5 / 7),
        ("กินข้าว", "กินปลา", 3 / 5),
        ("→ ↑ ←", "→ ↓ ←", 2 / 3),
        ("❤️👍", "❤️👎", 1 / 2),
        ("!!!", "yes", 0),
        ("", "yes", 0),
    ],
)
def test_rouge_l_has_the_known_value_in_any_script(reply, answer, value):
    assert rouge_l(reply, [answer]) == pytest.approx(value)


def test_rouge_l_equals_rouge_scores_on_ascii():
    rng, words = (
        random.Random(0),
        ["It's", "3.5", "3.5km", "km", "to\nSt.", "Mary_s", "a", "A", "well-known", "inn!", "The", "the"],
    )
    for _ in range(200):
        reply, answer = (" ".join(rng.choices(words, k=rng.randint(1, 90))) for _ in range(2))
        assert rouge_l(reply, [answer]) == pytest.approx(
            RougeScorer(["rougeL"]).score(answer, reply)["rougeL"].fmeasure
        )


@pytest.mark.parametrize(
    ("reply", "answer", "value"),
    [
        ("abcd", "abce", (3 / 4 + 2 / 3 + 1 / 2 + 0) / 4),
        ("我喜欢狗", "我喜欢猫", (3 / 4 + 2 / 3 + 1 / 2 + 0) / 4),
        ("a", "ab", 5 / 9),  # a precision of 1 and a recall of 1/2, which counts more
        ("a b\nc", "abc", 1),
        ("AB", "ab", 0),
        ("", "ab", 0),
    ],
)
def test_chrf_has_the_known_value(reply, answer, value):
    assert chrf(reply, [answer]) == pytest.approx(value)


@pytest.mark.parametrize("scorer", [rouge_l, chrf])
def test_an_equal_reply_scores_1_and_the_best_answer_counts(scorer):
    for answer in ("went", "?!", "👍🏽", "猫", "a\nb", "\u200b"):
        assert scorer(answer, ["other", answer]) == 1
    assert scorer("the cat", ["a dog", "the cat sat", ""]) == scorer("the cat", ["the cat sat"]) > 0


@pytest.mark.parametrize("name", ["rouge_l", "chrf"])
def test_every_line_of_the_answer_is_read(name):
    episode = text_episode(answer="the cat sat down", scoring=name)
    reply = "<think>Hm.</think>Output: the cat\n\nsat down\nInput: a dog"
    assert score_of(episode, parse_reply(episode, reply)).value == 1


def test_builders_know_every_built_in_scorer():
    assert tuple(SCORERS) == SCORINGS
