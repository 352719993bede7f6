"""Keep the descriptions that a search tries, and make new ones from old by cheap edits."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from data_builders.errors import TaskDescError
from data_builders.user_files.ablations import without_each_sentence
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.templates import FIXED, Description, MessagesPrompt
from hf_taskdesc.search.types import Origin, Standing, Tried
from hf_taskdesc.user_data import NamedText, named_text

# Chat models lose most of their accuracy to wordy replies, and few proposers think of saying so.
ON_FORM = "Reply with the output only."


@dataclass(frozen=True)
class Candidate:
    """A description, where it came from, and its standing after each round that it was in."""

    description: Description
    origin: Origin
    parents: tuple[str, ...] = ()
    name: str = ""
    rounds: list[Standing] = field(default_factory=list, compare=False)

    @property
    def words(self) -> str:
        """A plain description, or a whole prompt's system message."""
        return self.description if isinstance(self.description, str) else self.description.system

    @property
    def free_words(self) -> str:
        """The part that a proposer rewrites: the longest stretch of the words that is not marked as fixed."""
        return self.words[self._free_place]

    @property
    def has_fixed_parts(self) -> bool:
        """Whether the prompt has turns or text that no edit may touch."""
        has_turns = isinstance(self.description, MessagesPrompt) and self.description.turns
        return bool(has_turns or FIXED.search(str(self.description)))

    @property
    def _free_place(self) -> slice:
        unmarked = FIXED.sub(lambda fixed: "\0" * len(fixed[0]), self.words)
        stretches = re.finditer(r"[^\0\s]([^\0]*[^\0\s])?", unmarked)
        longest = max(stretches, key=lambda stretch: len(stretch[0]), default=None)
        return slice(*longest.span()) if longest else slice(0, 0)

    @property
    def digest(self) -> str:
        """A hash of the description, which identifies the candidate in the journal."""
        return hashlib.sha256(repr(self.description).encode()).hexdigest()[:16]

    def saying(self, words: str, origin: Origin) -> "Candidate":
        """Return a child of this candidate with other words. A whole prompt keeps its other messages."""
        description = words if isinstance(self.description, str) else replace(self.description, system=words)
        return Candidate(description, origin, (self.name,))

    def reworded(self, free_words: str, origin: Origin) -> "Candidate":
        """Return a child with other free words, in the place of the old ones."""
        before, after = self.words[: self._free_place.start], self.words[self._free_place.stop :]
        gap = "" if self.free_words else "\n"
        return self.saying(f"{before}{free_words}{gap}{after}".strip(), origin)

    def as_text(self) -> NamedText:
        """Return the name and the text, in the form that `search.json` holds."""
        return named_text(self.name, self.description)

    def as_tried(self) -> Tried:
        """Return the name and the text for `search.json`, with where the candidate came from and how it fared."""
        return {**self.as_text(), "origin": self.origin, "parents": list(self.parents), "rounds": self.rounds}


def baseline_of(described: Mapping[str, Description]) -> Candidate:
    """Return the candidate that a search has to beat: the user's first description, or else no description."""
    for name, description in described.items():
        return Candidate(description, "yours", name=name)
    return Candidate("", "none", name=BASELINE)


def check_distinct(described: Mapping[str, Description]) -> None:
    """Refuse a text that is given twice, since the one test might then be of it against itself."""
    first_names: dict[Description, str] = {}
    for name, description in described.items():
        if first_names.setdefault(description, name) != name:
            raise TaskDescError(f"'{first_names[description]}' and '{name}' have the same text. Remove one of them.")


def gist(description: Description) -> str:
    """Return a key that is the same for texts that differ only in case, spacing and sentence punctuation."""
    return " ".join(re.sub(r"[.,;:!?\"'`*]+(?=\s|$)|(?<!\S)[\"'`*]+", " ", str(description).casefold()).split())


class Field:
    """Every candidate so far, each under a name of its own."""

    def __init__(self) -> None:
        self.candidates: list[Candidate] = []
        self._gists: set[str] = set()

    def is_new(self, candidate: Candidate) -> bool:
        """Say whether a candidate's gist differs from that of every candidate so far."""
        return gist(candidate.description) not in self._gists

    def add(self, candidate: Candidate) -> Candidate:
        """Add a candidate and return it, with a name such as `induced 3` unless it has one."""
        taken = {each.name for each in self.candidates}
        numbered = (f"{candidate.origin} {number}" for number in range(1, len(taken) + 2))
        named = replace(candidate, name=candidate.name or next(name for name in numbered if name not in taken))
        self.candidates.append(named)
        self._gists.add(gist(named.description))
        return named

    def add_new(self, candidates: Iterable[Candidate]) -> None:
        """Add those of these candidates that are new."""
        for candidate in filter(self.is_new, candidates):
            self.add(candidate)


def without_sentences(parent: Candidate, most: int) -> Iterator[Candidate]:
    """Yield the parent without each sentence or, if that would make more than `most`, without each run of sentences."""
    total = len(without_each_sentence(parent.description))
    runs = min(total, most)
    for run in range(runs):
        start, stop = total * run // runs, total * (run + 1) // runs
        description = parent.description
        for _ in range(start, stop):
            for _, rest in without_each_sentence(description)[start : start + 1]:
                description = rest
        yield Candidate(description, "dropped", (parent.name,))


def with_form(parent: Candidate) -> Candidate:
    """Return the parent with a last sentence that asks for nothing but the answer, unless it has that sentence."""
    if gist(ON_FORM) in gist(parent.description):
        return parent
    is_one_paragraph = "\n" not in parent.words and parent.words.endswith((".", "!", "?"))
    return parent.saying((" " if is_one_paragraph else "\n").join([parent.words, ON_FORM]).strip(), "combined")
