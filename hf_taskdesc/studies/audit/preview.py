"""`taskdesc audit --dry_run`: the prompts, and what all of them would take."""

from collections.abc import Mapping

import numpy as np

from data_builders.terminal import say
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.templates import WholePrompt
from hf_taskdesc.analysis.audit.arms import Arm
from hf_taskdesc.analysis.audit.types import AuditCost, AuditDesign
from hf_taskdesc.analysis.audit.usage import cost_of
from hf_taskdesc.config.settings import PromptSettings
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.scoring.room import reply_length
from hf_taskdesc.studies.audit.plan import Plan

_MEASURED = 50  # prompts of each arm


def preview(
    plan: Plan, predictors: Mapping[str, CheckedPredictor], prompt: PromptSettings, design: AuditDesign
) -> AuditCost:
    """Print some of the longest prompts, and return the number of `calls` and `tokens`."""
    model, shots = plan.models[0], max(plan.schedules)
    for name in _worth_showing(plan, design["baseline"]):
        (episode,) = plan.cell(Arm(model, name, shots), slice(1)).episodes
        examples = "1 example" if shots == 1 else f"{shots} examples"
        say(f"A prompt, for '{name}' with {examples}:\n\n{predictors[model].preview(episode)}\n")

    tokens, replies = dict.fromkeys(plan.models, 0.0), dict.fromkeys(plan.models, 0.0)
    for arm in plan.arms:
        calls = len(plan.schedules[arm.shots])
        sample = plan.cell(arm, slice(None, None, calls // _MEASURED + 1)).episodes
        tokens[arm.model] += calls * np.mean([predictors[arm.model].count_tokens(episode) for episode in sample])
        replies[arm.model] += calls * np.mean([reply_length(episode, prompt) for episode in sample])
    say(
        f"{'At most ' if plan.settings.sequential else ''}{plan.calls:,} calls, with about {sum(tokens.values()):,.0f} "
        f"prompt tokens and room for {sum(replies.values()):,.0f} reply tokens."
    )
    for model, price in design["prices"].items():
        say(f"If its replies fill that room, {model} costs about {cost_of(tokens[model], replies[model], price):,.4f}.")
    if not prompt.max_new_tokens:
        say("A reply that needs more room is asked for again. --max_new_tokens sets a firm limit.")
    return {"calls": plan.calls, "tokens": round(sum(tokens.values()))}


def _worth_showing(plan: Plan, baseline: str) -> list[str]:
    """The first description and, beside a whole prompt, the baselines, whose form is then less plain."""
    own = [variant for variant in plan.variants.values() if variant.kind == "description"]
    whole = [variant.name for variant in own if isinstance(variant.description, WholePrompt)]
    return list(dict.fromkeys([whole[0], baseline, BASELINE])) if whole else [own[0].name]
