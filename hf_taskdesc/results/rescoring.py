"""Score an earlier scorer's stored results again from their replies, so that two scorers are never mixed."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from data_builders.episodes import Episode
from data_builders.store.folder import FolderInUse, OutputFolder
from data_builders.terminal import status
from hf_taskdesc.results.predictions import predictions_in, with_predictions
from hf_taskdesc.scoring.prediction import SCORING_VERSION
from hf_taskdesc.scoring.replies import read_again
from hf_taskdesc.scoring.scorers import score_of
from hf_taskdesc.store import runs

BACKUP = "before_rescoring"
NOT_RESCORED = "An earlier scorer gave these figures, and left out any reply that was cut off."


def rescore(
    folder: OutputFolder, read_replies: Callable[[pd.DataFrame], pd.DataFrame], write: Callable[[pd.DataFrame], None]
) -> None:
    """Bring an outdated folder's scores up to date. The caller holds the lock.

    `read_replies` gives the predictions as today's scorer reads them, and `write` stores the result files.
    """
    record, path = folder.read(), folder.path
    table = runs.read_predictions(path)
    rescored = read_replies(table) if record["scoring_version"] < SCORING_VERSION else table.copy()
    rescored.loc[rescored["status"] == "cut_off", ["score", "correct"]] = [0.0, False]
    n_changed = int((rescored["correct"].astype(str) != table["correct"].astype(str)).sum())
    if n_changed or folder.kind == "audit":  # an old audit's files lack parts that its report needs
        for name in (runs.RESULTS, runs.PREDICTIONS, runs.AUDIT, runs.ATTENTION, "README.md"):
            back_up(path, name)
        (path / runs.ATTENTION).unlink(missing_ok=True)  # `taskdesc attention` measures it again
        write(rescored)
    warnings = [each for each in record.get("warnings", []) if not each.startswith(NOT_RESCORED)]
    folder.update(scoring_version=SCORING_VERSION, has_unscored_replies=False, n_rescored=n_changed, warnings=warnings)
    if n_changed:
        status(f"Rescored {path} from its stored replies: {n_changed:,} of {len(table):,} scores changed.")


def rescore_unless_in_use(folder: OutputFolder, rescore_it: Callable[[OutputFolder], None]) -> None:
    """Take the lock of an outdated folder and rescore it. If another process has the lock, that one will."""
    if is_outdated(folder):
        with suppress(FolderInUse), folder.claimed():
            rescore_it(folder)


def with_replies_read_again(table: pd.DataFrame, episodes: Sequence[Episode]) -> pd.DataFrame:
    """Read and score each row's stored reply again. `episodes` has one for each row."""
    predictions = list(map(read_again, episodes, predictions_in(table)))
    return with_predictions(table, predictions, list(map(score_of, episodes, predictions)))


def is_outdated(folder: OutputFolder) -> bool:
    """Tell whether a finished run or audit was scored by an earlier scorer."""
    if folder.kind not in ("run", "audit") or not runs.is_finished(folder.path):
        return False
    record = folder.read()
    if record.get("has_unscored_replies"):
        return True
    # A new decoder's answer is one token, which every scorer has read alike.
    return record["scoring_version"] < SCORING_VERSION and bool(record["settings"]["model_name_or_path"])


def back_up(path: Path, name: str) -> None:
    """Keep a copy of one of the folder's files, unless an earlier one is kept."""
    if (path / name).exists() and not (path / BACKUP / name).exists():
        (path / BACKUP).mkdir(exist_ok=True)
        shutil.copy2(path / name, path / BACKUP / name)
