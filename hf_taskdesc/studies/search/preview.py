"""`taskdesc search --dry_run`: the plan, and its prompts."""

from collections.abc import Mapping

import numpy as np

from data_builders.terminal import say
from data_builders.user_files.templates import Description
from hf_taskdesc.analysis.search.types import SearchCost
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.reporting.audit.phrases import called
from hf_taskdesc.reporting.sections import count
from hf_taskdesc.studies.search import proposals
from hf_taskdesc.studies.search.candidates import baseline_of
from hf_taskdesc.studies.search.generations import first_generation
from hf_taskdesc.studies.search.plan import Plan

_MEASURED = 50  # prompts


def preview(
    plan: Plan, described: Mapping[str, Description], model: CheckedPredictor, proposer: str | None
) -> SearchCost:
    """Print it, and return the most `calls`, those of the test, and about how many prompt `tokens` they take."""
    baseline = baseline_of(described)
    name, description = baseline.name, baseline.description
    episodes = [plan.open.episode(call, name, description) for call in range(len(plan.open.schedule))[:_MEASURED]]
    say(f"A prompt, for {called(name)} with {count(plan.shots, 'example')}:\n\n{model.preview(episodes[0])}\n")
    if proposer:
        request = proposals.to_induce(plan.open_rows[: proposals.ROWS_TO_INDUCE], 0)
        say(f"A prompt for the proposer, {proposer}:\n\n{request.prompt}\n")
    first = first_generation(plan.selection_calls)
    tokens = round(plan.max_calls * float(np.mean([model.count_tokens(episode) for episode in episodes])))
    say(
        f"Choosing: up to {plan.selection_calls:,} calls on {len(plan.open_rows):,} open rows. The first race has "
        f"{first.calls:,} of them, for about {first.entrants} candidates.\n"
        f"The test: {plan.test_calls:,} calls on {len(plan.sealed.queries):,} sealed queries, against {called(name)}. "
        f"It is likely to confirm a gain of about {plan.smallest_gain:.2f} or more.\n"
        f"At most {plan.max_calls:,} calls in all, with about {tokens:,} prompt tokens."
    )
    return {"calls": plan.max_calls, "test_calls": plan.test_calls, "tokens": tokens}
