"""Compare a sweep's variants with its first one, in a figure for each swept key that no other figure draws."""

import pandas as pd

from hf_taskdesc.pages import plots
from hf_taskdesc.pages.sections import Chart, Section, count
from hf_taskdesc.run.report import findings, level_axis
from hf_taskdesc.run.report.axes import title_of
from hf_taskdesc.run.report.rows import at_most_shots, variant_changes, without_task_prediction

Labels = dict[str, str]  # a variant → its `key = value` for one key


def variants_section(rows: pd.DataFrame) -> Section | None:
    """Return a section on the variants that differ from the first in one key, if any. `rows` are pooled over tasks."""
    rows = without_task_prediction(rows)
    variants = list(dict.fromkeys(rows["variant"]))
    by_key: dict[str, Labels] = {}
    for variant in variants[1:]:
        if len(changed := variant_changes(variant, variants[0])) == 1:
            labels = by_key.setdefault(changed[0].split()[0], {variants[0]: variant_changes(variants[0], variant)[0]})
            labels[variant] = changed[0]
    if not by_key:
        return None
    charts = [_chart(key, labels, rows[rows["variant"].isin(labels)]) for key, labels in by_key.items()]
    sentences = [sentence for labels in by_key.values() for sentence in _sentences(labels, rows)]
    return Section("Variants side by side", sentences, charts)


def _sentences(labels: Labels, rows: pd.DataFrame) -> list[str]:
    measure = "unseen accuracy" if plots.split_titles(rows).get("test") == plots.SPLITS["test"] else "test accuracy"
    rows = at_most_shots(rows)
    by_variant = {variant: rows[(rows["split"] == "test") & (rows["variant"] == variant)] for variant in labels}
    first, sentences = by_variant.pop(next(iter(labels))), []
    for variant, changed in by_variant.items():
        levels = [level for level in level_axis.in_order(changed) if level in set(first["condition"])]
        found = {}
        for level in levels:
            after, before = changed[changed["condition"] == level], first[first["condition"] == level]
            found[level] = findings.compare(after, before, len(levels))
        if compared := {level: result for level, result in found.items() if result}:
            level = max(compared, key=lambda level: abs(compared[level].difference.value))
            name = level_axis.level_name(level)
            sentences.append(
                f"{labels[variant]} changes {measure} most at {name} ({findings.in_words(compared[level])})."
            )
    return sentences


def _chart(key: str, labels: Labels, rows: pd.DataFrame) -> Chart:
    rows = level_axis.with_positions(rows)
    level = "info_nats" if level_axis.has_nats(rows) else "condition"
    numbers = plots.over_seeds(rows, ["variant", "split", "shots", level, "x"])
    most, titles = rows["shots"].max(), plots.split_titles(rows)
    shots = [most, 0] if most > rows["shots"].min() == 0 else [most]
    figure, axes, splits = plots.split_panels(titles, numbers, len(shots), level_axis.axis_title(rows))
    for row, number in zip(axes, shots, strict=True):
        row[0].set_ylabel(f"Query accuracy, {count(number, 'example')}")
        for axis, part in zip(row, splits, strict=True):
            for index, (variant, label) in enumerate(labels.items()):
                points = part[(part["variant"] == variant) & (part["shots"] == number)]
                value = plots.shortened(label.partition(" = ")[2], 26)
                plots.line(axis, points, "x", color=plots.colour(index), label=f" {value}")
    level_axis.name_ticks(axes[0, 0], rows)
    plots.legend(figure, title_of(key))
    caption = f"Accuracy at each level, for each value of {key}."
    return Chart(f"variants_{key}", caption, figure, numbers.drop(columns="x"))
