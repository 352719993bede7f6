"""Answer an engineer's questions about a fine-tune: did it get better, and where does it still fail?"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from data_builders.episodes import MATCHINGS
from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.pages.sections import Section, Table, count, cut_short, filled_columns
from hf_taskdesc.results.arms import TUNED, UNTUNED, as_trained
from hf_taskdesc.results.rows import at_most_shots
from hf_taskdesc.scoring.labels import are_classes
from hf_taskdesc.scoring.query_accuracy.mentions import named_in
from hf_taskdesc.settings.families import OTHER_LEVEL
from hf_taskdesc.statistics.intervals import Estimate
from hf_taskdesc.store import runs
from hf_taskdesc.store.columns import ACCURACY

Folders = Mapping[str, Path]  # each run's own, by its id

_MOST_FAILURES = 20
_GAIN = {"helps": "is better than", "hurts": "is worse than", "inconclusive": "is not clearly better than"}


def subject(training: str) -> str:
    """Return what opens a sentence about an arm's model."""
    return f"The {training} model" if training in (UNTUNED, TUNED) else f"The model that was {training}"


def first_folder(arm: pd.DataFrame, folders: Folders) -> Path:
    """Return the folder of an arm's first seed."""
    return folders[arm.sort_values("seed")["run_id"].iloc[0]]


def predictions_of(arm: pd.DataFrame, folders: Folders) -> pd.DataFrame | None:
    """Return the predictions of an arm's first seed at each level, with the most examples, if they are at hand."""
    folder = first_folder(arm, folders)
    if not (folder / runs.PREDICTIONS).exists():
        return None
    asked = runs.read_predictions(folder)
    is_uncontrolled = asked["probe"].isna() | (asked["probe"] == OTHER_LEVEL)
    return at_most_shots(asked[is_uncontrolled & asked["task"].isin(arm["task"])])


def gain(arm: pd.DataFrame, found: pd.DataFrame) -> str:
    """Say how an arm scores and, if `found` compares it with the untuned model, whether that is better."""
    own, name = as_trained(arm), arm["training"].iloc[0]
    rows = count(own["n"].max(), "held-out row")
    for line in found[(found["question"] == "tuning") & (found["arm"] == name)].itertuples():
        untuned = "the untuned one" + " with its prompt" * _has_dropped_prompt(own)
        difference = Estimate(line.difference, line.low, line.high).bracketed(2)
        scores = f"it scores {line.score:.2f} against {line.baseline_score:.2f} on {rows}"
        return f"{subject(name)} {_GAIN[line.verdict]} {untuned}: {scores}, a difference of {difference}."
    return f"{subject(name)} scores {own[ACCURACY].mean():.2f} on the held-out rows."


def remarks(arm: pd.DataFrame, folders: Folders) -> Iterator[str]:
    """Yield what dropping the prompt has saved, how much of a gain is mere form, and the class that fails most."""
    if _has_dropped_prompt(own := as_trained(arm)):
        now, before, agreement = own[["prompt_tokens", "untuned_prompt_tokens", "agreement"]].mean()
        saved = f", which saves {1 - now / before:.0%}" * bool(now < before)  # a template may add a system message
        yield f"Without the prompt it reads {now:,.0f} tokens a row in place of {before:,.0f}{saved}."
        yield f"Its agreement with the prompted model is {agreement:.2f}."
    if (asked := _own_predictions(arm, folders)) is None:
        return
    for side, who in (
        (("untuned_", "the untuned model"), ("", "this model")) if own["scoring"].isin(MATCHINGS).all() else ()
    ):
        if f"{side}score" in asked and (misformed := _in_the_wrong_form(asked, side)):
            wrong = int((asked[f"{side}score"] < 1).sum())
            yield f"Of {wrong:,} wrong replies by {who}, {misformed:,} had the right answer in the wrong form."
    if len(classes := _by_class(asked)) and (missed := asked["label"][asked["score"] < 1].value_counts()).any():
        label = missed.index[0]
        yield f"It misses most in the class '{cut_short(label, 60)}': {missed[label]} of {classes['n'][label]} rows."


def failures(arm: pd.DataFrame, folders: Folders, title: str) -> Iterator[Section]:
    """Yield the section with an arm's score by class, and the rows on which it does worst."""
    if (asked := _own_predictions(arm, folders)) is None:
        return
    wrong, tables = asked[asked["score"] < 1].sort_values("score", kind="stable"), []
    if len(classes := _by_class(asked)):
        lines = [
            {"Class": label, "Rows": int(row["n"]), "Score": f"{row['score']:.2f}"}
            | {"Untuned": f"{row['untuned_score']:.2f}" if "untuned_score" in row else None}
            | {"Commonest wrong reply": next(iter(_replies(wrong[wrong["label"] == label]).mode()), None)}
            for label, row in classes.iterrows()
        ]
        tables.append(Table("by_class", "The score by class, from the weakest", filled_columns(lines)))
    if len(shown := wrong.head(_MOST_FAILURES)):
        cells = {
            "Input": shown["query"].mask(shown["query"] == "", shown["description"]),
            "Answer": shown["answers"].map(" / ".join),
            "Reply": _replies(shown),
            "Score": shown["score"].map("{:.2f}".format),
            "Reason": shown["reason"],
            "Untuned model's reply": shown.get("untuned_raw"),
        }
        texts = pd.DataFrame(cells).astype(object).map(lambda text: cut_short(text.strip(), 300), na_action="ignore")
        caption = f"The {len(shown)} worst of the rows that are not right"
        tables.append(Table("failures", caption, filled_columns(texts.to_dict("records"))))
    said = f"{subject(arm['training'].iloc[0])} misses {len(wrong):,} of {count(len(asked), 'held-out row')}"
    yield Section(title, [said + " on its first seed" * (arm["seed"].nunique() > 1) + "."], tables=tables)


def _has_dropped_prompt(own: pd.DataFrame) -> bool:
    return bool(((own["condition"] == BASELINE) & (own["untuned_condition"].fillna(BASELINE) != BASELINE)).all())


def _own_predictions(arm: pd.DataFrame, folders: Folders) -> pd.DataFrame | None:
    if (asked := predictions_of(own := as_trained(arm), folders)) is None:
        return None
    asked = asked[asked["condition"] == own["condition"].iloc[0]].dropna(subset="score")
    asked = asked.drop(columns=[key for key in asked if key.startswith("untuned_") and asked[key].isna().all()])
    return asked.assign(label=asked["answers"].str[0])


def _replies(asked: pd.DataFrame) -> pd.Series:
    return asked["prediction"].fillna(asked["raw"]).fillna("").map(lambda text: cut_short(text.strip(), 300))


def _by_class(asked: pd.DataFrame) -> pd.DataFrame:
    """Return each class's rows and scores, from the weakest. Answers that are no classes give an empty table."""
    groups = asked.groupby("label")
    table = groups[[key for key in ("score", "untuned_score") if key in asked]].mean().assign(n=groups.size())
    return table.sort_values("score", kind="stable") if are_classes(list(table.index), len(asked)) else table[:0]


def _in_the_wrong_form(asked: pd.DataFrame, side: str) -> int:
    """Count the wrong replies that name their right answer and no other class, unless the input names it too."""
    wrong, classes = asked[asked[f"{side}score"] < 1].dropna(subset=f"{side}raw"), list(_by_class(asked).index)
    return sum(
        named_in(reply, classes or [label]) == [label] and (bool(classes) or not named_in(query, [label]))
        for reply, label, query in wrong[[f"{side}raw", "label", "query"]].to_numpy()
    )
