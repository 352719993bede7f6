"""Run `taskdesc build` for CoFE, spelling or any task family: write it as a dataset, with a config for each level.

Each `build_` function writes a folder and returns its path. All take `format`, which is `episodes` or `messages`,
`push_to_hub`, a repo id to upload the folder to, and `private`, which makes a new repo private.
"""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import regex

from data_builders import cofe, sampling, spelling
from data_builders.cards import PAPER, Card, escaped, markdown_table
from data_builders.episodes import Episode, majority, prompt_columns, to_table
from data_builders.errors import TaskDescError, at_least, check_limit, first_line
from data_builders.exports import EPISODES
from data_builders.family import Design, Level, TaskFamily, name_for, nats_of
from data_builders.files import Folder
from data_builders.publish import Output, publish
from data_builders.upstream import Upstream

Splits = Mapping[str, Sequence[Episode]]

_ROWS_PER_TABLE = 5000
_TASKS_IN_A_CARD = 100
_COFE_FIELDS = {
    "category": "How the query recombines the examples.",
    "target": "The slot asked for: `predicate`, `agent`, `theme` or `recipient`.",
}


def build_cofe(
    output_dir: Folder,
    *,
    source: Folder | None = None,
    variant: str = cofe.VARIANTS[0],
    shots: int = cofe.MAX_SHOTS,
    seed: int = 0,
    format: str = EPISODES,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """Build CoFE's 12 tasks, with the configs `full`, `partial` and `none`. `source` is a local copy of upstream."""
    output = Output(output_dir, format, push_to_hub, private)
    at_least(0, shots=shots, seed=seed)
    family = cofe.Cofe(seed, source, variant)
    splits = whole_splits(family, shots, seed)
    trained = "; ".join(sorted({episode.task for episode in splits["train"]}))
    card = Card(
        "cofe",
        {"variant": variant, "shots": shots, "seed": seed},
        "CoFE with full, partial and no task descriptions",
        "A task is a category of recombination and a slot of the first clause's semantic parse. A nested argument's "
        "answer is its preposition. `full` names the category and the slot, `partial` the category, and `none` "
        f"neither. `train` has four tasks ({trained}) and `test` the other eight, on the other half of the queries. "
        "The labels are CoFE's, including some that confuse agent and theme, which COGS later corrected.",
        majority_baselines(splits["test"]),
        "mit",
        credit(cofe.UPSTREAM, "MIT", "CoFE is by An et al. (2023), and is built on COGS (Kim and Linzen, 2020)."),
        _COFE_FIELDS,
    )
    return publish_splits(output, family, ("full", "partial", "none"), splits, card)


def build_spelling(
    output_dir: Folder,
    *,
    source: Folder | None = None,
    shots: int = 10,
    seed: int = 0,
    format: str = EPISODES,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """Build four spelling tasks, with the configs `full`, `partial`, `none` and `vague`. `source` is as for CoFE."""
    output = Output(output_dir, format, push_to_hub, private)
    at_least(0, shots=shots, seed=seed)
    check_limit("shots", shots)
    family = spelling.Spelling(seed, source)
    splits = whole_splits(family, shots, seed)
    instructions = [[name, task.full, task.partial, task.vague] for name, task in spelling.TASKS.items()]
    card = Card(
        "spelling",
        {"shots": shots, "seed": seed},
        "Spelling tasks with full, partial, vague and no instructions",
        "`test` has upstream's `execute` queries. `train` has the same four tasks on its `induce` inputs, which also "
        "supply all examples. No test word or sentence occurs in `train` or in any example. The first two tasks' full "
        "and partial instructions are the paper's, and the others are this project's.\n\n"
        + markdown_table(["Task", "full", "partial", "vague"], instructions),
        majority_baselines(splits["test"]),
        "apache-2.0",
        credit(spelling.UPSTREAM, "Apache-2.0", "The inputs and outputs are by Honovich et al. (2022)."),
    )
    return publish_splits(output, family, ("full", "partial", "none", "vague"), splits, card)


def publish_family(
    output: Output,
    family: TaskFamily,
    settings: dict[str, object],
    shots: int,
    seed: int,
    sizes: Mapping[str, int],
    licence: str,
) -> Path:
    """Publish a family that has no card of its own. `sizes` are the rows of each split, if it is endless."""
    levels = [family.level(name) for name in family.levels]
    if family.endless:
        sampler = sampling.sampler_for(family, Design(levels[0], shots), seed)
        sampling.check_sampler(sampler, "test", type(family).__name__)
        tested = list(sampler.batch("test", min(sizes["test"], _ROWS_PER_TABLE)))
    else:
        splits = whole_splits(family, shots, seed)
        tested = list(splits["test"])
    information = [[level.name, "–" if level.nats is None else f"{level.nats:.3f}"] for level in levels]
    about = inspect.cleandoc(type(family).__doc__ or "")
    method = f"{escaped(about)}\n\n{markdown_table(['Level', 'Information (nats)'], information)}".strip()
    authors = "The tasks belong to the family's authors. hf-taskdesc only arranged them as episodes."
    title = f"{type(family).__name__}, with and without task descriptions"
    card = Card("family", settings, title, method, majority_baselines(tested), licence, authors)
    if not family.endless:
        return publish_splits(output, family, family.levels, splits, card)

    rows = len(levels) * sum(sizes[split] for split in family.splits)
    check_limit("rows in a dataset", rows, "levels × rows in each")
    configs = {
        name: {split: _sampled(family, Design(level, shots), seed, split, sizes[split]) for split in family.splits}
        for name, level in zip(config_names(family.levels), levels, strict=True)
    }
    return publish(output, configs, rows, card)


def whole_splits(family: TaskFamily, shots: int, seed: int) -> Splits:
    """Return every split of a family that is not endless, without descriptions."""
    return {
        split: [episode.with_shots(shots) for episode in sampling.whole_split(family, split, shots, seed)]
        for split in family.splits
    }


def publish_splits(output: Output, family: TaskFamily, levels: Sequence[str], splits: Splits, card: Card) -> Path:
    """Publish the same episodes in a config for each level. The first is the dataset's default."""

    @lru_cache(maxsize=1)  # configs are written one after another
    def at_level(level: Level) -> dict[str, Sequence[Episode]]:
        return {split: sampling.described(family, episodes, [level])[level.name] for split, episodes in splits.items()}

    def tables(level: Level, config: str, split: str) -> Iterator[pa.Table]:
        columns = prompt_columns(episode for episodes in at_level(level).values() for episode in episodes)
        yield _in_config(to_table(at_level(level)[split], columns), config)

    configs = {
        config: {split: tables(family.level(level), config, split) for split in splits}
        for config, level in zip(config_names(levels), levels, strict=True)
    }
    return publish(output, configs, len(levels) * sum(map(len, splits.values())), card)


def config_names(levels: Sequence[str]) -> list[str]:
    """Return a config's name for each level, and refuse levels whose names would collide.

    Each names a folder, and is part of the names of cache files, which have 255 bytes at most.
    """
    names = [regex.sub(r"[^\w-]+", "_", name).encode()[:80].decode(errors="ignore") for name in levels]
    # A level that is named by its information keeps its point, so that `info_nats` finds its config.
    names = [
        level if level == name_for(nats_of(level) or 0) else name for level, name in zip(levels, names, strict=True)
    ]
    if len({name.casefold() for name in names}) < len(names):
        raise TaskDescError("Descriptions name configs here, so their names must differ in their letters or digits.")
    return names


def majority_baselines(episodes: Sequence[Episode]) -> str:
    """Return a card's section on what the commonest answer scores."""
    answers = defaultdict(list)
    for episode in episodes:
        answers[episode.task].append(episode.answers)
    if len(answers) > _TASKS_IN_A_CARD:
        share = majority([episode.answers for episode in episodes])
        return f"Always giving the commonest answer is right for {share:.3f} of `test`."
    rows = [[task, len(answers[task]), f"{majority(answers[task]):.3f}"] for task in sorted(answers)]
    table = markdown_table(["Task", "Queries", "Majority baseline"], rows)
    return f"The accuracy on `test` of always giving a task's commonest answer:\n\n{table}"


def _sampled(family: TaskFamily, design: Design, seed: int, split: str, size: int) -> Iterator[pa.Table]:
    sampler, schema = sampling.sampler_for(family, design, seed), None
    for index, start in enumerate(range(0, size, _ROWS_PER_TABLE)):
        table = to_table(list(sampler.batch(split, min(_ROWS_PER_TABLE, size - start), index)))
        schema = schema or table.schema
        try:
            yield _in_config(table.cast(schema), config_names([design.level.name])[0])
        except (pa.ArrowException, ValueError) as error:
            raise TaskDescError(
                f"Every episode's metadata needs the same keys and types: {first_line(error)}"
            ) from error


def _in_config(table: pa.Table, config: str) -> pa.Table:
    """A row's `condition` is its config's name."""
    return table.set_column(table.column_names.index("condition"), "condition", pa.repeat(config, len(table)))


def credit(upstream: Upstream, licence: str, authors: str) -> str:
    """Return a card's section on whose data the dataset holds."""
    return (
        f"{licence}, as upstream: {upstream.link} at commit `{upstream.commit}`, whose licence and notices apply. "
        f"{authors} They are recast here as episodes, after the paper {PAPER}."
    )
