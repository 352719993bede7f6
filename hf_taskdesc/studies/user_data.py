"""What audits and searches both begin with: a user's pairs and descriptions."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from data_builders.errors import TaskDescError
from data_builders.files import Folder, packaged
from data_builders.pairs import Pair
from data_builders.user_files import descriptions as description_files
from data_builders.user_files.tables import Source, name_of, read_pairs
from data_builders.user_files.templates import Description
from hf_taskdesc.config.settings import TableSettings, Values
from hf_taskdesc.config.validation import group_of
from hf_taskdesc.scoring.labels import example_warnings, scoring_warnings
from hf_taskdesc.scoring.scorers import CheckedScorer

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


def as_stored(described: Mapping[str, Description]) -> dict[str, str | dict[str, str]]:
    """For the identity in `run.json`."""
    return {name: each if isinstance(each, str) else asdict(each) for name, each in described.items()}


@dataclass(frozen=True)
class Table:
    """The user's pairs. `task` is their name in the predictions, and `dataset` says where they came from."""

    pairs: list[Pair]
    task: str
    dataset: str

    @classmethod
    def read(cls, data: Source, described: Mapping[str, Description], values: Values) -> "Table":
        """The descriptions' templates decide which columns make an input."""
        source, dataset = (packaged(data), str(data)) if isinstance(data, str | os.PathLike) else (data, name_of(data))
        pairs = read_pairs(source, described.values(), **vars(group_of(TableSettings, values)))
        return cls(pairs, name_of(data), dataset)

    def warnings(self, scorer: CheckedScorer, has_examples: bool) -> list[str]:
        """Where the scorer does not suit these outputs."""
        found = scoring_warnings([(pair.input, pair.outputs) for pair in self.pairs], scorer.name)
        if has_examples:
            found += example_warnings([pair.outputs for pair in self.pairs], scorer)
        return found
