"""Writing a report: one self-contained page, each figure as PNG, PDF and CSV, and each table as CSV and LaTeX."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path

import jinja2

from data_builders.files import replacing, write_text
from data_builders.store.folder import OutputFolder
from data_builders.store.records import REPORT_FILES
from data_builders.terminal import progress_bar
from hf_taskdesc.reporting.exports import one_number_a_cell, write_csv, write_latex
from hf_taskdesc.reporting.sections import Chart, Section, Table

PAGE = "report.html"


@contextmanager
def new_report(path: Path) -> Iterator[Path]:
    """A place to write a report's files, which then replace the folder's earlier report."""
    folder = OutputFolder.at(path)
    with folder.claimed(wait=True), folder.writing(replaces=REPORT_FILES) as staged:
        yield staged


def write_page(
    folder: Path,
    title: str,
    warnings: list[str],
    sections: Sequence[Section],
    footer: str,
    template: str = "report.html",
    parts: Mapping[str, object] | None = None,
) -> None:
    """Write `report.html`, `figures/` and `tables/`. `parts` are for another template."""
    charts = [chart for section in sections for chart in section.charts]
    tables = [table for section in sections for table in section.tables]
    files, images = _file_names(charts) | _file_names(tables), {}
    with progress_bar("Drawing", len(charts), disable=len(charts) < 8) as bar:
        for chart in charts:
            images[id(chart)] = _write_chart(folder / "figures" / files[id(chart)], chart)
            bar.update(1)
    for table in tables:
        write_table(folder, files[id(table)], table)

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    script = (resources.files(__package__) / "templates/filter.js").read_text(encoding="utf-8")
    page = environment.get_template(template).render(
        parts or {},
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),  # no other script may run
        title=title,
        warnings=warnings,
        sections=sections,
        footer=footer,
        file=lambda part: files[id(part)],
        image=lambda chart: images[id(chart)],
    )
    write_text(folder / PAGE, page)


def write_table(folder: Path, name: str, table: Table) -> None:
    """Into `tables/`, as CSV and LaTeX."""
    write_csv(folder / "tables" / f"{name}.csv", one_number_a_cell(table.cells))
    write_latex(folder / "tables" / f"{name}.tex", table.cells, table.caption)


def _file_names(parts: Sequence[Chart | Table]) -> dict[int, str]:
    """By each part's `id`. A later one of the same name gets a number."""
    names, seen = {}, Counter[str]()
    for part in parts:
        name = re.sub(r"[^\w-]+", "_", part.name)[:100] or "unnamed"
        seen[name] += 1
        names[id(part)] = name if seen[name] == 1 else f"{name}_{seen[name]}"
    return names


def _write_chart(stem: Path, chart: Chart) -> str:
    """Returns the PNG, in Base64."""
    for suffix, metadata in ((".png", None), (".pdf", {"CreationDate": None})):
        with replacing(stem.with_suffix(suffix)) as temporary:
            chart.figure.savefig(temporary, dpi=170, metadata=metadata)
    write_csv(stem.with_suffix(".csv"), chart.numbers)
    return base64.b64encode(stem.with_suffix(".png").read_bytes()).decode()
