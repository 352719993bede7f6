"""Summarise predictions as rows of `results.jsonl`, beside what could be scored without the model."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from data_builders.capabilities import HasResultColumns
from data_builders.episodes import Episode, commonest
from data_builders.errors import TaskDescError
from data_builders.family import TaskFamily
from data_builders.support.plugins import explained
from hf_taskdesc.results.distributions import finite_mean
from hf_taskdesc.results.predictions import reply_counts
from hf_taskdesc.scoring.scorers import scorer_of
from hf_taskdesc.statistics.intervals import mean_score
from hf_taskdesc.store import columns

Row = dict[str, Any]  # a line of `results.jsonl`


def summarise(predictions: pd.DataFrame, family: TaskFamily, references: Sequence[str]) -> list[Row]:
    """Summarise predictions as rows of `results.jsonl`. `references` names the columns of the family's references."""
    keys = [key for key in columns.ROW_KEY if key != "task" or not family.endless]
    rows = []
    for _, asked in predictions.groupby(keys, sort=False, dropna=False):
        scored = asked[asked["score"].notna()]
        row = asked[keys].iloc[:1].to_dict("records")[0] | _scores(scored["score"]) | reply_counts(asked)
        row |= _loss(scored) | _divergences(scored, references)
        row |= {key: mean_or_none(scored[key]) for key in ("majority", "repeated_query", *references) if key in asked}
        row |= {"references": list(references), **_level(asked, family), **_beyond_answers(scored)}
        row |= _beside_the_untuned(asked) | _from_family(family, asked)
        rows.append(row if family.endless else row | _by_query(asked))
    return rows


def mean_or_none(values: pd.Series) -> float | None:
    """Return the mean, in which a missing value counts as 0, or None if there are no values."""
    return float(values.fillna(False).mean()) if len(values) else None


def _loss(scored: pd.DataFrame) -> Row:
    """Give the right answers' log-probability and, where a local model has counted their tokens, the loss for each."""
    logprob = finite_mean(scored["answer_logprob"])
    if logprob is None or scored["answer_tokens"].isna().any():
        return {"answer_logprob": logprob}
    tokens = float(scored["answer_tokens"].mean())
    return {"answer_logprob": logprob, "answer_tokens": tokens, columns.LOSS: -logprob / tokens}


def _divergences(scored: pd.DataFrame, references: Sequence[str]) -> Row:
    """Give the mean log-loss and KLs, each with its standard deviation over the episodes."""
    row: Row = {}
    for key in filter(scored.__contains__, [columns.LOG_LOSS, *(columns.KL + name for name in references)]):
        row[key] = finite_mean(scored[key])
        row[f"{key}_sd"] = None if row[key] is None else float(scored[key].std(ddof=0))
    return row


def _scores(scores: pd.Series) -> Row:
    if scores.empty:
        return {"n": 0, **dict.fromkeys(("accuracy", *columns.SPREAD))}
    spread = float(scores.std(ddof=0))
    mean, low, high = mean_score(float(scores.mean()), spread, len(scores))
    return {"n": len(scores), "accuracy": mean, "ci_low": low, "ci_high": high, "score_sd": spread}


def _level(asked: pd.DataFrame, family: TaskFamily) -> Row:
    first, row = asked.iloc[0], {}
    if "info_nats" in asked and pd.api.types.is_numeric_dtype(asked["info_nats"]) and asked["info_nats"].notna().all():
        row["info_nats"] = round(float(asked["info_nats"].mean()), 4)
    if first["condition"] in family.levels:
        row["level_rank"] = list(family.levels).index(first["condition"])
    if first["condition"] in family.levels or family.most_nats:
        row["is_last_level"] = first["condition"] == family.levels[-1]
    if not family.endless and asked["description"].nunique() == 1:
        row["description"] = first["description"]
    return row


def _by_query(asked: pd.DataFrame) -> Row:
    """Return the columns that a report needs in order to pair this row's queries with another row's."""
    queries = json.dumps(asked[["id", "query"]].to_numpy().tolist())
    row = {"queries_hash": hashlib.sha256(queries.encode()).hexdigest()[:16], "scores": _listed(asked["score"])}
    if asked["shots"].iloc[0] == 0:
        row["answer_logprobs"] = _listed(asked["answer_logprob"])
    return row


def _listed(values: pd.Series) -> list[float | None]:
    return [round(value, 4) if math.isfinite(value) else None for value in values.tolist()]


def _beyond_answers(scored: pd.DataFrame) -> Row:
    row = {}
    if scored["predicted_task"].notna().any():
        # A model's tokens need not keep a label's spacing.
        predicted, true = (scored[key].fillna("").str.split() for key in ("predicted_task", "task"))
        row["accuracy_task"] = mean_or_none(predicted == true)
    if scored["cites_example"].notna().any():
        row["example_analyzing_rate"] = mean_or_none(scored["cites_example"])
    return row


def _beside_the_untuned(asked: pd.DataFrame) -> Row:
    if "untuned_score" not in asked or asked["untuned_score"].isna().all():
        return {}
    return {
        "untuned_condition": asked["untuned_condition"].iloc[0],
        "untuned_accuracy": float(asked["untuned_score"].mean()),
        "untuned_scores": _listed(asked["untuned_score"]),
        "agreement": float(asked["untuned_agreement"].mean()),
        "prompt_tokens": float(asked["usage_prompt_tokens"].mean()),
        "untuned_prompt_tokens": float(asked["untuned_usage_prompt_tokens"].mean()),
    }


def _from_family(family: TaskFamily, asked: pd.DataFrame) -> Row:
    row = {}
    with explained(f"{type(family).__name__}.summarise"):
        given = dict(family.summarise(asked)) if isinstance(family, HasResultColumns) else {}
    for key, value in given.items():
        value = value.item() if isinstance(value, np.generic) else value
        is_taken = key in columns.RESULTS and key not in columns.OF_A_FINE_TUNE
        if is_taken or not isinstance(value, str | int | float | None):
            raise TaskDescError(
                f"{type(family).__name__}.summarise gave {key} = {value!r:.80}. It must give numbers or text, under "
                "names that the results do not have yet."
            )
        row[key] = None if isinstance(value, float) and not math.isfinite(value) else value
    return row


def majority_scores(episodes: Sequence[Episode], by_task: bool) -> list[float]:
    """Score each episode on the commonest answer of its task or, if not `by_task`, of all these episodes."""
    groups = [episode.task if by_task else "" for episode in episodes]
    answers = defaultdict(list)
    for group, episode in zip(groups, episodes, strict=True):
        answers[group].append(episode.answers)
    guesses = {group: commonest(accepted) for group, accepted in answers.items()}
    return [_score(guesses[group], episode) for group, episode in zip(groups, episodes, strict=True)]


def _score(guess: str, episode: Episode) -> float:
    scorer = scorer_of(episode)
    if scorer.is_matcher:
        return float(guess in episode.answers)
    return scorer(guess, list(episode.answers), episode).value
