"""Sort the results on a user's own rows by how their model was trained."""

from pathlib import PurePath
from typing import Any

import pandas as pd

from data_builders.user_files import own_data
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.own_data import FULL
from hf_taskdesc.results.rows import at_most_shots, study_name, swept_values, with_scores
from hf_taskdesc.settings.families import OTHER_LEVEL

UNTUNED, TUNED = "untuned", "tuned"
WITH, WITHOUT = "tuned with the instruction", "tuned without the instruction"
_NAMED_ANYWAY = ("model_name_or_path", "dataset_name")
_OF_AN_ARM = ("do_train", "description_dropout", "anchor_weight", "anchor_prompts")


def own_arms(results: pd.DataFrame) -> pd.DataFrame:
    """Return the results on users' own rows, from the untuned model to the one that saw its instruction least.

    The column `training` names the arm, and a `study` has all of its arms. `unanchored` names the arm that differs
    from it only in having no anchor, and `own_level` is the level that it is meant to be asked at.
    """
    is_uncontrolled = results["probe"].isna() | (results["probe"] == OTHER_LEVEL)
    rows = results[(results["family"] == own_data.NAME) & is_uncontrolled]
    if rows.empty:
        return rows.assign(training=None)
    rows = rows.assign(anchor_prompts=swept_values(rows, "anchor_prompts").replace("None", ""))
    swept = [tuple(each for each in pairs if each[0] not in _OF_AN_ARM + _NAMED_ANYWAY) for pairs in rows["swept"]]
    rows = rows.assign(swept=swept, study=list(map(study_name, rows["model"], rows["dataset"], swept)))
    studies = [_with_arms(at_most_shots(part)) for _, part in rows.groupby("study", sort=False)]
    # Runs that differ only in their own level may score one untuned model twice.
    return pd.concat(studies).drop_duplicates(["study", "task", "training", "condition", "seed"])


def as_trained(arm: pd.DataFrame) -> pd.DataFrame:
    """Return an arm's rows at the level that it was trained at or, if it was not tested there, all of them."""
    rows = arm[arm["condition"] == arm["own_level"]]
    return rows if len(rows) else arm


def untuned_of(own: pd.DataFrame) -> pd.DataFrame | None:
    """Return the untuned model's results on the queries of these rows, if each of their runs has asked it."""
    if own["untuned_scores"].isna().any():
        return None
    return with_scores(own, own["untuned_scores"].tolist()).assign(condition=own["untuned_condition"], training=UNTUNED)


def _with_arms(rows: pd.DataFrame) -> pd.DataFrame:
    has_no_instruction = (rows["is_last_level"].eq(True) & (rows["condition"] == BASELINE)).any()
    compared = rows.dropna(subset="untuned_scores").groupby("run_id")["condition"].first()

    def own_level(row: Any) -> str:
        if row.run_id in compared:
            return compared[row.run_id]
        return BASELINE if row.train_dropout == 1 else FULL if pd.isna(row.train_condition) else row.train_condition

    def unanchored(row: Any) -> str:
        level, dropout = row.train_condition, row.train_dropout
        if pd.isna(row.train_shots):  # an adapter may have been made elsewhere
            return TUNED if row.run_id in compared else UNTUNED
        if level == BASELINE and has_no_instruction:
            return TUNED
        if level == BASELINE or dropout == 1:
            return WITHOUT
        said = WITH if level == FULL else f"tuned with '{level}'" if isinstance(level, str) else TUNED
        return f"{said}, left out of {dropout:.0%} of the rows" if dropout > 0 else said

    def name(row: Any) -> str:
        if not row.train_anchor > 0:
            return unanchored(row)
        on = f" on {PurePath(row.anchor_prompts).name}" if row.anchor_prompts else ""
        return f"{unanchored(row)} and anchored{on}" + (f" at {row.train_anchor:g}" if row.train_anchor != 1 else "")

    rows = rows.sort_values(["train_dropout", "train_anchor"], na_position="first", kind="stable")
    made = {"training": name, "unanchored": unanchored, "own_level": own_level}
    return rows.assign(**{key: list(map(make, rows.itertuples())) for key, make in made.items()})
