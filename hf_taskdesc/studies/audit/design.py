"""An audit's plan and its options for the verdicts → the start of `audit.json`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pydantic

from data_builders.errors import TaskDescError, one_of
from data_builders.pairs import Pair
from data_builders.user_files.columns import variable_for
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.templates import variables_of
from hf_taskdesc.analysis.audit.types import AuditDesign, Price
from hf_taskdesc.config.settings import VerdictSettings
from hf_taskdesc.studies.audit.plan import Plan

_MOST_GROUPS, _MOST_NAMED_GROUPS, _MOST_COLUMNS = 12, 200, 5
_FEWEST_A_GROUP = 4  # queries, on average
_AMOUNT = pydantic.TypeAdapter[float](Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)])


def design_of(plan: Plan, dataset: str, wanted: VerdictSettings) -> AuditDesign:
    """Refuses a baseline, a column or a price that does not suit the plan."""
    settings = plan.settings
    names = [variant.name for variant in plan.variants.values() if not variant.parent]
    return AuditDesign(
        model=", ".join(plan.models),
        models=plan.models,
        dataset=dataset,
        task=plan.task,
        seed=settings.seed,
        scoring=settings.scoring,
        queries=len(plan.queries),
        draws=len(plan.draws),
        repeats=plan.repeats,
        planned_calls=plan.calls,
        descriptions=[variant.as_text() for variant in plan.variants.values()],
        shown_columns=list(variables_of(variant.description for variant in plan.variants.values())),
        baseline=one_of("baseline", wanted.baseline or BASELINE, names),
        sequential=settings.sequential,
        looks={str(shots): schedule.looks for shots, schedule in plan.schedules.items()},
        min_effect=settings.min_effect,
        min_accuracy=wanted.min_accuracy,
        group_by=_columns_to_group_by(plan.queries, wanted.group_by),
        prices=_prices(wanted.prices or {}, plan.models),
    )


def _columns_to_group_by(queries: Sequence[Pair], named: Sequence[str] | None) -> list[str]:
    columns = dict.fromkeys(column for pair in queries for column in pair.cells)
    sizes = {column: len({pair.cells.get(column, "") for pair in queries}) for column in columns}
    if named is None:
        most = min(_MOST_GROUPS, len(queries) / _FEWEST_A_GROUP)
        return [column for column, size in sizes.items() if 1 < size <= most][:_MOST_COLUMNS]
    if named and not columns:
        raise TaskDescError(f"group_by names '{named[0]}', but the data has no columns beside its inputs and outputs.")
    spellings = {variable_for(column): column for column in columns}
    chosen = [name if name in columns else spellings.get(variable_for(name), name) for name in named]
    for column in chosen:
        if sizes[one_of("column", column, columns)] > _MOST_NAMED_GROUPS:
            raise TaskDescError(
                f"'{column}' has {sizes[column]:,} values. group_by takes {_MOST_NAMED_GROUPS} at most."
            )
    return list(dict.fromkeys(chosen))


def _prices(given: Mapping[str, Any], models: Sequence[str]) -> dict[str, Price]:
    """By model."""
    if not all(isinstance(value, Mapping) for value in given.values()):
        given = dict.fromkeys(models, given)
    return {one_of("model", model, models): _price(price) for model, price in given.items()}


def _price(given: Mapping[str, Any]) -> Price:
    problem = TaskDescError(f"Prices are for a million tokens, as in '{{input: 0.4, output: 1.6}}', and not {given}.")
    if set(given) != {"input", "output"}:
        raise problem
    try:
        return {"input": _AMOUNT.validate_python(given["input"]), "output": _AMOUNT.validate_python(given["output"])}
    except pydantic.ValidationError as error:
        raise problem from error
