"""Parse an audit's options, and check those that have to suit its data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import pydantic

from data_builders.errors import TaskDescError, one_of
from data_builders.user_files.columns import variable_for
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.pairs import Pair
from data_builders.user_files.templates import variables_of
from hf_taskdesc.audit.models import FOR_EACH_MODEL, by_name, check_hosts, for_each_model
from hf_taskdesc.audit.plan import Plan
from hf_taskdesc.audit.types import AuditDesign, Price
from hf_taskdesc.settings.audit_and_search_parts import AUDIT_GROUPS, AuditSettings, TableSettings, VerdictSettings
from hf_taskdesc.settings.checks import check_predictor
from hf_taskdesc.settings.conversion import values_for
from hf_taskdesc.settings.declaring import Values, part_of
from hf_taskdesc.settings.identity import Parsed
from hf_taskdesc.settings.predictor_parts import PredictorSettings, PromptSettings
from hf_taskdesc.settings.unused import predictor_rules, unused_keys, unused_settings

# A gate tests the prompt as it ships, on as many rows as it takes.
_GATE_DEFAULTS = {"shots": [0], "max_eval_samples": None, "repeats": 1, "sequential": True}
_MIN_EFFECT = 0.05  # a sequential audit does not chase a difference that is surely smaller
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

    @classmethod
    def parse(cls, given: Values, earlier_defaults: Values) -> "AuditOptions":
        """Check the user's options and fill in the others. Those in `FOR_EACH_MODEL` may be lists."""
        if given.get("max_loss") is not None:
            earlier_defaults = {**_GATE_DEFAULTS, **earlier_defaults}
        each_model = [values_for(AUDIT_GROUPS, each, earlier_defaults) for each in for_each_model(given)]
        models = list(map(PredictorSettings.of, each_model))
        for model in models:
            check_predictor(model)
        check_hosts(models, given)
        listed = {key: [each[key] for each in each_model] for key in FOR_EACH_MODEL}
        values: Values = each_model[0] | {key: each for key, each in listed.items() if len(set(each)) > 1}
        return cls(
            flat=values,
            defaults=values_for(AUDIT_GROUPS, {}, earlier_defaults),
            audit=part_of(AuditSettings, values),
            verdicts=part_of(VerdictSettings, values),
            table=part_of(TableSettings, values),
            prompt=models[0].prompt,
            models=by_name(models),
        )

    @property
    def unused(self) -> list[str]:
        """The sentences that name the options that no model has a use for."""
        rules = list(map(predictor_rules, self.models.values()))
        keys = [key for key in self.changed if all(unused_keys([key], each) for each in rules)]
        return unused_settings(keys, rules[0])


def design_of(plan: Plan, dataset: str, options: AuditOptions) -> AuditDesign:
    """Return the audit's design, and refuse a baseline, a column or a price that does not suit the plan."""
    settings, wanted = plan.settings, options.verdicts
    own = [text.name for text in plan.texts.values() if text.kind == "description"]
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
        baseline=_baseline(wanted, own),
        sequential=settings.sequential,
        looks={str(shots): schedule.looks for shots, schedule in plan.schedules.items()},
        min_effect=_MIN_EFFECT,
        max_loss=wanted.max_loss,
        min_accuracy=wanted.min_accuracy,
        group_by=_columns_to_group_by(plan.queries, wanted.group_by),
        prices=_prices(wanted.prices or {}, plan.models),
    )


def _baseline(wanted: VerdictSettings, own: list[str]) -> str:
    if wanted.max_loss is not None and not wanted.baseline:
        raise TaskDescError(
            f"The gate needs a baseline. Name the prompt that ships now, as in --baseline {own[0]}, or "
            f"--baseline {BASELINE} for having no description."
        )
    if wanted.max_loss is not None and own == [wanted.baseline]:
        raise TaskDescError(f"The gate has nothing to compare with '{own[0]}'. Add the edit to the descriptions.")
    return one_of("baseline", wanted.baseline or BASELINE, [BASELINE, *own])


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
