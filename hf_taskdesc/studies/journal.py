"""Predictions, written down as they come, so that an interrupted audit keeps what it has paid for."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TextIO

from hf_taskdesc.evaluation.predictor import LEFT_OUT, SCORING_VERSION, Prediction
from hf_taskdesc.runs import FORMAT_VERSION

JOURNAL = "journal.jsonl"


@dataclass(frozen=True)
class Journal:
    file: TextIO
    known: dict[str, Prediction]
    outdated: dict[str, Prediction]  # as an earlier release read them

    def add(self, key: str, prediction: Prediction) -> None:
        self.known[key] = prediction
        if prediction.status not in LEFT_OUT:  # the next run asks for those again
            versions = {"scoring_version": SCORING_VERSION, "format_version": FORMAT_VERSION}
            print(json.dumps({"key": key, "prediction": asdict(prediction), **versions}), file=self.file, flush=True)


@contextmanager
def opened(path: Path) -> Iterator[Journal]:
    known: dict[str, Prediction] = {}
    outdated: dict[str, Prediction] = {}
    text = path.read_text(encoding="ascii", errors="replace") if path.exists() else ""
    for line in text.splitlines():
        with suppress(ValueError, KeyError, TypeError, AttributeError):  # a line that a crash cut short
            entry = json.loads(line)
            kept = known if entry.get("scoring_version") == SCORING_VERSION else outdated
            kept[entry["key"]] = Prediction(**entry["prediction"])
    try:
        with path.open("a", encoding="ascii") as file:
            if text and not text.endswith("\n"):
                file.write("\n")
            yield Journal(file, known, {key: each for key, each in outdated.items() if key not in known})
    finally:
        if not path.stat().st_size:
            path.unlink()
