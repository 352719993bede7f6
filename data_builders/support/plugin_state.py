"""Fingerprint a plug-in that was given as an object.

A hash of its source file would not do: a script gives it other values on each run, and old results would pass for new.
"""

import hashlib
import inspect
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import CellType, CodeType


def state_of(plugin: object) -> str:
    """Hash its code and the plain values that it holds or names. Any other, such as a model, counts by its type."""
    inner = plugin.func if isinstance(plugin, partial) else plugin
    return hashlib.sha256(repr(_outline(plugin, getattr(inner, "__module__", ""), {})).encode()).hexdigest()[:16]


def _outline(value: object, module: str, seen: dict[int, object]) -> object:
    """Only functions, classes and objects of the plug-in's own `module` are looked into, each once."""
    if isinstance(value, str | bytes | Number | PurePath | None):
        return value
    if id(value) in seen:
        return "as before"
    seen[id(value)] = value  # which keeps its id from being used again
    parts = _parts(value, module)
    if parts is None:
        return getattr(value, "__qualname__", type(value).__qualname__)
    return [_outline(part, module, seen) for part in parts]


def _parts(value: object, module: str) -> list[object] | None:
    import numpy as np  # `--help` imports this file, and should not wait for it

    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Set):
        return sorted(value, key=repr)
    if isinstance(value, np.ndarray):
        return [value.tolist()]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, CellType):
        with suppress(ValueError):  # the variable has no value yet
            return [value.cell_contents]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if getattr(value, "__module__", None) != module:
        return None
    if inspect.isfunction(value):
        named = [value.__globals__.get(name) for name in _names_in(value.__code__)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, named]
    if isinstance(value, type):
        # Python adds special names of its own, some only once the class is used.
        members = vars(value).items()
        own = [(key, item) for key, item in members if key[:2] != "__" or getattr(item, "__module__", "") == module]
        return [value.__bases__, own]
    return [type(value), getattr(value, "__dict__", None)]


def _names_in(code: CodeType) -> list[str]:
    """List the names that some code reads, with those of its comprehensions and inner functions."""
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]
