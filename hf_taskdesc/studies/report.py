"""`taskdesc report`: bring a folder's results up to date, and draw them."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from data_builders.files import Folder
from hf_taskdesc import runs
from hf_taskdesc.studies.ledger import Ledger
from hf_taskdesc.studies.rescore import is_outdated, rescore


def write_report(folder: Folder) -> Path:
    """Write the report of an output folder, as `taskdesc report` does. Prints its findings and returns its path."""
    from hf_taskdesc.reporting.report import draw_report

    folder = Path(folder).expanduser()
    if not (folder / runs.SWEEP).exists():
        rescore_all([folder])
        return draw_report(folder)
    stored = runs.read_json(folder / runs.SWEEP)
    ledger = Ledger(folder, stored["axes"], stored["cells"], stored.get("settings", {}))
    if rescore_all(ledger.started()):
        with ledger.editing():
            ledger.gather()
    return draw_report(folder)


def rescore_all(folders: Iterable[Path]) -> bool:
    """Returns whether an earlier release had scored any of these runs."""
    outdated = list(filter(is_outdated, folders))
    for folder in outdated:
        with suppress(runs.FolderInUse), runs.claimed(folder):  # whoever has it rescores it
            rescore(folder)
    return bool(outdated)
