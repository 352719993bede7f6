"""The texts that an audit tries: none, the user's own, and their ablations and controls."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from data_builders.errors import TaskDescError
from data_builders.limits import check_limit
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.templates import TAG, Description, WholePrompt
from data_builders.user_files.variations import irrelevant, without_each_sentence
from hf_taskdesc.analysis.audit.types import Kind, Text
from hf_taskdesc.studies.user_data import as_stored, from_stored

# By description: each sentence, and what remains without it, as a record holds that.
Ablations = Mapping[str, Sequence[tuple[str, str | dict[str, str]]]]


@dataclass(frozen=True)
class Variant:
    """What an audit tries as the description."""

    name: str
    description: Description
    kind: Kind
    parent: str | None = None  # the description that an ablation or a control was made from
    left_out: str | None = None

    def as_text(self) -> Text:
        """For `audit.json`."""
        text = Text(
            name=self.name, text=str(self.description), kind=self.kind, parent=self.parent, left_out=self.left_out
        )
        if isinstance(self.description, WholePrompt):
            text["system"], text["user"] = self.description.system, self.description.user
        return text


def ablations_of(described: Mapping[str, Description], stored: Ablations) -> Ablations:
    """A stored audit goes on with its own, however sentences are told apart by then."""
    return {
        name: stored[name]
        if name in stored
        else [(sentence, as_stored(rest)) for sentence, rest in without_each_sentence(description)]
        for name, description in described.items()
    }


def variants_of(described: Mapping[str, Description], ablations: Ablations, controls: bool) -> dict[str, Variant]:
    """By their names."""
    variants = [Variant(BASELINE, "", "baseline")]
    for name, description in described.items():
        variants.append(Variant(name, description, "description"))
        for number, (sentence, rest) in enumerate(ablations.get(name, ()), 1):
            variants.append(Variant(f"{name} without sentence {number}", from_stored(rest), "ablation", name, sentence))
        if controls and (control := _control(description)):
            variants.append(Variant(f"{name} control", control, "control", name))
        check_limit("descriptions, with their ablations and controls", len(variants) - 1)
    ((commonest, times),) = Counter(variant.name for variant in variants).most_common(1)
    if times > 1:
        raise TaskDescError(f"Rename the description '{commonest}': an ablation or a control takes that name.")
    return {variant.name: variant for variant in variants}


def _control(description: Description) -> Description | None:
    """A whole prompt's control has a system message as long as all of its own words, and the baseline's turns."""
    if isinstance(description, str):
        return irrelevant(description)
    words = TAG.sub("", str(description)).strip()
    return WholePrompt(system=irrelevant(words)) if words else None
