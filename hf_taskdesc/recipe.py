"""YAML and overrides → typed, validated settings for each run of a grid."""

import hashlib
import itertools
import json
from collections.abc import Mapping
from dataclasses import MISSING, Field, dataclass, fields
from enum import Enum
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from data_builders.errors import TaskDescError, suggestion
from data_builders.files import Folder, parse_yaml, read_text
from data_builders.synthetic.levels import TOLERANCE_NATS, choose_level
from data_builders.synthetic.sampler import Sampler
from data_builders.synthetic.tasks import check_prime
from data_builders.terminal import notice
from hf_taskdesc.settings import GROUPS, TRAINING_DEFAULTS, DataSettings, ModelSettings, PromptSettings
from hf_taskdesc.validation import Group, check_run, coerce, group_of, takes_lists

# A wheel has recipes/ and examples/ inside the package, and a checkout has them beside it.
_SHIPPED = next((root for root in Path(__file__).parents[:2] if (root / "recipes").is_dir()), Path())

Config = Folder | Mapping[str, Any] | None

# Keys that change neither the weights nor the results, so they do not make a run a different one.
_INCIDENTAL = (
    *("output_dir", "run_name", "project", "report_to", "trackio_", "disable_tqdm", "log_", "logging_", "save_"),
    *("push_to_hub", "hub_", "dataloader_", "ddp_", "local_rank", "use_cpu"),
    *("per_device_eval_batch_size", "resume_from_checkpoint", "source", "trust_remote_code"),
    *("api_key_env", "concurrency", "max_retries", "request_timeout", "cache_dir"),
)
_RENAMED = {
    "warmup_ratio": "warmup_steps",
    "evaluation_strategy": "eval_strategy",
    "dataset_config_name": "dataset_config",
    "lr": "learning_rate",
    "batch_size": "per_device_train_batch_size",
}
# Each of these says which description to use, so setting one replaces the others.
_DESCRIPTION_KEYS = ("info_nats", "widths", "condition", "dataset_config")


@dataclass(frozen=True)
class Recipe:
    """One run. `values` holds every key, defaults included."""

    values: dict[str, Any]

    @classmethod
    def stored(cls, settings: Mapping[str, Any]) -> "Recipe":
        """From `run.json`, which lacks the keys that later releases added."""
        return cls(defaults() | dict(settings))

    def __getitem__(self, key: str) -> Any:
        return self.values[key]

    def group(self, cls: type[Group]) -> Group:
        return group_of(cls, self.values)

    @cached_property
    def data(self) -> DataSettings:
        return self.group(DataSettings)

    @cached_property
    def model(self) -> ModelSettings:
        return self.group(ModelSettings)

    @cached_property
    def prompt(self) -> PromptSettings:
        return self.group(PromptSettings)

    @property
    def samples_synthetic(self) -> bool:
        return self.data.task_family == "synthetic" and not self.data.dataset_name

    @property
    def data_seed(self) -> int:
        return self["seed"] if self["data_seed"] is None else self["data_seed"]

    @property
    def eval_shots(self) -> list[int]:
        wanted = self.data.eval_shots
        return list(range(self.data.shots + 1)) if wanted == "all" else sorted(set(wanted or [self.data.shots]))

    @cached_property
    def sampler(self) -> Sampler:
        data = self.data
        check_prime(data.p)
        level = choose_level(data.p, data.info_nats, data.widths)
        return Sampler(data.p, level, data.shots, self.data_seed, data.split_by, data.distinct_inputs)

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that decide the outcome and differ from their defaults."""
        return identity_of(self.values)

    @cached_property
    def run_id(self) -> str:
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()[:10]


@dataclass(frozen=True)
class Grid:
    base: dict[str, Any]
    axes: dict[str, list[Any]]

    def recipes(self) -> list[Recipe]:
        """One for each combination, the last axis changing fastest. Combinations that are the same run count once."""
        combinations = (dict(zip(self.axes, row, strict=True)) for row in itertools.product(*self.axes.values()))
        recipes = (_resolve(self.base | combination) for combination in combinations)
        return list({recipe.run_id: recipe for recipe in recipes}.values())


def load_grid(config: Config, overrides: Mapping[str, Any]) -> Grid:
    """Overrides beat the recipe, which beats the recipe that it `extends`, which beats the defaults."""
    grid = Grid({}, {})
    for layer in [*_layers(config), dict(overrides)]:
        _apply(grid, layer)
    return grid


def load_recipe(config: Config, overrides: Mapping[str, Any]) -> Recipe:
    """A single run: where the recipe has a grid, its first cell."""
    grid = load_grid(config, overrides)
    swept = ", ".join(f"{key} = {values[0]}" for key, values in grid.axes.items() if len(values) > 1)
    if swept:
        notice(f"This recipe has a grid, which `taskdesc sweep` runs. Running only its first cell: {swept}.")
    return _resolve(grid.base | {key: values[0] for key, values in grid.axes.items()})


def output_folder(values: Mapping[str, Any]) -> Path:
    if not values.get("output_dir"):
        raise TaskDescError("Set output_dir, as in --output_dir outputs/my-run.")
    return Path(values["output_dir"]).expanduser()


def identity_of(values: Mapping[str, Any], known: Mapping[str, Any] | None = None) -> dict[str, Any]:
    # Leaving defaults out keeps a stored run the same run when a later release adds a key.
    known = known or defaults()
    return {
        key: value
        for key, value in values.items()
        if key in known and value != known[key] and not key.startswith(_INCIDENTAL)
    }


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, str]:
    """Key → "key is 1 there and 2 here", for the settings that make two runs different."""
    old, new = defaults() | identity_of(stored), defaults() | identity_of(wanted)
    return {key: f"{key} is {old[key]!r} there and {new[key]!r} here" for key in new if old[key] != new[key]}


def packaged(path: Folder) -> Folder:
    """`path` itself or, where there is no such file, the copy of `recipes/…` or `examples/…` in the package."""
    shipped = _SHIPPED / path
    is_ours = Path(path).parts[:1] in (("recipes",), ("examples",))
    return shipped if is_ours and not Path(path).exists() and shipped.is_file() else path


def _find_recipe(path: Folder) -> Path:
    for candidate in (Path(packaged(path)).expanduser(), Path(packaged(Path("recipes", path)))):
        if candidate.is_file():
            return candidate
    shipped = [file.relative_to(_SHIPPED).as_posix() for file in _SHIPPED.glob("recipes/**/*.yaml")]
    raise TaskDescError(f"There is no recipe at {path}.{suggestion(str(path), shipped)}")


@cache
def defaults() -> dict[str, Any]:
    def default(field: Field[Any]) -> Any:
        value = field.default if field.default_factory is MISSING else field.default_factory()
        return value.value if isinstance(value, Enum) else value

    return {key: default(field) for key, field in _fields().items()} | TRAINING_DEFAULTS


@cache
def _fields() -> dict[str, Field[Any]]:
    from transformers import TrainingArguments

    return {field.name: field for cls in (TrainingArguments, *GROUPS) for field in fields(cls) if field.init}


def _layers(config: Config, children: tuple[Path, ...] = ()) -> list[dict[str, Any]]:
    """The recipe's settings, after those of the recipes that it extends."""
    if config is None or isinstance(config, Mapping):
        values, folder = dict(config or {}), Path()
    else:
        path = _find_recipe(config).resolve()
        if path in children:
            raise TaskDescError(f"{config} extends itself.")
        values, folder, children = parse_yaml(read_text(path), config), path.parent, (*children, path)
        if not isinstance(values, dict):
            raise TaskDescError(f"{config} is not a recipe: expected lines of `key: value`.")
    parent = values.pop("extends", None)
    if parent is None:
        return [values]
    beside = folder / str(parent)
    return [*_layers(beside if beside.is_file() else str(parent), children), values]


def _apply(grid: Grid, layer: dict[str, Any]) -> None:
    axes = layer.pop("grid", None) or {}
    if not isinstance(axes, Mapping):
        raise TaskDescError("`grid` maps keys to lists of values, as in `grid: {shots: [1, 3, 7]}`.")
    axes = {**axes, **({"seeds": layer.pop("seeds")} if "seeds" in layer else {})}

    if chosen := [key for key in _DESCRIPTION_KEYS if layer.get(key) is not None or key in axes]:
        for key in set(_DESCRIPTION_KEYS) - set(chosen):
            grid.base.pop(key, None)
            grid.axes.pop(key, None)

    # OpenAI's models have no "/" in their names. One that has, given to a recipe for OpenAI's, is a local model.
    to_local = "/" in str(layer.get("model_name_or_path")) and "endpoint" not in layer
    if to_local and str(grid.base.get("endpoint")).startswith("https://api.openai.com"):
        del grid.base["endpoint"]

    for key, value in layer.items():
        if isinstance(value, list | tuple) and not takes_lists(_field(key)):
            axes[key] = value
        elif key in grid.axes:
            grid.axes[key] = [coerce(_field(key), value)]
        else:
            grid.base[key] = coerce(_field(key), value)
    for name, values in axes.items():
        key = "seed" if name == "seeds" else name
        values = values if isinstance(values, list | tuple | range) else [values]
        if not values:
            raise TaskDescError(f"The grid has no values for '{name}'.")
        grid.axes[key] = [coerce(_field(key), value) for value in values]


def _field(key: str) -> Field[Any]:
    if key not in _fields():
        hint = suggestion(_RENAMED.get(key, str(key)), [*_fields(), "grid", "seeds", "extends"])
        raise TaskDescError(f"Unknown key '{key}'.{hint}")
    return _fields()[key]


def _resolve(given: dict[str, Any]) -> Recipe:
    """Fill in defaults, and make every check that needs neither a model nor a download."""
    recipe = Recipe(defaults() | given)
    check_run(recipe.values)
    if not 0 <= recipe.eval_shots[0] <= recipe.eval_shots[-1] <= recipe.data.shots:
        raise TaskDescError(f"eval_shots {recipe.eval_shots} must lie between 0 and shots = {recipe.data.shots}.")
    if not recipe.samples_synthetic:
        return recipe
    level = recipe.sampler.level
    if recipe.data.widths and "info_nats" in given and abs(given["info_nats"] - level.nats) > TOLERANCE_NATS:
        raise TaskDescError(f"widths {recipe.data.widths} give {level.nats:.3f} nats, not {given['info_nats']}.")
    # 1.39 and 1.386 nats are the same widths, and so the same run.
    return Recipe(recipe.values | {"info_nats": round(level.nats, 4)})
