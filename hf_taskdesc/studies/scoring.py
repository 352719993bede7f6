"""A run's model on its test episodes, at each shot count, and under each probe."""

import gc
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd
from accelerate.utils import gather_object

from data_builders.episodes import with_shots
from data_builders.files import Folder
from data_builders.terminal import progress_bar
from hf_taskdesc.data import Data
from hf_taskdesc.evaluation.choose import predictor_for
from hf_taskdesc.evaluation.failures import FailureWatch
from hf_taskdesc.evaluation.labels import with_label_sets
from hf_taskdesc.evaluation.predictions import prediction_table, reference_columns
from hf_taskdesc.evaluation.predictor import Predictor
from hf_taskdesc.recipe import Recipe
from hf_taskdesc.settings import EndpointSettings


def predictor_of(recipe: Recipe, folder: Folder, device: Any, data: Data) -> Predictor:
    model = recipe.model
    if recipe["do_train"]:
        # A trained model is read back from its folder, so that the results describe what was saved.
        model = replace(model, model_name_or_path=str(folder), model_revision=None)
        gc.collect()
    endpoint = recipe.group(EndpointSettings)
    return predictor_for(model, recipe.prompt, endpoint, recipe["per_device_eval_batch_size"], device, data)


def score(recipe: Recipe, args: Any, data: Data, report: Callable[[float], object]) -> pd.DataFrame:
    predictor, most = predictor_of(recipe, args.output_dir, args.device, data), recipe.eval_shots[-1]
    # The longest prompts first: if any do not fit, these will not.
    cells: list[tuple[str | None, str, Any, int]] = [
        (None, split, whole, shots) for split, whole in data.tests.items() for shots in reversed(recipe.eval_shots)
    ]
    for name, tests in data.probes:
        # A model that was trained on a mix has no level of its own, so each level gets every shot count.
        counts = recipe.eval_shots[::-1] if recipe["mix_info_nats"] and name == "other_level" else [most]
        cells += [(name, split, whole, shots) for split, whole in tests.items() for shots in counts]
    parts, scored, total = [], 0, sum(len(whole) for _, _, whole, _ in cells)
    watch, position = FailureWatch(), 0
    with progress_bar("Scoring", total, disable=args.disable_tqdm or args.process_index > 0) as bar:
        for probe, split, whole, shots in cells:
            episodes = [with_shots(episode, shots) for episode in with_label_sets(whole)]
            # The label was trained at one place only: after the last answer of a full prompt.
            task_label = args.task_prediction and shots == recipe.data.shots
            # Each rank takes a slice, so that no row is repeated to even out the batches.
            start, stop = (len(episodes) * (args.process_index + end) // args.world_size for end in (0, 1))
            found = {}
            for row, prediction in predictor.predict(episodes[start:stop], task_label):
                watch.note(position + row, prediction)
                found[row] = prediction
                step = min(args.world_size, total - scored)
                scored += step
                bar.update(step)
                report(round(scored / total, 2))
            position += stop - start
            predictions = gather_object([found[row] for row in range(stop - start)])
            control = recipe["control"] if probe in (None, "other_level") else probe
            table = prediction_table(episodes, predictions, split=split, shots=shots)
            table = table.assign(**reference_columns(episodes, data.training_tasks, control))
            parts.append(table.assign(probe=probe, control=control).astype({"probe": "string", "control": "string"}))
    return pd.concat(parts).sort_values(["split", "shots"], kind="stable", ignore_index=True)
