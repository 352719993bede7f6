import runpy

import numpy as np
import pytest
from helpers import ROOT
from hf_taskdesc.analysis.crossed import compare
from hf_taskdesc.analysis.verdicts import Variant, judge
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

share_decided = runpy.run_path(ROOT / "benchmarks/audit_errors.py")["share_decided"]
VARIANTS = [Variant("none", "", "baseline"), Variant("a", "A.", "description"), Variant("b", "B.", "description")]


@pytest.mark.parametrize(("comparisons", "draw_sd"), [(1, 0), (1, 0.05), (3, 0.05)])
def test_without_an_effect_few_audits_reach_a_verdict(comparisons, draw_sd):
    assert share_decided(1000, comparisons, draw_sd=draw_sd) <= 0.05 + 2 * (0.05 * 0.95 / 1000) ** 0.5


@pytest.mark.parametrize("repeat", [False, True])
def test_power(repeat):
    assert share_decided(500, 1, effect=0.15, repeat=repeat) >= 0.8


@given(st.data(), st.integers(2, 30), st.integers(1, 4), st.integers(1, 9))
def test_interval_p_value_and_verdict_agree(data, queries, draws, comparisons):
    first, second = (data.draw(arrays(bool, (queries, draws))).astype(float) for _ in range(2))
    found, swapped = compare(first, second, comparisons), compare(second, first, comparisons)
    assert -1 <= found["ci_low"] <= found["difference"] <= found["ci_high"] <= 1
    assert found["ci_low"] < found["ci_high"] and found["ci_low"] == pytest.approx(-swapped["ci_high"])
    assert (found["p_adjusted"] < 0.05) == (found["verdict"] != "inconclusive")


def test_an_effect_in_one_draw_alone_is_not_a_verdict():
    first, second = np.zeros((1000, 5)), np.zeros((1000, 5))
    first[:, 0] = 1
    assert compare(first, second)["verdict"] == "inconclusive"


def test_the_recommendation_is_confirmed_on_queries_that_did_not_choose_it():
    early, late = np.repeat([[1.0], [0.0]], 50, axis=0), np.repeat([[0.0], [1.0]], 50, axis=0)
    found = judge(VARIANTS, [0], {("none", 0): late, ("a", 0): early, ("b", 0): late})["recommendation"]
    assert (found["description"], found["confirmed"], found["confirmation"]["verdict"]) == ("a", False, "hurts")


def test_a_failed_request_removes_its_query_from_both_sides():
    right = np.ones((20, 2))
    failed = right.copy()
    failed[:5, 0] = np.nan
    first, second = judge(VARIANTS, [1], {("none", 1): right, ("a", 1): failed, ("b", 1): right})["comparisons"]
    assert (first["n"], first["accuracy"], first["difference"], second["n"]) == (15, 1, 0, 20)
    assert first["could_have_missed"] == first["ci_high"] > second["ci_high"] > 0
