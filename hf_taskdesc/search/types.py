"""Define what `search.json` holds. `docs/files.md` explains the keys."""

from typing import Literal, TypedDict

from hf_taskdesc.statistics.intervals import Verdict
from hf_taskdesc.user_data import NamedText

Origin = Literal["none", "yours", "dropped", "combined", "induced", "rewritten"]


class Standing(TypedDict):
    """A candidate's rank and accuracy after a round, on the `calls` that it has had so far."""

    round: int
    rank: int
    calls: int
    accuracy: float


class Tried(NamedText):
    """A candidate, and how it fared."""

    origin: Origin
    parents: list[str]
    rounds: list[Standing]


class Discarded(TypedDict):
    """A proposal that never became a candidate."""

    text: str
    reason: str


class Selection(TypedDict):
    """All that happened before the sealed test."""

    challenger: NamedText
    candidates: list[Tried]
    proposals: int
    discarded: list[Discarded]
    ranked_by_logprobs: bool
    selection_warnings: list[str]


class Search(Selection):
    """The content of `search.json`. `description` is the one to use: the challenger's only if it `helps`."""

    description: str
    verdict: Verdict
    difference: float | None
    ci_low: float
    ci_high: float
    p_value: float
    accuracy: float | None
    baseline_accuracy: float | None
    baseline: NamedText
    n: int
    calls: int
    proposer_calls: int
    max_calls: int
    model: str
    proposer: str | None
    dataset: str
    shots: int
    seed: int
    scoring: str
    open_queries: int
    sealed_queries: int
    warnings: list[str]


class SearchCost(TypedDict):
    """The result of a dry run: the most calls of a search, those of its test, and about how many prompt tokens."""

    calls: int
    test_calls: int
    tokens: int
