"""Read a folder of Super-NaturalInstructions task files: JSON objects with a `Definition` and `Instances`."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from data_builders.errors import TaskDescError, check_limit
from data_builders.support.files import read_text, tidy
from data_builders.support.terminal import notice, progress_bar
from data_builders.user_files import records
from data_builders.user_files.cells import as_json
from data_builders.user_files.columns import LIMITS
from data_builders.user_files.left_out import LeftOut, Unusable
from data_builders.user_files.pairs import Pair, distinct, sample_of

_FILES_TO_TRY = 10  # to tell such a folder from any other dataset's


def task_files(source: object) -> list[Path]:
    """Return the JSON files of a folder of task files, or of its `tasks/`. Any other source gives an empty list."""
    if not isinstance(source, str | os.PathLike):
        return []
    for folder in (Path(source).expanduser() / "tasks", Path(source).expanduser()):
        files = sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() == ".json" and path.is_file())
        small = [file for file in files if file.stat().st_size <= LIMITS.unpacked_bytes][:_FILES_TO_TRY]
        if any(b'"Instances"' in file.read_bytes().replace(b"\0", b"") for file in small):  # UTF-16 has those zeros
            return files
    return []


def published_split(files: list[Path]) -> tuple[list[Path], list[str]]:
    """Return the files that a clone's default split uses, and its test tasks. Without one, it is all files and none.

    The benchmark leaves some tasks out of both of its lists, since they resemble its test tasks.
    """
    tasks = files[0].absolute().parent
    paths = [tasks.parent / "splits" / "default" / f"{split}_tasks.txt" for split in ("train", "test")]
    train, test = (set(read_text(path).split()) if path.is_file() else set() for path in paths)
    held_out = [tidy(file.stem) for file in files if file.stem in test and tasks.name == "tasks"]
    if not held_out:
        return files, []
    used = [file for file in files if file.stem in train | test or not train]
    notice(f"Holding out the {len(held_out):,} tasks of {paths[1]}, among the {len(used):,} that its split uses.")
    return used, held_out


def read_files(
    files: list[Path], encoding: str | None, most: int | None, seed: int, left_out: LeftOut
) -> tuple[dict[str, list[Pair]], dict[str, str]]:
    """Return at most `most` pairs of each task, and each task's definition, by the names of the tasks' files."""
    tasks, definitions = {}, {}
    others, n_rows = [], 0
    with progress_bar("Reading tasks", len(files)) as bar:
        for file in files:
            try:
                LIMITS.check_size(file.stat().st_size)
                content = records.one_value(read_text(file, encoding))
                if isinstance(content, dict) and content.keys() & {"Definition", "Instances"}:
                    name = tidy(file.stem)
                    definitions[name], pairs = _definition(content), _pairs(content, file.name, left_out)
                    tasks[name] = sample_of(distinct(pairs), most, np.random.default_rng(seed))
                    n_rows += len(tasks[name])
                else:
                    others.append(file.name)
            except TaskDescError as error:
                raise TaskDescError(f"{file}: {error}") from error
            check_limit("episodes in a family's split", n_rows, "instances; set max_task_size")
            bar.update(1)
    if not tasks:
        raise TaskDescError(f"No file in {files[0].parent} is an object with a 'Definition' and 'Instances'.")
    if others:
        notice(f"Files that hold no task, and are left out: {len(others)}, such as {others[0]}.")
    return tasks, definitions


def _definition(task: dict[str, object]) -> str:
    """Return the task's definition, or the first where a file lists several."""
    texts = _texts(task.get("Definition"))
    if not texts:
        raise TaskDescError("it has no text in 'Definition'.")
    return texts[0]


def _pairs(task: dict[str, object], file: str, left_out: LeftOut) -> list[Pair]:
    instances, pairs = task.get("Instances"), []
    for number, instance in enumerate(instances if isinstance(instances, list) else [], 1):
        if not isinstance(instance, dict) or not isinstance(instance.get("input"), str) or "output" not in instance:
            raise TaskDescError(f"instance {number} is not an object with an 'input' and an 'output'.")
        given, outputs = tidy(instance["input"]), _texts(instance["output"])
        if given and outputs:
            pairs.append(Pair.of(given, outputs, variables={"input": given}))
        else:
            left_out.add(Unusable("have an empty input or output"), f"instance {number} of {file}")
    if not pairs:
        raise TaskDescError("it has no list of inputs and outputs in 'Instances'.")
    return pairs


def _texts(value: object) -> list[str]:
    items: list[Any] = value if isinstance(value, list) else [value]
    if any(item is not None and not isinstance(item, str) for item in items):
        raise TaskDescError(f"it holds {as_json(value)[:60]} where text is expected.")
    return [text for item in items if (text := tidy(item or ""))]
