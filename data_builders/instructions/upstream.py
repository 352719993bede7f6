"""Upstream's files, as pairs that a model cannot get right by echoing the input."""

import json
from collections.abc import Mapping
from importlib.resources import files
from typing import Any, Literal

from data_builders.files import Folder
from data_builders.pairs import Pair, distinct
from data_builders.sources import Upstream

_LISTED = (line.split() for line in files(__package__).joinpath("SHA256SUMS").read_text().splitlines())
UPSTREAM = Upstream(
    "instruction-induction",
    "orhonovich/instruction-induction",
    "f7304ae0a35239c9819a08f93fd58426f6b4e4c1",
    {path: checksum for checksum, path in _LISTED},
)
_FURTHER_ANSWERS = ("possible_translations", "other_rhymes", "possible_outputs")


def read_instructions(task: str, source: Folder | None) -> list[str]:
    """Those that upstream's annotators wrote for a task."""
    return UPSTREAM.read(f"data/annotations/{task}.json", source, lambda text: json.loads(text)["annotations"])


def read_pairs(part: Literal["induce", "execute"], task: str, source: Folder | None) -> list[Pair]:
    """One for each input. An input that is its own right answer, as a French `place` is, is left out."""
    rows = UPSTREAM.read(f"data/raw/{part}/{task}.json", source, lambda text: json.loads(text)["examples"].values())
    pairs = distinct(_pair(task, row, number) for number, row in enumerate(rows))
    return [pair for pair in pairs if pair.input.casefold() not in map(str.casefold, pair.outputs)]


def _pair(task: str, row: Mapping[str, Any], number: int) -> Pair:
    if task == "cause_and_effect":
        # The cause comes first in every other row, so that its place gives nothing away.
        first, second = (row["effect"], row["cause"]) if number % 2 else (row["cause"], row["effect"])
        return Pair.of(f"Sentence 1: {first} Sentence 2: {second}", [row["cause"]])

    given, output = row["input"].strip(), row["output"].strip()
    further = [answer for key in _FURTHER_ANSWERS for answer in row.get(key, ())]
    if task == "rhymes":
        further = [word for word in further if word != given]  # upstream lets a word rhyme with itself
    if task == "sentence_similarity":
        further = [output.partition(" ")[0]]  # "3" for "3 - probably"
    return Pair.of(given, [output, *further], _group(task, given, output, row))


def _group(task: str, given: str, output: str, row: Mapping[str, Any]) -> str:
    """Rows that would give each other's answers away are of one group."""
    if task in ("antonyms", "synonyms"):
        return ", ".join(sorted([given, output]))
    if task == "larger_animal":
        return ", ".join(sorted(given.split(", ")))
    return row.get("sentence", given)  # the same sentence may be asked about with another letter
