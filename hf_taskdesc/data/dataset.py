"""Read a stored dataset of episodes, whose configs are its levels, and store in-memory episodes as such a dataset."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset
from huggingface_hub import cached_assets_path

from data_builders.episodes import COLUMNS, SPLITS, Episode, Row, as_episodes, prompt_columns, to_table
from data_builders.errors import TaskDescError, one_of
from data_builders.families.controls import BatchedEpisodes
from data_builders.families.sampling import fault_of
from data_builders.family import TOLERANCE_NATS, Level, name_for, nats_of
from data_builders.publishing.build import config_names as as_config_names
from data_builders.publishing.loading import build_record, config_names, load_splits
from data_builders.support.files import replacing
from data_builders.support.terminal import notice
from hf_taskdesc.data.run_data import information_of
from hf_taskdesc.settings.run_parts import DataSettings

EpisodeTable: TypeAlias = pd.DataFrame | Dataset | Sequence[Episode | Row]  # of episodes
InMemory: TypeAlias = EpisodeTable | Mapping[str, EpisodeTable]  # one split, or several by their names

_FOLDER, _IN_MEMORY = "episodes-in-memory", "episodes in memory"


@dataclass(frozen=True)
class Rows(BatchedEpisodes):
    """A split, whose rows become episodes as they are read."""

    dataset: Dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitems__(self, indices: Sequence[int]) -> list[Episode]:
        return as_episodes(self.dataset.__getitems__(list(indices)))

    def column(self, name: str) -> list[Any]:
        """Return one column, without reading the others."""
        return self.dataset.data.column(name).to_pylist()


class StoredDataset:
    """A dataset of episodes in a folder or on the Hub. Each config is loaded when it is first needed."""

    def __init__(self, settings: DataSettings) -> None:
        self.name, self._settings = str(settings.dataset_name), settings
        self.configs = config_names(self.name, settings.dataset_revision)
        self._loaded: dict[str, dict[str, Dataset]] = {}

    @property
    def title(self) -> str:
        """The dataset's name in the results."""
        return _IN_MEMORY if Path(self.name).parent.name == _FOLDER else self.name

    def family_settings(self) -> dict[str, Any] | None:
        """Return the settings with which `taskdesc build family` built the dataset, or None if it did not."""
        record = build_record(self.name, self._settings.dataset_revision)
        return record["settings"] if record.get("builder") == "family" else None

    def splits(self, config: str) -> dict[str, Dataset]:
        """Return a config's splits by name, loading them on the first call."""
        if config not in self._loaded:
            self._loaded[config] = load_splits(self.name, config, self._settings.dataset_revision)
        return self._loaded[config]

    def rows(self, config: str, split: str) -> Rows:
        """Return one split of one config, after checking that it holds episodes with enough examples."""
        splits, shots = self.splits(config), self._settings.shots
        dataset = splits[one_of(f"split of {self.name}", split, splits)]
        if missing := [key for key in COLUMNS if key not in dataset.column_names]:
            raise TaskDescError(
                f"{self.name} does not hold episodes: it lacks {', '.join(missing)}. `taskdesc build pairs` makes "
                "episodes from inputs and outputs."
            )
        if not len(dataset):
            raise TaskDescError(f"A split of {self.name} is empty.")
        fewest = min(np.diff(chunk.offsets).min() for chunk in dataset.data.column("examples").chunks if len(chunk))
        if fewest < shots:
            raise TaskDescError(
                f"shots = {shots} is too many: {self.name} has {fewest} examples a row. Pass --shots {fewest}."
            )
        return Rows(dataset)

    def own_level(self) -> Level:
        """Return the level that the settings name. The default is the one of 0 nats, or else the first config."""
        settings = self._settings
        if wanted := settings.dataset_config or settings.condition:
            return self.level(wanted)
        if settings.widths:
            raise TaskDescError(f"Choose a level of {self.name} with info_nats or dataset_config, not widths.")
        if settings.info_nats:
            return self.level(settings.info_nats)
        if any(nats_of(config) is not None for config in self.configs) and (uninformative := self._with_nats(0.0)):
            return Level(uninformative)
        if len(self.configs) > 1:
            notice(f"Using the first config of {self.name}, '{self.configs[0]}'. Set dataset_config to choose.")
        return Level(self.configs[0])

    def level(self, wanted: str | float) -> Level:
        """Return the level whose config has this name, or this many nats."""
        if not isinstance(wanted, str):
            wanted = self._with_nats(wanted) or name_for(wanted)
        elif wanted not in self.configs and (as_built := as_config_names([wanted])[0]) in self.configs:
            wanted = as_built
        return Level(one_of(f"config of {self.name}", wanted, self.configs))

    def _with_nats(self, wanted: float) -> str | None:
        """Find the config with this many nats, by the configs' names or, where those do not say, by their rows."""
        known = {config: nats for config in self.configs if (nats := nats_of(config)) is not None}
        if not known and self.nats_in(self.configs[0]) is not None:
            known = {config: nats for config in self.configs if (nats := self.nats_in(config)) is not None}
        near = [config for config, nats in known.items() if abs(nats - wanted) <= TOLERANCE_NATS]
        return min(near, key=lambda config: abs(known[config] - wanted), default=None)

    def nats_in(self, config: str) -> float | None:
        """Return the information in a config's descriptions, or None if its rows do not give it."""
        dataset = next(iter(self.splits(config).values()))
        has_nats = len(dataset) and {*COLUMNS, "info_nats"} <= set(dataset.column_names)
        return information_of(Episode.from_row(dataset[0])) if has_nats else None


def episodes_in(table: object) -> list[Episode]:
    """Return the episodes in a DataFrame, a `Dataset` or a list, and refuse any that is malformed."""
    if isinstance(table, pd.DataFrame):
        try:
            table = pa.Table.from_pandas(table, preserve_index=False).to_pylist()
        except (pa.ArrowException, ValueError) as error:
            raise TaskDescError(f"The DataFrame does not hold episodes: {error}") from error
    if isinstance(table, Dataset):
        table = table.with_format(None).to_list()
    if not isinstance(table, list | tuple) or not all(isinstance(row, Episode | Mapping) for row in table):
        raise TaskDescError(f"Episodes come as a DataFrame, a Dataset or a list, not as {type(table).__name__}.")
    rows: Sequence[Episode | Row] = table
    episodes = as_episodes(rows)
    for number, episode in enumerate(episodes):
        if fault := fault_of(episode):
            raise TaskDescError(f"Episode {number} {fault}.")
    return episodes


def store(dataset: InMemory) -> Path:
    """Write episodes to a folder in Hugging Face's assets cache, which workers and later commands can load.

    `dataset` maps splits to tables of episodes. A table alone is the split `test`.
    """
    splits = dataset if isinstance(dataset, Mapping) else {"test": dataset}
    if "test" in splits and splits["test"] is splits.get("train") and "test_seen" not in splits:
        # One table for both asks for the accuracy on the training rows, which must not be called held out.
        splits = {"train": splits["train"], "test_seen": splits["test"]}
    read, files = {split: episodes_in(table) for split, table in splits.items()}, {}
    columns = prompt_columns(episode for episodes in read.values() for episode in episodes)
    for split in splits:
        episodes = [_named(episode, f"{split}-{number}") for number, episode in enumerate(read[split])]
        if not episodes:
            raise TaskDescError(f"The split '{split}' is empty.")
        pq.write_table(to_table(episodes, columns), buffer := pa.BufferOutputStream())
        files[one_of("split", split, SPLITS)] = buffer.getvalue().to_pybytes()
    digest = hashlib.sha256(repr([(split, hashlib.sha256(files[split]).digest()) for split in sorted(files)]).encode())
    folder = cached_assets_path("hf-taskdesc", _FOLDER, digest.hexdigest()[:16])
    for split, content in files.items():
        if not (path := folder / "data" / f"{split}-00000-of-00001.parquet").exists():
            with replacing(path) as temporary:
                temporary.write_bytes(content)
    return folder


def _named(episode: Episode, id: str) -> Episode:
    """Give the episode an id and a level's name, where it has none."""
    level = "given" if episode.description else "none"
    return replace(episode, id=episode.id or id, condition=episode.condition or level)
