"""List a sweep's cells with their prompts and tokens, for `taskdesc sweep --dry_run`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pandas as pd

from data_builders import wording
from data_builders.errors import TaskDescError
from data_builders.store.secrets import without_secrets
from data_builders.support.terminal import notice, progress_bar, say, table_text
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.models.decoder import decoder_config
from hf_taskdesc.models.encodings import new_encoding
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.prompts.encoding import Encoding
from hf_taskdesc.run.fitting import load_fitting_data
from hf_taskdesc.settings.dotted import unfolded
from hf_taskdesc.settings.grid import DESCRIPTION_KEYS
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.sweep.record import SweepRecord

Loaded = TypeVar("Loaded")

_CHARACTERS_PER_TOKEN = 3  # fewer than in prose, since prompts are full of numbers and markup


def preview(recipes: list[Recipe], axes: list[str], sweep: SweepRecord | None) -> pd.DataFrame:
    """Print a row for each cell and the totals of those that are left, and return the rows."""
    counter, rows = _Counter(), []
    with progress_bar("Counting", len(recipes)) as bar:
        for recipe in recipes:
            shown = unfolded(without_secrets(recipe.flat), axes)
            state = sweep.cells[sweep.id_of(recipe)]["status"] if sweep else "pending"
            rows.append({**{key: shown[key] for key in axes}, "status": state, **counter.count(recipe)})
            bar.update()
    if len(counter.failures) == len(recipes):
        raise TaskDescError(f"None of the {len(recipes)} cells can be loaded. {counter.failures[0]}")
    for failure in dict.fromkeys(counter.failures):
        notice(f"Some cells cannot be loaded. {failure}")
    lines = [
        [*(row[key] for key in axes), row["status"], _number(row["prompts"]), _number(row["tokens"])] for row in rows
    ]
    say(table_text([*axes, "status", "prompts", "tokens"], lines))
    cells = pd.DataFrame(rows)
    left = cells[cells["status"] != "finished"]
    say(
        f"{len(cells)} cells, {len(left)} to run, with {_number(left['prompts'].sum())} prompts to score at most. "
        f"Tokens in all: {_number(left['tokens'].sum(skipna=False))}."
    )
    return cells


@dataclass
class _Counter:
    """A counter of the cells' prompts and tokens. It keeps the data and the encodings that they share."""

    failures: list[str] = field(default_factory=list)  # one for each cell that cannot be loaded
    _known: dict[str, Any] = field(default_factory=dict)

    def count(self, recipe: Recipe) -> dict[str, float]:
        """Count one cell's prompts and tokens. Where it cannot be loaded, its tokens are NaN."""
        # Cells that differ only in their seed or level are about as long as each other, unless they are probed at
        # other levels: a cell's own is no probe.
        has_other_levels = recipe.probes.eval_conditions or recipe.probes.eval_info_nats
        alike = [
            vars(recipe.data) | dict.fromkeys(() if has_other_levels else DESCRIPTION_KEYS),
            recipe.training.do_train,
            recipe.probes,
            recipe.prompt,
        ]
        try:
            data = self._once(alike, lambda: load_fitting_data(recipe))
            encoding = self._once([alike, recipe.model, recipe.decoder], lambda: _find_model(recipe, data))
        except TaskDescError as error:
            self.failures.append(str(error))
            return {"prompts": recipe.data.max_eval_samples * len(recipe.eval_shots), "tokens": math.nan}
        queries, longest = sum(map(len, data.tests.values())), _length(data, encoding, recipe.data.shots)
        per_query = sum(_length(data, encoding, shots) for shots in recipe.eval_shots) + len(data.probes) * longest
        return {
            "prompts": queries * (len(recipe.eval_shots) + len(data.probes)),
            "tokens": round(_training_episodes(recipe, data) * longest + queries * per_query),
        }

    def _once(self, settings: object, load: Callable[[], Loaded]) -> Loaded:
        """A failure is kept too, since finding that something is missing may take as long."""
        if (key := repr(settings)) not in self._known:
            try:
                self._known[key] = load()
            except TaskDescError as error:
                self._known[key] = error
        if isinstance(self._known[key], TaskDescError):
            raise self._known[key]
        return self._known[key]


def _find_model(recipe: Recipe, data: Data) -> Encoding | None:
    """Refuse a model that cannot be loaded or built, and return the encoding of a new decoder."""
    if recipe.predictor.is_local:
        locate(recipe.model).skeleton()
    if recipe.predictor.name:
        return None
    encoding = new_encoding(recipe.prompt, data)
    decoder_config(recipe.decoder, encoding.tokenizer, n_positions=1)
    return encoding


def _length(data: Data, encoding: Encoding | None, shots: int) -> float:
    """A new decoder's tokens are counted, and any other model's are estimated from the text."""
    example = data.example.with_shots(shots)
    if encoding:
        return len(encoding.sequence(example, task_label=True))
    return len(wording.preview(example)) / _CHARACTERS_PER_TOKEN


def _training_episodes(recipe: Recipe, data: Data) -> int:
    training, steps = recipe.training, recipe.training.max_steps
    if not training.do_train:
        return 0
    if isinstance(data.train, Sequence) and steps < 1:
        steps = math.ceil(training.num_train_epochs * math.ceil(len(data.train) / training.episodes_a_step))
    return steps * training.episodes_a_step


def _number(value: float) -> str:
    return "unknown" if math.isnan(value) else f"{value:,.0f}"
