"""Score a run's model on its test episodes, in the precision that the run began in."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from data_builders.store.records import Record
from hf_taskdesc.data.run_data import Data, Tests
from hf_taskdesc.models.pretrained import Device
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.results.distributions import Reference, divergences, reference_columns, references_of
from hf_taskdesc.results.evaluation import EpisodeSet, Progress, Ranks, evaluating
from hf_taskdesc.results.summary import majority_scores
from hf_taskdesc.run.untuned import Untuned
from hf_taskdesc.settings.families import OTHER_LEVEL
from hf_taskdesc.settings.predictor_parts import Dtype
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store.fingerprints import chosen_dtype, dtype_for
from hf_taskdesc.store.runs import MIXED_PRECISION, SCORING_DTYPE
from hf_taskdesc.training.config import TaskDescConfig, mixed_precision_here


class Scored(NamedTuple):
    """The contents of a run's `predictions.parquet` and of its `listening.jsonl`, if it has that."""

    predictions: pd.DataFrame
    listening: list[Record]


def trained_predictor(
    recipe: Recipe, folder: Path, device: Device | None, data: Data, dtype: Dtype | None
) -> CheckedPredictor:
    """Load a trained model back from its folder, so that the results describe what was saved."""
    saved = replace(recipe.model, model_name_or_path=str(folder), model_revision=None)
    return CheckedPredictor.of(replace(recipe.predictor, model=saved).in_dtype(dtype), device, data)


def score(
    predictor: CheckedPredictor,
    untuned: Untuned | None,
    recipe: Recipe,
    args: TaskDescConfig,
    data: Data,
    report: Callable[[float], object],
) -> Scored:
    """Score the model, with the baselines' scores and any untuned model's on the same episodes."""
    episode_sets, majorities, references = zip(*_episode_sets(recipe, data), strict=True)
    total = sum(len(each.episodes) for each in (*episode_sets, *filter(None, [untuned])))
    progress, ranks = Progress("Scoring", total, args.disable_tqdm, report), Ranks(args.process_index, args.world_size)
    with evaluating(Path(args.output_dir), progress, recipe.predictor.server.concurrency, ranks) as evaluation:
        # The untuned model comes first, and has gone again before the tuned one is loaded.
        before, replies = untuned.ask(evaluation, data) if untuned else (None, {})
        tables = [evaluation.ask(predictor, episode_set) for episode_set in episode_sets]
    if untuned:
        tables[0] = untuned.beside(tables[0], before)
    parts = []
    for table, asked, majority, ideal in zip(tables, episode_sets, majorities, references, strict=True):
        measured = divergences(asked.episodes, list(table.get("choice_logprobs", ())), ideal)
        parts.append(table.assign(majority=majority, **reference_columns(ideal), **measured))
    predictions = pd.concat(parts).sort_values(["split", "shots"], kind="stable", ignore_index=True)
    return Scored(predictions, untuned.listening(predictor, replies) if untuned else [])


def _episode_sets(recipe: Recipe, data: Data) -> Iterator[tuple[EpisodeSet, list[float], dict[str, Reference]]]:
    """Yield each set with its baselines, longest prompts first: if any do not fit, those will not."""
    every_count, most = recipe.eval_shots[::-1], recipe.eval_shots[-1:]
    asked: list[tuple[str | None, str | None, Tests, list[int]]] = [
        (None, recipe.probes.control, data.tests, every_count)
    ]
    for probe in data.probes:
        # A model that was trained on a mix has no level of its own, so each level gets every number of examples.
        counts = every_count if recipe.probes.mixes_levels and probe.name == OTHER_LEVEL else most
        asked.append((probe.name, probe.control, probe.tests, counts))

    for number, (name, control, tests, counts) in enumerate(asked):
        for split, whole in tests.items():
            majority = majority_scores(whole, by_task=not data.family.endless)
            for shots in counts:
                episodes = [episode.with_shots(shots) for episode in whole]
                level = [whole[0].condition] * recipe.drops_prompt  # `tested_as_trained` has numbered its sets anew
                keys = [(number, *level, split, shots, row) for row in range(len(whole))]
                place = {"split": split, "shots": shots, "probe": name, "control": control}
                # The label was trained at one place only: after the last answer of a full prompt.
                task_label = recipe.training.task_prediction and shots == recipe.data.shots
                yield (
                    EpisodeSet(episodes, keys, place, task_label),
                    majority,
                    references_of(data.family, episodes, control),
                )


def precision_here(recipe: Recipe) -> Record:
    """Return the precisions that this machine would choose for training and scoring, as keys of a run's record."""
    device = torch.device("cpu") if recipe.training.use_cpu else None
    return {MIXED_PRECISION: mixed_precision_here(recipe.training), SCORING_DTYPE: dtype_of_run(recipe, {}, device)}


def dtype_of_run(recipe: Recipe, began_in: Record, device: torch.device | None) -> Dtype | None:
    """Choose the type of the weights that answer in a run, which may be those of a new decoder."""
    if recipe.training.do_train and not recipe.predictor.is_local:
        return chosen_dtype(recipe.predictor, began_in.get(SCORING_DTYPE), device, recipe.decoder.n_embd)
    return dtype_for(recipe.predictor, began_in.get(SCORING_DTYPE), device)
