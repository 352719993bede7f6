"""Turn YAML and overrides into a checked recipe for each run of a grid."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any

from data_builders.errors import TaskDescError, check_limit, one_of, suggestion
from data_builders.families.sampling import sampler_for
from data_builders.family import TOLERANCE_NATS, TaskFamily
from data_builders.store.folder import Kind
from data_builders.store.secrets import without_secrets
from data_builders.support.files import SHIPPED, Folder, packaged
from data_builders.support.plugins import is_plugin_name, short_name
from data_builders.support.terminal import notice
from data_builders.support.yaml_files import parse_yaml, read_yaml_text
from hf_taskdesc.settings.built_ins import FAMILY_KEYS, PLUGIN_KEYS
from hf_taskdesc.settings.checks import check_family_run, check_predictor, check_run, check_sizes
from hf_taskdesc.settings.conversion import coerce, takes_lists
from hf_taskdesc.settings.declaring import Values, part_of
from hf_taskdesc.settings.dotted import folded, unfolded
from hf_taskdesc.settings.families import OTHER_LEVEL, own_level
from hf_taskdesc.settings.identity import stored_defaults
from hf_taskdesc.settings.predictor_parts import PredictorSettings
from hf_taskdesc.settings.recipe import Recipe, known_fields
from hf_taskdesc.settings.run_parts import GROUPS, DataSettings, DecoderSettings

Config = Folder | Mapping[str, Any] | None

_RENAMED = {
    "peft_config": "use_peft",
    "tie_word_embeddings": "config_overrides",
    "warmup_ratio": "warmup_steps",
    "evaluation_strategy": "eval_strategy",
    "dataset_config_name": "dataset_config",
    "lr": "learning_rate",
    "batch_size": "per_device_train_batch_size",
}
# Each of these says which description to use, so setting one replaces the others.
DESCRIPTION_KEYS = ("info_nats", "widths", "condition", "dataset_config")
_OWN_FIELDS = {each.name: each for group in GROUPS for each in fields(group)}
_TRAINING_LISTS = ("optim_target_modules", "include_for_metrics", "label_names", "debug", "report_to")


@dataclass(frozen=True)
class Grid:
    """The values that all cells share, and those that are swept."""

    base: dict[str, Any]
    axes: dict[str, Sequence[Any]]
    parts: list[dict[str, Sequence[Any]]] = field(default_factory=list)  # a list of grids, each crossed with `axes`
    earlier_defaults: dict[str, Any] = field(default_factory=dict)  # those that the work in its folder began with

    @property
    def swept(self) -> list[str]:
        """The keys of all axes."""
        return list(dict.fromkeys(itertools.chain(*self.parts, self.axes)))

    @property
    def size(self) -> int:
        """The number of cells."""
        return sum(math.prod(map(len, axes.values())) for axes in self._crossed())

    def cells(self) -> Iterator[dict[str, Any]]:
        """Yield each combination of the swept values, with the last axis changing fastest."""
        for axes in self._crossed():
            yield from (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))

    def _crossed(self) -> Iterator[dict[str, Sequence[Any]]]:
        """Yield each part's own axes, followed by the shared ones that it does not replace."""
        for part in self.parts or [{}]:
            yield part | {key: values for key, values in self.axes.items() if key not in part}

    def recipes(self) -> list[Recipe]:
        """Return a checked recipe for each cell. Combinations that are the same run count once."""
        families: dict[str, TaskFamily] = {}
        recipes = [_resolve(self.base | cell, self.earlier_defaults, families) for cell in self.cells()]
        _check_plugins_differ(recipes)
        _check_secrets_agree(recipes)
        return list({recipe.digest: recipe for recipe in recipes}.values())


def load_grid(config: Config, overrides: Mapping[str, object], kind: Kind = "sweep") -> Grid:
    """Load a grid. Overrides beat the recipe, which beats the recipe that it `extends`, which beats the defaults."""
    layers = [*_layers(config), dict(overrides)]
    output_dir = next((layer["output_dir"] for layer in reversed(layers) if "output_dir" in layer), None)
    grid = Grid({}, {}, earlier_defaults=stored_defaults(output_dir, kind))
    for layer in layers:
        _apply(grid, layer)
    # Limits come before TrainingArguments' keys, whose types take seconds and much memory to import.
    check_limit("cells in a grid", grid.size)
    _coerce(grid, own=True)
    for cell in grid.cells():
        _check_own_keys(grid.base | cell)
    _coerce(grid, own=False)
    return grid


def load_recipe(config: Config, overrides: Mapping[str, object]) -> Recipe:
    """Load the settings of a single run. Where the recipe has a grid, take its first cell."""
    grid = load_grid(config, overrides, "run")
    first, *others = grid.cells()
    swept = [key for key in first if any(cell.get(key) != first[key] for cell in others)]
    if swept:
        values = unfolded(without_secrets(folded(first)), swept)
        shown = ", ".join(f"{key} = {values[key]}" for key in swept)
        notice(f"This recipe has a grid, which `taskdesc sweep` runs. Running only its first cell: {shown}.")
    return _resolve(grid.base | first, grid.earlier_defaults, {})


def _find_recipe(path: Folder) -> Path:
    for candidate in (Path(packaged(path)).expanduser(), Path(packaged(Path("recipes", path)))):
        if candidate.is_file():
            return candidate
    shipped = [file.relative_to(SHIPPED).as_posix() for file in SHIPPED.glob("recipes/**/*.yaml")]
    raise TaskDescError(f"There is no recipe at {path}.{suggestion(str(path), shipped)}")


def _layers(config: Config, children: tuple[Path, ...] = ()) -> list[dict[str, Any]]:
    """Return the recipe's settings, after those of the recipes that it extends."""
    if config is None or isinstance(config, Mapping):
        values, folder = dict(config or {}), Path()
    else:
        path = _find_recipe(config).resolve()
        if path in children:
            raise TaskDescError(f"{config} extends itself.")
        values, folder, children = parse_yaml(read_yaml_text(path), config), path.parent, (*children, path)
        if not isinstance(values, dict):
            raise TaskDescError(f"{config} is not a recipe: expected lines of `key: value`.")
        values = _with_plugins_beside(values, folder)
    parent = values.pop("extends", None)
    if parent is None:
        return [values]
    beside = folder / str(parent)
    return [*_layers(beside if beside.is_file() else str(parent), children), values]


def _with_plugins_beside(values: dict[str, object], folder: Path) -> dict[str, Any]:
    """A recipe finds a plug-in's file beside itself, as it does a recipe that it extends."""

    def found(name: object) -> Any:
        if isinstance(name, list):
            return list(map(found, name))
        file, _, attribute = str(name).rpartition(":")
        if not file.endswith(".py") or not (folder / file).is_file():
            return name
        path = (folder / file).resolve()
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        return f"{shown.as_posix()}:{attribute}"

    values = values | {key: found(values[key]) for key in PLUGIN_KEYS if key in values}
    grid = values.get("grid")
    if isinstance(grid, dict):
        values["grid"] = _with_plugins_beside(grid, folder)
    elif isinstance(grid, list):
        values["grid"] = [_with_plugins_beside(part, folder) if isinstance(part, dict) else part for part in grid]
    return values


def _apply(grid: Grid, layer: dict[str, object]) -> None:
    """Put one recipe's settings, or the overrides, on top of the grid so far."""
    axes, parts = _take_axes(layer)
    _drop_replaced(grid, layer, axes)
    swept = grid.swept
    for key, value in layer.items():
        if isinstance(value, list | tuple) and not _takes_lists(key):
            axes |= _axes({key: value})
        elif key in swept:  # a single value pins an axis
            axes = _axes({key: [value]}) | axes
        else:
            grid.base[key] = value
    grid.axes.update(axes)
    if parts:
        grid.parts[:] = [_axes(part) for part in parts]
    else:
        grid.parts[:] = [{key: values for key, values in part.items() if key not in axes} for part in grid.parts]


def _take_axes(layer: dict[str, Any]) -> tuple[dict[str, Sequence[Any]], list[Mapping[str, Any]]]:
    """Remove `grid` and `seeds` from a layer. Returns its axes, and its list of grids."""
    given = layer.pop("grid", None) or {}
    axes, parts = ({}, given) if isinstance(given, list) else (given, [])
    if not all(isinstance(each, Mapping) for each in [axes, *parts]):
        raise TaskDescError("`grid` maps keys to lists of values, as in `{shots: [1, 3, 7]}`, or is a list of such.")
    if "seeds" in layer:
        axes = {**axes, "seeds": layer.pop("seeds")}
    return _axes(axes), parts


def _drop_replaced(grid: Grid, layer: Mapping[str, object], axes: Mapping[str, object]) -> None:
    """Remove the earlier settings that this layer's contradict."""
    chosen = {key for key in DESCRIPTION_KEYS if layer.get(key) is not None or key in axes}
    if chosen:
        for key, values in itertools.product(set(DESCRIPTION_KEYS) - chosen, [grid.base, grid.axes, *grid.parts]):
            values.pop(key, None)

    # A whole mapping of options replaces an earlier one, and so also its dotted keys.
    for values in [grid.base, grid.axes, *grid.parts]:
        for key in [key for key in values if "." in str(key) and key.partition(".")[0] in {*layer, *axes}]:
            notice(f"{key.partition('.')[0]} replaces {key}. To change one option alone, give it with a dot too.")
            del values[key]

    # OpenAI's models have no "/" in their names. One that has, given to a recipe for OpenAI's, is a local model.
    is_local = "/" in str(layer.get("model_name_or_path")) and "endpoint" not in layer
    if is_local and str(grid.base.get("endpoint")).startswith("https://api.openai.com"):
        del grid.base["endpoint"]


def _axes(given: Mapping[str, Any]) -> dict[str, Sequence[Any]]:
    axes: dict[str, Sequence[Any]] = {}
    for name, values in given.items():
        key = "seed" if name == "seeds" else name
        values = values if isinstance(values, list | tuple | range) else [values]
        if not values:
            raise TaskDescError(f"The grid has no values for '{name}'.")
        axes[key] = values
    return axes


def _coerce(grid: Grid, own: bool) -> None:
    """Convert the values of our own keys, or else of all the others."""
    for key, value in grid.base.items():
        if (key in _OWN_FIELDS) == own:
            grid.base[key] = _coerced(key, value)
    for axes in (grid.axes, *grid.parts):
        for key, values in axes.items():
            if (key in _OWN_FIELDS) == own:
                axes[key] = [_coerced(key, value) for value in values]


def _coerced(key: str, value: object) -> Any:
    mapping, is_dotted, option = str(key).partition(".")
    if not is_dotted:
        return coerce(_field(key), value)
    if "dict" not in str(_field(mapping).type) or not option.isidentifier():
        raise TaskDescError(f"'{key}' must name one entry of a mapping of options, as in task_options.tasks.")
    return coerce(_field(mapping), {option: value})[option]


def _takes_lists(key: str) -> bool:
    return takes_lists(_OWN_FIELDS[key]) if key in _OWN_FIELDS else key in _TRAINING_LISTS


def _field(key: str) -> Field[Any]:
    if key in _OWN_FIELDS:
        return _OWN_FIELDS[key]
    if key not in known_fields():
        hint = suggestion(_RENAMED.get(key, str(key)), [*known_fields(), "grid", "seeds", "extends"])
        raise TaskDescError(f"Unknown key '{key}'.{hint}")
    return known_fields()[key]


def _check_own_keys(given: Values) -> None:
    """Make the checks that need no import of transformers. Its keys may be missing, or text still."""
    stand_ins = {"seed": 0, "per_device_eval_batch_size": 1}
    values = {key: each.default for key, each in _OWN_FIELDS.items()} | stand_ins | dict(given)
    batch = (str(given.get(key)) for key in ("per_device_train_batch_size", "gradient_accumulation_steps"))
    episodes_a_step = math.prod(int(size) for size in batch if size.isdecimal())
    check_sizes(part_of(DataSettings, values), part_of(DecoderSettings, values), episodes_a_step)
    check_predictor(PredictorSettings.of(values))


def _check_plugins_differ(recipes: Sequence[Recipe]) -> None:
    """Refuse plug-ins that differ only in their folder, since a run's id does not say where a plug-in's file lies."""
    known: dict[str, str] = {}
    for name in (name for recipe in recipes for name in recipe.plugins):
        if (other := known.setdefault(short_name(name), name)) != name:
            raise TaskDescError(f"A sweep cannot tell {other} from {name}. Give their files different names.")


def _check_secrets_agree(recipes: Sequence[Recipe]) -> None:
    """Refuse cells that differ only in what may be a secret. A run's id omits that, so they would be taken for one."""
    known: dict[str, Recipe] = {}
    for recipe in recipes:
        other = known.setdefault(recipe.digest, recipe)
        for key, value in recipe.flat.items():
            if isinstance(value, dict) and value != other.flat[key]:
                raise TaskDescError(
                    f"Cells differ only where {key} seems to hold a key. Give that option another name."
                )


def _most_shots(recipe: Recipe) -> int:
    """A user's own rows get no examples unless they are asked for, and a dataset may have fewer than the default."""
    from data_builders.publishing.loading import built_shots

    data = recipe.data
    built = 0 if recipe.has_own_data else built_shots(str(data.dataset_name), data.dataset_revision)
    return data.shots if built is None else min(data.shots, built)


def _as_own_keys(values: Values) -> dict[str, Any]:
    """Return a built-in family's `task_options` under the recipe keys that stand for them, which runs record."""
    keys = FAMILY_KEYS.get(values.get("task_family", DataSettings.task_family))
    if keys is None or not (options := values.get("task_options")):
        return {}
    own = {keys[one_of("task option", option, keys)]: value for option, value in options.items()}
    return {key: _coerced(key, value) for key, value in own.items()} | {"task_options": None}


def _resolve(given: dict[str, Any], earlier_defaults: dict[str, Any], families: dict[str, TaskFamily]) -> Recipe:
    """Fill in defaults, and make every check that needs neither a model nor a download.

    `families` keeps those that were constructed, for the other cells of a grid.
    """
    values = ({"do_train": False} if is_plugin_name(given.get("predictor")) else {}) | folded(given)
    given = given | (own := _as_own_keys(values))
    values |= own
    values = Recipe.parse(values, earlier_defaults, given).implied | values
    recipe = Recipe.parse(values, earlier_defaults, given)
    if "shots" not in given and recipe.data.dataset_name:
        recipe = Recipe.parse(values | {"shots": _most_shots(recipe)}, earlier_defaults, given)
    check_run(recipe)
    data = recipe.data
    if data.dataset_name:
        return recipe
    key = repr([data.task_family, recipe.family_options, recipe.data_seed])
    if key not in families:
        families[key] = recipe.family
    family = families[key]
    check_family_run(recipe, family)
    level = own_level(data, family, has_nats="info_nats" in given)
    if "info_nats" in given and level.nats is not None and abs(data.info_nats - level.nats) > TOLERANCE_NATS:
        chosen = f"widths {data.widths} give" if data.widths else f"condition '{level.name}' has"
        raise TaskDescError(f"{chosen} {level.nats:.3f} nats, not {data.info_nats}.")
    designs = recipe.designs(family, level)
    for design in [designs.test, designs.train, *(each for name, each in designs.probes if name == OTHER_LEVEL)]:
        sampler_for(family, design, recipe.data_seed)  # a family's own sampler checks its design
    # However a level was asked for, it is the same run: 1.39 and 1.386 nats are the same widths.
    named: dict[str, Any] = {} if level.nats is None else {"info_nats": round(level.nats, 4)}
    if recipe.takes_task_options and level.name in family.levels:
        named["condition"] = level.name
    return Recipe.parse(values | named, earlier_defaults, given)
