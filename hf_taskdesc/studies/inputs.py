"""Fingerprints of the data, the weights and the code that a result came from, so that a stale one is never reported."""

import hashlib
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.plugins import is_plugin_name, source_fingerprint
from data_builders.store.folder import OutputFolder, changed_inputs
from data_builders.store.secrets import has_hidden
from hf_taskdesc.config.recipe import Recipe
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.scoring.scorers import CheckedScorer, scorer_of

if TYPE_CHECKING:
    from hf_taskdesc.data.run_data import Data

Fingerprints = dict[str, str | None]  # keys of `run.json`. What cannot be known is None.

SCORER, PROPOSER = "scorer_fingerprint", "proposer_fingerprint"
_PLUGIN_OPTIONS = ("task_options", "scoring_options", "predictor_options")


def fingerprints(recipe: Recipe, data: "Data | None", predictor: CheckedPredictor) -> Fingerprints:
    """Of all that a run depends on. Without `data`, that is left out."""
    found: Fingerprints = {
        "data_fingerprint": data.fingerprint if data else None,
        "training_fingerprint": data.training_fingerprint if data else None,
        **of_predictor(predictor),
    }
    if is_plugin_name(family := recipe.plugin("task_family")):
        found["family_fingerprint"] = source_fingerprint(family, "task_family")
    if data and (scorers := _of_scorers(data.test_episodes())):
        found[SCORER] = scorers
    return found


def of_predictor(predictor: CheckedPredictor) -> Fingerprints:
    """Of its model and, if it is the user's own, of its code."""
    found = {"model_fingerprint": predictor.fingerprint()}
    if is_plugin_name(predictor.name):
        found["predictor_fingerprint"] = source_fingerprint(predictor.name, "predictor")
    return found


def of_scorer(scorer: CheckedScorer) -> Fingerprints:
    """Of its code, if it is the user's own."""
    return {} if scorer.is_built_in else {SCORER: scorer.fingerprint}


def check_cells(sweep: OutputFolder, cells: Iterable[OutputFolder], source: str | None, named: Collection[str]) -> None:
    """Refuse a sweep whose earlier cells saw other data, weights or code. They would be averaged with the new ones.

    `named` are the plug-ins of today's command. A cell with any other cannot be checked, and is a variant of its own.
    Nor can one whose plug-in needs a key, which is not stored.
    """
    from hf_taskdesc.data.loading import load_data

    known: dict[str, Fingerprints] = {}
    for cell in cells:
        record = cell.read()
        recipe = Recipe.stored(record["settings"] | {"source": source}, named)
        if recipe.unconfirmed or any(has_hidden(recipe[key]) for key in _PLUGIN_OPTIONS):
            continue
        # A user's predictor is given the seed, the settings and the data, and may depend on any of them.
        data_settings = [recipe.digest] if is_plugin_name(recipe["predictor"]) else _changeable_data(recipe)
        key = repr([data_settings, recipe.model, recipe["endpoint"]])
        if key not in known:
            try:
                data = load_data(recipe) if data_settings else None
            except TaskDescError as error:
                raise TaskDescError(f"The data of {cell.path} may have changed. {error}") from error
            known[key] = fingerprints(recipe, data, CheckedPredictor.of(recipe.values, run_data=data))
        if changed := changed_inputs(record, known[key]):
            raise sweep.different(f"{reason} since {cell.path.name} ran" for reason in changed)


def _of_scorers(episodes: Iterable[Episode]) -> str | None:
    scorers = {episode.scoring: scorer_of(episode) for episode in episodes}
    parts = sorted(scorer.fingerprint for scorer in scorers.values() if not scorer.is_built_in)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16] if parts else None


def _changeable_data(recipe: Recipe) -> list[object]:
    """The settings that select the recipe's data, if it or its scorer can change while they stay the same."""
    # Of CoFE's variants, only the first has a checksum.
    has_unknown_files = recipe["dataset_name"] or "cofe_variant" in recipe.changed
    if not (has_unknown_files or is_plugin_name(recipe["task_family"]) or is_plugin_name(recipe["scoring"])):
        return []
    varied = [recipe[key] for key in ("control", "description_dropout", "mix_conditions", "mix_info_nats")]
    is_seeded = any(varied) or not recipe["dataset_name"]
    return [recipe.data, recipe["do_train"], varied, recipe.data_seed if is_seeded else None]
