"""Keep the prompt that a model was trained with on a user's rows, so that new rows are asked in the same way.

Its file is never uploaded, since the prompt is the user's own text.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from data_builders.errors import TaskDescError
from data_builders.store.folder import PROMPT
from data_builders.store.records import not_ours, read_json, write_json
from data_builders.store.secrets import PRIVATE
from data_builders.support.terminal import notice
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.own_data import AS_TRAINED, FULL, OwnData
from data_builders.user_files.templates import WholePrompt, as_stored
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store import runs

if TYPE_CHECKING:
    from hf_taskdesc.data.run_data import Data

_KEYS = ("descriptions", "description_role", "input_prefix", "condition")


def write_prompt(folder: Path, recipe: Recipe, data: "Data") -> None:
    """Write the prompt into the model's folder, if it trains on a user's rows."""
    if isinstance(data.family, OwnData):
        write_json(folder / PROMPT, _as_settings(recipe, data.family, data.example.condition))


def read_prompt(model: str, revision: str | None, training: Recipe) -> dict[str, Any]:
    """Return the settings that ask new rows as the model was asked in `training`, as far as that can be known."""
    if path := runs.file_of_run(model, revision, PROMPT):
        stored = {key: value for key, value in read_json(path).items() if key in _KEYS}
        if isinstance(stored.get("descriptions"), str):  # a folder's word alone never names a file to read
            raise not_ours(path)
        return stored
    if training.data.dataset_name == PRIVATE or not training.has_own_data:
        return {}
    from hf_taskdesc.data.loading import load_data

    try:
        data = load_data(training)
    except TaskDescError as error:
        notice(f"{model} does not say what its prompt was, so give any with --descriptions. {error}")
        return {}
    return _as_settings(training, data.family, data.example.condition) if isinstance(data.family, OwnData) else {}


def tell_of_missing_prompt(training: Recipe) -> None:
    """Say so if the model comes from an upload, which holds no prompt."""
    if training.data.dataset_name == PRIVATE:
        notice("The model was uploaded without its prompt. If your rows lack it, give it with --descriptions.")


def _as_settings(recipe: Recipe, family: OwnData, level: str) -> dict[str, Any]:
    row, has_none = family.parts["train"][0], level == BASELINE and FULL in family.levels
    settings: dict[str, Any] = {"input_prefix": row.prefix}
    if has_none or recipe.drops_prompt:
        settings["condition"] = BASELINE
    if prompt := family.only_prompt(FULL if has_none else level):
        # One that took the place of the rows' own instructions does so again.
        name = FULL if family.supplied or level not in (FULL, BASELINE) else AS_TRAINED
        # With no user template of its own, it was sent the columns that the others name, in their order.
        others = {} if isinstance(prompt, WholePrompt) and prompt.user else dict(family.templates)
        prompts = others | {name: prompt} if name == FULL else {name: prompt} | others
        stored = {key: as_stored(each) for key, each in prompts.items()}
        settings |= {"descriptions": stored, "description_role": row.role}
    return settings
