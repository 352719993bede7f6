"""Race candidates by successive halving: all answer the same open queries, and each round drops the worse half."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from data_builders.support.terminal import status
from hf_taskdesc.pages.sections import cut_short
from hf_taskdesc.results.evaluation import Answerer, EpisodeSet, Evaluation
from hf_taskdesc.search.candidates import Candidate
from hf_taskdesc.search.plan import round_sizes
from hf_taskdesc.user_data import Questions

_STANDARD_ERRORS = 2.0  # of accuracy, from the last place in log-probability to the first
_LEAST_SPREAD = 0.05  # so that it still decides where all scores are the same


class OutOfCalls(Exception):
    """Retries, or replies that were asked for again, have used up what was meant for choosing."""


@dataclass
class Race:
    """One race, and how far it has come."""

    questions: Questions
    model: Answerer
    evaluation: Evaluation
    ranking: list[Candidate] = field(default_factory=list)  # of the last round that was finished
    asked: int = 0
    failed: int = 0
    used_logprobs: bool = False

    def run(self, entrants: list[Candidate], calls: int) -> None:
        """Rank the entrants within `calls` calls. Each round adds queries to those that its entrants have answered."""
        sizes, length = round_sizes(len(entrants)), len(self.questions.schedule)
        replies = np.empty((len(entrants), 0, 2))  # [entrant, call, (score, log-probability)]
        for number, size in enumerate(sizes):
            entrants, replies, seen = entrants[:size], replies[:size], replies.shape[1]
            if (more := min((calls - self.asked) // (len(sizes) - number) // size, length - seen)) < 1:
                continue
            replies = np.concatenate([replies, self._ask(entrants, range(seen, seen + more))], axis=1)
            self.used_logprobs = self.used_logprobs or has_logprobs(replies[..., 1])
            # Ties keep their order, with the user's texts and their edits first.
            order = np.argsort(-merits(replies[..., 0], replies[..., 1]).round(9), kind="stable")
            entrants, replies = [entrants[index] for index in order], replies[order]
            self._note(entrants, replies[..., 0])

    def _ask(self, entrants: Sequence[Candidate], calls: range) -> np.ndarray:
        wanted = [(each, call) for each in entrants for call in calls]
        episodes = [self.questions.episode(call, each.name, each.description) for each, call in wanted]
        keys = [("open", each.digest, call) for each, call in wanted]
        table = ask_for_good(self.evaluation, self.model, EpisodeSet(episodes, keys, {}))
        self.asked += len(wanted)
        self.failed += int((table["status"] == "failed").sum())
        return table[["score", "answer_logprob"]].to_numpy(float).reshape(len(entrants), len(calls), 2)

    def _note(self, ranking: list[Candidate], scores: np.ndarray) -> None:
        self.ranking, number, calls = ranking, len(ranking[0].rounds) + 1, scores.shape[1]
        accuracies = pd.DataFrame(scores).mean(axis=1).fillna(0)
        for rank, (each, accuracy) in enumerate(zip(ranking, accuracies, strict=True), 1):
            each.rounds.append({"round": number, "rank": rank, "calls": calls, "accuracy": accuracy})
        said = cut_short(" ".join(str(ranking[0].description).split()), 100)
        status(
            f"Round {number}: {len(ranking)} candidates, {calls} calls each. Best so far: {ranking[0].name}, at "
            f"{accuracies[0]:.2f}. {said}".rstrip()
        )


def ask_for_good(evaluation: Evaluation, predictor: Answerer, episode_set: EpisodeSet) -> pd.DataFrame:
    """Return the set's predictions, and keep them so that a resumed search gets the same ones, failures included."""
    table = evaluation.ask(predictor, episode_set)
    if table["was_withheld"].any():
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
