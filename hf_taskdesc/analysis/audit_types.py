"""What `audit.json` holds. `docs/files.md` explains the keys."""

from typing import Literal, NotRequired, TypedDict

Kind = Literal["baseline", "description", "ablation", "control"]
Verdict = Literal["helps", "hurts", "inconclusive"]


class Effect(TypedDict):
    """A paired difference of mean scores. There is none with fewer than two queries."""

    difference: float | None
    ci_low: float
    ci_high: float
    p_adjusted: float
    verdict: Verdict


class Sides(Effect):
    """An effect, with what each of its two sides scored."""

    against: str
    n: int
    accuracy: float | None
    baseline_accuracy: float | None
    could_have_missed: float | None


class Comparison(Sides):
    """One text against another, at one shot count."""

    description: str
    kind: Kind
    shots: int


class Accuracy(TypedDict):
    """One text's mean score at one shot count."""

    description: str
    shots: int
    n: int
    accuracy: float | None
    ci_low: float | None
    ci_high: float | None
    answer_logprob: NotRequired[float | None]


class Recommendation(TypedDict):
    """The best choice on half of the queries, and how it did on the others."""

    description: str
    shots: int
    n_choosing: int
    accuracy_choosing: float
    confirmation: Sides
    confirmed: bool


class Verdicts(TypedDict):
    """All that follows from an audit's scores."""

    family_size: int
    accuracies: list[Accuracy]
    comparisons: list[Comparison]
    against_description: list[Comparison]
    recommendation: Recommendation | None


class Text(TypedDict):
    """What was tried as the description."""

    name: str
    text: str
    kind: Kind
    parent: str | None
    left_out: str | None


class AuditDesign(TypedDict):
    """What is known before anything is asked."""

    model: str
    dataset: str
    task: str
    seed: int
    scoring: str
    queries: int
    draws: int
    calls: int
    descriptions: list[Text]


class Audit(AuditDesign, Verdicts):
    """The whole file."""

    format_version: int
    n_failed: int
    n_cut_off: int
    n_at_limit: int
    n_refused: int
    n_unparsed: int
    n_shortened: int
    n_truncated: int


class AuditCost(TypedDict):
    """What a dry run returns."""

    calls: int
    tokens: int
