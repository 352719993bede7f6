"""An audit's report, put together."""

from pathlib import Path
from typing import cast

import matplotlib
import pandas as pd

from data_builders.files import write_text
from data_builders.store.records import read_json
from data_builders.terminal import say, say_table
from hf_taskdesc import runs
from hf_taskdesc.analysis.audit.types import Audit
from hf_taskdesc.reporting import plots
from hf_taskdesc.reporting.audit import changes, differences, findings, tables
from hf_taskdesc.reporting.audit.answer import answer
from hf_taskdesc.reporting.audit.phrases import called
from hf_taskdesc.reporting.audit.shading import shaded_descriptions
from hf_taskdesc.reporting.audit.summary import summary
from hf_taskdesc.reporting.exports import write_csv
from hf_taskdesc.reporting.page import PAGE, new_report, write_page, write_table
from hf_taskdesc.reporting.records import provenance, stored_warnings
from hf_taskdesc.reporting.sections import Chart, Section, Table, cut_short


def write_audit_report(folder: Path) -> Path:
    """Print the verdicts, and return the path of the page."""
    audit = cast(Audit, read_json(folder / runs.AUDIT))
    title, opening, found = f"{audit['model']} on {audit['dataset']}", answer(audit), findings.findings(audit)
    warnings, method = [*findings.warnings(audit), *stored_warnings([folder])], list(findings.method(audit))
    verdicts = tables.verdict_tables(audit)
    changed = changes.changes_in(audit, pd.read_parquet(folder / runs.PREDICTIONS))
    texts = pd.DataFrame(audit["descriptions"][1:])[["name", "text"]].rename(columns=str.capitalize)

    with matplotlib.rc_context(plots.STYLE), new_report(folder) as staged:
        write_csv(staged / "changed_queries.csv", changes.as_one_table(audit, changed))
        write_text(staged / "summary.md", summary(f"Audit of {title}", opening, warnings, verdicts, [*found, *method]))
        write_table(staged, "descriptions", Table("descriptions", "The descriptions", texts))
        sections = [
            Section("Findings", found, tables=verdicts),
            Section("Where the errors are", tables=list(tables.breakdowns(audit))),
            Section("Accuracy", charts=[_against_shots(audit)], tables=[tables.accuracies(audit)]),
            Section("Tokens, time and cost", tables=list(tables.usage(audit))),
            Section("Method", method),
        ]
        parts = {
            "answer": opening,
            "plots": list(differences.plots(audit)),
            "descriptions": list(shaded_descriptions(audit)),
            "is_ablated": any(each["left_out"] for each in audit["descriptions"]),
            "changes": list(changes.for_the_page(changed)),
            "called": called,
            "cut_short": cut_short,
        }
        sections = [section for section in sections if section.sentences or section.tables]
        write_page(staged, title, warnings, sections, provenance([folder]), "audit.html", parts)

    for table in verdicts:
        if table.name != "ablations_and_controls":  # the findings say what is clear of those
            say_table(list(table.cells.columns), table.cells.values)
            say("")
    say("\n".join([" ".join(opening), "", *found, *warnings, f"Report: {folder / PAGE}"]))
    return folder / PAGE


def _against_shots(audit: Audit) -> Chart:
    numbers = pd.DataFrame(audit["accuracies"]).astype(dict.fromkeys(("accuracy", "ci_low", "ci_high"), float))
    numbers, models = numbers.rename(columns={"ci_low": "low", "ci_high": "high"}), audit["models"]
    titles = [plots.shortened(Path(model).name) for model in models] if len(models) > 1 else [""]
    figure, axes = plots.panels(1, titles, "Examples")
    figure.set_size_inches(4.5 + 3 * len(models), 3.6)
    shown = [each for each in audit["descriptions"] if each["kind"] != "ablation"]
    for axis, model in zip(axes[0], models, strict=True):
        for index, each in enumerate(shown):
            label = plots.shortened(each["name"], 32)
            colour = "black" if each["kind"] == "baseline" else plots.colour(index - 1)
            points = numbers[(numbers["description"] == each["name"]) & (numbers["model"] == model)]
            dashes = ":" if each["kind"] == "control" else "-"
            plots.line(axis, points, "shots", label=f" {label}", color=colour, linestyle=dashes)
    plots.legend(figure, "Description")
    caption = "Accuracy against examples. The uncorrected 95% bands may overlap where a paired difference is clear."
    return Chart("audit", caption, figure, numbers)
