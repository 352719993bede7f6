import itertools
from dataclasses import replace

import numpy as np
import pytest

from data_builders.families.synthetic import references
from data_builders.families.synthetic.batch import SyntheticBatch
from data_builders.families.synthetic.levels import choose_level
from data_builders.families.synthetic.sampler import Sampler
from data_builders.families.synthetic.tasks import apply

# p, Ra, Rb, Equation 6, true information, Bayes with no example, with a distinct one, with an independent one
TABLE = [
    (11, 10, 10, 0, 0, 0.1000, 0.4606, 0.4660),
    (11, 9, 9, 0.2107, 0.2773, 0.1100, 0.5370, 0.5416),
    pytest.param(11, 5, 5, 1.3863, 1.5987, 0.1917, 0.7766, 0.7788, marks=pytest.mark.slow),
    (11, 1, 10, 2.3026, 2.3026, 0.1000, 1, 1),
    (11, 2, 5, 2.3026, 2.4258, 0.2541, 0.9176, 0.9184),
    (11, 2, 2, 3.2189, 3.2529, 0.3430, 0.9748, 0.9751),
    (11, 1, 1, 4.6052, 4.6052, 1, 1, 1),
    (7, 6, 6, 0, 0, 0.1667, 0.5397, 0.5525),
    (7, 2, 2, 2.1972, 2.2539, 0.3966, 0.9643, 0.9653),
]


def every_episode(p, ra, rb, shots):
    """With their probabilities. x is 1 throughout, since scaling x and y together only relabels the answers."""

    def windows(width):
        for value in range(1, p):
            starts = [low for low in range(1, p - width + 1) if low <= value < low + width]
            yield from ((value, low, low + width - 1, 1 / len(starts)) for low in starts)

    cases = itertools.product(windows(ra), windows(rb), range(3), itertools.product(range(1, p), repeat=shots + 1))
    rows = np.array([(a[0], b[0], op, *a[1:3], *b[1:3], a[3] * b[3], *ys) for a, b, op, ys in cases])
    task, window, y = rows[:, :3].astype(int), rows[:, 3:7].astype(int), rows[:, 8:].astype(int)
    r = apply(p, task[:, :1], task[:, 1:2], task[:, 2:], 1, y)
    return SyntheticBatch(p, task, window, np.stack([np.ones_like(y), y, r], axis=2)), rows[:, 7]


@pytest.mark.parametrize(("p", "ra", "rb", "nats", "true", "none", "distinct", "independent"), TABLE)
def test_references_match_the_exact_values(p, ra, rb, nats, true, none, distinct, independent):
    assert choose_level(p, widths=[ra, rb]).nats == pytest.approx(nats, abs=6e-5)
    assert references.true_information(p, [[1, ra, 1, rb]]) == pytest.approx(true, abs=6e-5)
    batch, weights = every_episode(p, ra, rb, 0)
    assert np.average(references.credit(batch, references.bayes(batch)), weights=weights) == pytest.approx(
        none, abs=6e-5
    )

    batch, weights = every_episode(p, ra, rb, 1)
    credit = references.credit(batch, references.bayes(batch))
    assert np.average(credit, weights=weights) == pytest.approx(independent, abs=6e-5)
    # A repeat here stands for p−1 proportional inputs, of which only one is the query itself.
    weights = np.where(batch.repeated_query, weights * (p - 2) / (p - 1), weights)
    assert np.average(credit, weights=weights) == pytest.approx(distinct, abs=6e-5)


def test_the_memoriser_knows_training_tasks_and_guesses_where_the_window_has_none():
    sampler = Sampler(11, choose_level(11, widths=[1, 1]), 3, 0)
    seen, unseen = (sampler.sample(split, 20_000) for split in ("test_seen", "test"))
    assert set(references.credit(seen, references.memoriser(seen, sampler.tasks.train))) == {1}
    guessed = references.credit(unseen, references.memoriser(unseen, sampler.tasks.train))
    assert guessed.mean() == pytest.approx(references.chance(11), abs=0.01)


def test_the_memoriser_keeps_the_tasks_that_match_most_examples():
    # The task is x + y mod 5. Of those known, 2x + 4y fits one example, and 2x + 2y fits none.
    equations = np.array([[[1, 3, 4], [1, 1, 2], [2, 1, 3]], [[1, 3, 4], [1, 1, 2], [1, 2, 3]]])
    batch = SyntheticBatch(5, np.array([[1, 1, 0]] * 2), np.array([[1, 4, 1, 4]] * 2), equations)
    known = np.zeros((3, 4, 4), dtype=bool)
    known[0, 1, 3] = known[0, 1, 1] = True
    assert references.credit(batch, references.memoriser(batch, known)).tolist() == [1, 0]


@pytest.mark.parametrize(("shots", "expected"), [(0, 0.1), (1, 0.46), (3, 0.55), (7, 0.70)])
def test_the_shortcut_applies_just_where_some_one_example_leaves_one_answer(shots, expected):
    batch = Sampler(11, choose_level(11), shots=shots, seed=100).batch("test", 3000).arrays
    is_settled = np.zeros(len(batch), dtype=bool)
    for example in range(shots):
        alone = replace(batch, equations=batch.equations[:, [example, -1]])
        is_settled |= references.bayes(alone).max(axis=1) > 1 - 1e-9
    assert np.array_equal(references.shortcut(batch), np.where(is_settled, 1, 0.1))
    assert references.shortcut(batch).mean() == pytest.approx(expected, abs=0.025)
