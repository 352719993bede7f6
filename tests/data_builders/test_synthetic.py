import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from data_builders.errors import TaskDescError
from data_builders.families.synthetic.batch import SyntheticBatch
from data_builders.families.synthetic.levels import choose_level
from data_builders.families.synthetic.sampler import SPLITS, Sampler


def plain(p, a, b, op, x, y):
    return {"+": a * x + b * y, "-": a * x - b * y, "/": a * x * pow(b * y, -1, p)}[op] % p


def truth_table(row):
    inputs = range(1, row["p"])
    return tuple(plain(row["p"], row["a"], row["b"], row["op"], x, y) for x in inputs for y in inputs)


@st.composite
def samplers(draw):
    p = draw(st.sampled_from([3, 5, 7, 11, 13, 101]))
    level = choose_level(p, draw(st.floats(0, 2 * math.log(p - 1))))
    shots = draw(st.integers(0, min(20, (p - 1) ** 2 - 1)))
    split_by = draw(st.sampled_from(["pair", "function"]))
    return Sampler(p, level, shots, draw(st.integers(0, 2**32 - 1)), split_by, draw(st.booleans()))


@given(samplers(), st.sampled_from(SPLITS))
def test_episodes_obey_plain_arithmetic(sampler, split):
    for row in sampler.table(split, 6).to_pylist():
        p, a, b = row["p"], row["a"], row["b"]
        pairs = [(example["input"], example["output"]) for example in row["examples"]]
        inputs = [text for text, _ in pairs]
        assert len(pairs) == sampler.shots
        for text, output in [*pairs, (row["query"], *row["answers"])]:
            x, y = map(int, text.split())
            assert 0 < x < p and 0 < y < p
            assert output == str(plain(p, a, b, row["op"], x, y))
        assert row["repeated_query"] == (row["query"] in inputs)
        if sampler.distinct_inputs:
            assert len({*inputs, row["query"]}) == sampler.shots + 1
        a_low, a_high, b_low, b_high = row["window"]
        assert 1 <= a_low <= a <= a_high < p and 1 <= b_low <= b <= b_high < p
        assert (a_high - a_low + 1, b_high - b_low + 1) in sampler.level.widths


@given(samplers())
def test_rows_convert_back_to_the_same_arrays(sampler):
    batch, again = sampler.sample("test", 5), SyntheticBatch.from_episodes(list(sampler.batch("test", 5)))
    for name in ("task", "window", "equations"):
        assert np.array_equal(getattr(batch, name), getattr(again, name))


def test_a_batch_depends_on_seed_and_step_alone():
    def batch(seed, step):
        np.random.seed(None)
        return Sampler(7, choose_level(7, 1.0), 4, seed).table("train", 16, step).drop_columns("id")

    assert batch(1, 5) == batch(1, 5)
    assert batch(1, 6) != batch(1, 5) != batch(2, 5)


def test_every_level_and_shot_count_has_the_same_test_queries():
    first, second = (Sampler(11, choose_level(11, n), shots, 3).table("test", 50) for n, shots in ((0, 2), (3.307, 9)))
    assert first.select(["task", "query", "answers"]) == second.select(["task", "query", "answers"])


@pytest.mark.parametrize("split_by", ["pair", "function"])
def test_test_tasks_are_unseen_and_leaks_are_flagged(split_by):
    sampler = Sampler(7, choose_level(7), 0, 5, split_by)
    train, test, seen = ({row["task"]: row for row in sampler.table(s, 2000).to_pylist()} for s in SPLITS)
    assert train.keys() == seen.keys() and not train.keys() & test.keys()
    assert len(train) + len(test) == 108
    known = set(map(truth_table, train.values()))
    assert len(known | set(map(truth_table, test.values()))) == 42
    assert all(row["leaked"] == (truth_table(row) in known) for row in test.values())
    assert any(row["leaked"] for row in test.values()) == (split_by == "pair")
    assert {row["op"] for row in train.values()} == {row["op"] for row in test.values()} == set("+-/")


def test_inputs_and_windows_are_uniform():
    batch = Sampler(7, choose_level(7, widths=[3, 3]), 5, 0).sample("train", 20_000)
    for position in range(6):
        x, y, _ = batch.equations[:, position].T
        assert stats.chisquare(np.bincount((x - 1) * 6 + y - 1)).pvalue > 1e-4
    starts, counts = np.unique(batch.window[batch.task[:, 0] == 3, 0], return_counts=True)
    assert starts.tolist() == [1, 2, 3] and stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize(
    ("nats", "widths"), [(0, (10, 10)), (0.21, (9, 9)), (1.39, (5, 5)), (2.303, (2, 5)), (4.61, (1, 1))]
)
def test_a_level_gets_its_squarest_widths(nats, widths):
    assert choose_level(11, nats).widths == (widths,)


@pytest.mark.parametrize("nats", [3.307, 3.624, 3.759, 4.02, 4.094, 4.27, 4.317])
def test_a_level_that_no_widths_give_is_a_mixture(nats):
    window = Sampler(11, choose_level(11, nats), 0, 0).sample("test", 20_000).window
    products = (window[:, 1] - window[:, 0] + 1) * (window[:, 3] - window[:, 2] + 1)
    assert np.ptp(products) == 1
    assert math.log(100 / products.mean()) == pytest.approx(nats, abs=0.01)


@pytest.mark.parametrize("split_by", ["pair", "function"])
def test_a_larger_training_share_adds_to_a_smaller_ones_tasks(split_by):
    half, most = (Sampler(11, choose_level(11), 0, 5, split_by, train_share=share) for share in (0.5, 0.8))
    assert (half.tasks.train.sum(), most.tasks.train.sum()) == (150, 240)
    assert most.tasks.train[half.tasks.train].all()
    a, b, op = most.sample("test", 200).task.T
    assert not most.tasks.train[op, a - 1, b - 1].any()


def test_repeats_in_training_leave_the_test_episodes_as_they_are():
    plain, repeating = (Sampler(5, choose_level(5), 7, 0, repeats_in_training=repeats) for repeats in (False, True))
    assert all(plain.table(split, 50) == repeating.table(split, 50) for split in ("test", "test_seen"))
    assert not any(plain.table("train", 50)["repeated_query"].to_pylist())
    assert repeating.table("train", 50) == replace(plain, distinct_inputs=False).table("train", 50)


@pytest.mark.parametrize("share", [0, 0.01, 0.99, 1, -0.5, float("nan")])
def test_a_training_share_that_empties_a_split_is_refused(share):
    with pytest.raises(TaskDescError, match="leaves no task for training or none for testing"):
        Sampler(5, choose_level(5), 0, 0, train_share=share).sample("test", 1)
