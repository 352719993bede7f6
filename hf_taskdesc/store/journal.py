"""Write predictions and a plug-in's scores down as they come, so that interrupted work keeps what it has paid for."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from data_builders.episodes import Score
from data_builders.store.records import FORMAT_VERSION
from hf_taskdesc.scoring.prediction import Prediction

JOURNAL = "journal.jsonl"
_ENCODER = json.JSONEncoder(default=float)  # for NumPy's numbers


@dataclass(frozen=True)
class Journal:
    """The predictions of one process, by their keys."""

    file: TextIO
    known: dict[str, Prediction]
    scores: dict[str, Score]  # of the user's own scorers, which may be paid for too

    def add(self, key: str, prediction: Prediction) -> None:
        """Write a prediction down, unless it is one that the next run should ask for again."""
        if prediction.status != "failed":
            self.write(key, prediction)

    def write(self, key: str, prediction: Prediction) -> None:
        """Write any prediction down."""
        self._append(key=key, prediction=vars(prediction))

    def add_score(self, key: str, score: Score) -> None:
        """Write a score down."""
        self.scores[key] = score
        self._append(key=key, score=vars(score))

    def _append(self, **entry: object) -> None:
        self.file.write(_ENCODER.encode(entry | {"format_version": FORMAT_VERSION}) + "\n")


@contextmanager
def opened(folder: Path, rank: int = 0) -> Iterator[Journal]:
    """Open this rank's journal in the folder, with the predictions that it holds already."""
    path = folder / (f"journal-{rank}.jsonl" if rank else JOURNAL)
    known: dict[str, Prediction] = {}
    scores: dict[str, Score] = {}
    text = path.read_text(encoding="ascii", errors="replace") if path.exists() else ""
    for line in text.splitlines():
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # a line that a crash cut short
            entry = json.loads(line)
            if "score" in entry:
                scores[entry["key"]] = Score(**entry["score"])
            else:
                known[entry["key"]] = Prediction(**entry["prediction"])
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("a", encoding="ascii", buffering=1) as file:
            if text and not text.endswith("\n"):
                file.write("\n")
            yield Journal(file, known, scores)
    finally:
        if path.exists() and not path.stat().st_size:
            path.unlink()


def discard(folder: Path) -> None:
    """Remove every rank's journal."""
    for path in folder.glob("journal*.jsonl"):
        path.unlink(missing_ok=True)
