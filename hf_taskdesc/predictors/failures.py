"""Noticing that a predictor is down."""

from data_builders.errors import TaskDescError
from hf_taskdesc.scoring.prediction import Prediction

FAILURES_IN_A_ROW = 25  # by then the endpoint is down, and going on would only wait out more retries


class FailureWatch:
    """Counts neighbours in the order of all prompts, since a rerun asks only those that failed, one after another."""

    def __init__(self, has_replies: bool = False, patience: int = FAILURES_IN_A_ROW) -> None:
        self._patience = patience
        self._failed: set[int] = set()
        self._has_replies = has_replies

    def note(self, position: int, prediction: Prediction) -> None:
        """Raise an error if this prediction completes too long a run of failures."""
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
        if last - first + 1 >= self._patience:
            raise TaskDescError(
                f"{self._patience} requests in a row failed. The last: {prediction.raw} "
                "The replies so far are kept, so the same command goes on from here."
            )
