"""Define `Prediction`, which is what a predictor gives for an episode."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

Status = Literal["ok", "unparsed", "refused", "cut_off", "failed"]


@dataclass(frozen=True)
class Prediction:
    """An answer, which is scored as it stands.

    Attributes:
        answer: The answer, or None where there is none, which scores 0.
        status: `failed` gets no score, and is asked for again when the command is rerun. `cut_off` scores 0.
        raw: The reply as it came, or why there is none.
        task: The predicted task label.
        answer_logprob: The log-probability, in nats, of the episode's first accepted answer.
        choice_logprobs: The same for each of the episode's `choices`. The log-loss and each KL follow from them.
        prompt_tokens: The prompt's length, where it is known. An audit's usage and cost follow from it.
        completion_tokens: The same for the reply, with any reasoning.
        seconds: How long the reply took, where it was a request of its own.
    """

    answer: str | None
    status: Status = "ok"
    raw: str | None = None
    task: str | None = None
    answer_logprob: float | None = None
    choice_logprobs: Sequence[float] | None = field(default=None, compare=False, kw_only=True)

    # What the built-in predictors notice.
    answer_tokens: int | None = field(default=None, compare=False)  # those that `answer_logprob` covers
    dropped_examples: int = 0
    cites_example: bool | None = None  # for an explanation
    prompt_truncated: bool = False  # an endpoint seems to have read only a part of the prompt
    ended_at_limit: bool = False  # the token limit ended the reply, and not the model
    was_rejected: bool = False  # it failed because the server turned it down, and so the server is up
    was_withheld: bool = False  # it failed because a search had no call left

    # What it took, which does not make it another prediction.
    prompt_tokens: int | None = field(default=None, compare=False)
    completion_tokens: int | None = field(default=None, compare=False)
    stopped_early: bool = field(default=False, compare=False)  # we ended it, once the rest could not matter
    seconds: float | None = field(default=None, compare=False)
    calls: int = field(default=1, compare=False)  # 0 if it was paid for before, and more if its token limit rose
    discarded_tokens: int = field(default=0, compare=False)  # of the replies before it, whose limits were too low
