"""Make the task family that settings name, and work out the levels and controls that a run asks of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from data_builders.errors import TaskDescError
from data_builders.families.sampling import check_family
from data_builders.family import Design, Level, TaskFamily, name_for
from data_builders.support import plugins
from hf_taskdesc.settings.built_ins import FAMILIES
from hf_taskdesc.settings.run_parts import DataSettings, ProbeSettings

OTHER_LEVEL = "other_level"  # the name of a probe that changes only the description's level


@dataclass(frozen=True)
class Designs:
    """The designs of a run's episodes. Each named probe asks the test queries at another level or under a control."""

    train: Design
    test: Design
    probes: list[tuple[str, Design]]


def family_class(name: str) -> type[TaskFamily]:
    """Return a built-in or a user's family class. One that does not subclass the protocol gets its optional parts."""
    found = plugins.resolve(name, "task_family", FAMILIES)
    if not isinstance(found, type):
        raise TaskDescError(f"task_family must name a class, and {name} is none. Its options go in task_options.")
    if TaskFamily in found.__mro__:
        return found
    return type(found.__name__, (found, TaskFamily), {"__doc__": found.__doc__, "__module__": found.__module__})


def make_family(name: str, options: Mapping[str, object], seed: int, source: str | None = None) -> TaskFamily:
    """Construct the family of this name, and check it. It gets `seed` and any `source` if it takes them."""
    offered = {"seed": seed, "source": source} if source else {"seed": seed}
    with plugins.explained(f"The task family {name}"):
        family = plugins.construct(family_class(name), options, offered)
    if family.most_nats and not family.levels:
        family.levels = [name_for(family.most_nats * share) for share in (0, 0.5, 1)]
    check_family(family)
    return family


def own_level(data: DataSettings, family: TaskFamily, has_nats: bool = False) -> Level:
    """Find the run's level. `has_nats` says that the user gave `info_nats`, whose default of 0 means nothing."""
    if data.widths:
        return family.level("x".join(map(str, data.widths)))
    if data.condition:
        return family.level(data.condition)
    is_asked = has_nats and family.information(family.levels[0]) is not None
    if is_asked or data.info_nats or (data.task_family == "synthetic" and not data.dataset_name):
        return family.level(data.info_nats)
    return family.level(family.levels[-1])


def designs_for(
    data: DataSettings, wanted: ProbeSettings, level: Level, find: Callable[[str | float], Level], every: Sequence[str]
) -> Designs:
    """Work out a run's designs. `level` is its own, and `find` gives any other by its name or its information."""

    def levels(names: list[str] | None, nats: list[float] | None) -> list[Level]:
        return [*map(find, names or ()), *map(find, nats or ())]

    test = Design(level, data.shots, control=wanted.control)
    mix = tuple(levels(wanted.mix_conditions, wanted.mix_info_nats))
    train = replace(test, mix=mix, dropout=wanted.description_dropout)
    names = list(every) if wanted.eval_conditions == ["all"] and "all" not in every else wanted.eval_conditions
    others = dict.fromkeys(levels(names, wanted.eval_info_nats))
    probes = [(OTHER_LEVEL, replace(test, level=other)) for other in others if other != level]
    for control in dict.fromkeys(wanted.eval_controls or ()):
        if control != test.control:
            probes.append((control, replace(test, control=control)))
    return Designs(train, test, probes)
