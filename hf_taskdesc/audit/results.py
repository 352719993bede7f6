"""Write an audit's result files, with its usage and cost."""

from collections.abc import Mapping
from pathlib import Path
from typing import cast

import pandas as pd

from data_builders.store.records import write_json, write_rows
from hf_taskdesc.audit.breakdown import breakdown
from hf_taskdesc.audit.gate import gate_of
from hf_taskdesc.audit.types import Arm, Audit, AuditDesign, Price, PromptUsage, Usage, by_arm
from hf_taskdesc.audit.verdicts import Judge
from hf_taskdesc.results.distributions import finite_mean
from hf_taskdesc.results.predictions import reply_counts, write_predictions
from hf_taskdesc.statistics.paired import Replies
from hf_taskdesc.store import runs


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
