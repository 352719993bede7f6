"""Settings → a task family, and the levels and controls that a run asks of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from data_builders import plugins
from data_builders.errors import TaskDescError
from data_builders.family import TaskFamily
from data_builders.levels import Design, Level
from data_builders.sampling import check_family
from hf_taskdesc.config.built_ins import FAMILIES
from hf_taskdesc.config.settings import Values

OTHER_LEVEL = "other_level"  # the name of a probe that changes only the description's level


@dataclass(frozen=True)
class Designs:
    """A run's episodes. A probe asks its test queries again, at another level or under a control, and has a name."""

    train: Design
    test: Design
    probes: list[tuple[str, Design]]


def family_class(name: str) -> type[TaskFamily]:
    """A built-in or a user's family. One that does not subclass the protocol is given its optional parts."""
    found = plugins.resolve(name, "task_family", FAMILIES)
    if not isinstance(found, type):
        raise TaskDescError(f"task_family must name a class, and {name} is none. Its options go in task_options.")
    if TaskFamily in found.__mro__:
        return found
    return type(found.__name__, (found, TaskFamily), {"__doc__": found.__doc__, "__module__": found.__module__})


def make_family(name: str, options: Mapping[str, object], seed: int) -> TaskFamily:
    """The family of this name, constructed and checked."""
    with plugins.explained(f"The task family {name}"):
        family = plugins.construct(family_class(name), options, {"seed": seed})
    check_family(family)
    return family


def own_level(values: Values, family: TaskFamily, has_nats: bool = False) -> Level:
    """The run's level. `has_nats` says that the user gave `info_nats`, whose default of 0 otherwise means nothing."""
    if values["widths"]:
        return family.level("x".join(map(str, values["widths"])))
    if values["condition"]:
        return family.level(values["condition"])
    is_asked = has_nats and family.information(family.levels[0]) is not None
    if is_asked or values["info_nats"] or values["task_family"] == "synthetic":
        return family.level(values["info_nats"])
    return family.level(family.levels[-1])


def designs_for(values: Values, level: Level, find: Callable[[str | float], Level]) -> Designs:
    """`level` is the run's own, and `find` gives any other by its name or its information."""

    def listed(kind: str) -> list[Level]:
        return [find(wanted) for key in ("conditions", "info_nats") for wanted in values[f"{kind}_{key}"] or ()]

    test = Design(level, values["shots"], control=values["control"])
    train = replace(test, mix=tuple(listed("mix")), dropout=values["description_dropout"])
    probes = [(OTHER_LEVEL, replace(test, level=other)) for other in dict.fromkeys(listed("eval")) if other != level]
    for control in dict.fromkeys(values["eval_controls"] or ()):
        if control != test.control:
            probes.append((control, replace(test, control=control)))
    return Designs(train, test, probes)
