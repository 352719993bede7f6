"""Write an audit's result files, with its usage and cost, and rewrite them if an earlier scorer made the scores."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

import pandas as pd

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.files import packaged
from data_builders.store.folder import OutputFolder
from data_builders.store.migration import migrated_audit
from data_builders.store.records import read_json, write_json, write_rows
from data_builders.user_files.asked import read_pairs
from hf_taskdesc.audit.breakdown import breakdown
from hf_taskdesc.audit.gate import gate_of
from hf_taskdesc.audit.types import Arm, Audit, AuditDesign, Price, PromptUsage, Usage, by_arm
from hf_taskdesc.audit.verdicts import Judge
from hf_taskdesc.results.distributions import finite_mean
from hf_taskdesc.results.predictions import predictions_in, reply_counts, write_predictions
from hf_taskdesc.results.rescoring import is_outdated, rescore, with_replies_read_again
from hf_taskdesc.scoring.labels import label_set
from hf_taskdesc.settings.audit_and_search_parts import TableSettings
from hf_taskdesc.settings.declaring import part_of
from hf_taskdesc.statistics.paired import Replies
from hf_taskdesc.store import journal, runs


def write_audit(folder: Path, design: AuditDesign, predictions: pd.DataFrame, run_id: str) -> None:
    """Write an audit's files. `design` is the part of `audit.json` that is known before anything is asked."""
    write_predictions(folder / runs.PREDICTIONS, predictions)
    arms = by_arm(predictions)
    verdicts = Judge(design).verdicts({arm: Replies.of(rows) for arm, rows in arms.items()})
    accuracies = [
        {**row, "answer_logprob": finite_mean(rows.dropna(subset="score")["answer_logprob"]), **reply_counts(rows)}
        for row, rows in zip(verdicts["accuracies"], arms.values(), strict=True)
    ]
    content = {**design, "calls": len(predictions), **reply_counts(predictions), **verdicts, "accuracies": accuracies}
    content |= {"usage": usage_of(arms, design["prices"]), **breakdown(predictions, design)}
    if content["n_truncated"]:
        content["recommendation"] = None
    write_json(folder / runs.AUDIT, {**content, "gate": gate_of(cast(Audit, content))})

    run = {"dataset": design["dataset"], "task": design["task"], "seed": design["seed"]}
    run |= {"run_id": run_id, "split": "test", "task_prediction": False}
    write_rows(folder / runs.RESULTS, [{**run, "condition": row["description"], **row} for row in accuracies])


def usage_of(arms: Mapping[Arm, pd.DataFrame], prices: Mapping[str, Price]) -> Usage:
    """Return the calls, tokens and cost. Totals omit cached replies, and count those discarded at the token limit."""
    calls, cached, prompts, completions, costs = 0, 0, [], [], []
    for arm, rows in arms.items():
        paid = rows[rows["usage_calls"] > 0]
        calls += int(paid["usage_calls"].sum())
        cached += int((rows["status"] != "failed").sum()) - len(paid)
        prompts.append(_total(paid["usage_prompt_tokens"] * paid["usage_calls"]))
        completions.append(_total(paid["usage_completion_tokens"] + paid["usage_discarded_tokens"]))
        costs.append(cost_of(prompts[-1], completions[-1], prices.get(arm.model)))
    return {
        "calls": calls,
        "cached": cached,
        "prompt_tokens": _total(pd.Series(prompts)),
        "completion_tokens": _total(pd.Series(completions)),
        "cost": None if None in costs else sum(filter(None, costs)),
        "by_prompt": [_of_prompt(arm, rows, prices.get(arm.model)) for arm, rows in arms.items()],
    }


def cost_of(prompt_tokens: float | None, completion_tokens: float | None, price: Price | None) -> float | None:
    """Return the cost of these tokens, or None if a count or the price is unknown."""
    if price is None or prompt_tokens is None or completion_tokens is None:
        return None
    return (prompt_tokens * price["input"] + completion_tokens * price["output"]) / 1e6


def _of_prompt(arm: Arm, rows: pd.DataFrame, price: Price | None) -> PromptUsage:
    prompt, completion = (_known(rows[f"usage_{part}_tokens"].mean()) for part in ("prompt", "completion"))
    cost, timed = cost_of(prompt, completion, price), rows["usage_seconds"].dropna()
    replied = rows[rows["status"] != "failed"]
    unfinished = _known((replied["ended_at_limit"] | replied["stopped_early"]).mean()) or 0.0
    return {
        **arm.place(),
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "characters": _known(replied["raw"].fillna(replied["prediction"]).astype("string").str.len().mean()),
        "unfinished": unfinished,
        "is_lower_bound": unfinished > 0,
        "seconds": float(timed.median()) if len(timed) else None,
        "cost_per_1000": None if cost is None else 1000 * cost,
    }


def _total(counts: pd.Series) -> int | None:
    return None if counts.isna().any() else int(counts.sum())


def _known(value: float) -> float | None:
    return None if pd.isna(value) else float(value)


def rescore_audit(folder: OutputFolder) -> None:
    """Bring a finished audit's scores up to date. The caller holds the lock."""
    if is_outdated(folder):
        rescore(folder, partial(_read_audit_again, folder), partial(_write_audit_again, folder))


def _write_audit_again(folder: OutputFolder, predictions: pd.DataFrame) -> None:
    design = migrated_audit(read_json(folder.path / runs.AUDIT))
    implied = {"model": design["model"], "stopped_early": False}
    predictions = predictions.assign(**{key: value for key, value in implied.items() if key not in predictions})
    write_audit(folder.path, cast(AuditDesign, design), predictions, folder.read()["data_fingerprint"])
    # Replies that had no score were not written down, and would be asked for again.
    cut = predictions[predictions["status"] == "cut_off"]
    keys = cut[[*["model"] * (len(design["models"]) > 1), "condition", "shots", "draw", "id"]].to_numpy().tolist()
    with journal.opened(folder.path) as kept:
        for key, prediction in zip(keys, predictions_in(cut), strict=True):
            kept.add(json.dumps(key), prediction)


def _read_audit_again(folder: OutputFolder, table: pd.DataFrame) -> pd.DataFrame:
    """Make as much of each row's episode as scoring needs. Only `contains` needs the labels in the user's file."""
    audit, settings = read_json(folder.path / runs.AUDIT), vars(TableSettings()) | folder.read()["settings"]
    outputs_by_input = dict(zip(table["query"], table["answers"].map(list), strict=True))
    if audit["scoring"] == "contains":
        with suppress(TaskDescError):
            pairs = read_pairs(packaged(audit["dataset"]), **vars(part_of(TableSettings, settings)))
            outputs_by_input = {pair.input: pair.outputs for pair in pairs} | outputs_by_input
    labels = label_set(list(outputs_by_input.values()))
    episodes = [
        Episode(query=query, answers=list(answers), scoring=audit["scoring"], label_set=labels)
        for query, answers in zip(table["query"], table["answers"], strict=True)
    ]
    return with_replies_read_again(table, episodes)
