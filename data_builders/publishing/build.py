"""Write any task family as a dataset, with a config for each level."""

import inspect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import pyarrow as pa
import regex

from data_builders.capabilities import EpisodeSampler, HasCard
from data_builders.episodes import Episode, majority, prompt_columns, to_table
from data_builders.errors import TaskDescError, check_limit, first_line
from data_builders.families import sampling
from data_builders.family import Design, Level, TaskFamily, name_for, nats_of
from data_builders.publishing.cards import Card, escaped, markdown_table
from data_builders.publishing.publish import Output, publish

Splits = Mapping[str, Sequence[Episode]]

_ROWS_PER_TABLE = 5000
_TASKS_IN_A_CARD = 100
_AUTHORS = "The tasks belong to the family's authors. hf-taskdesc only arranged them as episodes."


def card_for(family: TaskFamily, levels: Sequence[Level], shots: int) -> Card:
    """Return the family's own card, or else one from its docstring and its levels."""
    if isinstance(family, HasCard):
        return family.card(levels, shots)
    information = [[level.name, "–" if level.nats is None else f"{level.nats:.3f}"] for level in levels]
    about = escaped(inspect.cleandoc(type(family).__doc__ or ""))
    method = f"{about}\n\n{markdown_table(['Level', 'Information (nats)'], information)}".strip()
    return Card(f"{type(family).__name__}, with and without task descriptions", method, "unknown", _AUTHORS)


def publish_sampled(
    output: Output, family: TaskFamily, designs: Sequence[Design], seed: int, sizes: Mapping[str, int], card: Card
) -> Path:
    """Publish an endless family, with a config for each design. `sizes` are the rows of each split."""
    rows = len(designs) * sum(sizes[split] for split in family.splits)
    check_limit("rows in a dataset", rows, "levels × (size + 2 × test_size)")
    samplers = [sampling.sampler_for(family, design, seed) for design in designs]
    if not card.baselines:
        sampling.check_sampler(samplers[0], "test", type(family).__name__)
        card = replace(
            card, baselines=majority_baselines(samplers[0].batch("test", min(sizes["test"], _ROWS_PER_TABLE)))
        )
    configs = {
        name: {split: _sampled(sampler, name, split, sizes[split]) for split in family.splits}
        for name, sampler in zip(config_names([design.level.name for design in designs]), samplers, strict=True)
    }
    return publish(output, configs, rows, card)


def publish_whole(output: Output, family: TaskFamily, levels: Sequence[str], shots: int, seed: int, card: Card) -> Path:
    """Publish a finite family's episodes in a config for each level. The first is the dataset's default."""
    splits = whole_splits(family, shots, seed)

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
    card = replace(card, baselines=majority_baselines(splits["test"]))
    return publish(output, configs, len(levels) * sum(map(len, splits.values())), card)


def whole_splits(family: TaskFamily, shots: int, seed: int) -> Splits:
    """Return every split of a family that is not endless, without descriptions."""
    return {
        split: [episode.with_shots(shots) for episode in sampling.whole_split(family, split, shots, seed)]
        for split in family.splits
    }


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


def _sampled(sampler: EpisodeSampler, config: str, split: str, size: int) -> Iterator[pa.Table]:
    if hasattr(sampler, "tables"):
        yield from sampler.tables(split, size)
        return
    schema = None
    for index, start in enumerate(range(0, size, _ROWS_PER_TABLE)):
        table = to_table(list(sampler.batch(split, min(_ROWS_PER_TABLE, size - start), index)))
        schema = schema or table.schema
        try:
            yield _in_config(table.cast(schema), config)
        except (pa.ArrowException, ValueError) as error:
            raise TaskDescError(
                f"Every episode's metadata needs the same keys and types: {first_line(error)}"
            ) from error


def _in_config(table: pa.Table, config: str) -> pa.Table:
    """A row's `condition` is its config's name."""
    return table.set_column(table.column_names.index("condition"), "condition", pa.repeat(config, len(table)))
