"""`taskdesc build`: a function for each task family. Each writes a dataset folder and returns its path.

All take `push_to_hub`, a repo id to upload the folder to, and `private`, which makes a new repo private.
"""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import regex

from data_builders import cofe, spelling
from data_builders.cards import Card, markdown_table
from data_builders.episodes import SCORINGS, SPELLINGS, Splits, majority, to_table
from data_builders.errors import TaskDescError, at_least, one_of
from data_builders.files import Folder
from data_builders.limits import check_limit
from data_builders.pairs import pair_splits
from data_builders.publish import publish
from data_builders.sources import Upstream
from data_builders.synthetic import references
from data_builders.synthetic.levels import choose_level
from data_builders.synthetic.sampler import SPLITS, Sampler
from data_builders.synthetic.tasks import check_prime
from data_builders.user_files.descriptions import BASELINE, read_descriptions
from data_builders.user_files.tables import Source, name_of, read_pairs

PAPER = '"Insufficient Task Description Can Impair In-Context Learning: A Study from Information Perspective"'
_NUMBERS_PER_TABLE = 600_000  # this bounds the memory of a build, whatever its size
_MAX_P_FOR_BAYES = 101


def build_synthetic(
    output_dir: Folder,
    *,
    p: int = 11,
    info_nats: Sequence[float] | float | None = None,
    size: int = 20_000,
    test_size: int = 2_000,
    shots: int | None = None,
    seed: int = 0,
    split_by: str = "pair",
    distinct_inputs: bool = True,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """The synthetic task, with a config for each level of `info_nats`: by default up to ten, with square windows.

    `size` and `test_size` are each config's rows in `train` and in each test split. `shots` is 15 where p allows.
    """
    check_prime(p)
    shots = min(15, (p - 1) ** 2 - 1) if shots is None else shots
    at_least(1, size=size, test_size=test_size)
    at_least(0, shots=shots, seed=seed)
    check_limit("shots", shots)
    if info_nats is None:
        info_nats = [2 * math.log((p - 1) / width) for width in np.linspace(p - 1, 1, 10).round()]
    check_limit("levels in a dataset", np.size(info_nats))
    levels = {level.name: level for level in (choose_level(p, float(nats)) for nats in np.ravel(info_nats))}
    at_least(1, **{"the number of info_nats": len(levels)})
    rows_in_all = len(levels) * (size + 2 * test_size)
    check_limit("rows in a dataset", rows_in_all, "levels × (size + 2 × test_size)")
    samplers = {name: Sampler(p, level, shots, seed, split_by, distinct_inputs) for name, level in levels.items()}
    per_table = _NUMBERS_PER_TABLE // (p + 3 * shots + 4) + 1

    def tables(sampler: Sampler, split: str) -> Iterator[pa.Table]:
        rows = size if split == "train" else test_size
        for index, start in enumerate(range(0, rows, per_table)):
            yield sampler.table(split, min(per_table, rows - start), index)

    settings = {"p": p, "info_nats": [round(level.nats, 4) for level in levels.values()], "size": size}
    settings |= {"test_size": test_size, "shots": shots, "seed": seed}
    card = Card(
        "synthetic",
        settings | {"split_by": split_by, "distinct_inputs": distinct_inputs},
        f"Modular arithmetic with partial task descriptions (p = {p})",
        f"A task is r = (a·x ∘ b·y) mod {p}, where ∘ is +, − or /, and a, b, x and y run from 1 to {p - 1}. The "
        "description gives the operator, and a window around each of a and b. Narrower windows hold more information. "
        f"`train` draws on half of the {'(a, b) pairs' if split_by == 'pair' else 'distinct functions'}, and `test` "
        "on the other half. `test_seen` has fresh episodes of the training tasks.",
        _synthetic_baselines(samplers, min(test_size, per_table)),
        "mit",
        f"MIT. The task is that of the paper {PAPER}.",
    )
    configs = {name: {split: tables(sampler, split) for split in SPLITS} for name, sampler in samplers.items()}
    return publish(output_dir, configs, rows_in_all, card, push_to_hub, private)


def build_cofe(
    output_dir: Folder,
    *,
    source: Folder | None = None,
    variant: str = cofe.VARIANTS[0],
    shots: int = cofe.MAX_SHOTS,
    seed: int = 0,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """CoFE's 12 tasks, with the configs `full`, `partial` and `none`. `source` is a local copy of upstream."""
    at_least(0, shots=shots, seed=seed)
    cases = cofe.read_cases(variant, source)
    configs = {condition: cofe.cofe_splits(cases, condition, shots, seed) for condition in cofe.CONDITIONS}
    trained = "; ".join(sorted({row["task"] for row in configs["full"]["train"]}))
    card = Card(
        "cofe",
        {"variant": variant, "shots": shots, "seed": seed},
        "CoFE with full, partial and no task descriptions",
        "A task is a category of recombination and a slot of the first clause's semantic parse. A nested argument's "
        "answer is its preposition. `full` names the category and the slot, `partial` the category, and `none` "
        f"neither. `train` has four tasks ({trained}) and `test` the other eight, on the other half of the queries. "
        "The labels are CoFE's, including some that confuse agent and theme, which COGS later corrected.",
        _majority_baselines(configs),
        "mit",
        _credit(cofe.UPSTREAM, "MIT", "CoFE is by An et al. (2023), and is built on COGS (Kim and Linzen, 2020)."),
    )
    return _publish_text(output_dir, configs, card, push_to_hub, private)


def build_spelling(
    output_dir: Folder,
    *,
    source: Folder | None = None,
    shots: int = 10,
    seed: int = 0,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """Four spelling tasks, with the configs `full`, `partial`, `none` and `vague`. `source` is as for CoFE."""
    at_least(0, shots=shots, seed=seed)
    check_limit("shots", shots)
    files = spelling.read_files(source)
    configs = {condition: spelling.spelling_splits(files, condition, shots, seed) for condition in spelling.CONDITIONS}
    instructions = [[name, task.full, task.partial, task.vague] for name, task in spelling.TASKS.items()]
    card = Card(
        "spelling",
        {"shots": shots, "seed": seed},
        "Spelling tasks with full, partial, vague and no instructions",
        "`test` has upstream's `execute` queries. `train` has the same four tasks on its `induce` inputs, which also "
        "supply all examples. No test word or sentence occurs in `train` or in any example. The first two tasks' full "
        "and partial instructions are the paper's, and the others are this project's.\n\n"
        + markdown_table(["Task", "full", "partial", "vague"], instructions),
        _majority_baselines(configs),
        "apache-2.0",
        _credit(spelling.UPSTREAM, "Apache-2.0", "The inputs and outputs are by Honovich et al. (2022)."),
    )
    return _publish_text(output_dir, configs, card, push_to_hub, private)


def build_pairs(
    output_dir: Folder,
    *,
    source: Source,
    descriptions: Folder | Mapping[str, str],
    shots: int | None = None,
    seed: int = 0,
    test_share: float = 0.2,
    scoring: str = "normalised",
    license: str = "unknown",
    push_to_hub: str | None = None,
    private: bool = False,
    **columns: Any,
) -> Path:
    """Your own task, with a config for each description and one for `none`.

    `source` and `descriptions` are as for `run_audit`, and so are `columns`: `input_column`, `output_column`, `sheet`,
    `file_encoding`, `dataset_config`, `dataset_split` and `dataset_revision`. `shots` is 10 where there are enough
    pairs.
    """
    at_least(0, shots=shots or 0, seed=seed)
    if not 0 < test_share < 1:
        raise TaskDescError(f"test_share must lie between 0 and 1, not {test_share}.")
    described = read_descriptions(descriptions, columns.get("file_encoding")) | {BASELINE: ""}
    names = {_config_name(name): text for name, text in described.items()}
    if len({name.casefold() for name in names}) < len(described):
        raise TaskDescError("Descriptions name configs here, so their names must differ in their letters or digits.")
    task, pairs, scoring = name_of(source), read_pairs(source, **columns), SPELLINGS.get(scoring, scoring)
    common = {"task": task, "scoring": one_of("scoring", scoring, SCORINGS), "condition": "", "description": ""}
    splits = pair_splits(pairs, test_share, shots, seed, **common)
    shots = len(splits["test"][0]["examples"])
    configs = {
        name: {
            split: [row | {"condition": name, "description": text} for row in rows] for split, rows in splits.items()
        }
        for name, text in names.items()
    }
    file_name = Path(source).name if isinstance(source, str | os.PathLike) else "FILE"
    settings = {"source": file_name, "descriptions": "FILE", **columns, "shots": shots, "seed": seed}
    card = Card(
        "pairs",
        settings | {"test_share": test_share, "scoring": scoring, "license": license},
        f"{task}, with and without task descriptions",
        "`train` and `test` hold the same task on different inputs. All examples come from `train`'s inputs.\n\n"
        + markdown_table(["Config", "Description"], names.items()),
        _majority_baselines(configs),
        license,
        "The inputs, outputs and descriptions belong to their authors. hf-taskdesc only arranged them as episodes.",
    )
    return _publish_text(output_dir, configs, card, push_to_hub, private)


def _config_name(name: str) -> str:
    """It names a folder, and is part of the names of cache files, which have 255 bytes at most."""
    return regex.sub(r"[^\w-]+", "_", name).encode()[:80].decode(errors="ignore")


def _publish_text(folder: Folder, configs: Mapping[str, Splits], card: Card, repo: str | None, private: bool) -> Path:
    tables = {name: {split: [to_table(rows)] for split, rows in splits.items()} for name, splits in configs.items()}
    rows = sum(len(rows) for splits in configs.values() for rows in splits.values())
    return publish(folder, tables, rows, card, repo, private)


def _synthetic_baselines(samplers: Mapping[str, Sampler], size: int) -> str:
    p = next(iter(samplers.values())).p
    chance = f"Chance is {references.chance(p):.3f}."
    if p > _MAX_P_FOR_BAYES:
        return chance
    rows = []
    for name, sampler in samplers.items():
        batch = sampler.sample("test", size)[:500]
        scores = [references.bayes(batch.with_shots(shots)) for shots in (0, 1, sampler.shots)]
        scores.append(references.memoriser(batch, sampler.tasks.train))
        rows.append([name, *(f"{credit.mean():.3f}" for credit in scores)])
    return (
        f"{chance} The Bayes-optimal learner weighs all tasks that fit the prompt. The memoriser knows only the "
        f"training tasks. Their accuracy on the first {len(batch)} `test` rows:\n\n"
    ) + markdown_table(["Config", "Bayes, no example", "Bayes, one", "Bayes, all", "Memoriser, all"], rows)


def _majority_baselines(configs: Mapping[str, Splits]) -> str:
    answers = defaultdict(list)
    for row in next(iter(configs.values()))["test"]:
        answers[row["task"]].append(row["answers"])
    rows = [[task, len(answers[task]), f"{majority(answers[task]):.3f}"] for task in sorted(answers)]
    table = markdown_table(["Task", "Queries", "Majority baseline"], rows)
    return f"The accuracy on `test` of always giving a task's commonest answer:\n\n{table}"


def _credit(upstream: Upstream, licence: str, authors: str) -> str:
    return (
        f"{licence}, as upstream: {upstream.link} at commit `{upstream.commit}`, whose licence and notices apply. "
        f"{authors} They are recast here as episodes, after the paper {PAPER}."
    )
