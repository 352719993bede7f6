"""Compute the paper's theory exactly: the two theorems of Appendix F, and both sides of Equations 3 to 5, in nats.

The theorems are for a one-layer model with one token each for description and examples. In them, `candidates` is
Ra·Rb, `examples` is n_e, and `inputs` is S_e, the number of possible inputs: 100 at p = 11.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import entr, rel_entr

from data_builders.families.synthetic.levels import WindowLevel
from data_builders.families.synthetic.references import window_likelihood
from data_builders.families.synthetic.tasks import OPERATORS, apply


def relative_gains(candidates: float, examples: int, inputs: int = 100) -> tuple[float, float]:
    """Return Theorem 1's attention gains: the description's over the examples, and theirs over the description."""
    ratio = _ratio(candidates, examples, inputs)
    return ratio**2 - 1, ratio**-2 - 1


def description_share(candidates: float, examples: int, inputs: int = 100) -> float:
    """Return the description's share of the attention on description and examples, as Theorem 1 implies it."""
    ratio = _ratio(candidates, examples, inputs)
    return ratio / (1 + ratio)


def learning_speeds(candidates: float, examples: int, inputs: int = 100) -> tuple[float, float]:
    """Return how fast the attention logits of description and examples move by Theorem 2, up to a common factor.

    This is the theorem as printed, which is Ra·Rb times what the proof's own substitution gives.
    """
    return (1 - candidates**2) / candidates**3, examples**2 / (candidates * inputs**2)


def _ratio(candidates: float, examples: int, inputs: int) -> float:
    """Return P(d|n) / P(e|n)."""
    return inputs / (candidates * examples)


def joint_distribution(p: int, level: WindowLevel) -> np.ndarray:
    """Return the joint probabilities, as [description, (a, b)], for any one operator.

    Pairs are uniform, and the windows are the sampler's.
    """

    def windows(width: int) -> np.ndarray:
        return window_likelihood(p, np.arange(1, p - width + 1), np.arange(width, p))

    parts = (
        share * np.kron(windows(ra), windows(rb)) for (ra, rb), share in zip(level.widths, level.shares, strict=True)
    )
    return np.concatenate(list(parts)) / (p - 1) ** 2


def information_bounds(p: int, level: WindowLevel) -> dict[str, float]:
    """Return both sides of Equations 4 and 5 at this level.

    Equation 5 is 0 ≤ `information` ≤ `entropy`, and Equation 4 is `reconstruction` ≤ `reconstruction_bound`.
    The task is (a, b), since the operator is always given. Equation 4 holds for any decoder p(t, d). This one takes
    all descriptions, and all tasks inside one, as equally likely, as Equation 6 does.
    """
    joint = joint_distribution(p, level)
    entropy = entr(joint.sum(axis=0)).sum()
    information = rel_entr(joint, np.outer(joint.sum(axis=1), joint.sum(axis=0))).sum()
    decoder = (joint > 0) / (joint > 0).sum(axis=1, keepdims=True)
    return {
        "information": float(information),
        "entropy": float(entropy),
        "reconstruction": float(-(joint[joint > 0] * np.log(decoder[joint > 0])).sum()),
        "reconstruction_bound": float(rel_entr(joint, decoder / len(joint)).sum() - information + entropy),
    }


def likelihood_bounds(p: int, level: WindowLevel, examples: Sequence[tuple[int, int]] = ()) -> dict[str, float]:
    """Return both sides of Equation 3, `log_likelihood` ≥ `elbo`, with examples on these inputs.

    A task decides its answer, so the bound is finite only if the guess q(t) rules out every task with another answer.
    This guess is uniform over the tasks that are left. `least_slack` is the gap in the closest case.
    """
    joint, n = joint_distribution(p, level), p - 1
    a, b = np.indices((n, n)).reshape(2, -1, 1) + 1
    inputs = np.indices((n, n)).reshape(2, -1) + 1
    shown = [(x - 1) * n + y - 1 for x, y in examples]
    likelihood = elbo = 0.0
    slack = np.inf
    for op in range(len(OPERATORS)):
        answers = apply(p, a, b, np.array(op), *inputs)  # [task, input]
        contexts = np.unique(answers[:, shown], axis=0, return_inverse=True)[1]
        for context in np.unique(contexts):
            weight = joint[:, contexts == context]
            weight = weight[weight.any(axis=1)]
            posterior = weight / weight.sum(axis=1, keepdims=True)  # p(t | d, c)
            gives = np.eye(p)[answers[contexts == context]].reshape(weight.shape[1], -1)  # [task, (query, r)]
            possible = (chance := posterior @ gives) > 0  # p(r | d, c, q)
            left = ((weight > 0) @ gives)[possible]
            bound = np.log(left) + (np.log(np.where(weight > 0, posterior, 1)) @ gives)[possible] / left
            mass = (weight @ gives)[possible] / (len(OPERATORS) * n * n)
            likelihood, elbo = likelihood + mass @ np.log(chance[possible]), elbo + mass @ bound
            slack = min(slack, (np.log(chance[possible]) - bound).min())
    return {"log_likelihood": float(likelihood), "elbo": float(elbo), "least_slack": float(slack)}
