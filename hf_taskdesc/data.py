"""A recipe → the episodes that it trains on and is scored on."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from datasets import Dataset

from data_builders import cofe, episodes, spelling
from data_builders.episodes import Episode, is_synthetic, with_shots
from data_builders.errors import TaskDescError, one_of
from data_builders.loading import config_names, load_splits
from data_builders.synthetic.levels import TOLERANCE_NATS, nats_of
from data_builders.synthetic.sampler import Sampler
from data_builders.synthetic.tasks import OPERATORS
from data_builders.terminal import notice
from hf_taskdesc.recipe import Recipe
from hf_taskdesc.settings import DataSettings

_TEST_SPLITS = ("test", "test_seen")
_SAMPLE = 64


@dataclass(frozen=True)
class Data:
    name: str
    train: Any  # a Sampler, a Dataset or None
    tests: dict[str, list[Episode]]
    training_tasks: np.ndarray | None = None  # synthetic data: [op, a−1, b−1], for the memoriser
    stored: dict[str, Any] = field(default_factory=dict)  # each split whole, unless it is sampled
    probes: list[tuple[str, dict[str, list[Episode]]]] = field(default_factory=list)  # more tests, each with its name

    @property
    def example(self) -> Episode:
        return next(iter(self.tests.values()))[0]

    @property
    def p(self) -> int | None:
        return self.example["p"] if is_synthetic(self.example) else None

    @property
    def info_nats(self) -> float | None:
        return round(self.example["info_nats"], 4) if self.p else None

    @cached_property
    def training_sample(self) -> list[Episode]:
        if isinstance(self.train, Sampler):
            return self.train.table("train", _SAMPLE).to_pylist()
        size = 0 if self.train is None else len(self.train)
        return [self.train[index] for index in range(0, size, size // _SAMPLE + 1)]

    @cached_property
    def fingerprint(self) -> str:
        size = len(self.train) if isinstance(self.train, Dataset) else None
        content = json.dumps([size, self.training_sample, self.tests], sort_keys=True, default=str)
        return hashlib.sha256(content.encode()).hexdigest()[:16]

    @cached_property
    def training_fingerprint(self) -> str | None:
        """Of every training row, where `fingerprint` has a sample. Rows that a seed decides need none."""
        if self.train is None or not self.stored:
            return None
        digest = hashlib.sha256()
        for batch in self.train.iter(1000):
            digest.update(json.dumps(batch, sort_keys=True, default=str).encode())
        return digest.hexdigest()[:16]


def load_data(recipe: Recipe) -> Data:
    settings = recipe.data
    if recipe.samples_synthetic:
        sampler, size = recipe.training_sampler, settings.max_train_samples
        splits: Sequence[str] = settings.eval_splits or _TEST_SPLITS

        def tests_of(source: Sampler) -> dict[str, list[Episode]]:
            return {split: source.table(split, settings.max_eval_samples).to_pylist() for split in splits}

        train = Dataset(sampler.table("train", size)) if size else sampler
        probes = [(name, tests_of(probe)) for name, probe in recipe.probes]
        return Data("synthetic", train, tests_of(recipe.sampler), sampler.tasks.train, probes=probes)

    name = settings.dataset_name or settings.task_family
    stored = _load(name, settings) if settings.dataset_name else _build(settings, recipe.data_seed)
    splits = settings.eval_splits or [split for split in _TEST_SPLITS if split in stored] or ["test"]
    for split in [*splits, *["train"] * recipe["do_train"]]:
        _check(name, stored[one_of(f"split of {name}", split, stored)], settings.shots)
    tests = {
        split: [with_shots(row, settings.shots) for row in _subset(stored[split], settings.max_eval_samples, settings)]
        for split in splits
    }
    train = None
    if recipe["do_train"]:
        train = _subset(stored["train"], settings.max_train_samples)
        if dropout := recipe["description_dropout"]:
            train = _without_descriptions(train, dropout, recipe.data_seed)
        train = train.with_transform(partial(_with_shots, shots=settings.shots))
    return Data(name, train, tests, _training_tasks(stored.get("train")), stored)


@dataclass(frozen=True)
class EpisodeStream:
    """Fresh synthetic episodes for every step, as a map-style dataset that is read in order.

    Step `s` owns `per_step` consecutive indices, however they are shared among ranks and micro-batches.
    Resuming therefore skips indices, and never replays data.
    """

    sampler: Sampler
    per_step: int
    steps: int
    as_arrays: bool  # much faster than rows, where the encoding takes them

    def __len__(self) -> int:
        return self.per_step * self.steps

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])

    def __getitems__(self, indices: Sequence[int]) -> Any:
        step, start = divmod(indices[0], self.per_step)
        if self.as_arrays:
            return self.sampler.sample("train", self.per_step, step)[start : start + len(indices)]
        return self.sampler.table("train", self.per_step, step).slice(start, len(indices)).to_pylist()


def _build(settings: DataSettings, seed: int) -> dict[str, Any]:
    condition = settings.condition or "full"
    if settings.task_family == "cofe":
        cases = cofe.read_cases(settings.cofe_variant, settings.source)
        splits = cofe.cofe_splits(cases, condition, max(settings.shots, cofe.MAX_SHOTS), seed)
    else:
        splits = spelling.spelling_splits(spelling.read_files(settings.source), condition, settings.shots, seed)
    return {split: Dataset(episodes.to_table(rows)) for split, rows in splits.items()}


def _load(name: str, settings: DataSettings) -> dict[str, Any]:
    names = config_names(name, settings.dataset_revision)
    wanted = settings.dataset_config or settings.condition
    if wanted is None and settings.widths:
        raise TaskDescError(f"Choose a level of {name} with info_nats or dataset_config, not widths.")
    if wanted is None:
        gaps = {each: abs(nats - settings.info_nats) for each in names if (nats := nats_of(each)) is not None}
        if gaps and min(gaps.values()) <= TOLERANCE_NATS:
            wanted = min(gaps, key=gaps.__getitem__)
        elif settings.info_nats:
            wanted = f"nats_{settings.info_nats:.3f}"
        else:
            notice(f"Using the first config of {name}, '{names[0]}'. Set dataset_config to choose.")
    return load_splits(name, one_of(f"config of {name}", wanted or names[0], names), settings.dataset_revision)


def _check(name: str, split: Any, shots: int) -> None:
    if missing := [key for key in episodes.SCHEMA.names if key not in split.column_names]:
        raise TaskDescError(
            f"{name} does not hold episodes: it lacks {', '.join(missing)}. `taskdesc build pairs` makes episodes "
            "from inputs and outputs."
        )
    if not len(split):
        raise TaskDescError(f"A split of {name} is empty.")
    fewest = min(np.diff(chunk.offsets).min() for chunk in split.data.column("examples").chunks if len(chunk))
    if fewest < shots:
        raise TaskDescError(f"shots = {shots} is too many: {name} has {fewest} examples a row. Pass --shots {fewest}.")


def _subset(split: Any, size: int | None, settings: DataSettings | None = None) -> Any:
    """A fixed random choice with as many rows of each task as there can be. It is the same in every config."""
    wanted = settings and settings.tasks
    if not wanted and (size is None or size >= len(split)):
        return split
    tasks = pd.Series(split.data.column("task").to_pandas()).sample(frac=1, random_state=0)
    if wanted:
        tasks = tasks[tasks.isin([one_of("task", task, sorted(set(tasks))) for task in wanted])]
    return split.select(sorted(tasks.groupby(tasks).cumcount().sort_values(kind="stable").index[:size]))


def _without_descriptions(train: Any, share: float, seed: int) -> Any:
    """The same rows lose theirs in every epoch, so that a resumed run sees what an unbroken one would."""
    dropped = np.random.default_rng(seed).random(len(train)) < share
    texts = ["" if drop else text for drop, text in zip(dropped, train["description"], strict=True)]
    return train.remove_columns("description").add_column("description", texts)


def _with_shots(batch: dict[str, list[Any]], shots: int) -> dict[str, list[Any]]:
    return batch | {"examples": [with_shots({"examples": shown}, shots)["examples"] for shown in batch["examples"]]}


def _training_tasks(train: Any) -> np.ndarray | None:
    if train is None or not is_synthetic(train.column_names):
        return None
    known = np.zeros((len(OPERATORS), train[0]["p"] - 1, train[0]["p"] - 1), dtype=bool)
    for task in train.data.table.group_by(["op", "a", "b"]).aggregate([]).to_pylist():
        known[OPERATORS.index(task["op"]), task["a"] - 1, task["b"] - 1] = True
    return known
