"""`taskdesc report`: bring a folder's results up to date, and draw them."""

from pathlib import Path

from data_builders.family import TaskFamily
from data_builders.files import Folder
from hf_taskdesc.config.validation import plugin_names
from hf_taskdesc.reporting.report import draw_report
from hf_taskdesc.studies.rescore import bring_up_to_date


def write_report(folder: Folder, *, task_family: str | type[TaskFamily] | None = None) -> Path:
    """Write the report of an output folder, as `taskdesc report` does. Prints its findings and returns its path.

    If the results are of your own family, name it as `task_family` to get its own sections too.
    """
    folder, named = Path(folder).expanduser(), plugin_names(task_family=task_family)
    bring_up_to_date(folder, named)
    return draw_report(folder, named)
