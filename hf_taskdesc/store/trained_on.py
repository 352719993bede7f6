"""Keep track of what a model was trained on, so that none of it is ever scored as held out."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.families.controls import take
from data_builders.messages import as_messages
from data_builders.store.folder import TRAINED_ON
from data_builders.store.migration import earlier_digests
from data_builders.store.records import read_json, write_json
from data_builders.support.terminal import notice
from data_builders.user_files.sameness import Exchange, digest, digests_of, exchanges_in, trained_digests
from data_builders.wording import with_reasoning_apart
from hf_taskdesc.settings.predictor_parts import PredictorSettings
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store import runs

if TYPE_CHECKING:
    from hf_taskdesc.data.run_data import Data

_SAMPLE = 2000  # episodes of an endless family


def digests_to_look_up(episode: Episode) -> set[str]:
    """Return the digests of a row to score. The model was trained on it if `TrainedOn.rows` has any of them."""
    own = digests_of(episode.instruction, episode.query, episode.answers)
    return (own | {episode.record} | earlier_digests(episode)) - {""}


def _exchanges(episode: Episode) -> Iterator[Exchange]:
    """Yield what an episode teaches: its examples, its query, and any earlier replies of its conversation."""
    yield Exchange.of(episode.instruction, episode.query, episode.answers[0])
    yield from (Exchange.of(episode.instruction, given, output) for given, output in episode.examples)
    yield from exchanges_in(episode.instruction, episode.conversation or as_messages(episode.earlier_turns))


@dataclass(frozen=True)
class TrainedOn:
    """Digests of the training tasks, and of the queries and examples, each with its output."""

    tasks: frozenset[str] = frozenset()
    rows: frozenset[str] = frozenset()

    @classmethod
    def of_data(cls, data: "Data") -> "TrainedOn":
        """Collect the digests of the training data. For an endless family, take only the tasks of a sample."""
        assert data.train is not None
        if not isinstance(data.train, Sequence):
            return cls(_tasks(data.train.batch("train", _SAMPLE)))
        if data.is_sampled:
            return cls(_tasks(take(data.train, range(min(_SAMPLE, len(data.train))))))
        tasks, records, exchanges = set(), set(), set[Exchange]()
        for episode in chain(data.train, data.validation):  # what chose the model is no test of it
            tasks.add(episode.task)
            records.add(episode.record)
            exchanges.update(_exchanges(with_reasoning_apart(episode)))
        return cls(frozenset(map(digest, tasks - {""})), frozenset(trained_digests(exchanges) | records - {""}))

    @classmethod
    def of_model(cls, settings: PredictorSettings) -> "TrainedOn":
        """Find what the model of these settings was trained on. The result is empty unless we trained it."""
        model = str(settings.model.model_name_or_path), settings.model.model_revision
        if not settings.may_be_ours or not (record := runs.training_record(*model)):
            return cls()
        if path := runs.file_of_run(*model, TRAINED_ON):
            stored = read_json(path)
            return cls(frozenset(stored["tasks"]), frozenset(stored["rows"]))
        from hf_taskdesc.data.loading import load_data

        try:
            return cls.of_data(load_data(Recipe.stored(record["settings"])))
        except TaskDescError as error:
            notice(f"{model[0]} does not list what it was trained on, so that cannot be left out. {error}")
            return cls()

    def __or__(self, other: "TrainedOn") -> "TrainedOn":
        return TrainedOn(self.tasks | other.tasks, self.rows | other.rows)

    def write(self, folder: Path) -> None:
        """Write the digests into the model's folder."""
        write_json(folder / TRAINED_ON, {"tasks": sorted(self.tasks), "rows": sorted(self.rows)})


def _tasks(episodes: Iterable[Episode]) -> frozenset[str]:
    return frozenset(map(digest, {episode.task for episode in episodes} - {""}))
