"""Offer a fine-tuning file or dataset, as people ship it, as a family whose description is each row's instruction."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.family import WRONG, Level, TaskFamily
from data_builders.store.migration import instruction_hash
from data_builders.support.files import Folder
from data_builders.support.terminal import notice
from data_builders.user_files import tables
from data_builders.user_files.answers import scoring_for
from data_builders.user_files.asked import as_shown, columns_for, has_varying_instructions, without_instructions
from data_builders.user_files.cells import input_text
from data_builders.user_files.columns import TRAINING_LIMITS, Columns, variable_for
from data_builders.user_files.descriptions import BASELINE, Levels, descriptions_in, for_tasks, read_levels
from data_builders.user_files.left_out import LeftOut, Unusable
from data_builders.user_files.pairs import Pair, Pool, without_twins
from data_builders.user_files.reader import read_splits
from data_builders.user_files.rows import INSTRUCTION, READ, SYSTEM
from data_builders.user_files.sameness import Exchange, bare, digests_of, exchanges_in, trained_digests
from data_builders.user_files.splitting import grouped, hold_out, opening_of, random_places
from data_builders.user_files.templates import Description, MessagesPrompt, WholePrompt, described

NAME, FULL = "own_data", "full"  # the family's name in the results, and the level of the prompt that is trained on
AS_TRAINED = "as_trained"  # a description of this name is only for rows that have no instruction
VALIDATION = "validation"
CALLS = "tool calls"  # the task of the held-out replies that call tools

_VALIDATION_SHARE, _MOST_TO_VALIDATE = 0.1, 500  # of the training rows

# Where all rows have one instruction, there is no other row to take a wrong one from.
_UNRELATED = "Write a short poem about the sea."

Role = Literal["auto", "user", "system"]  # of the message that holds a description
Parts = dict[str, list[Pair]]  # by split
Prompts = dict[str, Mapping[str, Description]]  # by level, and then by the row's instruction


class OwnData(TaskFamily):
    """Your own rows. Their levels are `none`, `wrong`, any rewordings, and `full`."""

    def __init__(
        self,
        task: str,
        parts: Parts,
        prompts: Prompts,
        left_out: LeftOut,
        supplied: str | None,
        templates: Mapping[str, WholePrompt],
    ) -> None:
        """`supplied` is the name of the description that is the level `full`, if the rows' instructions are not.

        The `templates` decide which columns make a row's input.
        """
        self.task, self.parts, self.splits, self.left_out = task, parts, list(parts), left_out
        self.supplied, self.templates, self._prompts = supplied, templates, prompts
        self._has_whole_prompts = any(isinstance(each, WholePrompt) for at in prompts.values() for each in at.values())
        # Test prompts take their examples from here, and so do not change when validation rows are set aside.
        self._all_training_rows = parts.get("train", parts["test"])
        self.levels = [BASELINE, *prompts]
        self._scoring = scoring_for([row for rows in parts.values() for row in rows])

    def level(self, wanted: str | float) -> Level:
        return super().level(FULL if wanted == self.supplied else wanted)

    def episodes(self, split: str, shots: int, rng: np.random.Generator) -> list[Episode]:
        return [
            row.episode(
                self._examples_for(row, split, shots, rng) if shots else [],
                self._scoring(row),
                id=f"{split}-{number} ({row.where})",
                task=CALLS if row.is_call and split == "test" else self.task,
                metadata={"instruction_hash": instruction_hash(row.instruction)},
            )
            for number, row in enumerate(self.parts[split])
        ]

    def describe(self, episode: Episode, level: str) -> Episode:
        row = self.row_of(episode)
        if self._has_whole_prompts and episode.condition:  # another level has rewritten its turns
            plain = row.episode(episode.examples, episode.scoring)
            episode = replace(episode, user_messages=plain.user_messages, description_role=row.role, fixed_turns=())
        examples = self._by_input if episode.examples else {}
        return described(episode, self._prompt(row, level), [*(examples[given] for given, _ in episode.examples), row])

    def row_of(self, episode: Episode) -> Pair:
        """Return the row that an episode asks."""
        split, number = episode.id.partition(" ")[0].split("-")
        return self.parts[split][int(number)]

    def count_rows(self, episodes: Iterable[Episode]) -> int:
        """Count the rows that these episodes ask. A held-out conversation is asked for its last call too."""
        return len({self.row_of(episode).where for episode in episodes})

    def only_prompt(self, level: str) -> Description | None:
        """Return the description that all training rows have at this level, if they have the same."""
        first, *others = {self._prompt(row, level) for row in self.parts["train"]}
        return None if others else first

    def limits_of_study(self) -> Iterator[str]:
        """Say how many held-out rows cannot tell whether the instruction matters."""
        rows = self.parts["test"]
        if lacking := sum(not row.instruction for row in rows):
            yield f"{lacking:,} of the {len(rows):,} held-out rows have no instruction, and are the same in every test."
        if alone := sum(not row.input for row in rows):
            yield f"{alone:,} of the {len(rows):,} held-out rows have no input, and ask nothing by themselves."

    def _prompt(self, row: Pair, level: str) -> Description:
        if level == BASELINE or not row.instruction:
            return ""
        if row.instruction not in self._prompts[level]:
            raise TaskDescError(f"To train on '{level}', give a rewording of {row.instruction[:60]!r} too.")
        return self._prompts[level][row.instruction]

    def _examples_for(self, row: Pair, split: str, shots: int, rng: np.random.Generator) -> list[tuple[str, str]]:
        pool = (self._test_pools if split == "test" else self._pools).get(row.instruction, Pool([]))
        pool.check(shots, f" of one turn, with the instruction of {row.where},")
        return pool.draw(shots, rng).examples_for(row, shots)

    @cached_property
    def _pools(self) -> dict[str, Pool]:
        rows = self.parts["train"]
        return self._test_pools if rows is self._all_training_rows else _pools_of(rows)

    @cached_property
    def _test_pools(self) -> dict[str, Pool]:
        return _pools_of(self._all_training_rows)

    @cached_property
    def _by_input(self) -> dict[str, Pair]:
        return {row.input: row for pool in self._test_pools.values() for group in pool.groups for row in group}

    def set_validation_aside(self, seed: int, texts: Sequence[Description]) -> None:
        """Move some of the training rows to `validation`."""
        rows = self.parts["train"]
        rows = grouped(rows, share := min(_VALIDATION_SHARE, _MOST_TO_VALIDATE / len(rows)), texts)
        train, validation = hold_out(rows, share, random_places(rows, np.random.default_rng(seed)))
        if not validation:
            raise TaskDescError("it needs three different inputs or more: to train, to validate and to test on.")
        self.parts |= {"train": train, VALIDATION: _to_score(validation, train, self.left_out)}
        self.splits = list(self.parts)


def _pools_of(training_rows: Iterable[Pair]) -> dict[str, Pool]:
    """Examples are single turns of training rows that have the same instruction."""
    rows = defaultdict(list)
    for row in training_rows:
        if row.input and row.is_one_exchange:
            rows[row.instruction].append(row)
    return {instruction: Pool(its_rows) for instruction, its_rows in rows.items()}


@dataclass(frozen=True)
class Prompting:
    """How a user's descriptions apply to their rows. `where` names the descriptions in a message."""

    levels: Levels
    where: str
    options: tables.Options
    role: Role
    columns: Columns

    @classmethod
    def of(cls, levels: Levels, where: str, options: tables.Options, role: Role) -> "Prompting":
        """Find the columns to read, and the options to read them with."""
        if not levels:  # a table's inputs are labelled only after a description, as in an audit
            options = replace(options, input_prefix=options.input_prefix or "")
        return cls(levels, where, options, role, columns_for(options, descriptions_in(levels), limits=TRAINING_LIMITS))

    def applied(self, parts: Parts, left_out: LeftOut, is_scored: bool = True) -> tuple[Parts, str | None]:
        """Return the rows as the model sees them, and the name of any description that replaces their instructions.

        If the rows are to be scored, those that a prompt holds as its examples are left out.
        """
        levels, columns, shown = self.levels, self.columns, Parts()
        _tell_of_unsent(next(iter(parts.values()))[0], columns)
        has_instructions = any(row.instruction for rows in parts.values() for row in rows)
        own_name = _own_name(levels, has_instructions, self.where)
        if has_instructions and levels and not any(map(columns.is_shown, (*SYSTEM, *INSTRUCTION))):
            _tell_of_instructions(own_name, levels)
        varies = bool(own_name) and has_varying_instructions(chain(*parts.values()), columns)
        texts = [each for each in descriptions_in(levels) if is_scored or not isinstance(each, MessagesPrompt)]
        for split, rows in parts.items():
            rows = as_shown(rows, columns, texts, left_out)
            rows = without_instructions(rows, varies) if own_name else rows
            shown[split] = rows if self.role == "auto" else [replace(row, role=self.role) for row in rows]
        return shown, own_name

    def family(self, source: tables.Source, parts: Parts, own_name: str | None, left_out: LeftOut) -> OwnData:
        """Return the family of rows that `applied` has given."""
        levels = dict[str, Any](self.levels)
        templates = {
            FULL if key == own_name else key: each for key, each in levels.items() if isinstance(each, WholePrompt)
        }
        own = levels.pop(own_name, None) if own_name else None
        levels.pop(AS_TRAINED, None)
        if own:
            parts = {split: [replace(row, instruction=str(own)) for row in rows] for split, rows in parts.items()}
        prompts = _prompts(parts, own, levels, self.where)
        return OwnData(tables.name_of(source), parts, prompts, left_out, own_name, templates)


def read_own_data(
    name: str,
    options: tables.Options,
    descriptions: Folder | Mapping[str, Any] | None,
    test_share: float | None,
    seed: int,
    role: Role = "auto",
    validates: bool = False,
) -> OwnData:
    """Read a file, a folder or a Hub dataset, and hold out some rows unless it has a split for that.

    With `validates`, further rows are held out, by which training may choose. The test rows stay the same.
    """
    where = "descriptions" if isinstance(descriptions, Mapping) else str(descriptions)
    levels = {} if descriptions is None else read_levels(descriptions, options.file_encoding)
    prompting, left_out = Prompting.of(levels, where, options, role), LeftOut()
    with tables.naming(name):
        read = read_splits(name, prompting.columns, prompting.options, left_out, validates)
        parts, own_name = prompting.applied(read, left_out)
        given = parts.pop(VALIDATION, None)
        parts = _split(parts, test_share, seed, texts := descriptions_in(levels), name)
        parts["test"] = _to_score(parts["test"], parts.get("train", ()), left_out)
        if given and "train" in parts:
            parts[VALIDATION] = _to_score(given, [*parts["train"], *parts["test"]], left_out)
    family = prompting.family(name, parts, own_name, left_out)
    if validates and "train" in parts and not given:
        with tables.naming(name):
            family.set_validation_aside(seed, texts)
    return family


def _tell_of_unsent(row: Pair, columns: Columns) -> None:
    def is_used(name: str, cell: object) -> bool:
        if columns.is_shown(name) or name in (columns.input.partition(".")[0], columns.output.partition(".")[0]):
            return True
        if variable_for(name) not in READ:
            return False
        is_text = isinstance(cell, str) and not cell.lstrip().startswith("[")
        return not is_text or variable_for(name) == "rejected" or input_text(cell) in row.instruction + row.input

    if unsent := [name for name, cell in row.cells.items() if not is_used(name, cell)]:
        notice(f"Columns that the model does not see: {', '.join(unsent)}.")


def _tell_of_instructions(own_name: str | None, levels: Levels) -> None:
    if own_name:
        notice("The prompt takes the place of a row's own system message, and of an instruction that all rows share.")
    elif (first := next(iter(levels))) != AS_TRAINED:
        notice(
            f"Rows have their own instructions, so '{first}' is only tested as a rewording, unless you call it 'full'."
        )


def _own_name(levels: Levels, has_instructions: bool, where: str) -> str | None:
    """Name the description to train on, if that is not each row's own instruction. The others reword it."""
    name = FULL if FULL in levels else next(iter(levels), None)
    if name is None or (has_instructions and name != FULL and not isinstance(levels[name], WholePrompt)):
        return None
    if isinstance(levels[name], Mapping):
        raise TaskDescError(f"in {where}, '{name}' is the prompt to train on, so it must be one text or one prompt.")
    return name


def _split(parts: Parts, share: float | None, seed: int, texts: Sequence[Description], name: str) -> Parts:
    # Conversations that open alike are of one group.
    parts = {split: [replace(row, group=bare(opening_of(row))) for row in rows] for split, rows in parts.items()}
    if share == 1 or "train" not in parts:
        return {"test": parts.get("test") or parts["train"]}
    if "test" in parts:
        if not share:
            return parts
        notice(f"test_share holds out some training rows, in place of the test split of {name}.")
    rows = grouped(parts["train"], share, texts)
    train, test = hold_out(rows, share, random_places(rows, np.random.default_rng(seed)))
    if not test:
        raise TaskDescError("it needs at least two different inputs: one to train on, and one to hold out.")
    return {"train": train, "test": test}


def _to_score(held_out: Sequence[Pair], trained: Sequence[Pair], left_out: LeftOut) -> list[Pair]:
    """Return each held-out row once, with its last call, unless training asks the same, as in many published splits."""
    rows = [each for row in held_out for each in row.to_score()]
    exchanges = [each for row in trained for each in exchanges_in(row.instruction, row.conversation)]
    prompts, digests, new = {each.prompt for each in exchanges}, trained_digests(exchanges), []
    for row in rows:
        is_asked = Exchange.of(row.instruction, row.input, "").prompt in prompts
        if is_asked or digests_of(row.instruction, row.input, row.outputs) & digests:
            left_out.add(Unusable("are held out, and are training rows too"), row.where)
        else:
            new.append(row)
    if not new:
        raise TaskDescError("every held-out row is a training row too. Give it a test split of other rows, or none.")
    return without_twins(new, left_out, "repeat another held-out row")


def _prompts(parts: Parts, own: Description | None, levels: Levels, where: str) -> Prompts:
    """Return the descriptions of every level but `none`. Data with no instruction has no such level."""
    instructions = sorted({row.instruction for rows in parts.values() for row in rows} - {""})
    if not instructions:
        return {}
    tested = sorted({row.instruction for row in parts["test"]} - {""})
    prompts: Prompts = {WRONG: _wrong_ones(instructions)}
    for name, level in levels.items():
        if isinstance(level, Mapping):  # it may well reword training rows' instructions too
            for_tasks({name: {key: level.get(key) for key in tested}}, tested, where)
            prompts[name] = {instruction: text for instruction, text in level.items() if text}
        elif len(tested) > 1 and name != WRONG and isinstance(level, str):
            raise TaskDescError(
                f"{where}: the data has {len(tested):,} instructions, so one text cannot reword them. Map each to its "
                f"rewording, as in `{name}: {{instruction: rewording}}`."
            )
        else:
            prompts[name] = dict.fromkeys(instructions, level)
    return prompts | {FULL: {instruction: own or instruction for instruction in instructions}}


def _wrong_ones(instructions: list[str]) -> dict[str, str]:
    """Give each instruction another in its place."""
    if len(instructions) < 2:
        return dict.fromkeys(instructions, _UNRELATED)
    shuffled = [instructions[index] for index in np.random.default_rng(0).permutation(len(instructions))]
    return dict(zip(shuffled, [*shuffled[1:], shuffled[0]], strict=True))
