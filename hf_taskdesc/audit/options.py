"""Parse an audit's options, and check those that have to suit its data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import pydantic

from data_builders.errors import TaskDescError, check_limit, one_of
from data_builders.pairs import Pair
from data_builders.user_files.columns import variable_for
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.templates import variables_of
from hf_taskdesc.audit.plan import Plan
from hf_taskdesc.audit.types import AuditDesign, Price
from hf_taskdesc.settings.checks import check_predictor
from hf_taskdesc.settings.conversion import values_for
from hf_taskdesc.settings.identity import Parsed
from hf_taskdesc.settings.parts import (
    AUDIT_GROUPS,
    AuditSettings,
    PredictorSettings,
    PromptSettings,
    TableSettings,
    Values,
    VerdictSettings,
    part_of,
)
from hf_taskdesc.settings.unused import Rule, predictor_rules
from hf_taskdesc.user_data import required_name

_MOST_GROUPS, _MOST_NAMED_GROUPS, _MOST_COLUMNS = 12, 200, 5
_FEWEST_A_GROUP = 4  # queries, on average
_AMOUNT = pydantic.TypeAdapter[float](Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)])


@dataclass(frozen=True)
class AuditOptions(Parsed):
    """The settings of one audit."""

    audit: AuditSettings
    verdicts: VerdictSettings
    table: TableSettings
    prompt: PromptSettings
    models: dict[str, PredictorSettings]  # by their names in the results
    shared_draws: int | None  # only a stored record can ask for these

    @classmethod
    def parse(cls, given: Values, earlier_defaults: Values) -> "AuditOptions":
        """Check the user's options and fill in the others. `model_name_or_path` may be a list."""
        named = given.get("model_name_or_path")
        names = named if isinstance(named, list | tuple) else [named]
        check_limit("models in an audit", len(names))
        models: dict[str, PredictorSettings] = {}
        for name in names or [None]:
            values = values_for(AUDIT_GROUPS, {**given, "model_name_or_path": name}, earlier_defaults)
            check_predictor(model := PredictorSettings.of(values))
            if required_name(model) in models:
                raise TaskDescError(f"model_name_or_path names {model.name} twice.")
            models[required_name(model)] = model
        if len(models) > 1:
            values = values | {"model_name_or_path": [each.model.model_name_or_path for each in models.values()]}
        return cls(
            flat=values,
            defaults=values_for(AUDIT_GROUPS, {}, earlier_defaults),
            audit=part_of(AuditSettings, values),
            verdicts=part_of(VerdictSettings, values),
            table=part_of(TableSettings, values),
            prompt=model.prompt,
            models=models,
            shared_draws=values.get("draws"),
        )

    @property
    def rules(self) -> list[Rule]:
        """The rules that say which options do nothing."""
        first = next(iter(self.models.values()))
        return [*predictor_rules(first), Rule(not self.audit.sequential, ("min_effect",), "sequential is off")]


def design_of(plan: Plan, dataset: str, wanted: VerdictSettings) -> AuditDesign:
    """Return the audit's design, and refuse a baseline, a column or a price that does not suit the plan."""
    settings = plan.settings
    names = [text.name for text in plan.texts.values() if not text.parent]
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
        descriptions=[text.as_text() for text in plan.texts.values()],
        shown_columns=list(variables_of(text.description for text in plan.texts.values())),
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
    """Return the prices by model. A price that names no model applies to all."""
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
