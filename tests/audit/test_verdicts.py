"""An audit's statistics, on scores that are made up."""

import runpy

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hf_taskdesc.audit.types import Arm
from hf_taskdesc.audit.verdicts import Judge
from hf_taskdesc.statistics.paired import Paired, Replies
from hf_taskdesc.statistics.schedule import Schedule, share_of_alpha

simulation = runpy.run_path(ROOT / "benchmarks/audit_errors.py")
simulate = simulation["simulate"]
SEQUENTIAL = {"sequential": True}


def replies(scores, schedule):
    return Replies(np.asarray(scores, float), np.full(len(schedule), np.nan), schedule.queries, schedule.draws)


def of_table(table):
    queries, draws = np.indices(table.shape)
    return replies(table.ravel(), Schedule(queries.ravel(), draws.ravel(), [table.size]))


def judged(**tables):
    """Each description's scores are [query, draw]."""
    texts = [{"name": name, "text": name * (name != "none"), "kind": "description", "parent": None} for name in tables]
    design = {"models": ["m"], "descriptions": texts, "baseline": "none", "looks": {"1": [tables["none"].size]}}
    design |= {"sequential": False, "min_effect": 0, "max_loss": None, "min_accuracy": None}
    return Judge(design).verdicts({Arm("m", name, 1): of_table(table) for name, table in tables.items()})


@pytest.mark.parametrize("design", [{"draws": 1}, {}, SEQUENTIAL, {"queries": 30}], ids=str)
@pytest.mark.parametrize("truth", [{"draw_sd": 0.15}, {"repeat": True}, {"draw_sd": 0.05, "graded": True}], ids=str)
def test_without_an_effect_few_audits_reach_a_verdict(design, truth):
    assert simulate(400, 2, design, **truth).decided <= 0.05 + 2 * (0.05 * 0.95 / 400) ** 0.5


def test_a_thousand_calls_find_a_moderate_effect_that_varies_between_draws():
    found = simulate(300, 9, {}, effect=0.15, draw_sd=0.05)
    assert found.calls == 1000 and found.decided >= 0.95


def test_a_large_difference_is_settled_on_a_fifth_of_the_calls():
    found = simulate(300, 9, SEQUENTIAL, accuracy=0.3, effect=0.4, draw_sd=0.05)
    assert found.decided == 1 and found.calls <= 200


@given(st.integers(4, 300), st.integers(1, 6), st.booleans())
def test_a_schedule_asks_each_query_equally_often_and_spends_the_error_rate_once(queries, repeats, sequential):
    schedule = Schedule.spread(queries, repeats, np.random.default_rng(0), sequential)
    assert set(np.bincount(schedule.queries)) == {repeats}
    assert len(set(zip(schedule.queries, schedule.draws, strict=True))) == len(schedule) == schedule.looks[-1]
    assert np.ptp(np.bincount(schedule.draws)) <= 1 and (np.diff(schedule.draws) >= 0).all()
    assert sum(share_of_alpha(calls, schedule.looks) for calls in schedule.looks) == pytest.approx(1)


@given(st.data(), st.integers(2, 30), st.integers(1, 4), st.integers(1, 9), st.booleans())
def test_interval_p_value_and_verdict_agree(data, queries, times, comparisons, is_once):
    schedule = Schedule.once(queries) if is_once else Schedule.spread(queries, times, np.random.default_rng(0))
    first, second = (replies(data.draw(arrays(bool, len(schedule))), schedule) for _ in range(2))
    found, swapped = (Paired.of(*sides, comparisons).sides("") for sides in ((first, second), (second, first)))
    assert -1 <= found["ci_low"] <= found["difference"] <= found["ci_high"] <= 1
    assert found["ci_low"] < found["ci_high"] and found["ci_low"] == pytest.approx(-swapped["ci_high"])
    assert (found["p_adjusted"] < 0.05) == (found["verdict"] != "inconclusive")


def test_an_effect_in_one_draw_alone_is_not_a_verdict():
    for schedule in (
        Schedule.spread(1000, 1, np.random.default_rng(0)),
        Schedule.spread(200, 5, np.random.default_rng(0)),
    ):
        first, second = replies(schedule.draws == 0, schedule), replies(np.zeros(len(schedule)), schedule)
        assert Paired.of(first, second).comparison.verdict == "inconclusive"


def test_an_effect_on_two_queries_is_not_a_verdict_however_often_they_recur():
    schedule = Schedule.spread(40, 50, np.random.default_rng(0))
    first, second = replies(schedule.queries < 2, schedule), replies(np.zeros(len(schedule)), schedule)
    assert Paired.of(first, second).comparison.verdict == "inconclusive"


@pytest.mark.parametrize("truth", [{"flips": 0.02}, {"flips": 0.1, "draws": None, "draw_sd": 0.02}], ids=str)
def test_a_gate_seldom_passes_a_loss_at_its_margin_and_asks_for_enough_rows(truth):
    truth = truth | {"max_loss": 0.05}
    assert simulation["wrong_passes"](400, 2000, truth) <= 0.05
    asked, passed, used = simulation["with_rows_asked_for"](200, 50, truth)
    assert passed >= 0.9 and used < asked < 1000


def test_the_recommendation_is_the_baseline_unless_something_clearly_beats_it():
    half, more, every = (np.arange(100)[:, None] < right for right in (50, 52, 100))
    found = judged(none=half, a=more)["recommendation"]
    assert (found["description"], found["confirmed"], found["confirmation"]["against"]) == ("none", False, "a")
    found = judged(none=half, a=more, longer=every, b=every)["recommendation"]
    assert (found["description"], found["confirmed"], found["confirmation"]["difference"]) == ("b", True, 0.5)


def test_a_failed_request_removes_its_query_from_both_sides():
    right = np.ones((20, 1))
    failed = right.copy()
    failed[:5, 0] = np.nan
    first, second = judged(none=right, a=failed, b=right)["comparisons"]
    assert (first["n"], first["accuracy"], first["difference"], second["n"]) == (15, 1, 0, 20)
    assert first["could_have_missed"] == first["ci_high"] > second["ci_high"] > 0
