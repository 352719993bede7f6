"""Define what `audit.json` holds, and the arms that its rows are about. `docs/files.md` explains the keys."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, NotRequired, TypedDict

import pandas as pd

from hf_taskdesc.statistics.paired import Information, Replies, Sides, Stopped
from hf_taskdesc.user_data import NamedText

Kind = Literal["baseline", "description", "ablation", "control"]

ARM_COLUMNS = ["model", "condition", "shots"]  # of the predictions


class Place(TypedDict):
    """The keys that name a row's arm: one text on one model, with one number of examples."""

    model: str
    description: str
    shots: int


class Compared(Place, Sides):
    """A comparison of one text with another or, in `between_models`, of one model with another."""

    kind: Kind
    calls: int
    stopped: Stopped | None
    information: Information | None
    rows_needed: int | None  # under `max_loss`


class Accuracy(Place):
    """An arm's mean score, with its interval."""

    n: int
    accuracy: float | None
    ci_low: float | None
    ci_high: float | None
    answer_logprob: NotRequired[float | None]
    n_failed: NotRequired[int]
    n_cut_off: NotRequired[int]
    n_truncated: NotRequired[int]


class Recommendation(Place):
    """The prompt to use, and its comparison with the baseline or, if it is the baseline, with the best other."""

    confirmation: Sides
    confirmed: bool


class Findings(TypedDict):
    """Each arm's accuracy, and the comparisons of the arms."""

    family_size: int
    accuracies: list[Accuracy]
    comparisons: list[Compared]
    against_description: list[Compared]
    between_models: list[Compared]


class Verdicts(Findings):
    """All that follows from an audit's scores."""

    recommendation: Recommendation | None
    below_min_accuracy: list[Accuracy]


class Gate(TypedDict):
    """The outcome of an audit's gate, with a sentence for each reason."""

    status: Literal["pass", "fail", "unjudged"]
    reasons: list[str]


class Recall(Place):
    """The mean score on the queries of one class. `field` names the field of a JSON answer, if there is one."""

    field: str | None
    label: str
    n: int
    recall: float


class MacroF1(Place):
    """The mean of the classes' F1 scores, in which a rare class counts as much as a common one."""

    field: str | None
    f1: float


class Confusion(Place):
    """The number of replies that gave one label for another. `given` is None where they gave no single label."""

    field: str | None
    label: str
    given: str | None
    replies: int


class FieldAccuracy(Place):
    """The share of replies that have one field of a JSON answer right."""

    field: str
    n: int
    accuracy: float


class GroupAccuracy(Place):
    """The mean score on the queries that have one value in one column."""

    column: str
    value: str
    n: int
    accuracy: float


class Breakdown(TypedDict):
    """The scores, split in each way that the data allows."""

    classes: list[Recall]
    macro_f1: list[MacroF1]
    confusions: list[Confusion]
    fields: list[FieldAccuracy]
    groups: list[GroupAccuracy]


class Price(TypedDict):
    """The price of a million input tokens, and of a million output tokens."""

    input: float
    output: float


class PromptUsage(Place):
    """The usage of one arm: a query's mean tokens and median latency, and the cost of a thousand queries."""

    prompt_tokens: float | None
    completion_tokens: float | None
    characters: float | None  # of a reply
    unfinished: float  # the share of the replies that we ended, and that the model would have gone on with
    is_lower_bound: bool  # whether there are any such
    seconds: float | None
    cost_per_1000: float | None


class Usage(TypedDict):
    """The calls, tokens and cost of an audit. A total is None where some part of it is unknown."""

    calls: int
    cached: int
    prompt_tokens: int | None
    completion_tokens: int | None
    cost: float | None
    by_prompt: list[PromptUsage]


class Text(NamedText):
    """A text that was tried as the description."""

    kind: Kind
    parent: str | None
    left_out: str | None


class AuditDesign(TypedDict):
    """The part of `audit.json` that is known before anything is asked."""

    model: str
    models: list[str]
    dataset: str
    task: str
    seed: int
    scoring: str
    queries: int
    draws: int
    repeats: int
    planned_calls: int
    descriptions: list[Text]
    shown_columns: list[str]
    baseline: str
    sequential: bool
    looks: dict[str, list[int]]
    min_effect: float
    max_loss: float | None
    min_accuracy: float | None
    group_by: list[str]
    prices: dict[str, Price]


class Audit(AuditDesign, Verdicts, Breakdown):
    """The content of `audit.json`."""

    format_version: int
    calls: int
    usage: Usage
    gate: Gate | None
    n_failed: int
    n_cut_off: int
    n_at_limit: int
    n_refused: int
    n_unparsed: int
    n_shortened: int
    n_truncated: int


class AuditCost(TypedDict):
    """The result of a dry run: the most calls that an audit would make, and about how many prompt tokens."""

    calls: int
    tokens: int


class Arm(NamedTuple):
    """One text on one model, with one number of examples."""

    model: str
    description: str
    shots: int

    def place(self) -> Place:
        """Return the keys that name this arm in a row of `audit.json`."""
        return {"model": self.model, "description": self.description, "shots": int(self.shots)}


def arm_of(row: Place) -> Arm:
    """Return the arm that a row of `audit.json` is about."""
    return Arm(row["model"], row["description"], row["shots"])


def against_arm(row: Compared) -> Arm:
    """Return the other side of a comparison of two texts."""
    return arm_of(row)._replace(description=row["against"])


Asked = Mapping[Arm, Replies]


def by_arm(predictions: pd.DataFrame) -> dict[Arm, pd.DataFrame]:
    """Split the predictions into each arm's rows."""
    return {Arm(model, name, int(k)): rows for (model, name, k), rows in predictions.groupby(ARM_COLUMNS, sort=False)}
