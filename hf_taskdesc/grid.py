"""YAML and overrides → a checked recipe for each run of a grid."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Any

from data_builders.errors import TaskDescError, suggestion
from data_builders.files import Folder
from data_builders.limits import check_limit
from data_builders.synthetic.levels import TOLERANCE_NATS
from data_builders.terminal import notice
from data_builders.yaml_files import parse_yaml, read_yaml_text
from hf_taskdesc.identity import TRAINING_DEFAULTS, without_secrets
from hf_taskdesc.recipe import Recipe, defaults, known_fields
from hf_taskdesc.settings import GROUPS
from hf_taskdesc.validation import check_predictor, check_run, check_sizes, coerce, takes_lists

# A wheel has recipes/ and examples/ inside the package, and a checkout has them beside it.
_SHIPPED = next((root for root in Path(__file__).parents[:2] if (root / "recipes").is_dir()), Path())

Config = Folder | Mapping[str, Any] | None

_RENAMED = {
    "warmup_ratio": "warmup_steps",
    "evaluation_strategy": "eval_strategy",
    "dataset_config_name": "dataset_config",
    "lr": "learning_rate",
    "batch_size": "per_device_train_batch_size",
}
# Each of these says which description to use, so setting one replaces the others.
_DESCRIPTION_KEYS = ("info_nats", "widths", "condition", "dataset_config")
_OWN_FIELDS = {each.name: each for group in GROUPS for each in fields(group)}
_TRAINING_LISTS = ("optim_target_modules", "include_for_metrics", "label_names", "debug")


@dataclass(frozen=True)
class Grid:
    base: dict[str, Any]
    axes: dict[str, Sequence[Any]]
    parts: list[dict[str, Sequence[Any]]] = field(default_factory=list)  # a list of grids, each crossed with `axes`

    @property
    def swept(self) -> list[str]:
        return list(dict.fromkeys(itertools.chain(*self.parts, self.axes)))

    @property
    def size(self) -> int:
        return sum(math.prod(map(len, axes.values())) for axes in self._crossed())

    def cells(self) -> Iterator[dict[str, Any]]:
        """Each combination, the last axis changing fastest."""
        for axes in self._crossed():
            yield from (dict(zip(axes, row, strict=True)) for row in itertools.product(*axes.values()))

    def _crossed(self) -> Iterator[dict[str, Sequence[Any]]]:
        """Each part's own axes, followed by the shared ones that it does not replace."""
        for part in self.parts or [{}]:
            yield part | {key: values for key, values in self.axes.items() if key not in part}

    def recipes(self) -> list[Recipe]:
        """Combinations that are the same run count once."""
        recipes = (_resolve(self.base | cell) for cell in self.cells())
        return list({recipe.run_id: recipe for recipe in recipes}.values())


def load_grid(config: Config, overrides: Mapping[str, Any]) -> Grid:
    """Overrides beat the recipe, which beats the recipe that it `extends`, which beats the defaults."""
    grid = Grid({}, {})
    for layer in [*_layers(config), dict(overrides)]:
        _apply(grid, layer)
    # Limits come before TrainingArguments' keys, whose types take seconds and much memory to import.
    check_limit("cells in a grid", grid.size)
    _coerce(grid, own=True)
    own_defaults = {key: each.default for key, each in _OWN_FIELDS.items()}
    for cell in grid.cells():
        check_sizes(values := own_defaults | grid.base | cell)
        check_predictor(values)
    _coerce(grid, own=False)
    return grid


def load_recipe(config: Config, overrides: Mapping[str, Any]) -> Recipe:
    """A single run: where the recipe has a grid, its first cell."""
    grid = load_grid(config, overrides)
    first, *others = grid.cells()
    shown = without_secrets(first)
    if swept := ", ".join(f"{key} = {shown[key]}" for key in first if any(o.get(key) != first[key] for o in others)):
        notice(f"This recipe has a grid, which `taskdesc sweep` runs. Running only its first cell: {swept}.")
    return _resolve(grid.base | first)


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


def _layers(config: Config, children: tuple[Path, ...] = ()) -> list[dict[str, Any]]:
    """The recipe's settings, after those of the recipes that it extends."""
    if config is None or isinstance(config, Mapping):
        values, folder = dict(config or {}), Path()
    else:
        path = _find_recipe(config).resolve()
        if path in children:
            raise TaskDescError(f"{config} extends itself.")
        values, folder, children = parse_yaml(read_yaml_text(path), config), path.parent, (*children, path)
        if not isinstance(values, dict):
            raise TaskDescError(f"{config} is not a recipe: expected lines of `key: value`.")
    parent = values.pop("extends", None)
    if parent is None:
        return [values]
    beside = folder / str(parent)
    return [*_layers(beside if beside.is_file() else str(parent), children), values]


def _apply(grid: Grid, layer: dict[str, Any]) -> None:
    given = layer.pop("grid", None) or {}
    axes, parts = ({}, given) if isinstance(given, list) else (given, [])
    if not all(isinstance(each, Mapping) for each in [axes, *parts]):
        raise TaskDescError("`grid` maps keys to lists of values, as in `{shots: [1, 3, 7]}`, or is a list of such.")
    axes = _axes({**axes, **({"seeds": layer.pop("seeds")} if "seeds" in layer else {})})

    if chosen := [key for key in _DESCRIPTION_KEYS if layer.get(key) is not None or key in axes]:
        for key, values in itertools.product(set(_DESCRIPTION_KEYS) - set(chosen), [grid.base, grid.axes, *grid.parts]):
            values.pop(key, None)

    # OpenAI's models have no "/" in their names. One that has, given to a recipe for OpenAI's, is a local model.
    to_local = "/" in str(layer.get("model_name_or_path")) and "endpoint" not in layer
    if to_local and str(grid.base.get("endpoint")).startswith("https://api.openai.com"):
        del grid.base["endpoint"]

    swept = grid.swept
    for key, value in layer.items():
        if isinstance(value, list | tuple) and not _takes_lists(key):
            axes |= _axes({key: value})
        elif key in swept:
            axes = _axes({key: [value]}) | axes
        else:
            grid.base[key] = value
    grid.axes.update(axes)
    inherited = [{key: values for key, values in part.items() if key not in axes} for part in grid.parts]
    grid.parts[:] = [_axes(part) for part in parts] or inherited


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
            grid.base[key] = coerce(_field(key), value)
    for axes in (grid.axes, *grid.parts):
        for key, values in axes.items():
            if (key in _OWN_FIELDS) == own:
                axes[key] = [coerce(_field(key), value) for value in values]


def _takes_lists(key: str) -> bool:
    return key in _TRAINING_LISTS if key in TRAINING_DEFAULTS else takes_lists(_field(key))


def _field(key: str) -> Field[Any]:
    if key in _OWN_FIELDS:
        return _OWN_FIELDS[key]
    if key not in known_fields():
        hint = suggestion(_RENAMED.get(key, str(key)), [*known_fields(), "grid", "seeds", "extends"])
        raise TaskDescError(f"Unknown key '{key}'.{hint}")
    return known_fields()[key]


def _resolve(given: dict[str, Any]) -> Recipe:
    """Fill in defaults, and make every check that needs neither a model nor a download."""
    recipe = Recipe(defaults() | given, frozenset(given))
    check_run(recipe.values)
    if not 0 <= recipe.eval_shots[0] <= recipe.eval_shots[-1] <= recipe.data.shots:
        raise TaskDescError(f"eval_shots {recipe.eval_shots} must lie between 0 and shots = {recipe.data.shots}.")
    if not recipe.samples_synthetic:
        return recipe
    level, _, _ = recipe.sampler.level, recipe.training_sampler, recipe.probes  # each checks its own levels
    if recipe.data.widths and "info_nats" in given and abs(given["info_nats"] - level.nats) > TOLERANCE_NATS:
        raise TaskDescError(f"widths {recipe.data.widths} give {level.nats:.3f} nats, not {given['info_nats']}.")
    # 1.39 and 1.386 nats are the same widths, and so the same run.
    return Recipe(recipe.values | {"info_nats": round(level.nats, 4)}, recipe.given)
