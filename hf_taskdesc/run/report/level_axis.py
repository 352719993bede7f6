"""Name levels and place them on an axis: by their information where all have it, and otherwise side by side."""

import pandas as pd
from matplotlib.axes import Axes

from data_builders.family import USUAL_LEVELS, nats_of
from hf_taskdesc.pages import plots


def has_nats(rows: pd.DataFrame) -> bool:
    """Return whether the information of every row's level is known."""
    return bool(rows["info_nats"].notna().all())


def level_name(condition: str) -> str:
    """Return a level's name for a reader, such as "2.303 nats (1x10)" for nats_2.303_1x10. Other names stay."""
    nats = nats_of(condition)
    if nats is None:
        return condition
    return " ".join([f"{nats:g} nats", *(f"({detail})" for detail in condition.split("_")[2:])])


def level_label(condition: str) -> str:
    """Return a level's name, shortened for a legend."""
    return f" {plots.shortened(level_name(condition))}"


def in_order(rows: pd.DataFrame) -> list[str]:
    """List the rows' levels from least to most said. Where that is unknown, users' names follow the usual ones."""
    levels = rows.drop_duplicates("condition").reindex(columns=["condition", "info_nats", "level_rank"])
    usual = levels["condition"].map(lambda name: [*USUAL_LEVELS, name].index(name))
    return (
        levels.assign(usual=usual).sort_values(["info_nats", "level_rank", "usual", "condition"])["condition"].tolist()
    )


def with_positions(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with a column `x`: each row's information, or else its level's place in the order."""
    return rows.assign(x=rows["info_nats"] if has_nats(rows) else rows["condition"].map(in_order(rows).index))


def axis_title(rows: pd.DataFrame) -> str:
    """Return the title for the axis of `with_positions`."""
    return plots.NATS if has_nats(rows) else "Description"


def name_ticks(axis: Axes, rows: pd.DataFrame) -> None:
    """Put the levels' names at their positions, unless those are nats."""
    if not has_nats(rows):
        names = in_order(rows)
        axis.set_xticks(range(len(names)), [plots.shortened(name, 12) for name in names])
