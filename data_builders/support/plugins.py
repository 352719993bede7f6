"""Find a family, a scorer or a predictor by its name: `module:object` or `path/to/file.py:object`.

Resolving a name runs its code, so it must be one that the user gave, and never one from a dataset or a stored folder.
"""

import hashlib
import importlib
import inspect
import sys
import traceback
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, reduce
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from data_builders.errors import TaskDescError, suggestion
from data_builders.support.files import packaged
from data_builders.support.plugin_state import state_of

Built = TypeVar("Built")

_IN_MEMORY = " in memory)"  # ends the name of an object that no other process can import
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_given: dict[str, object] = {}  # the objects in memory, by name
_fingerprints: dict[str, str] = {}  # theirs, as they were when they were given
_earlier_states: dict[str, str] = {}  # the state in which a command left one → its fingerprint at the start
_from_files: dict[str, Path] = {}  # the modules that we loaded from files, by name


def is_plugin_name(name: object) -> bool:
    """Return whether this is the name of something to import, and so no built-in's."""
    return isinstance(name, str) and ":" in name


def name_of(plugin: object, kind: str) -> str:
    """Return the name under which `resolve` finds an object from Python. One that cannot be imported is kept here."""
    if isinstance(plugin, str):
        return plugin
    named: Any = plugin if hasattr(plugin, "__qualname__") else type(plugin)
    module, path = named.__module__, named.__qualname__
    with suppress(AttributeError):
        if module != "__main__" and reduce(getattr, path.split("."), sys.modules.get(module)) is plugin:
            return f"{module}:{path}"
    name, state = f"{module}:{path} ({kind}{_IN_MEMORY}", state_of(plugin)
    _given[name], _fingerprints[name] = plugin, _earlier_states.get(state, state)
    return name


def short_name(name: str) -> str:
    """Return a name that is the same wherever the plug-in's file lies, and whether its file or module is named."""
    place, colon, path = name.rpartition(":")
    return f"{Path(place).name.removesuffix('.py')}{colon}{path}"


@contextmanager
def in_use(names: Collection[str]) -> Iterator[None]:
    """Keep the fingerprints of objects in memory that change themselves during the block, as a counter does."""
    try:
        yield
    finally:
        for name in _given.keys() & names:
            _earlier_states[state_of(_given[name])] = _fingerprints[name]


def is_in_memory(name: object) -> bool:
    """Return whether only this process can resolve the name."""
    return isinstance(name, str) and name.endswith(_IN_MEMORY)


def resolve(name: str, kind: str, built_in: Mapping[str, str] | None = None) -> Any:
    """Return the object of this name. `kind` is for messages, and `built_in` maps short names to `module:object`."""
    built_in = built_in or {}
    if name in _given:
        return _given[name]
    place, _, path = built_in.get(name, name).rpartition(":")
    if not place or not path or is_in_memory(name):
        choices = f"Choose from {', '.join(built_in)}, or name" if built_in else "Name"
        raise TaskDescError(
            f"There is no {kind} '{name}'. {choices} your own, as in my_file.py:MyObject.{suggestion(name, built_in)}"
        )
    module = _module(place, kind)
    try:
        return reduce(getattr, path.split("."), module)
    except AttributeError as error:
        raise TaskDescError(f"{place} has no '{path}'.{suggestion(path, dir(module))}") from error


def construct(factory: Callable[..., Built], options: Mapping[str, object], offered: Mapping[str, object]) -> Built:
    """Call `factory` with the user's `options`, and with those `offered` values that it has parameters for."""
    signature = inspect.signature(factory)
    named = [key for key, each in signature.parameters.items() if each.kind not in _VARIADIC]
    arguments = {key: value for key, value in offered.items() if key in named} | dict(options)
    try:
        if options and not _has_constructor(factory):
            raise TypeError("it takes no options")
        signature.bind(**arguments)
    except TypeError as error:
        hint = "".join(suggestion(key, named) for key in options if key not in named)
        raise TaskDescError(f"The options do not suit {factory.__name__}: {error}.{hint}") from error
    return factory(**arguments)


def source_fingerprint(name: str, kind: str) -> str:
    """Hash the file that a plug-in is named by and the one that defines it, or its state if it is in memory."""
    if name in _fingerprints:
        return _fingerprints[name]
    plugin = resolve(name, kind)
    defined = plugin if hasattr(plugin, "__qualname__") else type(plugin)
    modules = [_module(name.rpartition(":")[0], kind), inspect.getmodule(defined)]
    files = dict.fromkeys(file for module in modules if (file := getattr(module, "__file__", None)))
    sources = [Path(file).read_bytes().replace(b"\r\n", b"\n") for file in files]
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:16]


def described_error(error: BaseException) -> str:
    """Describe an exception from a user's code, with the line that raised it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    users = [frame for frame in frames if "site-packages" not in frame.filename and frame.filename != __file__]
    where = f" ({Path(users[-1].filename).name}, line {users[-1].lineno})" if users else ""
    return f"{type(error).__name__}: {error}{where}"


@contextmanager
def explained(subject: str) -> Iterator[None]:
    """Turn whatever a user's code raises into one line."""
    try:
        yield
    except (TaskDescError, MemoryError):
        raise
    except Exception as error:
        raise TaskDescError(f"{subject} failed: {described_error(error)}") from error


def _has_constructor(factory: Callable[..., object]) -> bool:
    """Return whether it has a real constructor. A protocol's stand-in for `__init__` seems to accept anything."""
    if not isinstance(factory, type):
        return True
    constructors = (vars(each).get("__init__") for each in factory.__mro__[:-1])
    return any(constructor and constructor.__module__ != "typing" for constructor in constructors)


def _module(place: str, kind: str) -> types.ModuleType:
    try:
        if not place.endswith(".py"):
            return importlib.import_module(place)
        file = Path(packaged(place)).expanduser().resolve()
        if not file.is_file():
            raise TaskDescError(f"There is no file {place} for the {kind}.")
        return _run_file(file, file.read_bytes())
    except TaskDescError:
        raise
    except Exception as error:  # a user's file may raise anything
        is_missing = isinstance(error, ModuleNotFoundError) and f"{place}.".startswith(f"{error.name}.")
        if is_missing:
            raise TaskDescError(f"There is no module {place} for the {kind}. For a file, write {place}.py.") from error
        raise TaskDescError(f"Cannot load the {kind} from {place}: {described_error(error)}") from error


@cache
def _run_file(file: Path, source: bytes) -> types.ModuleType:
    """Run a file as a module, again whenever its content changes. It can import its neighbours, as a script can."""
    name = file.stem
    if _from_files.get(name) != file and (not name.isidentifier() or name in sys.modules or find_spec(name)):
        name = f"plugin_{hashlib.sha256(str(file).encode()).hexdigest()[:8]}"  # it must hide no other module
    module = types.ModuleType(name)
    module.__file__ = str(file)
    sys.modules[name] = module  # dataclasses and pickle look for it there
    _from_files[name] = file
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    exec(compile(source, str(file), "exec"), vars(module))
    return module
