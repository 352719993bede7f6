"""Load a run's `Data` from the task family or the dataset that its recipe names."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import cast

import pandas as pd

from data_builders import wording
from data_builders.capabilities import HasSampler, HasWorkedReplies, KnowsItsDatasets, most_shots_of, scored_splits_of
from data_builders.episodes import TEST_SPLITS, Episode, metadata_columns
from data_builders.errors import TaskDescError, one_of
from data_builders.families import sampling
from data_builders.families.controls import Varied, donors_among, without_description
from data_builders.family import DESCRIPTION_CONTROLS, Design, ImpossibleControl, Level, TaskFamily
from data_builders.messages import TOOL_CALL
from data_builders.publishing.loading import built_shots
from data_builders.store.secrets import has_hidden, without_secrets
from data_builders.support.plugins import is_plugin_name, short_name
from data_builders.support.terminal import notice, status
from data_builders.user_files import own_data
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.tables import Options
from hf_taskdesc.data.dataset import Rows, StoredDataset
from hf_taskdesc.data.run_data import Data, Probe, Tests
from hf_taskdesc.scoring.labels import with_label_sets
from hf_taskdesc.scoring.scorers import CheckedScorer, scorer_of
from hf_taskdesc.settings.built_ins import FAMILY_KEYS
from hf_taskdesc.settings.families import OTHER_LEVEL, Designs, designs_for, family_class, make_family
from hf_taskdesc.settings.recipe import Recipe

_VOCABULARY_SAMPLE = 2000  # episodes of each endless split and level

SplitAt = Callable[[str, Level], Sequence[Episode]]  # a whole split at a level


class _UnknownFamily(TaskFamily):
    """A stand-in for the family of a dataset whose origin is unknown."""


def load_data(recipe: Recipe) -> Data:
    """Load a recipe's episodes, with each test episode ready to be asked and scored."""
    if recipe.has_own_data:
        data = _from_own_data(recipe)
    elif recipe.data.dataset_name:
        data = _from_dataset(recipe)
    elif recipe.family.endless:
        data = _from_sampler(recipe)
    else:
        data = _from_whole_splits(recipe, recipe.family, short_name(recipe.data.task_family), recipe.data.task_family)
    ready = _Preparation(recipe, data)
    probes = [replace(probe, tests=ready(probe.tests)) for probe in data.probes]
    validation = ready(data.watched)[own_data.VALIDATION] if data.validation else ()
    return replace(data, tests=ready(data.tests), probes=probes, validation=validation)


def _from_sampler(recipe: Recipe) -> Data:
    family, settings, seed = recipe.family, recipe.data, recipe.data_seed
    designs = recipe.designs(family)
    splits = _test_splits(recipe, family, family.splits)

    def tests_of(design: Design) -> Tests:
        sampler = sampling.sampler_for(family, design, seed)
        return {split: list(sampler.batch(split, settings.max_eval_samples)) for split in splits}

    def all_episodes() -> Iterator[Episode]:
        for level in dict.fromkeys([designs.test.level, *designs.train.levels, *map(family.level, family.levels)]):
            sampler = sampling.sampler_for(family, Design(level, settings.shots), seed)
            for split in family.splits:
                yield from sampler.batch(split, _VOCABULARY_SAMPLE)

    tests = tests_of(designs.test)
    data = Data(
        short_name(settings.task_family),
        family,
        settings.task_family,
        None,
        tests,
        all_episodes,
        is_sampled=True,
        may_repeat=True,
    )
    data.probes.extend(_probes(designs, tests_of))
    if "train" not in family.splits:
        return data
    sampler = sampling.sampler_for(family, designs.train, seed)
    if is_plugin_name(settings.task_family):
        sampling.check_sampler(sampler, "train", settings.task_family)
    size = settings.max_train_samples
    return replace(data, train=sampler.batch("train", size) if size else sampler)


def _from_own_data(recipe: Recipe) -> Data:
    settings, name = recipe.data, str(recipe.data.dataset_name)
    options = Options(
        settings.input_column,
        settings.output_column,
        settings.sheet,
        dataset_config=settings.dataset_config,
        dataset_revision=settings.dataset_revision,
        file_encoding=settings.file_encoding,
        input_prefix=settings.input_prefix,
    )
    role, validates = settings.description_role, bool(recipe.training.choosing_keys)
    family = own_data.read_own_data(
        name, options, settings.descriptions, settings.test_share, recipe.data_seed, role, validates
    )
    if own_data.FULL not in family.levels and (recipe.probes.description_dropout or recipe.probes.eval_conditions):
        raise TaskDescError(
            f"{name} has no instruction or system message to leave out. Give one with --descriptions FILE, whose "
            "first line is `full: your instruction`."
        )
    if recipe.training.task_prediction:
        raise TaskDescError(f"The rows of {name} name no task, so task_prediction has no label to teach.")
    if recipe.training.do_train and "train" not in family.splits:
        cause = "test_share = 1 leaves" if settings.test_share == 1 else f"{name} has only held-out splits, and so"
        raise TaskDescError(f"{cause} nothing to train on.")
    return _from_whole_splits(recipe, family, name, own_data.NAME)


def _from_whole_splits(recipe: Recipe, family: TaskFamily, name: str, family_name: str) -> Data:
    @cache
    def undescribed(split: str, shots: int) -> list[Episode]:
        return sampling.whole_split(family, split, shots, recipe.data_seed)

    @cache
    def split_at(split: str, level: Level) -> Sequence[Episode]:
        return sampling.described(family, undescribed(split, recipe.data.shots), [level])[level.name]

    def all_episodes() -> Iterator[Episode]:
        shots = max(recipe.data.shots, most_shots_of(family))
        for split in family.splits:
            for level in map(family.level, family.levels):
                yield from sampling.described(family, undescribed(split, shots), [level])[level.name]

    designs = recipe.designs(family)
    return _finite(recipe, Data(name, family, family_name, None, {}, all_episodes), designs, family.splits, split_at)


def _from_dataset(recipe: Recipe) -> Data:
    dataset = StoredDataset(recipe.data)
    own, shots = dataset.own_level(), recipe.data.shots
    designs, splits = (
        designs_for(recipe.data, recipe.probes, own, dataset.level, dataset.configs),
        dataset.splits(own.name),
    )
    family_name, family = _origin(recipe, dataset, own)
    controls = [designs.test.control, *(design.control for _, design in designs.probes)]
    # A family with its own sampler may keep its descriptions in the metadata too, so nothing else may alter them.
    if isinstance(family, HasSampler) and (designs.train.dropout or set(controls) & set(DESCRIPTION_CONTROLS)):
        raise TaskDescError(
            f"Only the family that built {dataset.name} can alter its descriptions, so description_dropout and those "
            f"controls need task_family: {family_name} in place of dataset_name."
        )

    @cache
    def split_at(split: str, level: Level) -> Sequence[Episode]:
        rows = dataset.rows(level.name, split)
        if level != own and rows.column("id") != dataset.rows(own.name, split).column("id"):
            raise TaskDescError(
                f"The configs '{own.name}' and '{level.name}' of {dataset.name} hold different queries."
            )
        return rows

    def all_episodes() -> Iterator[Episode]:
        for config in dict.fromkeys([own.name, *dataset.configs]):
            for rows in dataset.splits(config).values():
                yield from Rows(rows)

    if "shots" not in recipe.given and (built := built_shots(dataset.name, recipe.data.dataset_revision) or 0) > shots:
        notice(f"Using {shots} of each row's {built} examples. For all of them, pass --shots {built}.")
    is_drawn = family.endless or "size" in (dataset.family_settings() or ())
    data = Data(dataset.title, family, family_name, None, {}, all_episodes, may_repeat=is_drawn)
    return _finite(recipe, data, designs, [*splits], split_at)


def _origin(recipe: Recipe, dataset: StoredDataset, level: Level) -> tuple[str | None, TaskFamily]:
    """Find the family that built a dataset: the one that the user names, or a built-in one that knows its own rows."""

    def recognising(name: str) -> TaskFamily | None:
        kind = family_class(name)
        return kind.for_dataset(dataset.splits(level.name)) if isinstance(kind, KnowsItsDatasets) else None

    if recipe.takes_task_options:
        return recipe.trusted_family, recognising(recipe.trusted_family) or _as_built(recipe, dataset)
    for name in FAMILY_KEYS:
        if family := recognising(name):
            return name, family
    return None, _UnknownFamily()


def _as_built(recipe: Recipe, dataset: StoredDataset) -> TaskFamily:
    """Make the user's family with the options and seed that built the dataset, on which its references may depend."""
    built = dataset.family_settings()
    if built is None:
        notice(f"{dataset.name} does not say how it was built, so the family gets this run's task_options and seed.")
        return recipe.family
    stored = built.get("task_options", {})
    options = recipe.data.task_options or stored
    if has_hidden(options):
        raise TaskDescError(f"{dataset.name} was built with task_options {stored}. Pass those, with what [key] hides.")
    given = without_secrets({"task_options": options})["task_options"]
    if given.keys() != stored.keys() or any(
        given[key] != each and not has_hidden(each) for key, each in stored.items()
    ):
        raise TaskDescError(f"{dataset.name} was built with task_options {stored}, so leave yours out.")
    return make_family(recipe.trusted_family, options, built["seed"], recipe.data.source)


def _finite(recipe: Recipe, data: Data, designs: Designs, splits: Sequence[str], split_at: SplitAt) -> Data:
    """Return `data` with its training, test and probe episodes chosen from whole splits."""
    settings = recipe.data

    def varied(split: str, design: Design, size: int | None, tasks: Sequence[str] | None = None) -> Varied:
        at_levels = {level.name: split_at(split, level) for level in design.levels}
        skipped = 0 if split == "train" else settings.skip_queries
        rows = _chosen_rows(next(iter(at_levels.values())), size, tasks, skipped)
        if not rows:
            raise TaskDescError(f"skip_queries = {skipped} leaves no query of '{split}': no task has more than that.")
        borrowing = design.levels if design.control in DESCRIPTION_CONTROLS else ()
        lenders = {level.name: donors(split, level) for level in borrowing}
        return Varied(at_levels, rows, design, [recipe.data_seed], lenders, data.family.contradicts, dropped)

    def dropped(episode: Episode) -> Episode:
        """A whole prompt may have words in the user's message too, which only the family of the rows can take out."""
        is_own = isinstance(data.family, own_data.OwnData)
        return cast(Episode, data.family.describe(episode, BASELINE)) if is_own else without_description(episode)

    def donors(split: str, level: Level) -> Sequence[Episode]:
        """Return the episodes that lend descriptions: the split's own, or every split's if its own all share one.

        They do where the split is a single unseen task.
        """
        own = donors_among(split_at(split, level))
        if len({episode.description for episode in own}) > 1:
            return own
        return [episode for each in splits for episode in donors_among(split_at(each, level))]

    def tests_of(design: Design) -> Tests:
        tests = {}
        for split in _test_splits(recipe, data.family, splits):
            if wanted := _wanted_tasks(settings.tasks, split, splits, lambda each: split_at(each, design.level)):
                tests[split] = list(varied(split, design, settings.max_eval_samples, wanted))
            elif not settings.tasks:
                tests[split] = list(varied(split, design, settings.max_eval_samples))
        return tests

    tests = tests_of(designs.test)
    if not tests:
        raise TaskDescError(f"None of the tasks {settings.tasks} is in the splits that are scored.")
    train = varied("train", designs.train, settings.max_train_samples) if recipe.training.do_train else None
    data = replace(data, train=train, tests=tests, probes=_probes(designs, tests_of))
    if recipe.training.choosing_keys:
        return replace(data, validation=list(varied(own_data.VALIDATION, designs.train, settings.max_eval_samples)))
    return data


def _test_splits(recipe: Recipe, family: TaskFamily, available: Sequence[str]) -> list[str]:
    usual = [split for split in scored_splits_of(family) if split in available]
    wanted: Sequence[str] = recipe.data.eval_splits or usual or ["test"]
    return [
        one_of(f"split of {recipe.data.dataset_name or recipe.data.task_family}", split, available) for split in wanted
    ]


def _probes(designs: Designs, tests_of: Callable[[Design], Tests]) -> list[Probe]:
    """One recipe serves every level of a sweep, so a control that is impossible at this one is passed over."""
    probes = []
    for name, design in designs.probes:
        try:
            probes.append(Probe(name, design.control, tests_of(design)))
        except ImpossibleControl as error:
            if name == OTHER_LEVEL:
                raise
            status(f"Leaving out the control {name}. {error}")
    return probes


def _wanted_tasks(
    wanted: Sequence[str] | None, split: str, splits: Sequence[str], episodes_of: Callable[[str], Sequence[Episode]]
) -> list[str]:
    """Return those of the `wanted` tasks that are in this split. Each must be in some test split."""
    if not wanted:
        return []
    known = {each: set(_tasks_of(episodes_of(each))) for each in TEST_SPLITS if each in splits}
    every_task = sorted(set().union(*known.values()))
    return [task for task in wanted if one_of("task", task, every_task) in known[split]]


def _tasks_of(episodes: Sequence[Episode]) -> list[str]:
    return episodes.column("task") if isinstance(episodes, Rows) else [episode.task for episode in episodes]


def _chosen_rows(
    episodes: Sequence[Episode], size: int | None, wanted: Sequence[str] | None, skipped: int
) -> Sequence[int]:
    """Make a fixed random choice of rows, spread over the tasks as evenly as can be. It is the same at every level.

    Each task's rows are taken in one order whatever the size, after the first `skipped` of them.
    """
    if not wanted and not skipped and (size is None or size >= len(episodes)):
        return range(len(episodes))
    tasks = pd.Series(_tasks_of(episodes)).sample(frac=1, random_state=0)
    if wanted:
        tasks = tasks[tasks.isin(wanted)]
    place_in_task = tasks.groupby(tasks).cumcount()
    place_in_task = place_in_task[place_in_task >= skipped]
    return sorted(place_in_task.sort_values(kind="stable").index[:size].tolist())


@dataclass(frozen=True)
class _Preparation:
    """A step that gives test episodes their scorer, label set and any worked reply, so faults show before any work."""

    recipe: Recipe
    data: Data

    def __call__(self, tests: Tests) -> Tests:
        reply, family = self.recipe.prompt.reply, self.data.family
        worked = family.worked_reply(reply) if reply != "answer" and isinstance(family, HasWorkedReplies) else None
        if reply != "answer" and not worked:
            raise TaskDescError(f"reply: {reply} asks for a task's parameters, which {self.data.name} cannot do.")
        chosen, options = self.recipe.trusted_scoring, self.recipe.data.scoring_options
        scorers = cache(partial(CheckedScorer.named, options=options))
        # A family is the user's own code, so the scorers that it names may be imported. A dataset's may not.
        is_trusted = chosen or not self.recipe.data.dataset_name

        def prepared(episode: Episode) -> Episode:
            episode = wording.with_reasoning_apart(episode)
            if episode.scoring == TOOL_CALL:
                return episode
            scoring = chosen or episode.scoring
            needs_making = is_trusted if is_plugin_name(scoring) else options
            scorer = scorers(scoring) if needs_making else None
            if (scoring, scorer, worked) == (episode.scoring, None, None):
                return episode
            return replace(episode, scoring=scoring, scorer=scorer, worked=worked)

        ready = {split: with_label_sets(list(map(prepared, episodes))) for split, episodes in tests.items()}
        metadata_columns([episode for episodes in ready.values() for episode in episodes])
        for episodes in ready.values():
            for episode in {each.scoring: each for each in episodes}.values():
                scorer_of(episode)(episode.answers[0], list(episode.answers), episode)
            for episode in episodes:
                scorer_of(episode).check_answers([episode.answers])
        return ready
