"""The texts that an audit tries: none, the user's own, and their ablations and controls."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from data_builders.errors import TaskDescError
from data_builders.limits import check_limit
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.templates import TAG, Description, WholePrompt
from data_builders.user_files.variations import irrelevant, without_each_sentence
from hf_taskdesc.analysis.audit.types import Kind, Text
from hf_taskdesc.config.settings import AuditSettings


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


def variants_of(described: Mapping[str, Description], settings: AuditSettings, keep_layout: bool) -> dict[str, Variant]:
    """By their names."""
    variants = [Variant(BASELINE, "", "baseline")]
    for name, description in described.items():
        variants.append(Variant(name, description, "description"))
        ablations = without_each_sentence(description, keep_layout) if settings.ablate else []
        for number, (sentence, rest) in enumerate(ablations, 1):
            variants.append(Variant(f"{name} without sentence {number}", rest, "ablation", name, sentence))
        if settings.controls and (control := _control(description)):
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
