"""What a run's model was trained on, and whether its test tasks are new to it."""

from pathlib import Path

from data_builders.errors import TaskDescError
from data_builders.levels import Level
from data_builders.plugins import short_name, source_fingerprint
from data_builders.terminal import notice
from hf_taskdesc import runs
from hf_taskdesc.config.built_ins import SPLIT_KEYS
from hf_taskdesc.config.families import own_level
from hf_taskdesc.config.recipe import Recipe
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.data.stored import StoredDataset
from hf_taskdesc.models.fingerprint import has_local_model


def training_columns(recipe: Recipe, data: Data) -> dict[str, object]:
    """The results' columns on training. Refuses a split under which training tasks would be scored as unseen."""
    name = recipe.model.model_name_or_path
    earlier = runs.training_recipe(name) if has_local_model(recipe.values) else None
    if earlier:
        _check_same_split(str(name), earlier, recipe)
    training = recipe if recipe["do_train"] else earlier
    columns: dict[str, object] = dict.fromkeys(("train_shots", "train_condition", "train_info_nats"))
    if training is None:
        return columns
    columns["train_shots"] = training.data.shots
    if training.mixes_levels:
        return columns
    if training is recipe:
        return columns | {"train_condition": data.example.condition, "train_info_nats": data.info_nats}
    if _source(training) == _source(recipe) and (level := _level_of(training, data)):
        return columns | {"train_condition": level.name, "train_info_nats": level.nats and round(level.nats, 4)}
    return columns


def overlap_warnings(data: Data) -> list[str]:
    """A report calls `test` unseen wherever there is a `test_seen` too, or information in nats."""
    if "test" not in data.tests or ("test_seen" not in data.tests and data.info_nats is None):
        return []
    trained = {episode.task for episode in [*data.training_sample, *data.tests.get("test_seen", ())]}
    shared = sorted((trained & {episode.task for episode in data.tests["test"]}) - {""})
    if not shared:
        return []
    return [f"Tasks of `test`, such as '{shared[0]}', are training tasks too. They are not unseen, as it says below."]


def _check_same_split(name: str, earlier: Recipe, recipe: Recipe) -> None:
    source, earlier_source = _source(recipe), _source(earlier)
    if source != earlier_source:
        notice(f"{name} was trained on {earlier_source}, so the test tasks of {source} may not be new to it.")
    elif not recipe.data.dataset_name:
        code = (runs.record_of_model(Path(name).expanduser()) or {}).get("family_fingerprint")
        if code and code != source_fingerprint(recipe.data.task_family, "task_family"):
            notice(f"The family's code has changed since {name} was trained, so the test tasks may not be new to it.")
        if (earlier["task_options"] or {}) != (recipe["task_options"] or {}):
            notice(f"{name} was trained with other task_options, so the test tasks may not be new to it.")
        was, now = (_split_keys(each) for each in (earlier, recipe))
        for key in now:
            if was[key] != now[key]:
                raise TaskDescError(
                    f"{name} was trained with {key} = {was[key]}, not {now[key]}, so its training tasks would be "
                    f"scored as unseen. Pass --{key} {was[key]}."
                )


def _level_of(training: Recipe, data: Data) -> Level | None:
    """The level that an earlier run on the same family or dataset was trained at."""
    try:
        if training.data.dataset_name:
            dataset = StoredDataset(training.data)
            name = dataset.own_level().name
            return Level(name, dataset.nats_in(name))
        return own_level(training.values, data.family)
    except TaskDescError:  # the levels may have changed since
        return None


def _source(recipe: Recipe) -> str:
    """A plug-in's file may be named from another folder."""
    return recipe.data.dataset_name or short_name(recipe.data.task_family)


def _split_keys(recipe: Recipe) -> dict[str, object]:
    keys = SPLIT_KEYS.get(recipe.data.task_family, ())
    return {**{key: recipe[key] for key in keys}, "data_seed": recipe.data_seed}
