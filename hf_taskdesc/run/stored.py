"""Load a stored run or one of its checkpoints, with the very episodes that it is tested on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import torch
from datasets import Dataset, DatasetDict
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from data_builders.episodes import Episode, Scorer, to_table
from data_builders.errors import TaskDescError
from data_builders.family import TaskFamily
from data_builders.store.folder import RUN, OutputFolder, changed_inputs
from data_builders.support.files import Folder
from data_builders.wording import Role
from hf_taskdesc.data.run_data import Data, Tests
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.predictors.local_model import LocalModel
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.run.fitting import load_fitting_data, tested_as_trained
from hf_taskdesc.run.held_out import without_rows
from hf_taskdesc.run.scoring import dtype_of_run, trained_predictor
from hf_taskdesc.settings.conversion import plugin_names
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store import runs
from hf_taskdesc.store.fingerprints import run_fingerprints


@dataclass(frozen=True)
class StoredRun:
    """A run's model and its test episodes, as `load_run` returns them."""

    run_id: str
    recipe: Recipe = field(repr=False)
    data: Data = field(repr=False)
    predictor: LocalPredictor = field(repr=False)

    @property
    def model(self) -> PreTrainedModel:
        """The model, in evaluation mode and with eager attention, so that `output_attentions` works."""
        return self.predictor.model

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        """Its tokenizer."""
        return self.predictor.encoding.tokenizer

    @cached_property
    def episodes(self) -> DatasetDict:
        """Each test split's episodes, with the `input_ids` up to the end of the answer, and each token's `roles`."""
        return self._with_tokens(self.data.tests)

    @cached_property
    def probes(self) -> dict[str, DatasetDict]:
        """The same for each of the run's other tests, by the name of its control or else of its level."""
        return {
            probe.control or next(iter(probe.tests.values()))[0].condition: self._with_tokens(probe.tests)
            for probe in self.data.probes
        }

    def _with_tokens(self, tests: Tests) -> DatasetDict:
        def rows(episodes: Sequence[Episode]) -> Dataset:
            encoded = list(map(self.predictor.encoding.encode, episodes))
            table = to_table(episodes).append_column("input_ids", [[each.input_ids for each in encoded]])
            roles = [[Role(role).name.lower() for role in each.roles] for each in encoded]
            return Dataset(table.append_column("roles", [roles]))

        return DatasetDict({split: rows(episodes) for split, episodes in tests.items()})


def load_run(
    folder: Folder,
    *,
    task_family: str | type[TaskFamily] | None = None,
    scoring: str | Scorer | None = None,
    trust_remote_code: bool = False,
) -> StoredRun:
    """Return a finished run or a checkpoint: its `model`, its `tokenizer`, and its test `episodes` in tokens.

    The episodes are made again from the run's settings, and data or weights that have changed since are refused.
    If the run has a `task_family` or a `scoring` of your own, name it here too: a folder's word alone runs no code.
    For the same reason, a model with code of its own needs `trust_remote_code` here too.
    """
    named = plugin_names(task_family=task_family, scoring=scoring)
    return opened(Path(folder).expanduser(), named, trust_remote_code=trust_remote_code)


def run_of(checkpoint: Path) -> Path | None:
    """Return the folder of the run that a checkpoint is in, or None for any other folder."""
    run = checkpoint.absolute().parent
    return run if checkpoint.name.startswith("checkpoint-") and checkpoint.is_dir() and (run / RUN).exists() else None


def opened(folder: Path, named: Collection[str], **settings: object) -> StoredRun:
    """Do as `load_run` does, with the user's plug-ins `named`, and with these settings in place of the stored ones."""
    above = run_of(folder)
    run = OutputFolder.at(above or folder)
    if run.kind != "run" or not (above or runs.is_finished(folder)):
        raise TaskDescError(
            f"{folder} is no finished run. Give the output_dir of `taskdesc train` or `eval`, a sweep's cell in its "
            "runs/, or a checkpoint."
        )
    record = run.read()
    recipe = Recipe.stored(record["settings"] | settings, named)
    if recipe.predictor.server.endpoint or recipe.predictor.is_plugin:
        source = "an endpoint" if recipe.predictor.server.endpoint else "a predictor"
        raise TaskDescError(f"{folder} was scored through {source}, so it has no model to look into.")
    data, device = load_fitting_data(recipe), torch.device("cpu") if recipe.training.use_cpu else None
    dtype = dtype_of_run(recipe, record, device)
    predictor = CheckedPredictor.of(recipe.predictor.in_dtype(dtype), device, data)
    if changed := changed_inputs(record, run_fingerprints(recipe, data, predictor)):
        raise TaskDescError(f"{folder} cannot be loaded: {' and '.join(changed)} since it ran.")
    data = tested_as_trained(without_rows(data, record["left_out"])[0], recipe)
    local = (trained_predictor(recipe, folder, device, data, dtype) if recipe.training.do_train else predictor).instance
    assert isinstance(local, LocalModel)
    local.loaded.model.set_attn_implementation("eager")  # the others return no weights
    return StoredRun(record["run_id"], recipe, data, local.loaded)
