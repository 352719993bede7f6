"""List what a family may offer beyond `TaskFamily`. Your class needs only the member, and subclasses none of these."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from data_builders.episodes import TEST_SPLITS, Episode, WorkedReply
from data_builders.family import Design, Level, TaskFamily

if TYPE_CHECKING:
    import pandas as pd
    from datasets import Dataset

    from data_builders.publishing.cards import Card


class EpisodeSampler(Protocol):
    """An endless supply of episodes, already described as one design asks."""

    def batch(self, split: str, size: int, index: int = 0) -> Sequence[Episode]:
        """Give the same episodes for the same arguments. In training, `index` is the step."""


@runtime_checkable
class HasSampler(Protocol):
    """An endless family that makes whole batches at once, where `episodes` and `describe` are too slow."""

    def sampler(self, design: Design) -> EpisodeSampler | None:
        """Make a sampler that follows the design itself: its mix of levels, its dropout and its control."""


@runtime_checkable
class HasReferences(Protocol):
    """A family that knows what ideal learners score. They are plotted beside the model."""

    def references(self, episodes: Sequence[Episode]) -> Mapping[str, Iterable[Any]]:
        """Give, by each learner's name, its score on each episode, or its probabilities for each episode's `choices`.

        The part of an episode that a control has spoilt is left out: its description is empty, or it has no examples.
        """


@runtime_checkable
class HasWorkedReplies(Protocol):
    """A family whose models can be asked for more than the answer."""

    def worked_reply(self, kind: str) -> WorkedReply | None:
        """Say how to ask for and read `reply: task_and_answer` or `reply: explanation`."""


@runtime_checkable
class KnowsItsDatasets(Protocol):
    """A family that recognises the datasets that it has built."""

    @classmethod
    def for_dataset(cls, splits: Mapping[str, "Dataset"]) -> TaskFamily | None:
        """Give the family as it was when it built this dataset, if the rows say so."""


@runtime_checkable
class HasResultColumns(Protocol):
    """A family that adds columns to `results.jsonl`."""

    def summarise(self, predictions: "pd.DataFrame") -> Mapping[str, str | float | None]:
        """Give more columns for a row of the results, from the predictions that the row covers."""


@runtime_checkable
class HasReportColumns(Protocol):
    """A family whose report needs columns that are not stored."""

    @classmethod
    def complete_results(cls, results: "pd.DataFrame") -> "pd.DataFrame":
        """Derive those columns from the family's stored rows of results, and return the rows with them."""


@runtime_checkable
class HasSubsets(Protocol):
    """A family whose levels are also compared on a part of its test queries."""

    @classmethod
    def subsets(cls, results: "pd.DataFrame") -> "pd.DataFrame":
        """Give the results as they would be on that part alone, under a split's name of its own."""


@runtime_checkable
class HasReportSections(Protocol):
    """A family that adds to the report."""

    @classmethod
    def report_sections(cls, title: str, results: "pd.DataFrame", attention: "pd.DataFrame") -> Iterable[object]:
        """Give more `Section`s for the report on one model, from its rows of results and of attention."""


@runtime_checkable
class HasCard(Protocol):
    """A family that writes its own part of its dataset's card."""

    def card(self, levels: Sequence[Level], shots: int) -> "Card":
        """Give the card for a dataset of these levels, with this many examples in each row."""


def vocabulary_of(family: TaskFamily) -> Sequence[str]:
    """Read `vocabulary`: words that a new decoder must have tokens for, beyond those in a sample of episodes."""
    return getattr(family, "vocabulary", ())


def most_shots_of(family: TaskFamily) -> int:
    """Read `most_shots`: the most examples that an episode can have. A new tokenizer then covers all of them."""
    return getattr(family, "most_shots", None) or 0


def scored_splits_of(family: TaskFamily) -> Sequence[str]:
    """Read `scored_splits`: the splits that are scored unless `eval_splits` names others."""
    return getattr(family, "scored_splits", TEST_SPLITS)


def encodings_of(family: TaskFamily | type[TaskFamily]) -> Sequence[type | str]:
    """Read `encodings`: the family's own `Encoding` classes, or their names. A new decoder reads the first."""
    return getattr(family, "encodings", ())


def paper_names_of(family: type[TaskFamily]) -> Mapping[str, str]:
    """Read `paper_names`: what a paper calls a figure or a table, as in `{"attention": "Figure 3A"}`."""
    return getattr(family, "paper_names", {})
