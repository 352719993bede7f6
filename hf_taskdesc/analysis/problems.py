"""Counting the replies that were not scored in the usual way, and telling the user of them."""

from collections.abc import Mapping

import pandas as pd

# Each of `reply_counts`, with what a report says of it.
PROBLEMS = {
    "n_failed": "requests failed, and are left out. Run the same command again to retry them",
    "n_cut_off": "replies were cut off before they had an answer, and count as not right. To give them more room, set "
    "a higher max_new_tokens or a longer context, and another output_dir",
    "n_at_limit": "replies, right or wrong, reached the token limit. If this model reasons before it answers, set a "
    "higher max_new_tokens",
    "n_refused": "replies were refusals, and count as not right",
    "n_unparsed": "replies were empty or could not be parsed, and count as not right",
    "n_shortened": "prompts lost examples in order to fit",
    "n_truncated": "prompts seem to have been truncated by the server, going by its usage.prompt_tokens. The "
    "description is the first part to go. Give the server a longer context (num_ctx in Ollama) or use fewer "
    "shots, with another output_dir",
}


def reply_counts(predictions: pd.DataFrame) -> dict[str, int]:
    """How many of these predictions have each of the PROBLEMS."""
    statuses = ("unparsed", "refused", "cut_off", "failed")
    counts = {f"n_{status}": int((predictions["status"] == status).sum()) for status in statuses}
    counts["n_shortened"] = int((predictions["dropped_examples"] > 0).sum())
    counts["n_at_limit"] = int(predictions["ended_at_limit"].sum())
    return counts | {"n_truncated": int(predictions["prompt_truncated"].sum())}


def count_warnings(counts: Mapping[str, object], total: int) -> list[str]:
    """A sentence for each of `reply_counts` that is above zero."""
    return [f"{counts[key]:,.0f} of {total:,} {problem}." for key, problem in PROBLEMS.items() if counts.get(key)]
