"""Noticing that an endpoint is down, and telling the user of replies that were not scored in the usual way."""

from collections.abc import Mapping

import pandas as pd

from data_builders.errors import TaskDescError
from hf_taskdesc.evaluation.predictor import Prediction

FAILURES_IN_A_ROW = 25  # by then the endpoint is down, and going on would only wait out more retries

# Each of `reply_counts`, with what a report says of it.
PROBLEMS = {
    "n_failed": "requests failed, and are left out. Run the same command again to retry them",
    "n_cut_off": "replies were cut off by the token limit, and are left out, which biases the rest. "
    "Set a higher max_new_tokens, and another output_dir",
    "n_at_limit": "replies were wrong when they reached the token limit, and count as wrong. If this model reasons "
    "before it answers, raise or remove the limit",
    "n_refused": "replies were refusals, and count as not right",
    "n_unparsed": "replies were empty or could not be parsed, and count as not right",
    "n_shortened": "prompts lost examples in order to fit",
    "n_truncated": "prompts seem to have been truncated by the server, going by its usage.prompt_tokens. The "
    "description is the first part to go. Give the server a longer context (num_ctx in Ollama) and set another "
    "cache_dir, or use fewer shots",
}


class FailureWatch:
    """Counts neighbours in the order of all prompts, since a rerun asks only those that failed, one after another."""

    def __init__(self, has_replies: bool = False) -> None:
        self._failed: set[int] = set()
        self._has_replies = has_replies

    def note(self, position: int, prediction: Prediction) -> None:
        self._has_replies = self._has_replies or prediction.status != "failed"
        # A server that answers some prompts may well turn down a long run of others.
        if prediction.status != "failed" or (prediction.was_rejected and self._has_replies):
            return
        self._failed.add(position)
        first = last = position
        while first - 1 in self._failed:
            first -= 1
        while last + 1 in self._failed:
            last += 1
        if last - first + 1 >= FAILURES_IN_A_ROW:
            raise TaskDescError(
                f"{FAILURES_IN_A_ROW} requests in a row failed. The last: {prediction.raw} "
                "The replies so far are kept, so the same command goes on from here."
            )


def reply_counts(predictions: pd.DataFrame) -> dict[str, int]:
    statuses = ("unparsed", "refused", "cut_off", "failed")
    counts = {f"n_{status}": int((predictions["status"] == status).sum()) for status in statuses}
    counts["n_shortened"] = int((predictions["dropped_examples"] > 0).sum())
    counts["n_at_limit"] = int(predictions["ended_at_limit"].sum())
    return counts | {"n_truncated": int(predictions["prompt_truncated"].sum())}


def count_warnings(counts: Mapping[str, float], total: int) -> list[str]:
    """A sentence for each of `reply_counts` that is above zero."""
    return [f"{counts[key]:,.0f} of {total:,} {problem}." for key, problem in PROBLEMS.items() if counts.get(key)]
