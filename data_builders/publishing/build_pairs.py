"""Run `taskdesc build pairs`, which writes a user's own inputs, outputs and descriptions as a dataset."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from data_builders.episodes import SCORINGS, SPELLINGS
from data_builders.errors import TaskDescError, at_least, one_of
from data_builders.publishing.build import config_names, publish_whole
from data_builders.publishing.cards import Card, escaped, markdown_table
from data_builders.publishing.exports import EPISODES
from data_builders.publishing.publish import Output
from data_builders.support.files import Folder
from data_builders.support.plugins import is_plugin_name
from data_builders.user_files import natural_instructions
from data_builders.user_files.asked import read_tasks
from data_builders.user_files.descriptions import BASELINE, descriptions_in, for_tasks, read_descriptions, read_levels
from data_builders.user_files.left_out import LeftOut
from data_builders.user_files.pair_tasks import PairTasks, split_rows, split_tasks
from data_builders.user_files.pairs import sample_of
from data_builders.user_files.splitting import grouped
from data_builders.user_files.tables import Source, name_of
from data_builders.user_files.templates import Description, variables_of

_ROWS_IN_A_CARD = 100
_CREDIT = "The inputs, outputs and descriptions belong to their authors. hf-taskdesc only arranged them as episodes."


def build_pairs(
    output_dir: Folder,
    *,
    source: Source,
    descriptions: Folder | Mapping[str, Any] | None = None,
    task_column: str | None = None,
    shots: int | None = None,
    seed: int = 0,
    test_share: float = 0.2,
    test_tasks: Sequence[str] | None = None,
    max_task_size: int | None = None,
    scoring: str = "normalised",
    license: str = "unknown",
    format: str = EPISODES,
    push_to_hub: str | None = None,
    private: bool = False,
    **columns: Any,
) -> Path:
    """Build a dataset of your own task or tasks, with a config for each level of description and one for `none`.

    Args:
        output_dir: The dataset's folder.
        source: A file, a folder or a Hub dataset of inputs and outputs, a table in memory, or a folder of
            Super-NaturalInstructions task files.
        descriptions: `name: text`, or for many tasks `level: {task: text}`, as a mapping or a YAML file. In place
            of a text there may be a whole prompt, `{system: …, user: …}` or `{messages: […]}`. Task files need
            none, since their definitions are the level `full`.
        task_column: The column that names each row's task.
        shots: Examples in each row. By default 10, where there are enough pairs, and none beside `messages`.
        seed: Decides the splits and the examples.
        test_share: The share that is held out: of the tasks, and of each training task's inputs. With 1, every
            task is in `test`, which is then the only split.
        test_tasks: The tasks to hold out, in place of a random share or of a clone's `splits/default/`.
        max_task_size: The most inputs to keep of each task, chosen at random.
        scoring: A built-in scorer, such as `exact`, `contains` or `json`, or the name of your own.
        license: For the card, as the Hub names it.
        format: `episodes`, or `messages` for conversations that TRL trains on.
        push_to_hub: A repo id to upload the folder to.
        private: Upload to a private repo only.
        **columns: `input_column`, `output_column`, `sheet`, `file_encoding`, `input_prefix`, `dataset_config`,
            `dataset_split` and `dataset_revision`, as for `run_audit`.
    """
    output = Output(output_dir, format, push_to_hub, private)
    at_least(0, shots=shots or 0, seed=seed)
    at_least(2, max_task_size=2 if max_task_size is None else max_task_size)
    if not 0 < test_share <= 1:
        raise TaskDescError(f"test_share must lie between 0 and 1, not {test_share}.")
    if not is_plugin_name(scoring):
        scoring = one_of("scoring", SPELLINGS.get(scoring, scoring), SCORINGS)
    task_files, left_out = natural_instructions.task_files(source), LeftOut()
    has_many = bool(task_files or task_column)
    if test_tasks and not has_many:
        raise TaskDescError("test_tasks needs a task_column.")
    if test_share == 1 and not has_many:
        raise TaskDescError("test_share = 1 needs a task_column. A single task takes its examples from `train`.")
    if descriptions is None and not task_files:
        raise TaskDescError("Give the descriptions, as in --descriptions descriptions.yaml.")

    # 1. Each task's pairs, and its description at each level. A file's own `full` replaces the definitions.
    read, encoding = read_levels if has_many else read_descriptions, columns.get("file_encoding")
    given = {} if descriptions is None else read(descriptions, encoding)
    levels: dict[str, Mapping[str, Description]] = {}
    if task_files:
        if unused := ["task_column"] if task_column else sorted(columns.keys() - {"file_encoding"}):
            raise TaskDescError(f"The source is a folder of task files, which has no use for {unused[0]}.")
        if set(variables_of(descriptions_in(given))) - {"input"}:
            raise TaskDescError("The source is a folder of task files, whose only column is {{ input }}.")
        if not test_tasks and test_share < 1:
            task_files, test_tasks = natural_instructions.published_split(task_files)
        tasks, levels["full"] = natural_instructions.read_files(task_files, encoding, max_task_size, seed, left_out)
    else:
        found = read_tasks(source, task_column or None, descriptions_in(given), left_out, **columns)
        tasks = {name: sample_of(pairs, max_task_size, np.random.default_rng(seed)) for name, pairs in found.items()}
    levels |= for_tasks(given, tasks, "descriptions" if isinstance(descriptions, Mapping) else descriptions)
    levels[BASELINE] = dict.fromkeys(tasks, "")

    # 2. The splits.
    tasks = {name: grouped(pairs, test_share, [at[name] for at in levels.values()]) for name, pairs in tasks.items()}
    if has_many:
        unseen = [test_tasks] if isinstance(test_tasks, str) else list(map(str, test_tasks or ()))
        parts = split_tasks(tasks, test_share, unseen, seed)
    else:
        parts = split_rows(name_of(source), tasks[name_of(source)], test_share, seed)
    family = PairTasks(parts, levels, scoring)

    # 3. The card.
    method = "\n\n".join([_method(family), *map(escaped, left_out.tell())])
    shots = family.shots_for(shots)
    optional = {
        "descriptions": None if descriptions is None else "FILE",
        **columns,
        "task_column": task_column,
        "test_tasks": [task for task, _, _ in family.parts["test"]] if test_tasks else None,
        "max_task_size": max_task_size,
    }
    settings = {"source": Path(source).name if isinstance(source, str | os.PathLike) else "FILE"} | {
        key: value for key, value in optional.items() if value is not None
    }
    settings |= {"shots": shots, "seed": seed, "test_share": test_share, "scoring": scoring, "license": license}
    title = f"{name_of(source)}, with and without task descriptions"
    card = Card(title, method, license, _CREDIT, builder="pairs", settings=settings)
    return publish_whole(output, family, family.levels, shots, seed, card)


def _method(family: PairTasks) -> str:
    configs = dict(zip(config_names(family.levels), family.descriptions.values(), strict=True))
    if family.splits == ["train", "test"]:
        table = markdown_table(["Config", "Description"], ([name, *texts.values()] for name, texts in configs.items()))
        method = "`train` and `test` hold the same task on different inputs. All examples come from `train`'s inputs."
        return f"{method}\n\n{table}"
    unseen = [task for task, _, _ in family.parts["test"]]
    rows = [[task, name, text] for name, texts in configs.items() for task, text in texts.items() if text]
    paragraphs = [
        "A query's examples come from its own task. `test` holds tasks that `train` lacks, and `test_seen` holds "
        "new queries of the training tasks, with examples from `train`'s inputs.",
        f"The unseen tasks: {escaped(', '.join(unseen))}.",
    ]
    if "train" not in family.parts:
        paragraphs = ["`test` holds every task. A query's examples are other rows of its own task."]
    if len(rows) <= _ROWS_IN_A_CARD:
        paragraphs.append(markdown_table(["Task", "Config", "Description"], sorted(rows)))
    return "\n\n".join(paragraphs)
