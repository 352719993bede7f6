"""Draw any metric against one or two axes, and say where a description does worse than none."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.pages import plots
from hf_taskdesc.pages.sections import (
    Chart,
    Section,
    Table,
    count,
    filled_columns,
    listed,
    mean_and_spread,
    spread_note,
)
from hf_taskdesc.run.report import findings
from hf_taskdesc.run.report.axes import LEVEL_AXES, View, is_better_low, labels_of, name_of, swept_keys, title_of
from hf_taskdesc.run.report.level_axis import level_name
from hf_taskdesc.run.report.rows import MEMORISING, at_most_shots, variant_changes, without_task_prediction
from hf_taskdesc.statistics.intervals import Comparison

_DOWN, _ACROSS = "_down", "_across"  # columns that hold each row's labels on the two axes


@dataclass(frozen=True)
class Diagram:
    """Results that differ only along the axes, and by seed and split. With one axis, it goes `across`."""

    rows: pd.DataFrame
    metric: str
    down: str | None
    across: str | None
    settings: str  # the model, the data and whatever else is fixed, for captions
    lacking: int  # the cells that the answer leaves out, since some seed has no finite value there

    def section(self, is_alone: bool, with_lines: bool) -> Section:
        """Return the answer, the figures and the tables. If it `is_alone`, the answer opens the page."""
        charts = [self._heat_map(self.metric)] if self.down else []
        sentences = [*self._memorising(), *findings.unparsed(self.rows)]
        if self.down and self._memorising():
            charts.append(self._heat_map(MEMORISING))
        if self.across and (with_lines or not self.down):
            charts.append(self._lines())
        tables = [*self._harm_table(), *self._values_table()]
        answer = self._answer()
        if self.lacking:
            answer += f" That leaves out {count(self.lacking, 'setting')} where it is infinite or unknown."
        if is_alone:
            return Section("The answer", sentences, charts, tables, answer)
        return Section(f"{title_of(self.metric)} of {self.settings}", [answer, *sentences], charts, tables)

    @cached_property
    def _tested(self) -> pd.DataFrame:
        return self.rows[_is_tested(self.rows)]

    @cached_property
    def _against_none(self) -> dict[str, dict[str, Comparison]]:
        """Each level against no information, by the label down the diagram and then by the level's."""
        found: dict[str, dict[str, Comparison]] = {}
        if self.across not in LEVEL_AXES:
            return found
        for label, line in self._tested.groupby(_DOWN, observed=True):
            is_none = (line["info_nats"] == 0) | (line["condition"] == BASELINE)
            levels = line[~is_none].groupby(_ACROSS, observed=True)
            compared = {at: findings.compare(part, line[is_none], len(levels), self.metric) for at, part in levels}
            if any(compared.values()):
                found[label] = {at: each for at, each in compared.items() if each}
        return found

    def _is_harm(self, found: Comparison) -> bool:
        return found.verdict == ("helps" if is_better_low(self.metric) else "hurts")  # a verdict takes more for better

    def _harm(self, found: Comparison) -> float:
        return found.difference.value * (1 if is_better_low(self.metric) else -1)

    def _answer(self) -> str:
        seeds = self._tested["seed"].nunique()
        scope = "In this one seed" if seeds == 1 else f"Over {seeds} seeds"
        split = plots.split_titles(self.rows)[self._tested["split"].iloc[0]].lower()
        measure = f"{name_of(self.metric)} on {split}"
        if not self._against_none:
            means = self._tested.groupby([_DOWN, _ACROSS], observed=True)[self.metric].mean()
            if means.nunique() == 1:
                return f"{scope}, {measure} is {means.iloc[0]:.3f}."
            low, high = (f"{means[cell]:.3f} ({self._place(*cell)})" for cell in (means.idxmin(), means.idxmax()))
            return f"{scope}, {measure} ranges from {low} to {high}."

        cells = {(line, at): each for line, levels in self._against_none.items() for at, each in levels.items()}
        harmed = list(dict.fromkeys(line for (line, _), each in cells.items() if self._is_harm(each)))
        spared = [line for line in self._against_none if line not in harmed]
        cell = max(cells, key=lambda cell: (self._is_harm(cells[cell]), self._harm(cells[cell])))
        worst = (
            f"The worst is {cells[cell].first:.2f} ({self._place(*cell)}), against {cells[cell].second:.2f} with none."
        )
        verb = "raises" if is_better_low(self.metric) else "lowers"
        if not harmed:  # one seed may give no interval, and a cell that is left out may be the worst
            is_judged = not self.lacking and any(np.isfinite(each.difference.low) for each in cells.values())
            said = f"no description clearly {verb} {measure}" if is_judged else f"{measure} cannot be judged"
            return f"{scope}, {said}. {worst}"
        where = f" for {name_of(self.down)} of {listed(harmed)}" if self.down else ""
        elsewhere = f", but not clearly for {listed(spared)}" if spared else ""
        return f"{scope}, some description {verb} {measure}{where}{elsewhere}. {worst}"

    def _place(self, down: str, across: str) -> str:
        def said(key: str | None, label: str) -> str:
            return f"{label} nats" if key == "info_nats" else f"{name_of(str(key))}: {label}"

        return ", ".join(said(key, label) for key, label in ((self.down, down), (self.across, across)) if key)

    def _memorising(self) -> list[str]:
        if self.metric == MEMORISING or self._tested[MEMORISING].isna().all():
            return []
        means = self._tested.groupby([_DOWN, _ACROSS], observed=True)[MEMORISING].mean().dropna()
        return [
            f"In {(means > 0.5).sum()} of {count(len(means), 'setting')}, the model's predictions are nearer to the "
            "memoriser's than to the Bayes-optimal learner's."
        ]

    def _numbers(self, metric: str) -> pd.DataFrame:
        rows = self.rows.dropna(subset=metric)
        return plots.over_seeds(
            rows if metric == "accuracy" else rows.assign(references=""), ["split", _DOWN, _ACROSS], metric
        )

    def _chart(self, name: str, caption: str, figure: plots.Figure, numbers: pd.DataFrame) -> Chart:
        numbers = numbers.rename(columns={_DOWN: self.down, _ACROSS: self.across})
        return Chart(name, f"{caption} Model: {self.settings}.", figure, numbers.loc[:, numbers.columns.notna()])

    def _heat_map(self, metric: str) -> Chart:
        numbers, is_nearness = self._numbers(metric), metric == MEMORISING
        titles = plots.split_titles(self.rows)
        figure, axes, splits = plots.split_panels(
            titles, numbers, 1, title_of(str(self.across)), title_of(str(self.down)), False
        )
        lines, places = (list(numbers[key].cat.remove_unused_categories().cat.categories) for key in (_DOWN, _ACROSS))
        tables = [
            part.pivot(index=_DOWN, columns=_ACROSS, values=metric).reindex(lines, columns=places) for part in splits
        ]
        is_share = is_nearness or metric.startswith("accuracy")
        limits = (0, 1) if is_share else (numbers[metric].min(), numbers[metric].max())
        colours = "coolwarm" if is_nearness else "cividis_r" if is_better_low(metric) else "cividis"
        plots.heat_maps(figure, axes[0], tables, title_of(metric), limits, colours)
        if is_nearness:
            caption = "The KL to the Bayes-optimal learner, as a share of its sum with the KL to the memoriser."
            return self._chart("heat_map" if metric == self.metric else MEMORISING, caption, figure, numbers)
        caption = f"{title_of(metric)} against {name_of(str(self.down))} and {name_of(str(self.across))}."
        harmed = [
            (line, at) for line, levels in self._against_none.items() for at in levels if self._is_harm(levels[at])
        ]
        for line, at in harmed:
            corner = places.index(at) - 0.45, lines.index(line) - 0.45
            axes[0, -1].add_patch(Rectangle(corner, 0.9, 0.9, fill=False, edgecolor=plots.CATEGORIES[1], linewidth=1.6))
        if harmed:
            caption += " A framed cell is clearly worse than the one in its row that has no information."
        return self._chart("heat_map", caption, figure, numbers)

    def _lines(self) -> Chart:
        numbers, across = self._numbers(self.metric), str(self.across)
        is_scaled = across in ("info_nats", "shots")  # other settings often grow by factors, and so are evenly spaced
        labels = list(numbers[_ACROSS].cat.categories)
        points = numbers.assign(x=[float(label) if is_scaled else labels.index(label) for label in numbers[_ACROSS]])
        titles, is_share = plots.split_titles(self.rows), self.metric.startswith("accuracy")
        figure, axes, splits = plots.split_panels(titles, points, 1, title_of(across), title_of(self.metric), is_share)
        lines = list(numbers[_DOWN].cat.categories)
        for axis, part in zip(axes[0], splits, strict=True):
            for line, colour in zip(lines, plots.ordered_colours(len(lines)), strict=True):
                plots.line(
                    axis, part[part[_DOWN] == line], "x", self.metric, color=colour, label=f" {plots.shortened(line)}"
                )
        if not is_scaled:
            axes[0, 0].set_xticks(range(len(labels)), [plots.shortened(label, 12) for label in labels])
        if self.down:
            plots.legend(figure, title_of(self.down))
        bands = " Bands are ± one standard deviation over seeds." if numbers["seeds"].max() > 1 else ""
        return self._chart("lines", f"{title_of(self.metric)} against {name_of(across)}.{bands}", figure, numbers)

    def _harm_table(self) -> Iterator[Table]:
        lines = []
        for label, levels in self._against_none.items():
            worst = max(levels, key=lambda at: self._harm(levels[at]))
            difference = levels[worst].difference
            lines.append(
                ({title_of(self.down): label} if self.down else {})
                | {"With no information": f"{levels[worst].second:.3f}", "Worst level": worst}
                | {
                    "Its difference": difference.bracketed(3)
                    if np.isfinite(difference.low)
                    else f"{difference.value:+.3f}"
                }
                | {"Clearly worse at": ", ".join(at for at in levels if self._is_harm(levels[at])) or "no level"}
            )
        if lines:
            basis = "seeds" if self._tested["seed"].nunique() > 1 else "the episodes of one seed"
            caption = f"Each level against none, with 95% intervals over {basis}, corrected for the levels in a row"
            yield Table("harm", caption, filled_columns(lines))

    def _values_table(self) -> Iterator[Table]:
        lines = [
            {"Split": split, **({title_of(self.down): label} if self.down else {})}
            | {
                at or title_of(self.metric): mean_and_spread(cell[self.metric])
                for at, cell in line.groupby(_ACROSS, observed=True)
            }
            for (split, label), line in self.rows.groupby(["split", _DOWN], observed=True)
        ]
        across = f" by {name_of(self.across)}" if self.across else ""
        caption = f"{title_of(self.metric)}{across}{spread_note(self.rows)}"
        yield Table("values", caption, filled_columns(lines), folded=bool(self.down))


def diagrams(rows: pd.DataFrame, view: View) -> list[Diagram]:
    """Return a diagram for each combination of what is not on the axes. `rows` are runs' own, pooled over tasks."""
    axes = view.axes_for(rows)
    if view.is_default and not axes:
        return []
    # A model that has learned nothing is nearer to whichever reference is vaguer.
    has_learned = rows["run_id"].isin(rows["run_id"][findings.is_above_floor(rows, "accuracy")])
    rows = rows.assign(**{MEMORISING: rows[MEMORISING].where(has_learned)})
    rows = rows if "task_prediction" in axes else without_task_prediction(rows)
    rows = rows if "shots" in axes else at_most_shots(rows)
    down, across = axes[0] if len(axes) == 2 else None, axes[-1] if axes else None
    found = []
    for fixed, part in rows.groupby(_off_the_axes(rows, axes), sort=False):
        part = part.assign(**{_DOWN: labels_of(part, down), _ACROSS: labels_of(part, across)})
        # A list of grids varies each key in only some of its cells.
        if view.is_default and any(part[key].astype(str).nunique() < 2 for key in axes):
            continue
        cells = [part[key] for key in ("split", _DOWN, _ACROSS)]
        is_lacking = part[view.metric].isna().groupby(cells, observed=True).transform("any")
        lacking, part = len(part[is_lacking & _is_tested(part)].drop_duplicates([_DOWN, _ACROSS])), part[~is_lacking]
        if not part.empty:
            found.append(Diagram(part, view.metric, down, across, _settings(part, fixed[-1], axes), lacking))
    return found


def _is_tested(rows: pd.DataFrame) -> pd.Series:
    """Return, for each row, whether the answer is about it: those of `test` are, if it was scored."""
    return rows["split"] == rows["split"].min()


def _off_the_axes(rows: pd.DataFrame, axes: list[str]) -> list[pd.Series]:
    """Return what tells one diagram from another, of which the last is in words."""
    swept = swept_keys(rows)
    has_own_shots = rows["train_shots"].nunique() < 2 or (rows["train_shots"] == rows["shots"]).all()

    def in_words(variant: str, level: str, trained_with: float) -> str:
        parts = [part for part in variant_changes(variant, "") if part.partition(" = ")[0] in {*swept} - {*axes}]
        parts += [] if {*axes} & {*LEVEL_AXES} else [level_name(level)]
        return ", ".join(parts + ([] if has_own_shots else [f"trained with {trained_with:g} examples"]))

    words = pd.Series(map(in_words, rows["variant"], rows["condition"], rows["train_shots"]), rows.index)
    # A swept key, such as the width, may be part of the model's name.
    return [words] if {*axes} & {*swept} else [rows["model"], rows["dataset"], words]


def _settings(rows: pd.DataFrame, fixed: str, axes: list[str]) -> str:
    models, datasets = (listed(list(rows[key].unique())) for key in ("model", "dataset"))
    shots = "" if "shots" in axes else count(rows["shots"].max(), "example")
    seeds = "" if "seed" in axes else count(rows["seed"].nunique(), "seed")
    return ", ".join(filter(None, [f"{models} on {datasets}", fixed, shots, seeds]))
