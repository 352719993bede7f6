"""`taskdesc report`: bring a folder's results up to date, and draw them."""

from pathlib import Path

from data_builders.files import Folder
from hf_taskdesc import runs
from hf_taskdesc.reporting.report import draw_report
from hf_taskdesc.studies.ledger import Ledger
from hf_taskdesc.studies.rescore import rescore_sweep, rescore_unless_in_use


def write_report(folder: Folder) -> Path:
    """Write the report of an output folder, as `taskdesc report` does. Prints its findings and returns its path."""
    folder = Path(folder).expanduser()
    if (folder / runs.SWEEP).exists():
        rescore_sweep(Ledger.stored(folder))
    else:
        rescore_unless_in_use(folder)
    return draw_report(folder)
