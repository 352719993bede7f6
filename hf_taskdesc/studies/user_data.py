"""What audits and searches both begin with: a user's pairs and descriptions."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace

from data_builders.errors import TaskDescError
from data_builders.files import Folder, packaged
from data_builders.pairs import Pair
from data_builders.store.folder import OutputFolder, changed_inputs
from data_builders.store.records import Record
from data_builders.user_files import descriptions as description_files
from data_builders.user_files.tables import Source, name_of, read_pairs
from data_builders.user_files.templates import Description, WholePrompt
from hf_taskdesc.config.identity import differences, identity_of
from hf_taskdesc.config.settings import TableSettings, Values
from hf_taskdesc.config.validation import group_of
from hf_taskdesc.scoring.labels import example_warnings, scoring_warnings
from hf_taskdesc.scoring.prediction import SCORING_VERSION
from hf_taskdesc.scoring.scorers import CheckedScorer
from hf_taskdesc.studies.trained_on import TrainedOn, digests_of

Descriptions = Folder | Mapping[str, str | Mapping[str, str]]


def check_request(command: str, values: Values, output_dir: Folder | None, dry_run: bool) -> None:
    """What can be refused before any file is read."""
    if values["reply"] != "answer":
        raise TaskDescError(f"reply: {values['reply']} asks for a task's parameters, which the {command}'s pairs lack.")
    if not output_dir and not dry_run:
        raise TaskDescError(f"Set output_dir, as in --output_dir outputs/my-{command}.")


def read_descriptions(descriptions: Descriptions, values: Values) -> dict[str, Description]:
    """From a mapping or a file, which may be one of the packaged examples."""
    if isinstance(descriptions, str | os.PathLike):
        descriptions = packaged(descriptions)
    return description_files.read_descriptions(descriptions, values["file_encoding"])


def as_stored(description: Description) -> str | dict[str, str]:
    """For a record."""
    return description if isinstance(description, str) else asdict(description)


def from_stored(stored: str | dict[str, str]) -> Description:
    """The reverse of `as_stored`."""
    return stored if isinstance(stored, str) else WholePrompt(**stored)


def new_record(values: Values, defaults: Values, table: "Table", warnings: list[str]) -> Record:
    """What the record of an audit and that of a search have in common."""
    rest = {"left_out": table.left_out, "scoring_version": SCORING_VERSION, "warnings": warnings}
    return {"settings": dict(values), "defaults": identity_of(defaults), **rest}


def check_same(folder: OutputFolder, stored: Record, wanted: Record, free: Collection[str] = ()) -> None:
    """Refuse a folder whose replies came from other prompts, data or weights. `free` keys change no reply."""
    rests_on = {key: value for key, value in wanted.items() if key not in free}
    if changed := differences(stored["settings"], wanted["settings"], free) or changed_inputs(stored, rests_on):
        raise folder.different(changed[:1])  # a setting may be the cause of the rest


@dataclass(frozen=True)
class Table:
    """The user's pairs. `task` is their name in the predictions, and `dataset` says where they came from."""

    pairs: list[Pair]
    task: str
    dataset: str
    left_out: list[str] = field(default_factory=list)  # the digests of rows that a model was trained on
    n_left_out: int = 0

    @classmethod
    def read(cls, data: Source, described: Mapping[str, Description], values: Values) -> "Table":
        """The descriptions' templates decide which columns make an input."""
        source, dataset = (packaged(data), str(data)) if isinstance(data, str | os.PathLike) else (data, name_of(data))
        pairs = read_pairs(source, described.values(), **vars(group_of(TableSettings, values)))
        return cls(pairs, name_of(data), dataset)

    def without_trained(self, models: Iterable[Values], stored: Record | None) -> "Table":
        """Without the rows that any of these models was trained on, or those that a stored record left out."""
        trained = (
            set(stored["left_out"]) if stored else set().union(*(TrainedOn.of_model(each).rows for each in models))
        )
        if not trained:
            return self
        found = [digests_of(pair.input, pair.outputs) & trained for pair in self.pairs]
        new = [pair for pair, digests in zip(self.pairs, found, strict=True) if not digests]
        if not new:
            raise TaskDescError(f"The model was trained on all {len(found):,} rows of {self.dataset}. Give it others.")
        return replace(self, pairs=new, left_out=sorted(set().union(*found)), n_left_out=len(found) - len(new))

    def warnings(self, scorer: CheckedScorer, has_examples: bool) -> list[str]:
        """Where the scorer does not suit these outputs, and what was left out."""
        found = scoring_warnings([(pair.input, pair.outputs) for pair in self.pairs], scorer.name)
        if has_examples:
            found += example_warnings([pair.outputs for pair in self.pairs], scorer)
        if self.n_left_out:
            total = self.n_left_out + len(self.pairs)
            found.append(f"The model was trained on {self.n_left_out:,} of the {total:,} rows, so they are left out.")
        return found
