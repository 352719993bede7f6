"""List a sweep's cells with their prompts and tokens, for `taskdesc sweep --dry_run`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from data_builders import wording
from data_builders.errors import TaskDescError
from data_builders.store.secrets import without_secrets
from data_builders.terminal import notice, progress_bar, say, say_table
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.models.encodings import new_encoding
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.prompts.encoding import Encoding
from hf_taskdesc.settings.grid import DESCRIPTION_KEYS
from hf_taskdesc.settings.parts import ModelSettings
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.sweep.record import SweepRecord

_CHARACTERS_PER_TOKEN = 3  # fewer than in prose, since prompts are full of numbers and markup


def preview(recipes: list[Recipe], axes: list[str], sweep: SweepRecord | None) -> pd.DataFrame:
    """Print a row for each cell and the totals of those that are left, and return the rows."""
    counter, rows = _Counter(), []
    with progress_bar("Counting", len(recipes)) as bar:
        for recipe in recipes:
            shown = without_secrets(recipe.flat)
            state = sweep.cells[sweep.id_of(recipe)]["status"] if sweep else "pending"
            rows.append({**{key: shown[key] for key in axes}, "status": state, **counter.count(recipe)})
            bar.update()
    if len(counter.failures) == len(recipes):
        raise TaskDescError(f"None of the {len(recipes)} cells can be loaded. {counter.failures[0]}")
    for failure in dict.fromkeys(counter.failures):
        notice(f"Some cells cannot be loaded. {failure}")
    say_table(
        [*axes, "status", "prompts", "tokens"],
        ([*(row[key] for key in axes), row["status"], _number(row["prompts"]), _number(row["tokens"])] for row in rows),
    )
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
    _data: dict[str, Data] = field(default_factory=dict)
    _encodings: dict[tuple[int, str], Encoding] = field(default_factory=dict)
    _found: set[ModelSettings] = field(default_factory=set)

    def count(self, recipe: Recipe) -> dict[str, float]:
        """Count one cell's prompts and tokens. Where its data cannot be loaded, its tokens are NaN."""
        try:
            data = self._data_like(recipe)
        except TaskDescError as error:
            self.failures.append(str(error))
            return {"prompts": recipe.data.max_eval_samples * len(recipe.eval_shots), "tokens": math.nan}
        self._find_model(recipe)
        queries, longest = sum(map(len, data.tests.values())), self._length(recipe, data, recipe.data.shots)
        per_query = sum(self._length(recipe, data, shots) for shots in recipe.eval_shots) + len(data.probes) * longest
        return {
            "prompts": queries * (len(recipe.eval_shots) + len(data.probes)),
            "tokens": round(_training_episodes(recipe, data) * longest + queries * per_query),
        }

    def _data_like(self, recipe: Recipe) -> Data:
        """Cells that differ only in their seed or level are about as long as each other."""
        alike = vars(recipe.data) | dict.fromkeys(DESCRIPTION_KEYS)
        key = repr([alike, recipe.training.do_train, recipe.probes, recipe.prompt.reply])
        if key not in self._data:
            self._data[key] = load_data(recipe)
        return self._data[key]

    def _find_model(self, recipe: Recipe) -> None:
        if recipe.predictor.is_local and recipe.model not in self._found:
            try:
                locate(recipe.model).skeleton()
                self._found.add(recipe.model)
            except TaskDescError as error:
                self.failures.append(str(error))

    def _length(self, recipe: Recipe, data: Data, shots: int) -> float:
        """A new decoder's tokens are counted, and any other model's are estimated from the text."""
        example = data.example.with_shots(shots)
        if recipe.predictor.name:
            return len(wording.prompt_text(example, wording.PLAIN)) / _CHARACTERS_PER_TOKEN
        if (key := (id(data), recipe.prompt.encoding)) not in self._encodings:
            self._encodings[key] = new_encoding(recipe.prompt, data)
        return len(self._encodings[key].sequence(example, task_label=True))


def _training_episodes(recipe: Recipe, data: Data) -> int:
    training, steps = recipe.training, recipe.training.max_steps
    if not training.do_train:
        return 0
    if isinstance(data.train, Sequence) and steps < 1:
        steps = math.ceil(training.num_train_epochs * math.ceil(len(data.train) / training.episodes_a_step))
    return steps * training.episodes_a_step


def _number(value: float) -> str:
    return "unknown" if math.isnan(value) else f"{value:,.0f}"
