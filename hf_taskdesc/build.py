"""Build the datasets that need more than the standalone `data_builders`: checks on scoring, or a family by name."""

from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import ParamSpec

import pyarrow.parquet as pq

from data_builders import build_pairs as pairs
from data_builders.build import publish_family
from data_builders.episodes import Episode
from data_builders.errors import TaskDescError, at_least, check_limit
from data_builders.exports import EPISODES
from data_builders.family import TaskFamily
from data_builders.files import Folder
from data_builders.plugins import is_in_memory
from data_builders.publish import Output
from data_builders.terminal import notice
from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.scoring.labels import warnings_by_task
from hf_taskdesc.settings.conversion import plugin_names
from hf_taskdesc.settings.families import make_family

Arguments = ParamSpec("Arguments")


def build_family(
    output_dir: Folder,
    *,
    task_family: str | type[TaskFamily],
    task_options: Mapping[str, object] | None = None,
    shots: int = 10,
    seed: int = 0,
    size: int = 20_000,
    test_size: int = 2_000,
    license: str = "unknown",
    format: str = EPISODES,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """Build a dataset from your own family, with a config for each level, as `taskdesc build family` does.

    Args:
        output_dir: The dataset's folder.
        task_family: The class, or its name, as in `my_tasks.py:Family`.
        task_options: Its constructor's options.
        shots: Examples in each row.
        seed: Decides the splits and the episodes.
        size: If the family is endless, the rows of each config's `train`.
        test_size: The same for each test split.
        license: For the card, as the Hub names it.
        format: `episodes`, or `messages` for conversations that TRL trains on.
        push_to_hub: A repo id to upload the folder to.
        private: Upload to a private repo only.
    """
    output = Output(output_dir, format, push_to_hub, private)
    at_least(0, shots=shots, seed=seed)
    at_least(1, size=size, test_size=test_size)
    check_limit("shots", shots)
    if not isinstance(task_options or {}, Mapping):
        raise TaskDescError("task_options maps options to values, as in '{bits: 8}'.")
    (name,) = plugin_names(task_family=task_family)
    family = make_family(name, task_options or {}, seed)
    settings: dict[str, object] = {"task_family": Path(name).name}
    if task_options:
        settings["task_options"] = dict(task_options)
    settings |= {"shots": shots, "seed": seed}
    if family.endless:
        settings |= {"size": size, "test_size": test_size}
    settings["license"] = license
    sizes = {"train": size, "test": test_size, "test_seen": test_size}
    return publish_family(output, family, settings, shots, seed, sizes, license)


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
