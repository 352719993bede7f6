"""Write a report: one self-contained page, each figure as PNG, PDF and CSV, and each table as CSV and LaTeX."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd

from data_builders.errors import TaskDescError
from data_builders.store.folder import RUN, OutputFolder, read_record
from data_builders.store.records import REPORT_FILES, Record, write_rows
from data_builders.support.files import replacing, write_text
from data_builders.support.terminal import printable, progress_bar, say
from hf_taskdesc.pages.exports import one_number_a_cell, write_csv, write_latex
from hf_taskdesc.pages.sections import Chart, Section, Table
from hf_taskdesc.store import runs

PAGE = "report.html"
_COUNTS = ("shots", "n", "seeds", "corrected_for")  # which a missing value would turn into floats


@dataclass(frozen=True)
class Page:
    """The report of a run, a sweep, an audit or a search."""

    title: str
    sections: Sequence[Section]
    warnings: Sequence[str]
    footer: str
    comparisons: pd.DataFrame  # the table of `comparisons.jsonl`
    answer: str = ""  # the sentences that it opens with
    template: str = "pages/page.html"  # any other extends this one, and is given the `parts`
    parts: Mapping[str, object] = field(default_factory=dict)


def publish(
    path: Path, page: Page, printed: Sequence[str], more_files: Callable[[Path], None] = lambda _: None
) -> Path:
    """Replace a folder's report, print these lines and the page's warnings, and return the page's path.

    `more_files` is given the place in which the report is being written.
    """
    folder = OutputFolder.at(path)
    with folder.claimed(wait=True), folder.writing(replaces=REPORT_FILES) as staged:
        more_files(staged)
        known = page.comparisons.replace([np.inf, -np.inf], np.nan).astype(dict.fromkeys(_COUNTS, "Int64"))
        write_rows(staged / runs.COMPARISONS, known.astype(object).where(known.notna(), None).to_dict("records"))
        _write_page(staged, page)
    say("\n".join([*printed, *page.warnings, f"Report: {path / PAGE}"]))
    return path / PAGE


def publish_figure(path: Path, sections: Sequence[Section], name: str) -> Path:
    """Write just one of these sections' figures, print its caption, and return the path of its PDF."""
    charts = [chart for section in sections for chart in section.charts]
    by_name = dict(zip(_file_names(charts).values(), charts, strict=True))
    if name not in by_name:
        raise TaskDescError(f"These results have no figure '{name}'. They have {', '.join(by_name) or 'none'}.")
    folder, file = OutputFolder.at(path), Path("figures", f"{name}.pdf")
    with folder.claimed(wait=True), folder.writing() as staged:
        _write_chart(staged / "figures" / name, by_name[name])
    say(f"{by_name[name].caption}\nFigure: {path / file}")
    return path / file


def _write_page(folder: Path, page: Page) -> None:
    charts = [chart for section in page.sections for chart in section.charts]
    tables = [table for section in page.sections for table in section.tables]
    files, images = _file_names(charts) | _file_names(tables), {}
    with progress_bar("Drawing", len(charts), disable=len(charts) < 8) as bar:
        for chart in charts:
            images[id(chart)] = _write_chart(folder / "figures" / files[id(chart)], chart)
            bar.update(1)
    for table in tables:
        write_table(folder, files[id(table)], table)

    environment = jinja2.Environment(loader=jinja2.PackageLoader("hf_taskdesc", "."), autoescape=True, trim_blocks=True)
    script = (resources.files(__package__) / "filter.js").read_text(encoding="utf-8")
    html = environment.get_template(page.template).render(
        vars(page) | dict(page.parts),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),  # no other script may run
        file=lambda part: files[id(part)],
        image=lambda chart: images[id(chart)],
    )
    write_text(folder / PAGE, html)


def write_table(folder: Path, name: str, table: Table) -> None:
    """Write a table into the folder's `tables/`, as CSV and LaTeX."""
    write_csv(folder / "tables" / f"{name}.csv", one_number_a_cell(table.cells))
    write_latex(folder / "tables" / f"{name}.tex", table.cells, table.caption)


def _file_names(parts: Sequence[Chart | Table]) -> dict[int, str]:
    """Return a file name for each part, by its `id`. A later part of the same name gets a number."""
    names, seen = {}, Counter[str]()
    for part in parts:
        name = re.sub(r"[^\w-]+", "_", part.name)[:100] or "unnamed"
        seen[name] += 1
        names[id(part)] = name if seen[name] == 1 else f"{name}_{seen[name]}"
    return names


def _write_chart(stem: Path, chart: Chart) -> str:
    """Save a chart as PNG and PDF, with its numbers and its caption, and return the PNG in Base64."""
    if layout := chart.figure.get_layout_engine():  # `savefig` would draw the figure once more for this, in each format
        layout.execute(chart.figure)
        chart.figure.set_layout_engine(None)
    for suffix, metadata in ((".png", None), (".pdf", {"CreationDate": None})):
        with replacing(stem.with_suffix(suffix)) as temporary:
            chart.figure.savefig(temporary, dpi=170, metadata=metadata)
    write_csv(stem.with_suffix(".csv"), chart.numbers)
    write_text(stem.with_suffix(".txt"), printable(chart.caption) + "\n")
    return base64.b64encode(stem.with_suffix(".png").read_bytes()).decode()


def stored_warnings(folders: list[Path]) -> list[str]:
    """Return the caveats and warnings in these runs' records."""
    said = (text for record in _records(folders) for key in ("caveats", "warnings") for text in record.get(key, ()))
    return list(dict.fromkeys(said))


def provenance(folders: list[Path]) -> str:
    """Return a sentence for each kind of machine and precision that these runs were made on."""

    def describe(record: Record) -> str:
        hardware, versions = record["hardware"], record["versions"]
        libraries = ", ".join(f"{name} {versions.get(name)}" for name in ("hf-taskdesc", "transformers", "torch"))
        machine, mixed = ", ".join(sorted(set(hardware["gpus"]))) or hardware["cpu"], record.get(runs.MIXED_PRECISION)
        precision = f", trained in {mixed}" if mixed not in (None, "no") else ""
        precision += (
            f", scored in {dtype}"
            if not record["settings"].get("endpoint") and (dtype := record.get(runs.SCORING_DTYPE))
            else ""
        )
        return f"Run on {machine} with {libraries}{precision}."

    return " ".join(dict.fromkeys(map(describe, _records(folders))))


def _records(folders: list[Path]) -> list[Record]:
    return [
        record for folder in folders if (folder / RUN).exists() and "hardware" in (record := read_record(folder / RUN))
    ]
