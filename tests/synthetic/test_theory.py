import itertools
import math

import numpy as np
import pytest

from data_builders.families.synthetic.levels import choose_level
from data_builders.families.synthetic.references import true_information
from data_builders.families.synthetic.sampler import Sampler
from hf_taskdesc.synthetic import theory


@pytest.mark.parametrize(("candidates", "gains"), [(9, (0.23, -0.19)), (1, (99, -0.99)), (100, (-0.99, 99))])
def test_theorem_1_gives_the_papers_worked_values(candidates, gains):
    assert theory.relative_gains(candidates, 10) == pytest.approx(gains, abs=0.005)
    share = theory.description_share(candidates, 10)
    assert (share / (1 - share)) ** 2 - 1 == pytest.approx(gains[0], abs=0.005)


@pytest.mark.parametrize("candidates", [1, 6, 100])
def test_theorem_2_is_its_own_substitution_times_the_candidates(candidates):
    f, other = np.array([1 / candidates, 10 / 100]), np.array([1 / candidates, 0])
    substituted = np.diag(f) @ (np.outer(f, f) - np.eye(2)) @ other
    assert theory.learning_speeds(candidates, 10) == pytest.approx(candidates * substituted)


@pytest.mark.parametrize("p", [5, 7, 11])
def test_the_bounds_hold_at_every_level(p):
    for widths in itertools.combinations_with_replacement(range(1, p), 2):
        level = choose_level(p, widths=widths)
        found = theory.information_bounds(p, level) | theory.likelihood_bounds(p, level)
        assert found["least_slack"] > -1e-9 and found["elbo"] <= found["log_likelihood"] + 1e-9
        assert found["reconstruction"] <= found["reconstruction_bound"] + 1e-9
        assert -1e-9 <= found["information"] <= found["entropy"] + 1e-9
        assert found["information"] == pytest.approx(true_information(p, [[1, widths[0], 1, widths[1]]]), abs=1e-9)
        assert found["reconstruction"] == pytest.approx(math.log(math.prod(widths)), abs=1e-9)


def test_equation_3_with_examples_and_at_its_ends():
    none, partial, exact = (choose_level(7, widths=(width, width)) for width in (6, 3, 1))
    alone, helped = (theory.likelihood_bounds(7, partial, shown) for shown in ([], [(1, 2)]))
    assert alone["elbo"] < alone["log_likelihood"] < helped["log_likelihood"] and helped["least_slack"] > -1e-9
    assert theory.likelihood_bounds(7, exact)["elbo"] == pytest.approx(0)
    # Of 36 sums, 6 are 0 and 5 are each other value. Quotients are uniform on 1..6.
    entropy = 2 / 3 * (math.log(6) / 6 + 30 / 36 * math.log(36 / 5)) + math.log(6) / 3
    assert theory.likelihood_bounds(7, none)["log_likelihood"] == pytest.approx(-entropy)


def test_the_joint_distribution_is_the_samplers():
    level = choose_level(5, widths=(2, 3))
    sampler = Sampler(5, level, 0, 100)
    batches = [sampler.sample(split, 50_000) for split in ("train", "test")]
    window, task = (np.concatenate([getattr(batch, key) for batch in batches]) for key in ("window", "task"))
    counts = np.zeros((6, 16))
    np.add.at(counts, ((window[:, 0] - 1) * 2 + window[:, 2] - 1, (task[:, 0] - 1) * 4 + task[:, 1] - 1), 1)
    assert counts / len(task) == pytest.approx(theory.joint_distribution(5, level), abs=0.003)
