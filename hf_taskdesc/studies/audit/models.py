"""An audit's models: the settings of each, its predictor, and what `run.json` records of them."""

from collections.abc import Mapping
from typing import Any

from data_builders.errors import TaskDescError
from data_builders.limits import check_limit
from data_builders.store.records import Record
from hf_taskdesc import runs
from hf_taskdesc.config.settings import AUDIT_GROUPS, Values
from hf_taskdesc.config.validation import check_predictor, values_for
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.studies import inputs, outputs, precision

_DTYPES = "scoring_dtypes"  # a key of `run.json`, where there are several models


def values_by_model(settings: Mapping[str, Any], earlier_defaults: Values) -> dict[str, dict[str, Any]]:
    """Every key's value, under each model's name in the results."""
    given = settings.get("model_name_or_path")
    names = given if isinstance(given, list | tuple) else [given]
    check_limit("models in an audit", len(names))
    found: dict[str, dict[str, Any]] = {}
    for name in names or [None]:
        values = values_for(AUDIT_GROUPS, {**settings, "model_name_or_path": name}, earlier_defaults)
        check_predictor(values)
        model = outputs.required_model_name(values)
        if model in found:
            raise TaskDescError(f"model_name_or_path names {model} twice.")
        found[model] = values
    return found


def joint_values(by_model: Mapping[str, Values]) -> dict[str, Any]:
    """The settings of the audit as a whole."""
    first, *others = by_model.values()
    if not others:
        return dict(first)
    return {**first, "model_name_or_path": [values["model_name_or_path"] for values in by_model.values()]}


def predictors_for(by_model: Mapping[str, Values], stored: Record | None) -> tuple[dict[str, CheckedPredictor], Record]:
    """Each in the precision that the folder's audit began in, and their part of `run.json`."""
    predictors, dtypes = {}, {}
    for model, values in by_model.items():
        began = {runs.SCORING_DTYPE: stored[_DTYPES].get(model)} if stored and _DTYPES in stored else stored
        dtypes[model] = precision.of_scoring(values, began)
        predictors[model] = CheckedPredictor.of(precision.pinned(values, dtypes[model]))
    first, *others = map(inputs.of_predictor, predictors.values())
    if not others:
        return predictors, {**first, runs.SCORING_DTYPE: next(iter(dtypes.values()))}
    fingerprints = [each["model_fingerprint"] for each in (first, *others)]
    joined = " ".join(map(str, fingerprints)) if all(fingerprints) else None
    return predictors, {**first, "model_fingerprint": joined, _DTYPES: dtypes}
