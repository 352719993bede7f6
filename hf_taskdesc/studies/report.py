"""`taskdesc report`: bring a folder's results up to date, and draw them."""

from pathlib import Path

from data_builders.files import Folder
from hf_taskdesc.reporting.report import draw_report
from hf_taskdesc.studies.rescore import bring_up_to_date


def write_report(folder: Folder) -> Path:
    """Write the report of an output folder, as `taskdesc report` does. Prints its findings and returns its path."""
    folder = Path(folder).expanduser()
    bring_up_to_date(folder)
    return draw_report(folder)
