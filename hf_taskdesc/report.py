"""Draw a folder's results, for `taskdesc report`."""

from collections.abc import Sequence
from pathlib import Path

from data_builders.errors import TaskDescError
from data_builders.family import TaskFamily
from data_builders.support.files import Folder
from hf_taskdesc.audit.report.page import write_audit_report
from hf_taskdesc.run.report.page import draw_report
from hf_taskdesc.run.report.two_runs import compare_runs
from hf_taskdesc.search.report import write_search_report
from hf_taskdesc.settings.conversion import plugin_names
from hf_taskdesc.store import runs


def write_report(
    folder: Folder,
    other: Folder | None = None,
    *,
    output_dir: Folder | None = None,
    task_family: str | type[TaskFamily] | None = None,
    metric: str | None = None,
    axes: Sequence[str] = (),
    figure: str | None = None,
) -> Path:
    """Write the report of an output folder, as `taskdesc report` does. Prints its findings and returns its path.

    Args:
        folder: The `output_dir` of a run, a sweep, an audit or a search.
        other: A second run, to compare with that run on the queries that they share.
        output_dir: Where that comparison goes. By default into `other`, as `against_NAME`.
        task_family: Your own family, if the results are of it, to get its own sections too.
        metric: The column of `results.jsonl` that the report opens with. By default the recipe's.
        axes: One key or two to draw it against. By default those that were swept.
        figure: Draw only the figure of this name, and return its path. `all` draws the page with every variant's.
    """
    folder, named = Path(folder).expanduser(), plugin_names(task_family=task_family)
    if other is not None:
        if metric or axes or figure or named:
            raise TaskDescError("A comparison of two runs takes no option but output_dir.")
        output = output_dir or Path(other, f"against_{folder.resolve().name}")
        return compare_runs(folder, Path(other).expanduser(), Path(output).expanduser())
    if output_dir is not None:
        raise TaskDescError("output_dir is for a comparison of two runs. One folder's report goes into that folder.")
    if (metric or axes or figure) and any((folder / name).exists() for name in (runs.AUDIT, runs.SEARCH)):
        raise TaskDescError("metric, axes and figure are for a run or a sweep.")
    if (folder / runs.AUDIT).exists():
        return write_audit_report(folder)
    if (folder / runs.SEARCH).exists():
        return write_search_report(folder)
    return draw_report(folder, named, metric, [axes] if isinstance(axes, str) else axes, figure)
