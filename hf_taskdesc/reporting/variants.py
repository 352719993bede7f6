"""A sweep's variants against its first one: a figure for each swept key that the other figures do not draw."""

import re

import pandas as pd

from hf_taskdesc.reporting import findings, plots
from hf_taskdesc.reporting.page import Chart, Section, count
from hf_taskdesc.reporting.synthetic_figures import NATS, level_name


def changes(variant: str, first: str) -> list[str]:
    """Its `key = value` parts that the first variant does not have."""
    ours, theirs = (re.split(r", (?=\w+ = )", each) for each in (variant, first))
    return [part for part in ours if part not in theirs]


def variants_section(everything: pd.DataFrame) -> Section | None:
    rows = everything[everything["chance"].notna() & everything["accuracy"].notna()]
    # A model that was trained on a mix of levels has no level of its own, so all of its levels count.
    mixed = (rows["probe"] == "other_level") & rows["train_info_nats"].isna() & rows["train_shots"].notna()
    rows = rows[(rows["probe"].isna() | mixed) & (rows["task_prediction"] == rows["task_prediction"].min())]
    variants = list(dict.fromkeys(rows["variant"]))
    by_key: dict[str, dict[str, str]] = {}
    for variant in variants[1:]:
        if len(changed := changes(variant, variants[0])) == 1:
            labels = by_key.setdefault(changed[0].split()[0], {variants[0]: changes(variants[0], variant)[0]})
            labels[variant] = changed[0]
    if not by_key:
        return None
    charts = [_chart(key, labels, rows[rows["variant"].isin(labels)]) for key, labels in by_key.items()]
    sentences = [sentence for labels in by_key.values() for sentence in _sentences(labels, rows)]
    return Section("Variants side by side", sentences, charts)


def _sentences(labels: dict[str, str], rows: pd.DataFrame) -> list[str]:
    rows = rows[(rows["split"] == "test") & (rows["shots"] == rows["shots"].max())]
    (first, *others), sentences = labels, []
    for variant in others:
        ours, theirs = rows[rows["variant"] == variant], rows[rows["variant"] == first]
        levels = (
            ours[ours["condition"].isin(theirs["condition"])].sort_values("info_nats").groupby("condition", sort=False)
        )
        found = {
            level: findings.compare(part, theirs[theirs["condition"] == level], len(levels)) for level, part in levels
        }
        if compared := {level: result for level, result in found.items() if result}:
            level, largest = max(compared.items(), key=lambda item: abs(item[1].difference.value))
            sentences.append(f"{labels[variant]} changes unseen accuracy most at {level_name(level)} ({largest}).")
    return sentences


def _chart(key: str, labels: dict[str, str], rows: pd.DataFrame) -> Chart:
    numbers = plots.over_seeds(rows, ["variant", "split", "shots", "info_nats"])
    most, splits = rows["shots"].max(), [split for split in plots.SPLITS if split in set(rows["split"])]
    shots = [most, 0] if most > rows["shots"].min() == 0 else [most]
    figure, axes = plots.panels(len(shots), [plots.SPLITS[split] for split in splits], NATS)
    for row, number in zip(axes, shots, strict=True):
        row[0].set_ylabel(f"Query accuracy, {count(number, 'example')}")
        for axis, split in zip(row, splits, strict=True):
            part = numbers[(numbers["split"] == split) & (numbers["shots"] == number)]
            for index, (variant, label) in enumerate(labels.items()):
                short = label.partition(" = ")[2]
                short = short if len(short) <= 26 else f"{short[:25]}…"
                plots.line(
                    axis, part[part["variant"] == variant], "info_nats", color=plots.colour(index), label=f" {short}"
                )
    plots.legend(figure, key)
    return Chart(f"variants_{key}", f"Accuracy against information, for each value of {key}.", figure, numbers)
