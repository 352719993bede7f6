"""Run `taskdesc build synthetic`. Arrays go straight to tables, so that a build of any size takes little memory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from data_builders.cards import PAPER, Card, markdown_table
from data_builders.episodes import SPLITS
from data_builders.errors import at_least, check_limit
from data_builders.exports import EPISODES
from data_builders.family import Design
from data_builders.files import Folder
from data_builders.publish import Output, publish
from data_builders.synthetic import references
from data_builders.synthetic.family import ModularArithmetic
from data_builders.synthetic.levels import square_levels
from data_builders.synthetic.sampler import Sampler

_NUMBERS_PER_TABLE = 600_000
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


def build_synthetic(
    output_dir: Folder,
    *,
    p: int = 11,
    info_nats: Sequence[float] | float | None = None,
    size: int = 20_000,
    test_size: int = 2_000,
    shots: int | None = None,
    seed: int = 0,
    split_by: str = "function",
    distinct_inputs: bool = True,
    train_share: float = 0.5,
    repeats_in_training: bool = False,
    format: str = EPISODES,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """Build the synthetic task's dataset, with a config for each level of `info_nats`, and return its folder.

    By default there are up to ten levels, with square windows.
    `size` and `test_size` are each config's rows in `train` and in each test split. `shots` is 15 where p allows.
    `format` is `episodes`, or `messages` for conversations that TRL trains on.
    """
    output = Output(output_dir, format, push_to_hub, private)
    family = ModularArithmetic(seed, p, split_by, distinct_inputs, train_share, repeats_in_training)
    shots = min(15, (p - 1) ** 2 - 1) if shots is None else shots
    at_least(1, size=size, test_size=test_size)
    at_least(0, shots=shots, seed=seed)
    check_limit("shots", shots)
    if info_nats is None:
        info_nats = [level.nats for level in square_levels(p)]
    check_limit("levels in a dataset", np.size(info_nats))
    levels = {level.name: level for level in (family.level(float(nats)) for nats in np.ravel(info_nats))}
    at_least(1, **{"the number of info_nats": len(levels)})
    rows_in_all = len(levels) * (size + 2 * test_size)
    check_limit("rows in a dataset", rows_in_all, "levels × (size + 2 × test_size)")
    samplers = {name: family.sampler(Design(level, shots)) for name, level in levels.items()}
    per_table = _NUMBERS_PER_TABLE // (p + 3 * shots + 4) + 1

    def tables(sampler: Sampler, split: str) -> Iterator[pa.Table]:
        rows = size if split == "train" else test_size
        for index, start in enumerate(range(0, rows, per_table)):
            yield sampler.table(split, min(per_table, rows - start), index)

    settings = {"p": p, "info_nats": [round(level.nats, 4) for level in levels.values()], "size": size}
    settings |= {"test_size": test_size, "shots": shots, "seed": seed}
    settings |= {"split_by": split_by, "train_share": train_share, "distinct_inputs": distinct_inputs}
    settings |= {"repeats_in_training": repeats_in_training}
    card = Card(
        "synthetic",
        settings,
        f"Modular arithmetic with partial task descriptions (p = {p})",
        f"A task is r = (a·x ∘ b·y) mod {p}, where ∘ is +, − or /, and a, b, x and y run from 1 to {p - 1}. The "
        "description gives the operator, and a window around each of a and b. Narrower windows hold more information. "
        f"`train` draws on {train_share:.0%} of the {'(a, b) pairs' if split_by == 'pair' else 'distinct functions'}, "
        "and `test` on the others. `test_seen` has fresh episodes of the training tasks.",
        _baselines(samplers, min(test_size, per_table)),
        "mit",
        f"MIT. The task is that of the paper {PAPER}.",
        _FIELDS,
    )
    configs = {name: {split: tables(sampler, split) for split in SPLITS} for name, sampler in samplers.items()}
    return publish(output, configs, rows_in_all, card)


def _baselines(samplers: Mapping[str, Sampler], size: int) -> str:
    p = next(iter(samplers.values())).p
    chance = f"Chance is {references.chance(p):.3f}."
    if p > _MAX_P_FOR_BAYES:
        return chance
    rows = []
    for name, sampler in samplers.items():
        batch = sampler.sample("test", size)[:500]
        learners = [references.bayes(batch.with_shots(shots)) for shots in (0, 1, sampler.shots)]
        learners.append(references.memoriser(batch, sampler.tasks.train))
        rows.append([name, *(f"{references.credit(batch, each).mean():.3f}" for each in learners)])
    return (
        f"{chance} The Bayes-optimal learner weighs all tasks that fit the prompt. The memoriser knows only the "
        f"training tasks. Their accuracy on the first {len(batch)} `test` rows:\n\n"
    ) + markdown_table(["Config", "Bayes, no example", "Bayes, one", "Bayes, all", "Memoriser, all"], rows)
