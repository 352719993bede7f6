"""A run's model on its test episodes, at each shot count, and under each probe."""

from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from hf_taskdesc.analysis.baselines import majority_scores, reference_scores
from hf_taskdesc.config.families import OTHER_LEVEL
from hf_taskdesc.config.recipe import Recipe
from hf_taskdesc.data.run_data import Data, Tests
from hf_taskdesc.models.pretrained import Device
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.studies import precision
from hf_taskdesc.studies.evaluate import Answerer, Cell, Progress, Ranks, evaluating
from hf_taskdesc.training.config import TaskDescConfig


def trained_predictor(
    recipe: Recipe, folder: Path, device: Device | None, data: Data, dtype: str | None
) -> CheckedPredictor:
    """A trained model is read back from its folder, so that the results describe what was saved."""
    saved = {"model_name_or_path": str(folder), "model_revision": None}
    return CheckedPredictor.of(precision.pinned(recipe.values | saved, dtype), device, data)


def score(
    predictor: Answerer, recipe: Recipe, args: TaskDescConfig, data: Data, report: Callable[[float], object]
) -> pd.DataFrame:
    """The run's predictions table, with the baselines' scores on the same episodes."""
    cells, baselines = zip(*_cells(recipe, data), strict=True)
    progress = Progress("Scoring", sum(len(cell.episodes) for cell in cells), args.disable_tqdm, report)
    with evaluating(Path(args.output_dir), progress, Ranks(args.process_index, args.world_size)) as evaluation:
        tables = [evaluation.ask(predictor, cell) for cell in cells]
    parts = [table.assign(**columns) for table, columns in zip(tables, baselines, strict=True)]
    return pd.concat(parts).sort_values(["split", "shots"], kind="stable", ignore_index=True)


def _cells(recipe: Recipe, data: Data) -> Iterator[tuple[Cell, dict[str, object]]]:
    """Each cell, with its baselines' columns. The longest prompts come first: if any do not fit, these will not."""
    every_count, most = recipe.eval_shots[::-1], recipe.eval_shots[-1:]
    asked: list[tuple[str | None, str | None, Tests, list[int]]] = [(None, recipe["control"], data.tests, every_count)]
    for probe in data.probes:
        # A model that was trained on a mix has no level of its own, so each level gets every shot count.
        counts = every_count if recipe.mixes_levels and probe.name == OTHER_LEVEL else most
        asked.append((probe.name, probe.control, probe.tests, counts))

    for number, (name, control, tests, counts) in enumerate(asked):
        for split, whole in tests.items():
            majority = majority_scores(whole, by_task=not data.family.endless)
            for shots in counts:
                episodes = [episode.with_shots(shots) for episode in whole]
                keys = [(number, split, shots, row) for row in range(len(whole))]
                place = {"split": split, "shots": shots, "probe": name, "control": control}
                # The label was trained at one place only: after the last answer of a full prompt.
                task_label = recipe["task_prediction"] and shots == recipe.data.shots
                baselines = {"majority": majority, **reference_scores(data.family, episodes, control)}
                yield Cell(episodes, keys, place, task_label), baselines
