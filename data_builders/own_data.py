"""Offer a fine-tuning file or dataset, as people ship it, as a family whose description is each row's instruction."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal

import numpy as np

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.family import WRONG, TaskFamily
from data_builders.files import Folder, packaged
from data_builders.pairs import Pair, Pool, bare, last_message, transcript
from data_builders.terminal import notice, status
from data_builders.user_files import tables
from data_builders.user_files.columns import EARLIER, TRAINING_LIMITS, Columns, Row, numbered, variable_for
from data_builders.user_files.descriptions import BASELINE, for_tasks, read_levels

NAME, FULL = "own_data", "full"  # the family's name in the results, and the level of the data's own instructions

INSTRUCTION_HASH = "instruction_hash"  # an episode's metadata, by which a row that has no input is known

_SYSTEM = ("system", "system_prompt")
_INSTRUCTION = ("instruction", "instructions")
_HELD_OUT_SPLITS = ("test", "validation", "valid", "dev", "eval")
_READ = (*_SYSTEM, *_INSTRUCTION, "context", "history", variable_for(EARLIER))
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 1000
_SMALL_GROUP = 8  # rows that open alike, which always stay together
_SHORT_ANSWER = 40  # characters
_MOSTLY = 0.8  # the share of the answers that must be short, or JSON, for them all to be scored as such
# Where all rows have one instruction, there is no other row to take a wrong one from.
_UNRELATED = "Write a short poem about the sea."


@dataclass(frozen=True)
class Conversation:
    """One row: what is asked, under which instruction, and the accepted answers."""

    where: str
    instruction: str
    role: Literal["user", "system"]
    earlier_turns: Sequence[tuple[str, str]]
    message: str  # the user's last, which may be empty where the instruction says it all
    answers: list[str]

    @property
    def opening(self) -> str:
        """What rows must not share across the splits: their first message, or else their instruction."""
        return bare(next(filter(None, [*(said for said, _ in self.earlier_turns), self.message, self.instruction]), ""))

    @property
    def query(self) -> str:
        """All that the user's side says, apart from the instruction."""
        return transcript(self.earlier_turns) + self.message

    @property
    def prompt(self) -> tuple[str, str]:
        """The instruction and the query, without what makes no other question of them."""
        return bare(self.instruction), bare(self.query)

    def exchanges(self) -> Iterator["Conversation"]:
        """Yield the conversation up to each of its replies, since training learns them all."""
        for count, (said, reply) in enumerate(self.earlier_turns):
            yield replace(self, earlier_turns=self.earlier_turns[:count], message=said, answers=[reply])
        yield self


class OwnData(TaskFamily):
    """Your own rows. Their levels are `none`, `wrong`, any rewordings, and `full`."""

    def __init__(
        self, task: str, parts: Mapping[str, list[Conversation]], rewordings: Mapping[str, Mapping[str, str]]
    ) -> None:
        self.task, self.parts, self.splits = task, parts, list(parts)
        instructions = sorted({row.instruction for rows in parts.values() for row in rows} - {""})
        self._texts = {WRONG: _wrong_ones(instructions), **rewordings}  # by level, and then by instruction
        self.levels = [BASELINE, *self._texts, FULL] if instructions else [BASELINE]
        self._scoring = _scoring_for([row.answers[0] for rows in parts.values() for row in rows])
        self._rows = {
            split: {f"{split}-{n} ({row.where})": row for n, row in enumerate(rows)} for split, rows in parts.items()
        }

    def episodes(self, split: str, shots: int, rng: np.random.Generator) -> Iterable[Episode]:
        pools = self._example_pools() if shots else {}
        for name, row in self._rows[split].items():
            examples = _examples_for(row, pools.get(row.instruction, Pool([])), shots, rng) if shots else []
            yield Episode(
                id=name,
                task=self.task,
                examples=examples,
                earlier_turns=row.earlier_turns,
                query=row.query,
                user_messages=[*(given for given, _ in examples), row.message],
                description_role=row.role,
                answers=row.answers,
                scoring=self._scoring,
                metadata={INSTRUCTION_HASH: hashlib.sha256(ascii(bare(row.instruction)).encode()).hexdigest()[:16]},
            )

    def describe(self, episode: Episode, level: str) -> str:
        instruction = self._rows[episode.id.partition("-")[0]][episode.id].instruction
        if level == BASELINE or not instruction:
            return ""
        if level != FULL and instruction not in self._texts[level]:
            raise TaskDescError(f"To train on '{level}', give a rewording of {instruction[:60]!r} too.")
        return instruction if level == FULL else self._texts[level][instruction]

    def limits_of_study(self) -> Iterator[str]:
        """Say how many held-out rows cannot tell whether the instruction matters."""
        rows = self.parts["test"]
        if lacking := sum(not row.instruction for row in rows):
            yield f"{lacking:,} of the {len(rows):,} held-out rows have no instruction, and are the same in every test."
        if alone := sum(not row.query for row in rows):
            yield f"{alone:,} of the {len(rows):,} held-out rows have no input, and ask nothing by themselves."

    def _example_pools(self) -> dict[str, Pool]:
        """Examples are single turns of training rows that have the same instruction."""
        pairs = defaultdict(list)
        for row in self.parts.get("train", self.parts["test"]):
            if row.message and not row.earlier_turns:
                pairs[row.instruction].append(Pair(row.message, row.answers, row.opening))
        return {instruction: Pool(its_pairs) for instruction, its_pairs in pairs.items()}


def read_own_data(
    name: str,
    options: tables.Options,
    descriptions: Folder | Mapping[str, Any] | None,
    test_share: float | None,
    seed: int,
) -> OwnData:
    """Read a file, a folder or a Hub dataset, and hold out some rows unless it has a split for that."""
    columns = Columns(options.input_column, options.output_column, limits=TRAINING_LIMITS, for_training=True)
    with tables.naming(name):
        if tables.looks_like_a_file(source := packaged(name)):
            parts = {"train": _conversations(tables.read_rows(source, columns, options), columns)}
        else:
            parts = _read_splits(name, columns, options)
        if test_share == 1:
            parts = {"test": parts.get("test") or parts["train"]}
        elif test_share or "test" not in parts:
            if "test" in parts:
                notice(f"test_share holds out some training rows, in place of the test split of {name}.")
            parts = _held_out(parts["train"], test_share, seed)
        parts = _without_repeats(parts)
    parts, rewordings = _with_descriptions(parts, descriptions, options.file_encoding)
    return OwnData(tables.name_of(name), parts, rewordings)


def _read_splits(name: str, columns: Columns, options: tables.Options) -> dict[str, list[Conversation]]:
    """Read the split to train on, and the first held-out one that has answers. GLUE's `test` has none."""
    from data_builders.loading import load_splits, records_of

    splits = load_splits(name, options.dataset_config, options.dataset_revision, streaming=True)

    def read(split: str) -> list[Conversation]:
        status(f"Reading the split '{split}' of {name}.")
        records = islice(records_of(name, splits[split]), columns.limits.rows + 1)
        return _conversations(columns.of_records(numbered(f"'{split}', row", records)), columns)

    train = next((split for split in splits if split.startswith("train")), next(iter(splits)))
    parts = {"train": read(train)}
    for split in (split for start in _HELD_OUT_SPLITS for split in splits if split.startswith(start)):
        try:
            return parts | {"test": read(split)} if split != train else parts
        except tables.NoAnswers:
            continue
    return parts


def _conversations(rows: Iterable[Row], columns: Columns) -> list[Conversation]:
    found = tables.filled(rows, columns, needs_input=False)
    if unsent := [name for name in found[0].cells if variable_for(name) not in _READ and not columns.is_input(name)]:
        status(f"Columns that the model does not see: {', '.join(unsent)}.")
    return list(map(_conversation, found))


def _conversation(row: Row) -> Conversation:
    cells = {variable_for(column): cell for column, cell in row.cells.items()}

    def text_in(*columns: str) -> str:
        return "\n\n".join(filter(None, (tables.laid_out(cells.get(column), row.where) for column in columns)))

    message, instruction = last_message(row.input, row.earlier_turns), text_in(*_INSTRUCTION)
    if message == instruction:  # the file has no other input
        message = ""
    if (context := text_in("context")) and context != message:
        message = f"{context}\n\n{message}".strip()
    if not (message or instruction):
        raise TaskDescError(f"{row.where} has an answer, but neither an instruction nor an input.")
    is_chat = "system" in row.context or text_in(*_SYSTEM)
    role: Literal["user", "system"] = "system" if is_chat and not instruction else "user"
    turns = row.earlier_turns or _history(cells.get("history") or [], row.where)
    return Conversation(row.where, text_in(*_SYSTEM, *_INSTRUCTION), role, turns, message, row.output)


def _history(cell: object, where: str) -> list[tuple[str, str]]:
    """Read earlier turns as LLaMA-Factory's variant of Alpaca has them. A CSV file holds them as JSON."""
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError):
            cell = json.loads(cell)
    if not isinstance(cell, list) or not all(isinstance(turn, list) and len(turn) == 2 for turn in cell):
        raise TaskDescError(
            f"{where}: 'history' must be a list of [message, reply] pairs. If it is not one, rename it."
        )
    return [(tables.laid_out(said, where), tables.laid_out(reply, where)) for said, reply in cell]


def _held_out(rows: list[Conversation], share: float | None, seed: int) -> dict[str, list[Conversation]]:
    """Split the rows. Those that open alike stay together, and the file's order makes no difference."""
    openings = {row.prompt: row.opening for row in rows}
    if len(openings) < 2:
        raise TaskDescError("it needs at least two different inputs: one to train on, and one to hold out.")
    size = round(share * len(openings)) if share else min(round(_HELD_OUT_SHARE * len(openings)), _MOST_HELD_OUT)
    size = min(max(size, 1), len(openings) - 1)
    # An opening that very many rows share, such as "Hi", does not say what they ask.
    sharing, most = Counter(openings.values()), min(max(size // 4, _SMALL_GROUP), len(openings) // 2)
    groups = {prompt: (opening, *(prompt if sharing[opening] > most else ())) for prompt, opening in openings.items()}
    sizes, held_out = Counter(groups.values()), set()
    ordered = sorted(sizes)
    for index in np.random.default_rng(seed).permutation(len(ordered)):
        if size > 0:
            held_out.add(ordered[index])
            size -= sizes[ordered[index]]
    if len(held_out) == len(ordered):
        held_out.remove(ordered[index])
    return {
        "train": [row for row in rows if groups[row.prompt] not in held_out],
        "test": [row for row in rows if groups[row.prompt] in held_out],
    }


def _without_repeats(parts: dict[str, list[Conversation]]) -> dict[str, list[Conversation]]:
    """Leave out the held-out rows that training asks too, as a few are in many published splits."""
    trained = [each for row in parts.get("train", ()) for each in row.exchanges()]
    prompts = {row.prompt for row in trained}
    pairs = {(bare(row.query or row.instruction), bare(row.answers[0])) for row in trained}
    new = [
        row
        for row in parts["test"]
        if row.prompt not in prompts
        and all((bare(row.query or row.instruction), bare(answer)) not in pairs for answer in row.answers)
    ]
    if not new:
        raise TaskDescError("every held-out row is a training row too. Give it a test split of other rows, or none.")
    if repeats := len(parts["test"]) - len(new):
        notice(f"Held-out rows that are training rows too, and are not scored: {repeats:,}.")
    return parts | {"test": new}


def _with_descriptions(
    parts: dict[str, list[Conversation]], descriptions: Folder | Mapping[str, Any] | None, encoding: str | None
) -> tuple[dict[str, list[Conversation]], dict[str, dict[str, str]]]:
    """Apply the user's file. Where the rows have no instruction, its first text is theirs. The rest are rewordings."""
    if descriptions is None:
        return parts, {}
    where = "descriptions" if isinstance(descriptions, Mapping) else descriptions
    levels = dict(read_levels(descriptions if isinstance(descriptions, Mapping) else packaged(descriptions), encoding))
    if not any(row.instruction for rows in parts.values() for row in rows):
        first = levels.pop(FULL if FULL in levels else next(iter(levels)))
        if not isinstance(first, str):
            raise TaskDescError(f"{where}: the data has no instruction, so give one as plain text, as in `full: Do …`.")
        parts = {split: [replace(row, instruction=first) for row in rows] for split, rows in parts.items()}
    if FULL in levels:
        raise TaskDescError(f"{where}: '{FULL}' is the data's own instruction. Give your rewording another name.")
    tested = sorted({row.instruction for row in parts["test"]} - {""})
    rewordings = {}
    for name, level in levels.items():
        if isinstance(level, Mapping):  # it may well reword training rows' instructions too
            for_tasks({name: {key: level.get(key) for key in tested}}, tested, where)
        elif len(tested) > 1 and name != WRONG:
            raise TaskDescError(
                f"{where}: the data has {len(tested):,} instructions, so one text cannot reword them. Map each to its "
                f"rewording, as in `{name}: {{instruction: rewording}}`."
            )
        else:
            level = {row.instruction: level for rows in parts.values() for row in rows}
        if not all(isinstance(text, str) for text in level.values()):
            raise TaskDescError(f"{where}: '{name}' must be plain text, since only the instruction may differ.")
        rewordings[name] = {instruction: str(text) for instruction, text in level.items()}
    return parts, rewordings


def _wrong_ones(instructions: list[str]) -> dict[str, str]:
    """Give each instruction another in its place."""
    if len(instructions) < 2:
        return dict.fromkeys(instructions, _UNRELATED)
    shuffled = [instructions[index] for index in np.random.default_rng(0).permutation(len(instructions))]
    return dict(zip(shuffled, [*shuffled[1:], shuffled[0]], strict=True))


def _examples_for(row: Conversation, pool: Pool, shots: int, rng: np.random.Generator) -> list[tuple[str, str]]:
    if len(pool.groups) <= shots:
        raise TaskDescError(
            f"shots = {shots} is too many: examples are training rows with the same instruction, and {row.where} has "
            f"{max(len(pool.groups) - 1, 0)}. Pass --shots 0."
        )
    return pool.draw(shots, rng).examples_for(Pair(row.message, row.answers, row.opening), shots)


def _scoring_for(answers: Sequence[str]) -> str:
    """Match short answers and labels, compare JSON by field, and give longer text credit for what it shares."""
    if np.mean(list(map(_is_json_object, answers))) >= _MOSTLY:
        return "json"
    recur = len(set(answers)) <= len(answers) / 4
    is_short = np.mean([len(answer) <= _SHORT_ANSWER for answer in answers]) >= _MOSTLY
    return "normalised" if is_short or (recur and max(map(len, answers)) <= 2 * _SHORT_ANSWER) else "rouge_l"


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
