"""Predictions, written down as they come, so that an interrupted audit keeps what it has paid for."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TextIO

from hf_taskdesc.evaluation.predictor import Prediction
from hf_taskdesc.runs import FORMAT_VERSION


@dataclass(frozen=True)
class Journal:
    file: TextIO
    known: dict[str, Prediction]

    def add(self, key: str, prediction: Prediction) -> None:
        self.known[key] = prediction
        if prediction.status != "failed":  # the next run asks again
            line = {"key": key, "prediction": asdict(prediction), "format_version": FORMAT_VERSION}
            print(json.dumps(line), file=self.file, flush=True)


@contextmanager
def opened(path: Path) -> Iterator[Journal]:
    known, text = {}, path.read_text(encoding="ascii", errors="replace") if path.exists() else ""
    for line in text.splitlines():
        with suppress(ValueError, KeyError, TypeError):  # a line that a crash cut short
            entry = json.loads(line)
            known[entry["key"]] = Prediction(**entry["prediction"])
    try:
        with path.open("a", encoding="ascii") as file:
            file.write("\n" * (text[-1:] not in "\n"))
            yield Journal(file, known)
    finally:
        if not path.stat().st_size:
            path.unlink()
