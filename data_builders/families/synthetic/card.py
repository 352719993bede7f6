"""Write the card of the synthetic task's dataset, with what the ideal learners score."""

from collections.abc import Sequence

from data_builders.families.synthetic import references
from data_builders.families.synthetic.sampler import Sampler
from data_builders.publishing.cards import PAPER, Card, markdown_table

_SAMPLE = 500  # episodes
_MAX_P_FOR_BAYES = 101
_FIELDS = {
    "p": "The prime modulus.",
    "a": "The coefficient of x.",
    "b": "The coefficient of y.",
    "op": "`+`, `-` or `/`.",
    "window": "`[a_low, a_high, b_low, b_high]`: what the description says of a and b.",
    "info_nats": "The level's information, ln((p−1)² / (Ra·Rb)) for windows of widths Ra and Rb.",
    "leaked": "A test task that computes the same function as a training task.",
    "repeated_query": "The query is also among the examples.",
}


def card_of(samplers: Sequence[Sampler]) -> Card:
    """Return the card of a dataset that has a config for each of these samplers."""
    p, first = samplers[0].p, samplers[0]
    held_out = "(a, b) pairs" if first.split_by == "pair" else "distinct functions"
    return Card(
        f"Modular arithmetic with partial task descriptions (p = {p})",
        f"A task is r = (a·x ∘ b·y) mod {p}, where ∘ is +, − or /, and a, b, x and y run from 1 to {p - 1}. The "
        "description gives the operator, and a window around each of a and b. Narrower windows hold more information. "
        f"`train` draws on {first.train_share:.0%} of the {held_out}, and `test` on the others. `test_seen` has fresh "
        "episodes of the training tasks.",
        "mit",
        f"MIT. The task is that of the paper {PAPER}.",
        _FIELDS,
        _baselines(samplers, p),
    )


def _baselines(samplers: Sequence[Sampler], p: int) -> str:
    chance = f"Chance is {references.chance(p):.3f}."
    if p > _MAX_P_FOR_BAYES:
        return chance
    rows = []
    for sampler in samplers:
        batch = sampler.sample("test", _SAMPLE)
        learners = [references.bayes(batch.with_shots(shots)) for shots in (0, 1, sampler.shots)]
        learners.append(references.memoriser(batch, sampler.tasks.train))
        rows.append([sampler.level.name, *(f"{references.credit(batch, each).mean():.3f}" for each in learners)])
    return (
        f"{chance} The Bayes-optimal learner weighs all tasks that fit the prompt. The memoriser knows only the "
        f"training tasks. Their accuracy on {_SAMPLE} episodes of the unseen tasks:\n\n"
    ) + markdown_table(["Config", "Bayes, no example", "Bayes, one", "Bayes, all", "Memoriser, all"], rows)
