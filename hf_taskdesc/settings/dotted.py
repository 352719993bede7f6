"""Treat one entry of a mapping of options as a key of its own, as in `task_options.tasks`."""

from collections.abc import Iterable, Mapping
from typing import Any

from hf_taskdesc.settings.declaring import Values


def folded(values: Values) -> dict[str, Any]:
    """Move each dotted key into its mapping, whose other entries stay."""
    whole = {key: value for key, value in values.items() if "." not in key}
    for key in filter(lambda key: "." in key, values):
        mapping, _, option = key.partition(".")
        whole[mapping] = {**(whole.get(mapping) or {}), option: values[key]}
    return whole


def unfolded(values: Values, keys: Iterable[str]) -> dict[str, Any]:
    """Move those of the `keys` that are dotted out of their mappings. One that is not there is None."""
    apart = dict(values)
    for key in filter(lambda key: "." in key, keys):
        mapping, _, option = key.partition(".")
        others = dict(apart[mapping]) if isinstance(apart.get(mapping), Mapping) else {}
        apart[key], apart[mapping] = others.pop(option, None), others
    return apart
