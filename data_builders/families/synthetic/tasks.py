"""Do the arithmetic of a task (a, b, op), and split the tasks into training and test tasks."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from data_builders.errors import TaskDescError

OPERATOR_NAMES = {"+": "plus", "-": "minus", "/": "divide"}
OPERATORS = tuple(OPERATOR_NAMES)
# Splits and references enumerate all 3·(p−1)² tasks.
MAX_P = 5000


def check_prime(p: int) -> None:
    """Refuse a modulus that the task cannot have."""
    if p > MAX_P:
        raise TaskDescError(f"p = {p} is too large: all 3·(p−1)² tasks are enumerated, so p is at most {MAX_P}.")
    if p < 2 or any(p % divisor == 0 for divisor in range(2, math.isqrt(p) + 1)):
        raise TaskDescError(f"p = {p} is not prime. Division modulo p needs a prime, such as 5, 7 or 11.")
    if p == 2:
        raise TaskDescError("p = 2 has a single (a, b) pair, which leaves no unseen task. Use a prime from 3 up.")


@cache
def inverses(p: int) -> np.ndarray:
    """Return an array that holds each value's inverse modulo p, at that value's index."""
    return np.array([0] + [pow(value, -1, p) for value in range(1, p)])


def apply(p: int, a: np.ndarray, b: np.ndarray, op: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Compute (a·x ∘ b·y) mod p, broadcast over the arguments. `op` indexes OPERATORS."""
    left, right = a * x % p, b * y % p
    return np.choose(op, [left + right, left - right, left * inverses(p)[right]]) % p


def function_ids(p: int) -> np.ndarray:
    """Return an id for each task, as [op, a−1, b−1]. Tasks that compute the same function share one."""
    n = p - 1
    a, b = np.indices((n, n)) + 1
    plus = (a - 1) * n + b - 1
    # (a, b, −) is (a, p−b, +), and a quotient depends on a/b alone.
    return np.stack([plus, plus[:, ::-1], n * n + a * inverses(p)[b] % p - 1])


@dataclass(frozen=True)
class TaskSplit:
    """The training tasks and the leaked test tasks, as boolean masks over [op, a−1, b−1]."""

    train: np.ndarray
    leaked: np.ndarray  # test tasks that compute the same function as a training task


def split_tasks(p: int, split_by: str, rng: np.random.Generator, train_share: float) -> TaskSplit:
    """Choose a share of the (a, b) pairs, or of the distinct functions, to train on.

    A larger share keeps a smaller one's training tasks.
    """
    n = p - 1
    functions = function_ids(p)

    def chosen(size: int) -> np.ndarray:
        count = round(size * train_share) if 0 < train_share < 1 else 0
        if not 0 < count < size:
            raise TaskDescError(
                f"train_share = {train_share} leaves no task for training or none for testing, at p = {p} with "
                f"split_by: {split_by}. Use a share from {1 / size:.2g} to {1 - 1 / size:.3g}."
            )
        return rng.permutation(size) < count

    if split_by == "pair":
        train = np.stack([chosen(n * n).reshape(n, n)] * len(OPERATORS))
    elif split_by == "function":
        # Sums and quotients are shared out apart, so that both sides have every operator.
        train = np.concatenate([chosen(n * n), chosen(n)])[functions]
    else:
        raise TaskDescError(f"split_by is 'pair' or 'function', not {split_by!r}.")
    return TaskSplit(train, leaked=~train & np.isin(functions, functions[train]))


def arbitrary_labels(p: int, seed: int) -> np.ndarray:
    """Shuffle the pairs, and return the one that each is described as: [a−1, b−1] → (a, b).

    A description then tells as much about the task as before, but only to a learner that has met the task.
    """
    n = p - 1
    return np.stack(np.divmod(np.random.default_rng([seed, 1]).permutation(n * n), n), axis=1).reshape(n, n, 2) + 1
