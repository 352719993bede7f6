"""The parts of a report, and how they are written: one self-contained page, and each figure as PNG, PDF and CSV."""

import base64
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from data_builders.files import replacing, write_text
from data_builders.terminal import progress_bar
from hf_taskdesc import runs


@dataclass(frozen=True)
class Chart:
    name: str
    caption: str
    figure: Figure
    numbers: pd.DataFrame


@dataclass(frozen=True)
class Table:
    caption: str
    cells: pd.DataFrame
    folded: bool = False


@dataclass(frozen=True)
class Section:
    title: str
    sentences: list[str] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)


def write_page(folder: Path, title: str, warnings: list[str], sections: list[Section], footer: str) -> Path:
    images, drawn = {}, Counter[str]()
    charts = [chart for section in sections for chart in section.charts]
    with progress_bar("Drawing", len(charts), disable=len(charts) < 8) as bar:
        for chart in charts:
            drawn[chart.name] += 1  # a later section's figure of the same name gets a number
            stem = folder / "figures" / (chart.name + f"_{drawn[chart.name]}" * (drawn[chart.name] > 1))
            for suffix, metadata in ((".png", None), (".pdf", {"CreationDate": None})):
                with replacing(stem.with_suffix(suffix)) as temporary:
                    chart.figure.savefig(temporary, dpi=170, metadata=metadata)
            write_csv(stem.with_suffix(".csv"), chart.numbers)
            images[id(chart)] = (stem.name, base64.b64encode(stem.with_suffix(".png").read_bytes()).decode())
            bar.update(1)

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    page = environment.get_template("report.html").render(
        title=title, warnings=warnings, sections=sections, footer=footer, image=lambda chart: images[id(chart)]
    )
    write_text(folder / "report.html", page)
    return folder / "report.html"


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    write_text(path, table.map(inert).rename(columns=inert).to_csv(index=False))


def mean_and_spread(values: pd.Series) -> str:
    values = values.dropna().astype(float)
    if values.empty:
        return "–"
    return f"{values.mean():.3f}" + (f" ± {values.std():.3f}" if len(values) > 1 else "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (int(number) != 1)}"


def stored_warnings(folders: list[Path]) -> list[str]:
    """What these runs' records say of their scoring, and of results that an earlier release stored."""
    records = [runs.read_json(folder / runs.RUN) for folder in folders if (folder / runs.RUN).exists()]
    said = (text for record in records for key in ("training_warnings", "warnings") for text in record.get(key, ()))
    warnings = list(dict.fromkeys(said))
    if rescored := sum(record.get("n_rescored", 0) for record in records):
        warnings.append(
            "An earlier release stored these replies. They have been rescored, which changed "
            f"{count(rescored, 'score')}. The earlier figures are in before_rescoring/."
        )
    if doubtful := sum(record.get("n_doubtful", 0) for record in records):
        warnings.append(
            f"Do not rely on these figures yet. An earlier release stored {count(doubtful, 'prediction')} that may "
            "have been cut off, or come from a failed request, from other weights or from a model that it scored "
            "wrongly. Run the same command again to ask anew."
        )
    return warnings


def provenance(folders: list[Path]) -> str:
    def describe(record: dict[str, Any]) -> str:
        hardware, versions = record["hardware"], record["versions"]
        libraries = ", ".join(f"{name} {versions.get(name)}" for name in ("hf-taskdesc", "transformers", "torch"))
        return f"Run on {', '.join(sorted(set(hardware['gpus']))) or hardware['cpu']} with {libraries}."

    records = (runs.read_json(folder / runs.RUN) for folder in folders if (folder / runs.RUN).exists())
    return " ".join(dict.fromkeys(map(describe, records)))
