"""Make sure that what a run scores as `test` is new to its model."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.support.plugins import short_name
from data_builders.user_files.own_data import OwnData
from data_builders.user_files.sameness import Exchange, digest
from hf_taskdesc.data.run_data import Data, Tests
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store.trained_on import TrainedOn, digests_to_look_up


def check_own_split(data: Data) -> None:
    """Refuse data whose `test` repeats its `train`: the rows or, where `test_seen` promises unseen tasks, the tasks."""
    tests = data.tests.get("test", [])
    if "test_seen" in data.tests and (shared := _training_tasks_in_test(data)):
        raise TaskDescError(
            f"`test` is for unseen tasks, but {len(shared):,} of its tasks are training tasks too, such as "
            f"'{shared[0]}'. Move those to `test_seen` or, if they are other tasks, give them names of their own."
        )
    if isinstance(data.train, Sequence) and not (data.may_repeat or isinstance(data.family, OwnData)):
        trained = {_row(episode) for episode in data.train}
        if repeated := [episode for episode in tests if _row(episode) in trained]:
            raise TaskDescError(
                f"{len(repeated):,} of the {len(tests):,} rows to score in `test` are in `train` too, such as "
                f"{repeated[0].query[:60]!r}. Remove them from one split or, if they are of other tasks, name those in "
                "`task`."
            )


def unseen_warnings(data: Data) -> list[str]:
    """Return a warning if the levels have nats and `test` has training tasks.

    A report calls `test` unseen wherever the levels have nats, but such a family need not hold tasks out.
    """
    if data.info_nats is None or not (shared := _training_tasks_in_test(data)):
        return []
    return [f"Tasks of `test`, such as '{shared[0]}', are training tasks too. They are not unseen, as it says below."]


def check_same_split(earlier: Recipe, recipe: Recipe) -> None:
    """Refuse to score an `earlier` run's model on its own family under another split."""
    if recipe.data.dataset_name or source_of(recipe) != source_of(earlier):
        return
    was, now = earlier.split_settings, recipe.split_settings
    for key in now:
        if was[key] != now[key]:
            raise TaskDescError(
                f"{recipe.model.model_name_or_path} was trained with {key} = {was[key]}, not {now[key]}, so its "
                f"training tasks would be scored as unseen. Pass --{key} {was[key]}."
            )


def check_unseen_tasks(data: Data, trained: TrainedOn, model: str) -> None:
    """Refuse data that holds out tasks on which the model was trained."""
    tasks = {episode.task for episode in data.tests.get("test", ())}
    shared = sorted(task for task in tasks if digest(task) in trained.tasks)
    # Where levels have nats and all tasks are shared, the family holds none out, or gives them all one name.
    if shared and ("test_seen" in data.tests or (data.info_nats is not None and len(shared) < len(tasks))):
        raise TaskDescError(
            f"{model} was trained on {len(shared):,} of the {len(tasks):,} tasks that {data.name} holds out, such as "
            f"'{shared[0]}'. Score it on its own data, or on data that is split with the same seed and options."
        )


def rows_to_leave_out(data: Data, trained: TrainedOn) -> list[str]:
    """Return the digests of the rows of `test` that the model was trained on, as queries or as examples."""
    if data.may_repeat or not trained.rows:
        return []
    by_task = defaultdict(list)
    for episode in data.tests.get("test", ()):
        by_task[episode.task].append(digests_to_look_up(episode) & trained.rows)
    is_one_task = (len(by_task) == 1 or isinstance(data.family, OwnData)) and len(trained.tasks) <= 1
    # Another task may give an input the same output by chance, but hardly every input.
    same = [rows for task, rows in by_task.items() if is_one_task or digest(task) in trained.tasks or all(rows)]
    return sorted(set().union(*chain.from_iterable(same)))


def without_rows(data: Data, left_out: Collection[str]) -> tuple[Data, list[str]]:
    """Return the data without these rows of `test`, and what to tell the user.

    If no row would be left, the rows become `test_seen`, unless the data has that split already.
    """
    if not (left_out := set(left_out)):
        return data, []
    is_new = [left_out.isdisjoint(digests_to_look_up(episode)) for episode in data.tests["test"]]

    def kept(tests: Tests) -> Tests:
        if not any(is_new):
            return {"test_seen": tests.get("test_seen") or tests["test"]}
        return tests | {"test": [episode for episode, keep in zip(tests["test"], is_new, strict=True) if keep]}

    fate = "left out" if any(is_new) or "test_seen" in data.tests else "reported as `test_seen`"
    said = (
        f"The model was trained on {is_new.count(False):,} of the {len(is_new):,} rows of `test`, so they are {fate}."
    )
    probes = [replace(probe, tests=kept(probe.tests)) for probe in data.probes]
    return replace(data, tests=kept(data.tests), probes=probes), [said]


def source_of(recipe: Recipe) -> str:
    """Return the name of a run's dataset or family. A plug-in's folder is left out, since its path may vary."""
    return recipe.data.dataset_name or short_name(recipe.data.task_family)


def _training_tasks_in_test(data: Data) -> list[str]:
    seen = {episode.task for episode in [*data.training_sample, *data.tests.get("test_seen", ())]}
    return sorted((seen & {episode.task for episode in data.tests.get("test", ())}) - {""})


def _row(episode: Episode) -> tuple[str, Exchange]:
    return episode.task, Exchange.of("", episode.query, episode.answers[0])
