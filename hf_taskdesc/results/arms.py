"""Sort the results on a user's own rows by how their model was trained."""

import pandas as pd

from data_builders.user_files import own_data
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.own_data import FULL
from hf_taskdesc.results.rows import at_most_shots, study_name
from hf_taskdesc.settings.families import OTHER_LEVEL

UNTUNED, TUNED = "untuned", "tuned"
WITH, WITHOUT = "tuned with the instruction", "tuned without the instruction"
_OF_AN_ARM = ("do_train", "description_dropout")


def own_arms(results: pd.DataFrame) -> pd.DataFrame:
    """Return the results on users' own rows, from the untuned model to the one that saw its instruction least.

    The column `training` names the arm, and a `study` has all of its arms.
    """
    is_uncontrolled = results["probe"].isna() | (results["probe"] == OTHER_LEVEL)
    rows = results[(results["family"] == own_data.NAME) & is_uncontrolled]
    if rows.empty:
        return rows.assign(training=None)
    swept = [tuple(each for each in pairs if each[0] not in _OF_AN_ARM) for pairs in rows["swept"]]
    rows = rows.assign(swept=swept, study=list(map(study_name, rows["model"], rows["dataset"], swept)))
    studies = [_with_arms(at_most_shots(part)) for _, part in rows.groupby("study", sort=False)]
    # Runs that differ only in their own level may score one untuned model twice.
    return pd.concat(studies).drop_duplicates(["study", "task", "training", "condition", "seed"])


def as_trained(arm: pd.DataFrame) -> pd.DataFrame:
    """Return an arm's rows at the level that it was trained at or, if it was not tested there, all of them."""
    rows = arm[arm["condition"] == (BASELINE if arm["training"].iloc[0] == WITHOUT else FULL)]
    return rows if len(rows) else arm


def _with_arms(rows: pd.DataFrame) -> pd.DataFrame:
    has_no_instruction = (rows["is_last_level"].eq(True) & (rows["condition"] == BASELINE)).any()

    def name(shots: float, level: object, dropout: float) -> str:
        if pd.isna(shots):
            return UNTUNED
        if level == BASELINE and has_no_instruction:
            return TUNED
        if level == BASELINE or dropout == 1:
            return WITHOUT
        said = WITH if level == FULL else f"tuned with '{level}'" if isinstance(level, str) else TUNED
        return f"{said}, left out of {dropout:.0%} of the rows" if dropout > 0 else said

    rows = rows.sort_values("train_dropout", na_position="first", kind="stable")
    return rows.assign(training=list(map(name, rows["train_shots"], rows["train_condition"], rows["train_dropout"])))
