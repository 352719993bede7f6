"""Turn a user's pairs and descriptions into episodes, and check the requests and records of audits and searches."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NotRequired, TypedDict, cast

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.store.folder import OutputFolder, changed_inputs
from data_builders.store.migration import check_may_go_on
from data_builders.store.records import Record
from data_builders.support.files import Folder
from data_builders.user_files.asked import read_pairs
from data_builders.user_files.descriptions import read_descriptions as read_descriptions
from data_builders.user_files.left_out import LeftOut
from data_builders.user_files.pairs import Draw, Pair
from data_builders.user_files.tables import Source, name_of
from data_builders.user_files.templates import Description, MessagesPrompt, WholePrompt, as_stored, described
from hf_taskdesc.scoring.labels import example_warnings, label_set, scoring_warnings
from hf_taskdesc.scoring.scorers import CheckedScorer
from hf_taskdesc.settings.audit_and_search_parts import TableSettings
from hf_taskdesc.settings.identity import Parsed, differences
from hf_taskdesc.settings.predictor_parts import PredictorSettings, PromptSettings
from hf_taskdesc.statistics.schedule import Schedule
from hf_taskdesc.store.trained_on import TrainedOn, digests_to_look_up

Descriptions = Folder | Mapping[str, str | Mapping[str, Any]]

MAX_CHOICES = 100


class NamedText(TypedDict):
    """A description under its name. A whole prompt also has `system` and `user`, or else `messages`."""

    name: str
    text: str
    system: NotRequired[str]
    user: NotRequired[str]
    messages: NotRequired[list[dict[str, str]]]


def required_name(settings: PredictorSettings) -> str:
    """Give the model's name in the results. An audit or a search builds no decoder, so there must be one."""
    if not settings.name:
        raise TaskDescError("Set model_name_or_path: a Hub id, a folder or, with endpoint, the served model's name.")
    return settings.name


def check_request(command: str, prompt: PromptSettings, output_dir: Folder | None, dry_run: bool) -> None:
    """Refuse what can be refused before any file is read."""
    if prompt.reply != "answer":
        raise TaskDescError(f"reply: {prompt.reply} asks for a task's parameters, which your own rows lack.")
    if not output_dir and not dry_run:
        raise TaskDescError(f"Set output_dir, as in --output_dir outputs/my-{command}.")


def from_stored(stored: str | Mapping[str, Any]) -> Description:
    """Return the description that a record or a `NamedText` holds. This reverses `as_stored` and `named_text`."""
    if isinstance(stored, str):
        return stored
    if "messages" in stored:
        return MessagesPrompt.of([(message["role"], message["content"]) for message in stored["messages"]])
    return WholePrompt(stored["system"], stored["user"]) if "system" in stored else stored["text"]


def named_text(name: str, description: Description) -> NamedText:
    """Return a description in the form that `audit.json` and `search.json` hold."""
    stored = as_stored(description)
    return cast(NamedText, {"name": name, "text": str(description), **({} if isinstance(stored, str) else stored)})


def new_record(options: Parsed, table: "UserData", warnings: list[str]) -> Record:
    """Return the keys that an audit's record and a search's have in common."""
    return {**options.for_record, "left_out": table.left_out, "warnings": warnings}


def check_same(folder: OutputFolder, stored: Record, wanted: Record, free: Collection[str] = ()) -> None:
    """Refuse a folder whose replies came from other prompts, data or weights. `free` keys change no reply."""
    check_may_go_on(stored, folder.path)
    rests_on = {key: value for key, value in wanted.items() if key not in free}
    if changed := differences(stored["settings"], wanted["settings"], free) or changed_inputs(stored, rests_on):
        raise folder.different(changed[:1])  # a setting may be the cause of the rest


@dataclass(frozen=True)
class UserData:
    """The user's pairs. `task` is their name in the predictions, and `dataset` says where they came from."""

    pairs: list[Pair]
    task: str
    dataset: str
    unusable: list[str] = field(default_factory=list)  # a sentence on each kind of row that the reader left out
    left_out: list[str] = field(default_factory=list)  # the digests of rows that a model was trained on
    n_left_out: int = 0

    @classmethod
    def read(cls, data: Source, described: Mapping[str, Description], settings: TableSettings) -> "UserData":
        """Read the user's pairs. The descriptions' templates decide which columns make an input."""
        dataset = str(data) if isinstance(data, str | os.PathLike) else name_of(data)
        pairs = read_pairs(data, described.values(), left_out := LeftOut(), **vars(settings))
        return cls([each for pair in pairs for each in pair.to_score()], name_of(data), dataset, left_out.sentences)

    def without_trained(self, models: Iterable[PredictorSettings], stored: Record | None) -> "UserData":
        """Leave out the rows that any of these models was trained on or, given a record, those that it left out."""
        trained = (
            set(stored["left_out"]) if stored else set().union(*(TrainedOn.of_model(each).rows for each in models))
        )
        if not trained:
            return self
        found = [digests_to_look_up(pair.episode([], "")) & trained for pair in self.pairs]
        new = [pair for pair, digests in zip(self.pairs, found, strict=True) if not digests]
        if not new:
            raise TaskDescError(f"The model was trained on all {len(found):,} rows of {self.dataset}. Give it others.")
        return replace(self, pairs=new, left_out=sorted(set().union(*found)), n_left_out=len(found) - len(new))

    def warnings(self, scorer: CheckedScorer, has_examples: bool) -> list[str]:
        """Return warnings about outputs that the scorer does not suit, and about rows that were left out."""
        found = [*self.unusable, *scoring_warnings([(pair.input, pair.outputs) for pair in self.pairs], scorer.name)]
        if has_examples:
            found += example_warnings([pair.outputs for pair in self.pairs], scorer)
        if self.n_left_out:
            total = self.n_left_out + len(self.pairs)
            found.append(f"The model was trained on {self.n_left_out:,} of the {total:,} rows, so they are left out.")
        return found


@dataclass(frozen=True)
class Questions:
    """The calls of one schedule with one number of examples, which can be asked under any description."""

    task: str
    queries: list[Pair]
    draws: list[Draw]
    schedule: Schedule
    shots: int
    scorer: CheckedScorer
    role: Literal["auto", "user", "system"]
    choices: list[str]
    labels: list[str]

    @classmethod
    def of(
        cls,
        task: str,
        queries: list[Pair],
        draws: list[Draw],
        schedule: Schedule,
        shots: int,
        known: Sequence[Pair],
        scorer: CheckedScorer,
        role: Literal["auto", "user", "system"],
        rank: bool,
    ) -> "Questions":
        """Build the questions. The `known` rows' outputs give any labels and, with `rank`, a closed set of choices."""
        choices = sorted({output for pair in known for output in pair.outputs}) if rank else []
        if len(choices) > MAX_CHOICES:
            raise TaskDescError(f"eval_method: rank takes at most {MAX_CHOICES} different outputs, not {len(choices)}.")
        labels = label_set([pair.outputs for pair in known])
        return cls(task, queries, draws, schedule, shots, scorer, role, choices, labels)

    def query_of(self, call: int) -> Pair:
        """Return the row that a call asks about."""
        return self.queries[self.schedule.queries[call]]

    def episode(self, call: int, name: str, description: Description) -> Episode:
        """Return the episode for one call of the schedule, under this description."""
        query = self.query_of(call) if self.role == "auto" else replace(self.query_of(call), role=self.role)
        episode = query.episode(
            self.draws[self.schedule.draws[call]].examples_for(query, self.shots),
            self.scorer.name,
            id=f"query-{self.schedule.queries[call]}",
            task=self.task,
            condition=name,
            choices=self.choices,
            metadata=query.cells,
            scorer=None if query.is_call else self.scorer,
            label_set=self.labels,
        )
        return described(episode, description, [*(self._pairs[given] for given, _ in episode.examples), query])

    def check(self, descriptions: Iterable[Description]) -> None:
        """Refuse a row that the scorer or a template cannot take, before anything is paid for."""
        self.scorer.check_answers(pair.outputs for pair in self._pairs.values() if not pair.is_call)
        for description in descriptions:
            if isinstance(description, WholePrompt):
                self.episode(0, "", description)
                for pair in self._pairs.values():
                    description.messages_for(pair)

    @cached_property
    def _pairs(self) -> dict[str, Pair]:
        """Every pair that a prompt may show, by its input."""
        examples = [pair for draw in self.draws for pair in draw.pairs] if self.shots else []
        return {pair.input: pair for pair in (*self.queries, *examples)}
