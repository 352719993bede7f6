"""Answer the paper's question: does a partial description do worse than none, and does the fullest one recover?"""

from dataclasses import dataclass

import pandas as pd

from hf_taskdesc.pages.plots import SPLITS
from hf_taskdesc.pages.sections import Table, count, filled_columns
from hf_taskdesc.run.report.findings import compare, effect, in_words, is_above_floor
from hf_taskdesc.run.report.level_axis import in_order, level_name
from hf_taskdesc.run.report.rows import at_most_shots
from hf_taskdesc.statistics.intervals import Comparison


@dataclass(frozen=True)
class _Levels:
    """One split's rows, by how much their description says."""

    none: pd.DataFrame
    partial: pd.DataFrame
    fullest: pd.DataFrame
    fullest_name: str

    @classmethod
    def of(cls, rows: pd.DataFrame, split: str) -> "_Levels":
        """Sort one split's rows by level. A family may mark its exact level with the column `is_exact`.

        Otherwise its last level is the fullest or, where that is unknown, the highest of three or more.
        """
        rows, name = rows[rows["split"] == split], "the fullest"
        if "is_exact" in rows and rows["is_exact"].notna().all():
            is_fullest, name = rows["is_exact"].astype(bool), "an exact"
        elif rows["is_last_level"].notna().all():
            is_fullest = rows["is_last_level"].astype(bool)
        else:
            is_fullest = (rows["info_nats"] == rows["info_nats"].max()) & (rows["info_nats"].nunique() > 2)
        return cls(rows[rows["info_nats"] == 0], rows[(rows["info_nats"] > 0) & ~is_fullest], rows[is_fullest], name)

    def worst_partial(self) -> tuple[str, Comparison] | None:
        """Return the worst partial level's name and its comparison with 0 nats, corrected for how many there are."""
        levels = self.partial.groupby("condition")
        found = {level: result for level, part in levels if (result := compare(part, self.none, len(levels)))}
        if not found:
            return None
        worst = min(found, key=lambda level: (found[level].verdict != "hurts", found[level].difference.value))
        name = level_name(worst)
        return f"'{name}'" if name == worst else name, found[worst]


def answer(rows: pd.DataFrame) -> str | None:
    """Answer in one sentence, for unseen tasks at the most examples. Return None without 0 nats and a partial level.

    Every level of `rows` must have the same seeds.
    """
    levels = _Levels.of(at_most_shots(rows), "test")
    if not (worst := levels.worst_partial()):
        return None
    seeds, (name, partial) = rows["seed"].nunique(), worst
    scope = "In this one seed" if seeds == 1 else f"Over {seeds} seeds"
    if not is_above_floor(rows[rows["split"] == "test"], "accuracy").any():
        return f"{scope}, no description takes accuracy on unseen tasks above chance, so the question stays open."

    several = levels.partial["condition"].nunique()
    subject = f"the worst of {several} partial descriptions" if several > 1 else "a partial description"
    said = f"{subject} {effect(partial)}"
    scores = [f"{partial.second:.2f} with no information", f"{partial.first:.2f} at {name}"]
    if fullest := compare(levels.fullest, levels.none):
        said += f", and {levels.fullest_name} one {effect(fullest)}"
        scores.append(f"{fullest.first:.2f} with {levels.fullest_name} description")
    examples, listed = count(rows["shots"].max(), "example"), f"{', '.join(scores[:-1])}, and {scores[-1]}"
    return f"{scope}, {said}: on unseen tasks with {examples}, accuracy is {listed}."


def sentences(rows: pd.DataFrame) -> list[str]:
    """Return a sentence on the dip for each split, at the most examples, with the intervals."""
    rows = at_most_shots(rows)
    verdicts = {split: verdict(rows, split) for split in reversed(SPLITS)}
    examples = count(rows["shots"].max(), "example")
    found = [f"{SPLITS[split]}, {examples}: {said}" for split, said in verdicts.items() if said]
    return found or ["A dip cannot be judged here: that takes results at 0 nats and at a partial level."]


def verdict(rows: pd.DataFrame, split: str) -> str | None:
    """Say whether one split has a dip at the most examples. Return None without 0 nats and a partial level."""
    levels = _Levels.of(at_most_shots(rows), split)
    if not (worst := levels.worst_partial()):
        return None
    name, lowest = worst
    numbers = f"{lowest.first:.2f} at {name} against {lowest.second:.2f} at 0 nats"
    if lowest.verdict == "hurts":
        said = f"there is a dip. Accuracy is {numbers} ({in_words(lowest)})."
    elif lowest.difference.value > -0.005:
        said = f"there is no dip. The worst partial description scores {numbers}."
    else:
        said = f"there is no dip beyond the noise. Accuracy is {numbers} ({in_words(lowest)})."
    if not is_above_floor(levels.none, "accuracy").any():
        said += " Accuracy at 0 nats is at chance, so there was no room for one."
    if recovery := compare(levels.fullest, levels.none):
        ending = ", so it does not recover" if recovery.verdict == "hurts" else ""
        subject = f"{levels.fullest_name.capitalize()} description"
        said += f" {subject} scores {recovery.first:.2f}{ending} ({in_words(recovery)})."
    return said


def differences(rows: pd.DataFrame) -> list[Table]:
    """Tabulate each level against 0 nats, and the fullest against each partial one.

    The differences are on unseen tasks, at every number of examples.
    """
    levels = _Levels.of(rows, "test")
    partial = [levels.partial[levels.partial["condition"] == level] for level in in_order(levels.partial)]
    pairs = [(part, levels.none) for part in (*partial, levels.fullest)] + [(levels.fullest, part) for part in partial]
    lines = []
    for first, second in pairs:
        found = {
            count(shots, "example"): compare(first[first["shots"] == shots], second[second["shots"] == shots])
            for shots in sorted(set(rows["shots"]))
        }
        if any(found.values()):
            level, against = (level_name(side["condition"].iloc[0]) for side in (first, second))
            lines.append(
                {"Level": level, "Against": against}
                | {key: each and each.difference.bracketed(3) for key, each in found.items()}
            )
    caption = "Differences in unseen accuracy, paired by seed. The 95% intervals are not corrected for their number"
    return [Table("differences", caption, filled_columns(lines))] if lines else []
