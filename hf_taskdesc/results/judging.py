"""Score predictions. A user's scorer may be a slow and costly judge, so it is asked once, and several times at once."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import NamedTuple, cast

from data_builders.episodes import Episode, Score
from hf_taskdesc.scoring.prediction import Prediction
from hf_taskdesc.scoring.scorers import needs_scorer, score_of, scorer_of
from hf_taskdesc.store.journal import Journal


class Reply(NamedTuple):
    """A prediction, with its episode and its key in the journal."""

    episode: Episode
    prediction: Prediction
    key: str


def scores_of(
    replies: Sequence[Reply], kept: Journal, concurrency: int, report: Callable[[int, int], object]
) -> list[Score | None]:
    """Return each reply's score. `report` is told how many of how many calls to a user's scorer are done."""
    keys = list(map(_key, replies))
    todo = {key: reply for key, reply in zip(keys, replies, strict=True) if key and key not in kept.scores}
    for done, (key, score) in enumerate(_judged(todo, concurrency), 1):
        kept.add_score(key, score)
        report(done, len(todo))
    return [
        kept.scores[key] if key else score_of(reply.episode, reply.prediction)
        for key, reply in zip(keys, replies, strict=True)
    ]


def _key(reply: Reply) -> str | None:
    """Digest all that a user's scorer is given, and the scorer itself. Any other score is not worth keeping."""
    scorer = scorer_of(reply.episode)
    if scorer.is_built_in or not needs_scorer(reply.prediction):
        return None
    given = [reply.prediction.answer, list(reply.episode.answers), scorer.takes_episode and reply.key]
    return hashlib.sha256(json.dumps([scorer.identity, *given]).encode()).hexdigest()[:32]


def _judged(todo: dict[str, Reply], concurrency: int) -> Iterator[tuple[str, Score]]:
    def judge(key: str) -> tuple[str, Score]:
        return key, cast(Score, score_of(todo[key].episode, todo[key].prediction))

    if concurrency == 1 or not todo:  # some libraries work only in the main thread
        yield from map(judge, todo)
        return
    with ThreadPool(concurrency) as pool:  # its threads are daemons, so Ctrl-C does not wait for a stalled judge
        yield from pool.imap_unordered(judge, todo)
