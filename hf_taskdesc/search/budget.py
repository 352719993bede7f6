"""Enforce the hard limit on a search's calls. Each is written down as it is made, so the limit survives a restart."""

import json
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from data_builders.episodes import Episode
from data_builders.store.records import FORMAT_VERSION
from hf_taskdesc.predictors.client import Withheld
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.results.evaluation import Answerer
from hf_taskdesc.scoring.prediction import Prediction

Role = Literal["model", "proposer"]

CALLS = "calls.jsonl"
NO_CALLS_LEFT = "Not sent, since max_calls has been reached."  # the `raw` of such a prediction
EXTRA_CALLS = "Retries, and replies that were asked for again with more room, count against max_calls."
MORE_CALLS = "To go on, run the same command with a higher max_calls."


class Budget:
    """A count of a search's calls, which grants them until there have been `limit` in all."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.limit, self._path, self._lock = limit, folder / CALLS, threading.Lock()
        self.made = Counter[Role]()
        for line in self._path.read_text().splitlines() if self._path.exists() else ():
            with suppress(ValueError):  # a line that a crash cut short was written before its call was made
                entry = json.loads(line)
                self.made[entry["to"]] += entry.get("calls", 1)

    @property
    def left(self) -> int:
        """The number of calls that the present limit still allows."""
        return max(0, self.limit - self.made.total())

    def spend(self, role: Role, calls: int = 1) -> None:
        """Count a call, or refuse it as a server would. With -1, take back one that never reached a server."""
        with self._lock:
            if calls > self.left:
                raise Withheld(NO_CALLS_LEFT)
            with self._path.open("a") as file:
                file.write(json.dumps({"to": role, "calls": calls, "format_version": FORMAT_VERSION}) + "\n")
            self.made[role] += calls

    def metered(self, predictor: Answerer, role: Role) -> Answerer:
        """Return a predictor that spends this budget. At an endpoint, retries and repeated requests count too."""
        if isinstance(predictor, CheckedPredictor) and predictor.name == "endpoint":
            return replace(predictor, offered={**predictor.offered, "count_calls": partial(self.spend, role)})
        return _ACallAPrompt(predictor, self, role)


@dataclass(frozen=True)
class _ACallAPrompt:
    predictor: Answerer
    budget: Budget
    role: Role

    def predict(self, episodes: Sequence[Episode], task_label: bool, /) -> Iterator[tuple[int, Prediction]]:
        granted = episodes[: self.budget.left]
        for answered in self.predictor.predict(granted, task_label) if granted else ():
            self.budget.spend(self.role)
            yield answered
        for row in range(len(granted), len(episodes)):
            yield row, Prediction(None, "failed", NO_CALLS_LEFT, was_rejected=True, was_withheld=True, calls=0)
