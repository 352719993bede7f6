"""The calls, tokens, time and money that an audit took, and that each of its prompts would take."""

from collections.abc import Mapping

import pandas as pd

from hf_taskdesc.analysis.audit.arms import Arm
from hf_taskdesc.analysis.audit.types import Price, PromptUsage, Usage


def usage_of(arms: Mapping[Arm, pd.DataFrame], prices: Mapping[str, Price]) -> Usage:
    """The totals leave out replies from the cache, and count those that were discarded for want of room."""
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
    """None where any of these is unknown."""
    if price is None or prompt_tokens is None or completion_tokens is None:
        return None
    return (prompt_tokens * price["input"] + completion_tokens * price["output"]) / 1e6


def _of_prompt(arm: Arm, rows: pd.DataFrame, price: Price | None) -> PromptUsage:
    prompt, completion = (_known(rows[f"usage_{part}_tokens"].mean()) for part in ("prompt", "completion"))
    cost, timed = cost_of(prompt, completion, price), rows["usage_seconds"].dropna()
    return {
        **arm.place(),
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "is_lower_bound": bool((rows["ended_at_limit"] | rows["stopped_early"]).any()),
        "seconds": float(timed.median()) if len(timed) else None,
        "cost_per_1000": None if cost is None else 1000 * cost,
    }


def _total(counts: pd.Series) -> int | None:
    return None if counts.isna().any() else int(counts.sum())


def _known(value: float) -> float | None:
    return None if pd.isna(value) else float(value)
