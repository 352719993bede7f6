"""Ask a predictor for episodes, and keep each reply as it comes. Runs, audits and searches all do it here."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import pandas as pd
from tqdm import tqdm

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.support.terminal import progress_bar, status
from hf_taskdesc.results.judging import Reply, scores_of
from hf_taskdesc.results.predictions import prediction_table
from hf_taskdesc.scoring.prediction import Prediction
from hf_taskdesc.scoring.scorers import scorer_of
from hf_taskdesc.store import journal
from hf_taskdesc.store.columns import PROBLEMS

Item = TypeVar("Item")

FAILURES_IN_A_ROW = 25  # by then the endpoint is down, and going on would only wait out more retries


class FailureWatch:
    """A guard that stops the work when too many prompts in a row have failed.

    It counts neighbours in the order of all prompts, since a rerun asks only those that failed, one after another.
    """

    def __init__(self, has_replies: bool = False, patience: int = FAILURES_IN_A_ROW) -> None:
        self._patience = patience
        self._failed: set[int] = set()
        self._has_replies = has_replies

    def note(self, position: int, prediction: Prediction) -> None:
        """Raise an error if this prediction completes too long a run of failures."""
        self._has_replies = self._has_replies or prediction.status != "failed"
        # A server that answers some prompts may well turn down a long run of others.
        if prediction.status != "failed" or (prediction.was_rejected and self._has_replies):
            return
        self._failed.add(position)
        first = last = position
        while first - 1 in self._failed:
            first -= 1
        while last + 1 in self._failed:
            last += 1
        if last - first + 1 >= self._patience:
            raise TaskDescError(
                f"{self._patience} requests in a row failed. The replies so far are kept, so the same command goes "
                f"on from here. The last: {prediction.raw}"
            )


class Answerer(Protocol):
    """A predictor whose replies need no more checks: a `CheckedPredictor`, or a `LocalPredictor`."""

    def predict(self, episodes: Sequence[Episode], task_label: bool, /) -> Iterator[tuple[int, Prediction]]:
        """Yield each episode's index and prediction."""


@dataclass(frozen=True)
class EpisodeSet:
    """Episodes that are asked together."""

    episodes: Sequence[Episode]
    keys: Sequence[Sequence[object]]  # what names each of them in the journal
    place: Mapping[str, object]  # their columns in the table, beyond their own
    task_label: bool = False


@dataclass(frozen=True)
class Progress:
    """The settings of a progress bar. `report` is told the share of the work that is done."""

    title: str
    total: int
    is_hidden: bool = False
    report: Callable[[float], object] = lambda _: None


@dataclass(frozen=True)
class Ranks:
    """This process's place among those of a launch."""

    index: int = 0
    count: int = 1

    def share(self, size: int) -> range:
        """Return this rank's slice of the rows. None is repeated to even out the batches."""
        return range(size * self.index // self.count, size * (self.index + 1) // self.count)

    def gathered(self, own: list[Item]) -> list[Item]:
        """Gather every rank's items, in order."""
        if self.count == 1:
            return own
        from accelerate.utils import gather_object

        return gather_object(own)


ALONE = Ranks()


@dataclass
class Evaluation:
    """An evaluation in progress, which asks for sets of episodes one after another.

    Each prediction goes into the journal as it comes, and none that is there is asked for again.
    """

    kept: journal.Journal
    bar: tqdm
    watch: FailureWatch
    report: Callable[[float], object]
    ranks: Ranks
    concurrency: int  # of the calls to a user's scorer
    has_asked: bool = False  # whether any prediction was not in the journal
    _position: int = 0  # among this rank's prompts
    _done: int = 0

    def ask(self, predictor: Answerer, episode_set: EpisodeSet, refuses_truncated: bool = True) -> pd.DataFrame:
        """Ask for the set's predictions that the journal lacks, and return the table of all of them, scored.

        A reply to a prompt that the server cut says nothing of that prompt, so by default it ends the work.
        """
        keys = {row: _key(episode_set, row) for row in self.ranks.share(len(episode_set.episodes))}
        found = {row: self.kept.known[key] for row, key in keys.items() if key in self.kept.known}
        todo = [row for row in keys if row not in found]
        self._done += len(found) * self.ranks.count
        self.has_asked = self.has_asked or bool(todo)
        asked = predictor.predict([episode_set.episodes[row] for row in todo], episode_set.task_label) if todo else ()
        for index, prediction in asked:
            row = todo[index]
            found[row] = prediction
            self.kept.add(keys[row], prediction)
            self.watch.note(self._position + row, prediction)
            self._done = min(self._done + self.ranks.count, self.bar.total)
            self.bar.update(self._done - self.bar.n)
            self.report(round(self._done / self.bar.total, 2))
        if refuses_truncated and (truncated := sum(each.prompt_truncated for each in found.values())):
            raise TaskDescError(f"{truncated:,} of {len(found):,} {PROBLEMS['n_truncated']}.")
        self._position += len(keys)
        replies = [Reply(episode_set.episodes[row], found[row], key) for row, key in keys.items()]
        scores = self.ranks.gathered(scores_of(replies, self.kept, self.concurrency, self._show_judging))
        predictions = self.ranks.gathered([reply.prediction for reply in replies])
        return prediction_table(episode_set.episodes, predictions, scores, episode_set.place)

    def _show_judging(self, done: int, total: int) -> None:
        self.bar.set_postfix_str(f"scored {done:,} of {total:,}" if done < total else "", refresh=False)
        self.bar.update(0)

    def keep_failures(self, episode_set: EpisodeSet, table: pd.DataFrame) -> None:
        """Never ask for the failed ones of this set's table again, since decisions now rest on them as they are."""
        for row, reason in table["raw"][table["status"] == "failed"].items():
            self.kept.write(_key(episode_set, row), Prediction(None, "failed", reason))

    def expect(self, more: int) -> None:
        """Correct the progress bar's total: at most this many prompts are still to come."""
        self.bar.total = self._done + more


@contextmanager
def evaluating(
    folder: Path,
    progress: Progress,
    concurrency: int,
    ranks: Ranks = ALONE,
    patience: int = FAILURES_IN_A_ROW,
) -> Iterator[Evaluation]:
    """Start an evaluation, with its journal in the folder and a progress bar.

    The caller holds the folder's lock, and has checked that the episodes and the predictor are the journal's.
    """
    bar = progress_bar(progress.title, progress.total, disable=progress.is_hidden or ranks.index > 0)
    with bar, journal.opened(folder, ranks.index) as kept:
        if not ranks.index:
            _tell_of(kept, folder, progress.total // ranks.count)
        watch = FailureWatch(bool(kept.known), patience)
        yield Evaluation(kept, bar, watch, progress.report, ranks, concurrency)


def _key(episode_set: EpisodeSet, row: int) -> str:
    """A user's scorer may be edited to read more of a reply than was kept, so what it reads is part of the key."""
    scorer = scorer_of(episode_set.episodes[row])
    return json.dumps([*episode_set.keys[row], *([] if scorer.is_built_in else [scorer.reads])])


def _tell_of(kept: journal.Journal, folder: Path, total: int) -> None:
    if stored := len(kept.known):
        status(f"{min(stored, total):,} of {total:,} replies are in {folder} already.")
    if kept.scores:
        status("So are your scorer's scores. They stand until its file, its options or its fingerprint() change.")
