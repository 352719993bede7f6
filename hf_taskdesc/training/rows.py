"""Turn what `TaskDescTrainer` is given into episodes, and check each of them before the first step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, cast

import datasets
import pandas as pd
from torch.utils.data import IterableDataset

from data_builders.episodes import Episode, as_episodes
from data_builders.errors import TaskDescError
from data_builders.families.controls import BatchedEpisodes, take
from data_builders.families.sampling import fault_of
from data_builders.support.terminal import progress_bar
from data_builders.user_files import tables
from data_builders.user_files.answers import scoring_for
from data_builders.user_files.columns import TRAINING_LIMITS, Columns, numbered
from data_builders.user_files.left_out import LeftOut, Unusable
from data_builders.user_files.pairs import Pair
from data_builders.user_files.reader import read_rows, usable_rows
from data_builders.user_files.typed import decoded
from hf_taskdesc.data.dataset import episodes_in
from hf_taskdesc.data.run_data import EpisodeStream
from hf_taskdesc.prompts.encoding import Encoding
from hf_taskdesc.training.config import TaskDescConfig

_MANY_ROWS = 5000
_ROWS_OF_A_STREAM = 256  # read at once


def holds_conversations(dataset: object) -> bool:
    """Tell a user's rows, such as `messages` or `prompt` and `completion`, from episodes, by the first one's keys."""
    if isinstance(dataset, pd.DataFrame):
        first: object = dict.fromkeys(dataset.columns)
    else:
        is_table = isinstance(dataset, list | tuple | datasets.Dataset | datasets.IterableDataset)
        first = next(iter(cast(Any, dataset)), None) if is_table else None
    if not isinstance(first, Mapping) or ({"query", "answers"} <= first.keys() and "tools" not in first):
        return False
    return _columns().are_in(first) or bool(first.keys() & {"prompt", "chosen", "text"})


def as_rows(dataset: object) -> Any:
    """Turn a DataFrame of episodes into a list, also where it is one of several datasets. Leave any other as it is."""
    if isinstance(dataset, pd.DataFrame) and not holds_conversations(dataset):
        return [episode.to_row() for episode in episodes_in(dataset)]
    if isinstance(dataset, Mapping):
        return {name: as_rows(part) for name, part in dataset.items()}
    return dataset


def read_conversations(dataset: Any, encoding: Encoding, in_parts: bool = False) -> Any:
    """Return a user's rows as episodes, without those that cannot be used. Leave any other dataset as it is.

    `in_parts` is for training, where a conversation may need several episodes.
    """
    if isinstance(dataset, Mapping):
        return {name: read_conversations(part, encoding) for name, part in dataset.items()}
    if not holds_conversations(dataset):
        return dataset
    if isinstance(dataset, datasets.IterableDataset):
        return _Stream(dataset, encoding, in_parts)
    left_out = LeftOut()
    with tables.naming(dataset):
        rows = read_rows(dataset, _columns(), tables.Options(input_prefix=""), left_out)
        if not (episodes := list(_episodes(rows, encoding, in_parts, left_out))):
            raise left_out.as_error()
    left_out.tell()
    return episodes


def _columns() -> Columns:
    return Columns("input", "output", limits=TRAINING_LIMITS)


def _episodes(rows: list[Pair], encoding: Encoding, in_parts: bool, left_out: LeftOut) -> Iterator[Episode]:
    scoring = scoring_for(rows)
    with progress_bar("Measuring rows", len(rows), disable=len(rows) < _MANY_ROWS) as bar:
        for row in rows:
            episode = row.episode([], scoring(row), id=row.where, description=row.instruction)
            try:
                parts = encoding.parts(episode)
            except Unusable as fault:
                left_out.add(fault, row.where)
            else:
                yield from parts if in_parts else [episode]
            bar.update()


@dataclass
class _Stream(IterableDataset[Episode]):
    """A stream of a user's rows, which tells of those that it has left out whenever it ends."""

    rows: datasets.IterableDataset
    encoding: Encoding
    in_parts: bool

    def set_epoch(self, epoch: int) -> None:
        self.rows.set_epoch(epoch)

    def __iter__(self) -> Iterator[Episode]:
        schema = (self.rows.features or datasets.Features()).arrow_schema
        records, left_out, is_empty = iter(numbered("row", decoded(self.rows, schema))), LeftOut(), True
        try:
            while some := list(islice(records, _ROWS_OF_A_STREAM)):
                for episode in _episodes(
                    usable_rows(some, _columns(), "", left_out), self.encoding, self.in_parts, left_out
                ):
                    is_empty = False
                    yield episode
            if is_empty:
                raise left_out.as_error()
        finally:
            left_out.tell()


@dataclass(frozen=True)
class _InParts(BatchedEpisodes):
    """A dataset in which some rows have become several episodes."""

    dataset: Any
    items: Sequence[int | Episode]  # a row of the dataset, or a part of one

    def __len__(self) -> int:
        return len(self.items)

    def __getitems__(self, indices: Sequence[int]) -> list[Episode]:
        items = [self.items[index] for index in indices]
        return as_episodes(self.dataset[item] if isinstance(item, int) else item for item in items)


def checked(dataset: Any, encoding: Encoding, args: TaskDescConfig) -> Any:
    """Refuse a training set that has a malformed or overlong episode, and return it in the encoding's `parts`.

    A stream is returned as it is.
    """
    if not isinstance(dataset, Sized) or isinstance(dataset, EpisodeStream | IterableDataset):
        return dataset
    size, items = len(dataset), list[int | Episode]()
    starts = range(0, size, _MANY_ROWS)
    rows: Iterable[Any] = (
        row for at in starts for row in take(cast(Any, dataset), range(at, min(at + _MANY_ROWS, size)))
    )
    with progress_bar("Checking rows", size, disable=size < _MANY_ROWS or args.process_index > 0) as bar:
        for number, row in enumerate(rows):
            (episode,) = as_episodes([row])
            if fault := fault_of(episode):
                raise TaskDescError(f"Training row {number} {fault}.")
            parts = encoding.parts(episode if episode.id else replace(episode, id=str(number)), args.task_prediction)
            items += parts if len(parts) > 1 else [number]
            bar.update()
    return dataset if len(items) == size else _InParts(dataset, items)
