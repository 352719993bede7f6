"""Write each study's own sections. In a study, only the level, examples, task prediction and seed differ."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import pandas as pd

from data_builders.capabilities import HasReportSections, paper_names_of
from data_builders.errors import TaskDescError
from hf_taskdesc.pages.sections import Chart, Section, count, with_paper_names
from hf_taskdesc.results.rows import family_of, has_nats, over_tasks, own_levels, untuned_study
from hf_taskdesc.run.report import figures
from hf_taskdesc.run.report.attention import attention_of, attention_section
from hf_taskdesc.store.columns import ACCURACY, LOGPROB


@dataclass(frozen=True)
class Measured:
    """All that a page is drawn from: the result files, and the table of their comparisons."""

    results: pd.DataFrame
    table: pd.DataFrame
    curves: pd.DataFrame
    attention: pd.DataFrame


def study_sections(measured: Measured, named: Collection[str], metric: str) -> list[Section]:
    """Return each study's figures and tables, its attention, and whatever its family adds."""
    pooled, unpooled = over_tasks(measured.results), own_levels(measured.results)
    every, sections = own_levels(pooled), dict[str, Section]()
    for study, rows in every.groupby("study", sort=False):
        own, found = unpooled[unpooled["study"] == study], measured.table[measured.table["study"] == study]
        charts = [
            *figures.by_level(rows),
            *(() if has_nats(rows) else _by_nats_added(rows, every, measured.table)),
            *figures.on_the_task(rows, found[(found["question"] == "task_prediction") & (found["metric"] == ACCURACY)]),
            *figures.in_training(rows, measured.curves, metric),
            *figures.under_probes(pooled[pooled["study"] == study]),
        ]
        family, attention = family_of(rows["family"].iloc[0], named), attention_of(rows, measured.attention)
        parts: list[object] = [Section(study, (), charts, list(figures.score_tables(rows, own.dropna(subset="task"))))]
        parts += [attention_section(study, attention)] if len(attention) else []
        parts += family.report_sections(study, own, attention) if isinstance(family, HasReportSections) else ()
        about = f"Model: {study}, {count(rows['seed'].nunique(), 'seed')}."  # too long for a figure's title
        for section in parts:
            if not isinstance(section, Section):
                raise TaskDescError(f"{family.__name__}.report_sections must give Sections, not {section!r:.80}.")
            charts = [replace(chart, caption=f"{chart.caption} {about}") for chart in section.charts]
            sections.pop(section.title, None)  # one that several studies share comes once, after the last
            sections[section.title] = with_paper_names(replace(section, charts=charts), paper_names_of(family))
    return list(sections.values())


def _by_nats_added(rows: pd.DataFrame, every: pd.DataFrame, table: pd.DataFrame) -> Iterator[Chart]:
    """The model before training gives every level's model the same axis, so it measures the nats if it can."""
    added = table[(table["question"] == "level") & (table["metric"] == LOGPROB) & (table["shots"] == 0)]
    own, before = (added[added["study"] == study] for study in (rows["study"].iloc[0], untuned_study(every, rows)))
    if rows["train_shots"].isna().all():
        return figures.by_nats_added(rows, own, "this model")
    if len(before):
        return figures.by_nats_added(rows, before, "the model before training")
    return figures.by_nats_added(rows, own, "the trained models")
