"""Race candidates by successive halving: all answer the same open queries, and each round drops the worse half."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_builders.pairs import Pair
from data_builders.terminal import status
from hf_taskdesc.pages.sections import cut_short
from hf_taskdesc.results.evaluation import Answerer, EpisodeSet, Evaluation
from hf_taskdesc.search.budget import was_not_sent
from hf_taskdesc.search.candidates import Candidate
from hf_taskdesc.search.plan import round_sizes
from hf_taskdesc.user_data import Questions

_STANDARD_ERRORS = 2.0  # of accuracy, from the last place in log-probability to the first
_LEAST_SPREAD = 0.05  # so that it still decides where all scores are the same


class OutOfCalls(Exception):
    """Retries, or replies that were asked for again, have used up what was meant for choosing."""


class _Reply(NamedTuple):
    score: float  # NaN if its request failed
    logprob: float
    text: str


class Track:
    """The runner of a search's races. It keeps every reply so far, and never asks for one twice."""

    def __init__(self, questions: Questions, model: Answerer, evaluation: Evaluation) -> None:
        self.questions, self._model, self._evaluation = questions, model, evaluation
        self.ranking: list[Candidate] = []  # of the last round that was finished
        self.asked = self.failed = 0
        self.used_logprobs = False
        self._replies: dict[str, dict[int, _Reply]] = defaultdict(dict)  # by candidate, and then by call
        self._start = self._rounds = 0

    def race(self, entrants: list[Candidate], calls: int, finalists: int) -> None:
        """Rank the entrants within `calls` calls. A race starts where the last ended, so old luck does not count."""
        sizes, limit, length = round_sizes(len(entrants), finalists), self.asked + calls, len(self.questions.schedule)
        seen = 0
        for number, size in enumerate(sizes):
            entrants = entrants[:size]
            more = min((limit - self.asked) // (len(sizes) - number) // size, length - seen)
            if more < 1:
                continue
            seen += more
            window = [(self._start + step) % length for step in range(seen)]
            self._ask(entrants, window)
            entrants = self.ranking = self._ranked(entrants, window)
            self._tell()
        self._start += seen

    def failures(self, candidate: Candidate) -> list[tuple[Pair, str]]:
        """Return the rows that a candidate got wrong, each with its reply."""
        wrong = ((call, reply) for call, reply in self._replies[candidate.name].items() if reply.score < 1)
        by_query = {self.questions.query_of(call).input: (self.questions.query_of(call), r.text) for call, r in wrong}
        return list(by_query.values())

    def _ask(self, entrants: Sequence[Candidate], window: Sequence[int]) -> None:
        wanted = [(each, call) for each in entrants for call in window if call not in self._replies[each.name]]
        if not wanted:
            return
        episodes = [self.questions.episode(call, each.name, each.description) for each, call in wanted]
        keys = [("open", each.digest, call) for each, call in wanted]
        table = ask_for_good(self._evaluation, self._model, EpisodeSet(episodes, keys, {}))
        self.asked += len(wanted)
        self.failed += int((table["status"] == "failed").sum())
        texts = table["raw"].fillna(table["prediction"]).fillna("").str.strip()
        for (each, call), *reply in zip(wanted, table["score"], table["answer_logprob"], texts, strict=True):
            self._replies[each.name][call] = _Reply(*reply)

    def _ranked(self, entrants: list[Candidate], window: Sequence[int]) -> list[Candidate]:
        """Rank the entrants and note their standings. Ties keep their order: the user's texts and their edits first."""
        replies = [[self._replies[each.name][call] for call in window] for each in entrants]
        scores = np.array([[reply.score for reply in row] for row in replies])
        logprobs = np.array([[reply.logprob for reply in row] for row in replies])
        self.used_logprobs = self.used_logprobs or has_logprobs(logprobs)
        order = np.argsort(-merits(scores, logprobs).round(9), kind="stable")
        self._rounds += 1
        for rank, index in enumerate(order, 1):
            known = scores[index][~np.isnan(scores[index])]
            accuracy = float(known.mean()) if len(known) else 0.0
            entrants[index].rounds.append(
                {"round": self._rounds, "rank": rank, "calls": len(window), "accuracy": accuracy}
            )
        return [entrants[index] for index in order]

    def _tell(self) -> None:
        best = self.ranking[0]
        standing, said = best.rounds[-1], cut_short(" ".join(str(best.description).split()), 100)
        status(
            f"Round {standing['round']}: {len(self.ranking)} candidates, {standing['calls']} calls each. Best so far: "
            f"{best.name}, at {standing['accuracy']:.2f}. {said}".rstrip()
        )


def ask_for_good(evaluation: Evaluation, predictor: Answerer, episode_set: EpisodeSet) -> pd.DataFrame:
    """Return the set's predictions, and keep them so that a resumed search gets the same ones, failures included."""
    table = evaluation.ask(predictor, episode_set)
    if was_not_sent(table).any():
        raise OutOfCalls
    evaluation.keep_failures(episode_set, table)
    return table


def merits(scores: np.ndarray, logprobs: np.ndarray) -> np.ndarray:
    """Return the merit that ranks each candidate. Both arrays are [candidate, call], with NaN for what is not known.

    A few right-or-wrong scores tell little, so where every call has the right answer's log-probability, a candidate's
    mean rank in that is added. It also credits mere form, so it only settles what is within the noise of accuracy.
    """
    given = pd.DataFrame(scores)
    # A stray failure says nothing of a candidate, so it gets what the others got.
    filled = given.fillna(given.mean()).fillna(0).to_numpy()
    merit = filled.mean(axis=1)
    if has_logprobs(logprobs):
        standard_error = max(filled.std(), _LEAST_SPREAD) / math.sqrt(scores.shape[1])
        merit += _STANDARD_ERRORS * standard_error * pd.DataFrame(logprobs).rank(pct=True).mean(axis=1).to_numpy()
    # Where every request fails, the text itself is being turned down, and it could not be tested.
    return np.where(given.isna().all(axis=1), -1, merit)


def has_logprobs(logprobs: np.ndarray) -> bool:
    """Say whether every log-probability is known, so that they can rank the candidates."""
    return not np.isnan(logprobs).any()
