"""Put together an audit's page, what it prints, and `summary.md` for a pull request."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import matplotlib
import pandas as pd

from data_builders.publishing.cards import escaped, markdown_table
from data_builders.store.migration import migrated_audit
from data_builders.store.records import read_json
from data_builders.support.files import write_text
from data_builders.support.terminal import printable, table_text
from hf_taskdesc.audit.comparisons import comparisons_of
from hf_taskdesc.audit.gate import gate_of
from hf_taskdesc.audit.report import changes, findings, tables
from hf_taskdesc.audit.report.answer import answer, gate_lines
from hf_taskdesc.audit.report.figures import difference_plots, shaded_descriptions
from hf_taskdesc.audit.types import Audit
from hf_taskdesc.pages import plots
from hf_taskdesc.pages.exports import write_csv
from hf_taskdesc.pages.page import Page, provenance, publish, stored_warnings, write_table
from hf_taskdesc.pages.sections import Chart, Section, Table, called, cut_short
from hf_taskdesc.store import runs

_MOST_ROWS = 100  # a comment on GitHub holds 65,536 characters
# GitHub would notify @someone, and make links of #12 and of addresses. A word joiner prevents that, and is not seen.
_LIVE = re.compile(r"[@#](?=\w)|:(?=//)|\bwww(?=\.)")


def write_audit_report(folder: Path) -> Path:
    """Write an audit's report, print its verdicts, and return the path of the page."""
    audit = cast(Audit, migrated_audit(read_json(folder / runs.AUDIT)))
    audit["gate"] = gate_of(audit)  # an earlier release stored none
    gate = gate_lines(audit)
    title, opening, found = f"{audit['model']} on {audit['dataset']}", answer(audit), findings.findings(audit)
    warnings, method = [*findings.warnings(audit), *stored_warnings([folder])], list(findings.method(audit))
    verdicts = tables.verdict_tables(audit)
    changed = changes.changes_in(audit, _predictions(folder, audit))
    texts = pd.DataFrame(
        [{"Name": each["name"], "Text": each["text"]} for each in audit["descriptions"] if each["text"]]
    )

    def more_files(staged: Path) -> None:
        write_csv(staged / "changed_queries.csv", changes.as_one_table(audit, changed))
        markdown = summary(gate, f"Audit of {title}", opening, warnings, verdicts, [*found, *method])
        write_text(staged / "summary.md", markdown)
        write_table(staged, "descriptions", Table("descriptions", "The descriptions", texts))

    parts = {
        "gate": gate,
        "has_passed": audit["gate"] and audit["gate"]["status"] == "pass",
        "before": called(audit["baseline"]),
        "plots": list(difference_plots(audit)),
        "descriptions": list(shaded_descriptions(audit)),
        "is_ablated": any(each["left_out"] for each in audit["descriptions"]),
        "changes": list(changes.for_the_page(changed)),
        "called": called,
        "cut_short": cut_short,
    }
    printed = [*gate, ""] if gate else []
    for table in verdicts:
        if table.name != "ablations_and_controls":  # the findings say what is clear of those
            printed += [table_text(list(table.cells.columns), table.cells.values), ""]
    with matplotlib.rc_context(plots.STYLE):
        sections = [
            Section("Findings", found, tables=verdicts, method=" ".join(method)),
            Section("Where the errors are", tables=list(tables.breakdowns(audit))),
            Section("Accuracy", charts=[_against_shots(audit)], tables=[tables.accuracies(audit)]),
            Section("Tokens, time and cost", tables=list(tables.usage(audit))),
        ]
        sections = [section for section in sections if section.sentences or section.tables]
        page = Page(
            title,
            sections,
            warnings,
            provenance([folder]),
            comparisons_of(audit),
            " ".join(opening),
            "audit/report/page.html",
            parts,
        )
        printed += [page.answer, "", *found] if opening else found
        return publish(folder, page, printed, more_files)


def _predictions(folder: Path, audit: Audit) -> pd.DataFrame:
    table = runs.read_predictions(folder)
    return table if len(audit["models"]) > 1 else table.assign(model=audit["model"])


def _against_shots(audit: Audit) -> Chart:
    rows = pd.DataFrame(audit["accuracies"]).astype(dict.fromkeys(("accuracy", "ci_low", "ci_high"), float))
    rows = rows[
        rows["description"].isin([each["name"] for each in audit["descriptions"] if each["kind"] != "ablation"])
    ]
    caption = "Accuracy against examples. The uncorrected 95% bands may overlap where a paired difference is clear."
    return plots.lines("audit", caption, rows, "shots", "description", panels="model")


def summary(
    gate: Sequence[str],
    title: str,
    answer: Sequence[str],
    warnings: Sequence[str],
    tables: Sequence[Table],
    notes: Sequence[str],
) -> str:
    """Return the Markdown of `summary.md`, escaped so that the user's text is shown as it is."""
    # The underline makes a heading of the gate's line, which then still starts with PASS or FAIL.
    parts = [f"{escaped(gate[0])}\n---", *map(escaped, gate[1:])] if gate else []
    parts += [f"### {escaped(title)}", *([f"**{escaped(' '.join(answer))}**"] if answer else [])]
    parts += [f"> Warning: {escaped(warning)}" for warning in warnings]
    for table in tables:
        cells = table.cells.head(_MOST_ROWS)
        more = f", the first {_MOST_ROWS} of {len(table.cells):,} rows" if len(table.cells) > _MOST_ROWS else ""
        parts += [f"{escaped(table.caption)}{more}:", markdown_table(list(cells.columns), cells.to_numpy())]
    parts.append("\n".join(f"- {escaped(note)}" for note in notes))
    return _LIVE.sub("\\g<0>\u2060", printable("\n\n".join(parts))) + "\n"
