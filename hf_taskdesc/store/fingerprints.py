"""Identify what a result rests on (data, weights, code and precision), so that a stale result is never reported."""

import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

from data_builders.episodes import Episode
from data_builders.support.plugins import is_plugin_name, source_fingerprint
from data_builders.user_files.left_out import LeftOut
from data_builders.user_files.unanswered import read_prompts
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.scoring.scorers import CheckedScorer, scorer_of
from hf_taskdesc.settings.predictor_parts import Dtype, PredictorSettings
from hf_taskdesc.settings.recipe import Recipe

if TYPE_CHECKING:
    import torch

    from hf_taskdesc.data.run_data import Data

Fingerprints = dict[str, str | None]  # keys of `run.json`. What cannot be known is None.

SCORER, PROPOSER = "scorer_fingerprint", "proposer_fingerprint"


def run_fingerprints(recipe: Recipe, data: "Data | None", predictor: CheckedPredictor) -> Fingerprints:
    """Return the fingerprints of all that a run depends on. Without `data`, the data and its scorers are left out."""
    found: Fingerprints = {
        "data_fingerprint": data.fingerprint if data else None,
        "probes_fingerprint": data.probes_fingerprint if data else None,
        "training_fingerprint": data.training_fingerprint if data else None,
        **predictor_fingerprints(predictor),
    }
    if is_plugin_name(family := recipe.trusted_family):
        found["family_fingerprint"] = source_fingerprint(family, "task_family")
    if recipe.training.do_train and recipe.training.anchor_weight and (path := recipe.training.anchor_prompts):
        asked = [row.asked for row in read_prompts(path, LeftOut())]
        found["anchor_fingerprint"] = hashlib.sha256(ascii(asked).encode()).hexdigest()[:16]
    if data and (scorers := _of_scorers(data.test_episodes())):
        found[SCORER] = scorers
    return found


def predictor_fingerprints(predictor: CheckedPredictor) -> Fingerprints:
    """Return the fingerprints of a predictor's model and, if the predictor is the user's own, of its code."""
    found = {"model_fingerprint": predictor.fingerprint()}
    if is_plugin_name(predictor.name):
        found["predictor_fingerprint"] = source_fingerprint(predictor.name, "predictor")
    return found


def scorer_fingerprints(scorer: CheckedScorer) -> Fingerprints:
    """Return the fingerprint of a scorer's code, if the scorer is the user's own."""
    return {} if scorer.is_built_in else {SCORER: scorer.fingerprint}


def _of_scorers(episodes: Iterable[Episode]) -> str | None:
    scorers = {episode.scoring: scorer_of(episode) for episode in episodes}
    parts = sorted(scorer.fingerprint for scorer in scorers.values() if not scorer.is_built_in)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16] if parts else None


def dtype_for(settings: PredictorSettings, earlier: Dtype | None, device: "torch.device | None" = None) -> Dtype | None:
    """Choose the type of a model's weights. There is none where they are not ours to load."""
    return chosen_dtype(settings, earlier, device) if settings.is_local else None


def chosen_dtype(
    settings: PredictorSettings, earlier: Dtype | None, device: "torch.device | None", width: int = 0
) -> Dtype:
    """Choose the type that the user gave, or else the `earlier` one, or else the one that suits this machine."""
    if settings.model.dtype != "auto":
        return settings.model.dtype
    if earlier:
        return earlier
    # Only here, since an endpoint's audit and a finished one never import torch.
    from hf_taskdesc.models.precision import default_device, scoring_dtype
    from hf_taskdesc.models.pretrained import locate

    return scoring_dtype(device or default_device(), width or locate(settings.model).width)
