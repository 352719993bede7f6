"""Write the prompts on which the anchor holds a model to its base. None has the user's instruction, or the check's."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import regex
import yaml

from data_builders.episodes import Episode
from data_builders.messages import paragraphs
from data_builders.user_files import tables
from data_builders.user_files.left_out import LeftOut, Unusable
from data_builders.user_files.sameness import gist
from data_builders.user_files.unanswered import read_prompts
from hf_taskdesc.listening.inputs import asking, inputs_of
from hf_taskdesc.listening.questions import instructions_asked

_STEM = 6  # letters, so that "summarise" is "summarize"
_EMPTY_WORD = regex.compile("this|that|text|here|what|which|with|about|from|into|more|some|your|like")


def under_other_instructions(training: Sequence[Episode]) -> Iterator[Episode]:
    """Yield each training input under the next of our instructions that asks for no task of the data's own.

    Such a task is one that several rows name, or one that this row names anywhere.
    """
    inputs = inputs_of(training)
    named = Counter(each for _, own in {(text, tuple(own)) for text, own in inputs} for each in set(own))
    tasks = [instruction for instruction, rows in named.items() if rows > 1]
    instructions = [each for each in our_instructions() if not any(resembles(each, task) for task in tasks)]
    turns = cycle(instructions)
    for number, (text, own) in enumerate(each for each in inputs if each.text):
        others = (each for each in islice(turns, len(instructions)) if not resembles(each, " ".join([*own, text])))
        if other := next(others, None):
            as_system = replace(asking(text), description=other, description_role="system")
            # An instruction takes turns in each place where people put one.
            yield (asking(paragraphs(other, text)), asking(paragraphs(text, other)), as_system)[number % 3]


def from_file(path: str, training: Sequence[Episode]) -> list[Episode]:
    """Return the prompts in a user's file, which is read as `predict` reads one."""
    own = (each for row in inputs_of(training) for each in row.instructions)
    barred, left_out, kept = set(map(gist, [*own, *instructions_asked()])) - {""}, LeftOut(), []
    for row in read_prompts(path, left_out):
        said = gist(paragraphs(row.instruction, row.input))
        if any(f" {each} " in f" {said} " for each in barred):
            left_out.add(Unusable(f"of {path} have your own instruction, or one of the listening check's"), row.where)
        else:
            kept.append(row.episode([], "exact", description=row.instruction))
    if not kept:
        with tables.naming(path):
            raise left_out.as_error()
    left_out.tell()
    return kept


def our_instructions() -> list[str]:
    """Return the instructions of `anchor_prompts.yaml`."""
    return yaml.safe_load(Path(__file__).with_name("anchor_prompts.yaml").read_bytes())


def resembles(instruction: str, other: str) -> bool:
    """Return whether at least half of an instruction's telling words are in another. Without any, it must be there."""
    stems = _stems(instruction)
    return 2 * len(stems & _stems(other)) >= len(stems) if stems else gist(instruction) in gist(other)


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in regex.findall(r"\w{4,}", text.casefold()) if not _EMPTY_WORD.fullmatch(word)}
