"""`taskdesc audit --dry_run`: one prompt, and what all of them would take."""

import numpy as np

from data_builders.terminal import say
from hf_taskdesc.analysis.audit_types import AuditCost
from hf_taskdesc.config.settings import PromptSettings
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.scoring.room import reply_length
from hf_taskdesc.studies.audit.plan import Plan

_MEASURED = 50  # prompts of each cell


def preview(plan: Plan, predictor: CheckedPredictor, prompt: PromptSettings) -> AuditCost:
    """Print the first description's longest prompt, and return the number of `calls` and `tokens`."""
    tokens = replies = 0.0
    for cell in plan.cells():
        episodes, shots = cell.episodes, cell.place["shots"]
        if (episodes[0].condition, shots) == (plan.variants[1].name, plan.shots[-1]):
            say(f"A prompt, for '{episodes[0].condition}' with {shots} examples:\n\n{predictor.preview(episodes[0])}\n")
        sample = episodes[:: len(episodes) // _MEASURED + 1]
        tokens += len(episodes) * np.mean([predictor.count_tokens(episode) for episode in sample])
        replies += sum(reply_length(episode, prompt) for episode in episodes)
    say(f"{plan.calls:,} calls, with about {tokens:,.0f} prompt tokens and room for {replies:,.0f} reply tokens.")
    if not prompt.max_new_tokens:
        say("A reply that needs more room is asked for again. --max_new_tokens sets a firm limit.")
    return {"calls": plan.calls, "tokens": round(tokens)}
