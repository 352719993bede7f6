"""Turn the result files of a run or a sweep into `comparisons.jsonl`, `report.html`, `figures/` and `tables/`."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import matplotlib
import pandas as pd

from data_builders.capabilities import HasSubsets
from data_builders.errors import TaskDescError, suggestion
from data_builders.family import TaskFamily
from data_builders.store.folder import OutputFolder
from data_builders.store.records import Record, read_rows
from data_builders.support.plugins import is_plugin_name
from data_builders.support.terminal import notice, status
from data_builders.user_files import own_data
from hf_taskdesc.pages import plots
from hf_taskdesc.pages.comparisons import comparison_section, for_the_terminal
from hf_taskdesc.pages.page import Page, provenance, publish, publish_figure, stored_warnings
from hf_taskdesc.pages.sections import Section, Table, count
from hf_taskdesc.results.arms import own_arms
from hf_taskdesc.results.comparisons import comparisons_of
from hf_taskdesc.results.predictions import count_warnings
from hf_taskdesc.results.rows import family_of, over_tasks, own_levels, read_results, with_shared_baseline
from hf_taskdesc.run.report.answer import answer, caveats, short_names
from hf_taskdesc.run.report.attention import attention_of, attention_sentence
from hf_taskdesc.run.report.overview import View, diagrams, metrics_in, variant_charts
from hf_taskdesc.run.report.own_data import own_data_answers, own_data_details
from hf_taskdesc.run.report.studies import Measured, study_sections
from hf_taskdesc.store import runs
from hf_taskdesc.store.columns import ACCURACY, PROBLEMS

_FEW_QUERIES = 10
_FEW_STUDIES = 3  # more than these get no sections of their own, where a diagram shows them all
_EVERY_FIGURE = "all"


def draw_report(
    folder: Path,
    named: Collection[str],
    metric: str | None = None,
    axes: Sequence[str] = (),
    figure: str | None = None,
    recipe_metric: str | None = None,
) -> Path:
    """Print the answer of a run or a sweep, and return the path of its page, or of the one figure that is wanted.

    `named` are the plug-ins that the user has named. No other is imported. `recipe_metric` replaces the record's,
    and the rest are as for `write_report`.
    """
    record = OutputFolder.at(folder).read()
    if not (folder / runs.RESULTS).exists():
        if record["kind"] in ("audit", "search"):
            raise TaskDescError(f"The {record['kind']} in {folder} has not ended. Run its command again to finish it.")
        raise TaskDescError(f"{folder} has no {runs.RESULTS}. Give the output_dir of a run or a sweep that has ended.")
    if record["kind"] == "run":
        runs.is_finished(folder)  # it refuses damaged results
    cells = record.get("cells", {})
    places = {run_id: folder / cell["folder"] for run_id, cell in cells.items()}
    results = read_results(folder / runs.RESULTS, named)
    view = View(metric or _usable(recipe_metric or record["settings"].get("metric"), results), axes, figure)
    curves, attention = _rows_in(folder / runs.CURVES), _rows_in(folder / runs.ATTENTION)
    scored = results.dropna(subset=ACCURACY)
    if len(scored):
        view.check(scored)
    table = comparisons_of(scored, view.metric, list(_subsets(scored, named)))
    shown = table.replace({"study": short_names(scored)}) if len(table) else table

    with matplotlib.rc_context(plots.STYLE):
        measured = Measured(scored, table, curves, attention)
        folders = {run_id: places.get(run_id, folder) for run_id in scored["run_id"]}
        answers, details = _sections(measured, folders, named, view) if len(scored) else ([], [])
        sections = [*answers, *comparison_section(shown, view.metric), *details, *_unfinished(list(cells.values()))]
        if view.figure not in (None, _EVERY_FIGURE):
            return publish_figure(folder, sections, str(view.figure))
        warnings = [*_warnings(list(cells.values()), results, curves), *stored_warnings([folder, *places.values()])]
        is_own = len(scored) and (scored["family"] == own_data.NAME).all()
        page = Page(
            "How good is the model on your data?" if is_own else "Does a task description help or hurt?",
            sections,
            warnings,
            provenance([folder, *places.values()]),
            table,
            answers[0].answer if answers else "",
        )
        printed = [line for each in answers for line in (each.answer, *each.sentences)]
        if len(attention) and scored["study"].nunique() == 1:
            printed.append(attention_sentence(attention_of(scored, attention)))
        is_all_said = view.is_default and is_own and scored["control"].isna().all()
        return publish(folder, page, ["", *([] if is_all_said else for_the_terminal(shown, view.metric)), *printed, ""])


def _sections(
    measured: Measured, folders: dict[str, Path], named: Collection[str], view: View
) -> tuple[list[Section], list[Section]]:
    """Return the sections that answer the question, and those that give the details."""
    results, arms = measured.results, own_arms(measured.results)
    if not view.is_default or arms.empty:
        return _of_studies(measured, named, view)
    answers, details = (
        list(own_data_answers(arms, measured.table, folders)),
        list(own_data_details(arms, measured, folders)),
    )
    if len(others := results[results["family"] != own_data.NAME]):
        more_answers, more_details = _of_studies(replace(measured, results=others), named, view)
        return answers + more_answers, details + more_details
    # Only a study's own sections draw controls, attention and several numbers of examples.
    has_more = results["control"].notna().any() or results["shots"].nunique() > 1 or len(measured.attention)
    return answers, details + (study_sections(measured, named, view.metric) if has_more else [])


def _of_studies(measured: Measured, named: Collection[str], view: View) -> tuple[list[Section], list[Section]]:
    """Open with the diagrams, or else with the variants side by side, or else with the first study's first figure."""
    rows = own_levels(over_tasks(measured.results))
    said, rows = list(caveats(rows, view.metric)), with_shared_baseline(rows)
    drawn = list(diagrams(rows, measured.table, view))
    is_covered = {study for _, part in drawn for study in part["study"]} == set(rows["study"])
    has_more = view.figure or len(measured.attention) or measured.results["probe"].notna().any()
    if is_covered and rows["study"].nunique() > _FEW_STUDIES and not has_more:
        said.append(f"For each variant's own figures, run taskdesc report with --figure {_EVERY_FIGURE}.")
        details = []
    else:
        details = study_sections(measured, named, view.metric)
    charts = [chart for each, _ in drawn for chart in each]
    variants = list(variant_charts(rows)) if view.metric == ACCURACY else []
    if charts and variants:
        if view.is_default and rows["study"].nunique() == 2:  # two lines are easier to read than a heat map
            charts, variants = variants, charts
        details.insert(0, Section("Variants side by side", charts=variants))
    if not (charts := charts or variants):
        charts, details[0] = list(details[0].charts[:1]), replace(details[0], charts=details[0].charts[1:])
    return [Section("The answer", said, charts, answer=answer(rows, measured.table, view.metric))], details


def _subsets(results: pd.DataFrame, named: Collection[str]) -> Iterator[pd.DataFrame]:
    for name, rows in own_levels(results).groupby("family"):
        if isinstance(family := family_of(name, named), HasSubsets):
            yield family.subsets(rows)
        elif is_plugin_name(name) and family is TaskFamily:
            status(f"If the family has report sections of its own, pass --task_family {name} to get them.")


def _usable(metric: str | None, results: pd.DataFrame) -> str:
    """Finished work gets its report, even if the recipe's metric does not suit it."""
    if metric in (None, ACCURACY) or results.empty:
        return ACCURACY
    if metric not in (known := metrics_in(results)):
        notice(f"The results have no '{metric}', so the report is on accuracy.{suggestion(str(metric), known)}")
        return ACCURACY
    return str(metric)


def _rows_in(path: Path) -> pd.DataFrame:
    return pd.DataFrame(read_rows(path) if path.exists() else [])


def _unfinished(cells: list[Record]) -> Iterator[Section]:
    if unfinished := [cell for cell in cells if cell["status"] != "finished"]:
        listed = pd.DataFrame(unfinished, dtype=object).fillna("").rename(columns=str.capitalize)
        yield Section("Cells without results", tables=[Table("cells_without_results", "Run the sweep again", listed)])


def _warnings(cells: list[Record], results: pd.DataFrame, curves: pd.DataFrame) -> Iterator[str]:
    for state, verb in (("failed", "failed"), ("pending", "did not finish")):
        if number := sum(cell["status"] == state for cell in cells):
            yield f"{number} of {count(len(cells), 'cell')} {verb}. No figure or average includes them."
    yield from count_warnings(results[list(PROBLEMS)].sum().to_dict(), int(results[["n", "n_failed"]].sum().sum()))
    by_task = results[results["task"].notna() & results["chance"].isna()]
    if by_task["task"].nunique() > 1 and (size := by_task["n"].median()) < _FEW_QUERIES:
        yield f"Tasks have about {size:.0f} queries each, so their commonest answers score more than guessing would."
    if "n_shortened" in curves:
        yield f"{count(int(curves['n_shortened'].sum()), 'training prompt')} lost examples in order to fit."
