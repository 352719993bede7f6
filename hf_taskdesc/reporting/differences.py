"""Each description against none at every shot count, since one may hurt with few examples and not with many."""

import pandas as pd

from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.reporting import findings
from hf_taskdesc.reporting.findings import Comparison
from hf_taskdesc.reporting.level_axis import in_order
from hf_taskdesc.reporting.rows import without_task_prediction
from hf_taskdesc.reporting.sections import Section, Table, count, filled_columns


def differences_of(rows: pd.DataFrame) -> Section:
    """For one split's rows, pooled over tasks. With a single shot count, the first findings have said it all."""
    scope = " without task prediction" if rows["task_prediction"].nunique() > 1 else ""
    found = _comparisons(without_task_prediction(rows))
    if len({shots for _, shots in found}) < 2:
        return Section("")
    lines: dict[str, dict[str, str]] = {}
    for (level, shots), result in found.items():
        lines.setdefault(level, {"Description": level})[count(shots, "example")] = result.cell
    corrected = f"corrected for {count(len(found), 'comparison')}"
    caption = f"Accuracy{scope}, minus that with no description. The 95% intervals are {corrected}"
    harms = [
        f"'{level}' hurts with {count(shots, 'example')} ({result})"
        for (level, shots), result in found.items()
        if result.verdict == "hurts"
    ]
    sentence = f"Over all shot counts{scope}, {corrected}: {'; '.join(harms) or 'no description clearly hurts'}."
    return Section("", [sentence], tables=[Table("differences", caption, filled_columns(list(lines.values())))])


def _comparisons(rows: pd.DataFrame) -> dict[tuple[str, int], Comparison]:
    """By level and shot count."""
    cells = dict(list(rows.groupby(["condition", "shots"])))
    described = [level for level in in_order(rows) if level != BASELINE]
    pairs = [
        (level, shots)
        for level in described
        for shots in sorted(set(rows["shots"]))
        if (level, shots) in cells and (BASELINE, shots) in cells
    ]
    found = {pair: findings.compare(cells[pair], cells[BASELINE, pair[1]], len(pairs)) for pair in pairs}
    return {pair: result for pair, result in found.items() if result}
