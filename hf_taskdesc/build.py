"""Build a dataset from a task family or from a user's rows, for `taskdesc build`."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec

import numpy as np
import pyarrow.parquet as pq

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError, at_least, check_limit, suggestion
from data_builders.family import Design, TaskFamily
from data_builders.publishing import build_pairs as pairs
from data_builders.publishing.build import card_for, publish_sampled, publish_whole
from data_builders.publishing.exports import EPISODES
from data_builders.publishing.publish import Output
from data_builders.support.files import Folder
from data_builders.support.plugins import is_in_memory
from data_builders.support.terminal import notice
from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.scoring.labels import warnings_by_task
from hf_taskdesc.settings.built_ins import FAMILY_KEYS
from hf_taskdesc.settings.conversion import plugin_names
from hf_taskdesc.settings.families import family_class, make_family

Arguments = ParamSpec("Arguments")

_USUAL_SHOTS = 10


def build_family(
    output_dir: Folder,
    *,
    task_family: str | type[TaskFamily],
    task_options: Mapping[str, object] | None = None,
    source: Folder | None = None,
    shots: int | None = None,
    seed: int = 0,
    info_nats: Sequence[float] | float | None = None,
    size: int = 20_000,
    test_size: int = 2_000,
    license: str | None = None,
    format: str = EPISODES,
    push_to_hub: str | None = None,
    private: bool = False,
    **options: Any,
) -> Path:
    """Build a dataset from a task family, with a config for each level, as `taskdesc build` does.

    Args:
        output_dir: The dataset's folder.
        task_family: A built-in family, or your own class or its name, as in `my_tasks.py:Family`.
        task_options: The family's options, as in `{bits: 8}`.
        source: A local copy of the family's data, in place of a download.
        shots: Examples in each row. By default 10, or 15 on the synthetic task.
        seed: Decides the splits and the episodes.
        info_nats: The levels, by their information. By default all that the family lists.
        size: If the family is endless, the rows of each config's `train`.
        test_size: The same for each test split.
        license: For the card, as the Hub names it.
        format: `episodes`, or `messages` for conversations that TRL trains on.
        push_to_hub: A repo id to upload the folder to.
        private: Upload to a private repo only.
        **options: The family's options, one by one.
    """
    output = Output(output_dir, format, push_to_hub, private)
    at_least(0, shots=shots or 0, seed=seed)
    at_least(1, size=size, test_size=test_size)
    if not isinstance(task_options or {}, Mapping):
        raise TaskDescError("task_options maps options to values, as in '{bits: 8}'.")
    for key in options.keys() & (task_options or {}).keys():
        raise TaskDescError(f"{key} is given twice: by itself, and in task_options.")
    (name,), options = plugin_names(task_family=task_family), {**(task_options or {}), **options}
    settings = _family_settings(name, options)
    family = make_family(name, options | ({"source": source} if source else {}), seed)
    shots = getattr(family, "usual_shots", _USUAL_SHOTS) if shots is None else shots
    check_limit("shots", shots)
    wanted = family.levels if info_nats is None else np.ravel(info_nats).astype(float).tolist()
    check_limit("levels in a dataset", len(wanted))
    at_least(1, **{"the number of info_nats": len(wanted)})
    levels = list({level.name: level for level in map(family.level, wanted)}.values())

    settings |= {} if info_nats is None else {"info_nats": [round(level.nats or 0, 4) for level in levels]}
    settings |= {"shots": shots, "seed": seed} | ({"size": size, "test_size": test_size} if family.endless else {})
    settings |= {"license": license} if license else {}
    card = card_for(family, levels, shots)
    builder = name if name in FAMILY_KEYS else "family"
    card = replace(card, builder=builder, settings=settings, licence=license or card.licence)
    if not family.endless:
        return publish_whole(output, family, card.configs or [level.name for level in levels], shots, seed, card)
    sizes = {"train": size, "test": test_size, "test_seen": test_size}
    return publish_sampled(output, family, [Design(level, shots) for level in levels], seed, sizes, card)


def build_synthetic(output_dir: Folder, **options: Any) -> Path:
    """Call `build_family` for the synthetic task.

    It also takes `p`, `split_by`, `train_share`, `distinct_inputs` and `repeats_in_training`.
    """
    return build_family(output_dir, task_family="synthetic", **options)


def build_cofe(output_dir: Folder, **options: Any) -> Path:
    """Call `build_family` for CoFE. It also takes `variant`."""
    return build_family(output_dir, task_family="cofe", **options)


def build_spelling(output_dir: Folder, **options: Any) -> Path:
    """Call `build_family` for the four spelling tasks."""
    return build_family(output_dir, task_family="spelling", **options)


def build_instructions(output_dir: Folder, **options: Any) -> Path:
    """Call `build_family` for the 22 instruction tasks. It also takes `test_share` and `test_tasks`."""
    return build_family(output_dir, task_family="instructions", **options)


def documented(function: Callable[..., object]) -> dict[str, tuple[inspect.Parameter, str]]:
    """Return those of a function's parameters that its docstring explains, each with its text."""
    parameters = inspect.signature(function).parameters
    texts = re.findall(r"^    (\w+): (.*(?:\n        .*)*)", inspect.getdoc(function) or "", re.MULTILINE)
    return {name: (parameters[name], " ".join(text.split())) for name, text in texts}


def _family_settings(name: str, options: Mapping[str, object]) -> dict[str, object]:
    """Return the flags that make this family again. A built-in one's defaults may change, so they are among them."""
    if name not in FAMILY_KEYS:
        return {"task_family": Path(name).name} | ({"task_options": dict(options)} if options else {})
    defaults = {key: each.default for key, (each, _) in documented(family_class(name).__init__).items()}
    for key in options.keys() - defaults.keys():
        raise TaskDescError(f"A dataset of {name} has no option '{key}'.{suggestion(key, defaults)}")
    return {key: value for key, value in (defaults | dict(options)).items() if value is not None}


def _with_scoring_checks(build: Callable[Arguments, Path]) -> Callable[Arguments, Path]:
    @wraps(build)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Path:
        for name in plugin_names(scoring=kwargs.get("scoring")):
            if is_in_memory(name):
                raise TaskDescError("A dataset records its scorer's name. Put it in a file, as in scorer.py:score.")
            kwargs["scoring"] = name
        folder = build(*args, **kwargs)
        if kwargs.get("format", EPISODES) != EPISODES:  # the checks read queries and their accepted answers
            return folder
        files = [str(file) for file in sorted((folder / BASELINE).glob("*.parquet"))]
        rows = pq.read_table(files, columns=["task", "scoring", "query", "answers"]).to_pylist()
        for warning in warnings_by_task(Episode(**row) for row in rows):
            notice(warning)
        return folder

    return checked


build_pairs = _with_scoring_checks(pairs.build_pairs)
