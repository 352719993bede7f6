"""Read `results.jsonl` into the rows that a report draws: complete, pooled over tasks, and in studies."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from data_builders.capabilities import HasReportColumns
from data_builders.errors import TaskDescError
from data_builders.family import USUAL_LEVELS, TaskFamily
from data_builders.store.migration import migrated_result
from data_builders.store.records import read_rows
from data_builders.support.plugins import is_plugin_name
from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.settings.built_ins import FAMILIES
from hf_taskdesc.settings.families import OTHER_LEVEL, family_class
from hf_taskdesc.settings.recipe import confirmed_name
from hf_taskdesc.statistics.intervals import above_chance, mean_score, pooled_sd
from hf_taskdesc.store import columns
from hf_taskdesc.store.columns import MEMORISING

# These tell one measurement from another.
_MEASUREMENT = ["study", "split", "condition", "task", "shots", "train_shots", "seed", "task_prediction"]


def read_results(path: Path, named: Collection[str]) -> pd.DataFrame:
    """Read results into a table with every declared column. `references` becomes text, as in "bayes, chance".

    Two columns are added. `swept` has a variant's keys with their values, and `study` names its model, data and
    variant.
    """
    results = pd.DataFrame(list(map(migrated_result, read_rows(path))) or {key: [] for key in columns.REQUIRED})
    if missing := [key for key in columns.REQUIRED if key not in results]:
        raise TaskDescError(f"{path} lacks {', '.join(missing)}.")
    results = results.reindex(columns=list(dict.fromkeys([*results.columns, *columns.RESULTS, "variant"])))
    texts = ("family", "references", "variant", "description", *columns.BY_QUERY, *columns.BESIDE_THE_UNTUNED)
    results = results.astype(dict.fromkeys(columns.NUMBERS, float) | dict.fromkeys(texts, object))
    results = results.assign(
        variant=results["variant"].fillna(""),
        data_seed=results["data_seed"].fillna(results["seed"]),
        family=results["family"].fillna(""),
    )
    divergences = columns.divergences_among(results)
    results = _with_memorising(results.astype(dict.fromkeys(divergences, float)))
    if results.empty:
        return results.assign(chance=np.nan, swept=None, study=None)
    results = _with_studies(results)
    parts = []
    for name, part in results.groupby("family"):
        family = family_of(name, named)
        parts.append(family.complete_results(part) if isinstance(family, HasReportColumns) else part)
    return _with_references(pd.concat(parts).sort_index())


def family_of(name: str, named: Collection[str]) -> type[TaskFamily]:
    """Return the family of this name if it is built in or the user has named it, or else one that adds nothing."""
    trusted = confirmed_name(name, named) if is_plugin_name(name) else name in FAMILIES and name
    return family_class(trusted) if trusted else TaskFamily


def over_tasks(rows: pd.DataFrame) -> pd.DataFrame:
    """Pool tasks into a row for each run, split, level and number of examples. Every query counts once."""
    by_task = rows[rows["task"].notna()]
    keys = ["run_id", "seed", *(key for key in columns.ROW_KEY if key != "task")]
    pooled = [_with_memorising(_pooled(part)) for _, part in by_task.groupby(keys, sort=False, dropna=False)]
    return pd.concat([rows[rows["task"].isna()], *pooled], ignore_index=True)


def with_scores(rows: pd.DataFrame, scores: Sequence[Sequence[float | None]]) -> pd.DataFrame:
    """Return results in the same places as these rows, which have other scores by query and no other measure."""
    values = [pd.Series(each, dtype=float) for each in scores]
    measured = {"n": [each.count() for each in values], columns.ACCURACY: [each.mean() for each in values]}
    measured |= {"score_sd": [each.std(ddof=0) for each in values], "scores": list(scores)}
    places = rows.filter([*columns.PLACE_OF_A_COMPARISON, "seed", "data_seed", "resampled", "queries_hash"])
    return places.reindex(columns=rows.columns).assign(**measured)


def is_of_mix(rows: pd.DataFrame) -> pd.Series:
    """Return, for each row, whether its model was trained, but at no one level of these results."""
    return rows["train_shots"].notna() & rows["train_condition"].isna() & rows["train_info_nats"].isna()


def own_levels(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of each run's own level, or of every level if its model was trained on a mix or not at all."""
    has_no_level = rows["train_condition"].isna() & rows["train_info_nats"].isna()
    own, others = rows[rows["probe"].isna()], rows[(rows["probe"] == OTHER_LEVEL) & has_no_level]
    # Runs that differ only in `shots` may score the same model on the same prompts, which is no further evidence.
    own = own.drop_duplicates([*_MEASUREMENT, "n", "accuracy"])
    both = pd.concat([own, others])
    return both[both["probe"].isna() | ~both.duplicated(_MEASUREMENT)]


def says_nothing(rows: pd.DataFrame) -> pd.Series:
    """Return, for each row, whether its level gives no information."""
    return (rows["info_nats"] == 0) | (rows["condition"] == BASELINE)


def with_shared_baseline(rows: pd.DataFrame) -> pd.DataFrame:
    """Lend the rows without information to each variant that has none, and that differs from theirs in dropout alone.

    Dropout changes nothing where there is no description to drop, so a sweep need not train that model twice.
    """
    others = rows["swept"].map(lambda swept: tuple(each for each in swept if each[0] != "description_dropout"))
    lent = []
    for _, alike in rows.groupby(["model", "dataset", "train_shots", others], sort=False):
        baseline = alike[says_nothing(alike) & (alike["train_dropout"] == 0) & ~is_of_mix(alike)]
        for _, study in alike.groupby("study", sort=False):
            if len(baseline) and not says_nothing(study).any():
                names = {key: [study[key].iloc[0]] * len(baseline) for key in ("study", "variant", "swept")}
                lent.append(baseline.assign(**names))
    return pd.concat([rows, *lent], ignore_index=True)


def study_name(model: str, dataset: str, swept: Sequence[tuple[str, str]]) -> str:
    """Return the name of a study."""
    variant = ", ".join(f"{key} = {value}" for key, value in swept)
    return f"{model} on {dataset} ({variant})" if variant else f"{model} on {dataset}"


def untuned_study(rows: pd.DataFrame, study: pd.DataFrame) -> str | None:
    """Name the study of the same model and data without training. Of several, take the one most like this."""
    model, dataset, swept = study[["model", "dataset", "swept"]].iloc[0]
    untuned = rows[(rows["model"] == model) & (rows["dataset"] == dataset) & rows["train_shots"].isna()]
    return min(untuned.itertuples(), key=lambda row: len(set(row.swept) - set(swept))).study if len(untuned) else None


def swept_keys(rows: pd.DataFrame) -> list[str]:
    """List the keys in which these rows' variants differ."""
    variants = pd.DataFrame(map(dict, rows["swept"].unique()))
    return [key for key in variants if variants[key].nunique(dropna=False) > 1]


def swept_values(rows: pd.DataFrame, key: str) -> pd.Series:
    """Return each row's value of a swept key, as text."""
    return rows["swept"].map(lambda swept: dict(swept).get(key, "None"))


def has_nats(rows: pd.DataFrame) -> bool:
    """Return whether the information of every row's level is known."""
    return "info_nats" in rows and bool(rows["info_nats"].notna().all())


def levels_in(rows: pd.DataFrame) -> list[str]:
    """List the rows' levels from least to most said. Where that is unknown, users' names follow the usual ones."""
    levels = rows.drop_duplicates("condition").reindex(columns=["condition", "info_nats", "level_rank"])
    levels["usual"] = [[*USUAL_LEVELS, name].index(name) for name in levels["condition"]]
    return levels.sort_values(["info_nats", "level_rank", "usual", "condition"])["condition"].tolist()


def reference_names(rows: pd.DataFrame) -> list[str]:
    """Return the names of the columns to draw as references, which the column `references` lists."""
    listed = rows["references"].dropna().unique() if "references" in rows else ()
    return [name for name in dict.fromkeys(", ".join(listed).split(", ")) if name in rows]


def floor_of(rows: pd.DataFrame) -> pd.Series:
    """Return what a model must beat: chance or, if that is unknown, the commonest answer."""
    return rows["chance"].fillna(rows["majority"])


def is_above_floor(rows: pd.DataFrame) -> np.ndarray:
    """Return, for each row, whether its accuracy clearly beats the floor."""
    return np.array(list(map(above_chance, rows["accuracy"], floor_of(rows), rows["n"])), dtype=bool)


def without_task_prediction(rows: pd.DataFrame) -> pd.DataFrame:
    """Drop the runs with task prediction if it is swept, since the main figures leave them out, as the paper's do."""
    return rows[rows["task_prediction"] == rows["task_prediction"].min()]


def at_most_shots(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the rows with the most examples."""
    return rows[rows["shots"] == rows["shots"].max()]


def _with_studies(rows: pd.DataFrame) -> pd.DataFrame:
    swept = [tuple(re.findall(r"([\w.]+) = (.*?)(?=, [\w.]+ = |$)", variant, re.DOTALL)) for variant in rows["variant"]]
    names = pd.Series(map(study_name, rows["model"], rows["dataset"], swept), rows.index)
    for _, part in rows.groupby(names):
        if part["train_shots"].nunique() > 1 and (part["train_shots"] != part["shots"]).any():
            names[part.index] += part["train_shots"].map(", trained with {:g} examples".format)
    return rows.assign(swept=swept, study=names)


def _with_memorising(rows: pd.DataFrame) -> pd.DataFrame:
    unknown = pd.Series(np.nan, rows.index)
    to_bayes, to_memoriser = (rows.get(columns.KL + name, unknown) for name in ("bayes", "memoriser"))
    references_agree = np.isclose(to_bayes, to_memoriser)
    return rows.assign(**{MEMORISING: (to_bayes / (to_bayes + to_memoriser)).mask(references_agree)})


def _with_references(rows: pd.DataFrame) -> pd.DataFrame:
    """The last reference is the floor that a model must beat: `chance` if the family gives it, or else `majority`."""
    rows = rows.assign(chance=rows["chance"].astype(float) if "chance" in rows else np.nan)

    def names(listed: object, chance: float) -> str:
        ideal = [name for name in listed if name != "chance"] if isinstance(listed, list) else []
        return ", ".join([*ideal, "majority" if np.isnan(chance) else "chance"])

    rows = rows.assign(references=list(map(names, rows["references"], rows["chance"])))
    return rows.astype(dict.fromkeys(reference_names(rows), float))


def _pooled(tasks: pd.DataFrame) -> pd.DataFrame:
    """Pool the rows of several tasks into one row."""
    sizes, row = tasks["n"].to_numpy(), tasks[list(columns.COUNTS)].sum().to_dict()
    numbers = tasks.select_dtypes("number")
    varying = numbers.columns[numbers.nunique(dropna=False) > 1]
    for key in {*columns.MEANS, *varying} - {*columns.COUNTS}:
        row[key] = np.average(tasks[key], weights=sizes)
    for key in columns.divergences_among(numbers):
        if f"{key}_sd" in numbers:
            row[f"{key}_sd"] = pooled_sd(tasks[key].to_numpy(), tasks[f"{key}_sd"].to_numpy(), sizes)
    row[columns.LOSS] = -row["answer_logprob"] / row["answer_tokens"]
    row |= {"n": int(sizes.sum()), "task": None, "description": None}
    row["score_sd"] = pooled_sd(tasks["accuracy"].to_numpy(), tasks["score_sd"].to_numpy(), sizes)
    _, row["ci_low"], row["ci_high"] = mean_score(row["accuracy"], row["score_sd"], row["n"])
    return tasks.iloc[:1].assign(**row, **_joined(tasks.sort_values("task")))


def _joined(tasks: pd.DataFrame) -> dict[str, list[object]]:
    """Join the tasks' `BY_QUERY` columns end to end. Each is wrapped in a list, so that pandas takes it for one row."""
    return {key: [tasks[key].sum() if tasks[key].notna().all() else None] for key in columns.BY_QUERY}
