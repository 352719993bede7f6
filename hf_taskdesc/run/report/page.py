"""Turn the result files of a run or a sweep into `report.html`, `figures/` and `tables/`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib
import pandas as pd

from data_builders import own_data
from data_builders.capabilities import HasReportSections, paper_names_of
from data_builders.errors import TaskDescError, suggestion
from data_builders.family import TaskFamily
from data_builders.plugins import is_plugin_name
from data_builders.store.folder import OutputFolder
from data_builders.store.records import Record, read_rows
from data_builders.terminal import notice, status
from hf_taskdesc.pages import plots
from hf_taskdesc.pages.page import Page, provenance, publish, publish_figure, stored_warnings
from hf_taskdesc.pages.sections import Chart, Section, Table, count, of_split, with_paper_names, with_settings
from hf_taskdesc.results.predictions import count_warnings
from hf_taskdesc.run.report.attention import attention_of, attention_section
from hf_taskdesc.run.report.axes import ACCURACY, View, metrics_in
from hf_taskdesc.run.report.curves import training_charts
from hf_taskdesc.run.report.diagram import diagrams
from hf_taskdesc.run.report.level_axis import has_nats
from hf_taskdesc.run.report.levels import level_section, opening_section
from hf_taskdesc.run.report.named_levels import named_level_sections, task_tables
from hf_taskdesc.run.report.own_data import own_data_sections
from hf_taskdesc.run.report.probes import probe_charts
from hf_taskdesc.run.report.rows import comparable, family_of, over_tasks, own_levels, read_results, untuned_rows
from hf_taskdesc.run.report.variants import variants_section
from hf_taskdesc.store import runs
from hf_taskdesc.store.columns import PROBLEMS

_FEW_QUERIES = 10
_FEW_VARIANTS = 3  # more than these get no sections of their own, where a diagram shows them all
_EVERY_FIGURE = "all"


def draw_report(
    folder: Path,
    named: Collection[str],
    metric: str | None = None,
    axes: Sequence[str] = (),
    figure: str | None = None,
    recipe_metric: str | None = None,
) -> Path:
    """Print the findings of a run or a sweep, and return the path of its page, or of the one figure that is wanted.

    `named` are the plug-ins that the user has named. No other is imported. `recipe_metric` replaces the record's,
    and the rest are as for `write_report`.
    """
    if not (folder / runs.RESULTS).exists():
        raise TaskDescError(f"{folder} has no {runs.RESULTS}. Give the output_dir of a run or a sweep that has ended.")
    record = OutputFolder.at(folder).read()
    by_id = record.get("cells", {})
    cells = list(by_id.values())
    folders = [folder, *(folder / cell["folder"] for cell in cells)]
    results = read_results(folder / runs.RESULTS, named)
    view = View(metric or _usable(recipe_metric or record.get("settings", {}).get("metric"), results), axes, figure)
    curves, attention = _rows_in(folder / runs.CURVES), _rows_in(folder / runs.ATTENTION)
    warnings = [*_warnings(cells, results, curves), *stored_warnings(folders)]
    for name in results["family"].unique():
        if is_plugin_name(name) and family_of(name, named) is TaskFamily:
            status(f"If the family has report sections of its own, pass --task_family {name} to get them.")

    with matplotlib.rc_context(plots.STYLE):
        scored = results.dropna(subset="accuracy")
        own, others = scored[scored["family"] == own_data.NAME], scored[scored["family"] != own_data.NAME]
        places = {run_id: folder / by_id[run_id]["folder"] if run_id in by_id else folder for run_id in own["run_id"]}
        sections = own_data_sections(own, curves, places) if view.is_default else []
        # Only the general sections draw controls, attention and several numbers of examples.
        has_more = own["control"].notna().any() or own["shots"].nunique() > 1 or not attention.empty
        sections += _sections(scored if has_more or not view.is_default else others, curves, attention, named, view)
        if view.figure not in (None, _EVERY_FIGURE):
            return publish_figure(folder, sections, str(view.figure))
        if unfinished := [cell for cell in cells if cell["status"] != "finished"]:
            listed = pd.DataFrame(unfinished, dtype=object).fillna("").rename(columns=str.capitalize)
            table = Table("cells_without_results", "Run the sweep again to retry", listed)
            sections.append(Section("Cells without results", tables=[table]))
        page = Page("Does a task description help or hurt?", sections, warnings, provenance(folders))
        return publish(folder, page, [*_printed(sections), ""])


def _usable(metric: str | None, results: pd.DataFrame) -> str:
    """Finished work gets its report, even if the recipe's metric does not suit it."""
    if metric in (None, ACCURACY) or results.empty:
        return ACCURACY
    if metric not in (known := metrics_in(results)):
        notice(f"The results have no '{metric}', so the report is on accuracy.{suggestion(str(metric), known)}")
        return ACCURACY
    return str(metric)


def _printed(sections: list[Section]) -> Iterator[str]:
    for section in sorted(sections, key=lambda section: bool(section.answer)):  # a terminal is read from its end
        if section.answer or section.sentences:
            yield from ["", section.answer or section.title, *(f"- {each}" for each in section.sentences)]


def _rows_in(path: Path) -> pd.DataFrame:
    return pd.DataFrame(read_rows(path) if path.exists() else [])


def _warnings(cells: list[Record], results: pd.DataFrame, curves: pd.DataFrame) -> Iterator[str]:
    for state, verb in (("failed", "failed"), ("pending", "did not finish")):
        if number := sum(cell["status"] == state for cell in cells):
            yield f"{number} of {count(len(cells), 'cell')} {verb}. No figure or average includes them."
    counts = results[list(PROBLEMS)].sum().drop("n_unparsed")  # each section speaks of those
    yield from count_warnings(counts.to_dict(), int(results[["n", "n_failed"]].sum().sum()))
    by_task = results[results["task"].notna() & results["chance"].isna()]
    if by_task["task"].nunique() > 1 and (size := by_task["n"].median()) < _FEW_QUERIES:
        yield f"Tasks have about {size:.0f} queries each, so their commonest answers score more than guessing would."
    if "n_shortened" in curves:
        yield f"{count(int(curves['n_shortened'].sum()), 'training prompt')} lost examples in order to fit."


def _sections(
    results: pd.DataFrame, curves: pd.DataFrame, attention: pd.DataFrame, named: Collection[str], view: View
) -> list[Section]:
    """Open with the diagrams, if there are any, and go on with each variant's sections unless those say too much."""
    pooled = over_tasks(results)
    rows = own_levels(pooled)
    if rows.empty:
        return []
    view.check(rows)
    drawn, groups = diagrams(rows, view), comparable(rows)
    sections = [each.section(is_alone=len(drawn) == 1, with_lines=not view.is_default) for each in drawn]
    if view.metric == ACCURACY and (variants := variants_section(rows)):
        sections.append(variants)
    is_covered = {variant for each in drawn for variant in each.rows["variant"]} == set(rows["variant"])
    has_more = view.figure or not attention.empty or pooled["probe"].notna().any()
    if is_covered and len(groups) > _FEW_VARIANTS and not has_more:
        hint = f"For each variant's own figures, run taskdesc report with --figure {_EVERY_FIGURE}."
        return [*sections[:-1], replace(sections[-1], sentences=[*sections[-1].sentences, hint])]

    own: dict[str, Section] = {}
    for title, group in groups.items():
        family, measured = family_of(group["family"].iloc[0], named), attention_of(group, attention)
        unpooled, probed = (each[each["run_id"].isin(group["run_id"])] for each in (own_levels(results), pooled))
        further = [*training_charts(group, curves, view.metric), *probe_charts(probed)]
        # Several models or variants have no one answer.
        may_open = len(groups) == 1 and not drawn
        found = _level_sections(title, group, unpooled, untuned_rows(rows, group), further, may_open)
        if view.metric != ACCURACY:  # verdicts on accuracy would be taken for ones on the metric
            found = [replace(section, sentences=()) for section in found]
        if not measured.empty:
            found.append(attention_section(title, measured))
        added = family.report_sections(title, unpooled, measured) if isinstance(family, HasReportSections) else ()
        for section in [*found, *added]:
            if not isinstance(section, Section):
                raise TaskDescError(f"{family.__name__}.report_sections must give Sections, not {section!r:.80}.")
            if len(groups) == 1 or title in section.title:
                section = with_settings(section, f"Model: {title}, {count(group['seed'].nunique(), 'seed')}")
            own.pop(section.title, None)  # one that several models share comes once, after the last
            own[section.title] = with_paper_names(section, paper_names_of(family))
    return [*sections, *own.values()]


def _level_sections(
    title: str, rows: pd.DataFrame, unpooled: pd.DataFrame, untuned: pd.DataFrame, further: list[Chart], may_open: bool
) -> list[Section]:
    """Return one variant's sections on its levels, which end with the `further` charts."""
    by_task = unpooled.dropna(subset="task")
    opening = opening_section(rows) if may_open and has_nats(rows) else None
    if has_nats(rows):
        found = [_with_task_tables(level_section(title, rows, with_curve=not opening), rows, by_task)]
    else:
        found = named_level_sections(title, rows, by_task, untuned)
    if len(found) == 1:
        found = [replace(found[0], charts=[*found[0].charts, *further])]
    elif further:
        found.append(Section(f"{title}, all splits", charts=further))
    return [opening, *found] if opening else found


def _with_task_tables(section: Section, rows: pd.DataFrame, by_task: pd.DataFrame) -> Section:
    tables = []
    for split, part in by_task.groupby("split"):
        found = task_tables(part, rows[rows["split"] == split])
        tables += [of_split(table, split, plots.SPLITS[split]) for table in found]
    return replace(section, tables=[*section.tables, *tables])
