"""Write the prompts on which the anchor holds a model to its base: training inputs under other instructions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import regex

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.messages import paragraphs
from data_builders.user_files.descriptions import read_descriptions
from data_builders.user_files.pairs import Pair
from data_builders.user_files.templates import Description, WholePrompt, described, literal_text
from hf_taskdesc.listening.inputs import asking, inputs_of
from hf_taskdesc.listening.questions import instructions_asked

_STEM = 6  # letters, so that "summarise" is "summarize"
_EMPTY_WORDS = {
    "this",
    "that",
    "text",
    "here",
    "what",
    "which",
    "with",
    "about",
    "from",
    "into",
    "more",
    "some",
    "your",
}


def read_anchor_prompts(path: str | None) -> list[Description]:
    """Read a user's file of prompts, or else ours, and leave out any that the listening check asks too."""
    prompts = read_descriptions(path or Path(__file__).with_name("anchor_prompts.yaml"))
    for name, prompt in prompts.items():
        if isinstance(prompt, WholePrompt) and (unknown := set(prompt.variables) - {"input"}):
            raise TaskDescError(f"{path}: '{name}' shows {min(unknown)}, and an anchor's prompt can only show input.")
    asked = instructions_asked()
    kept = [each for each in prompts.values() if not any(resembles(literal_text(each), other) for other in asked)]
    if not kept:
        raise TaskDescError(f"Every prompt of {path} is one that the listening check asks, so none can be anchored.")
    return kept


def anchor_episodes(training: Sequence[Episode], prompts: Sequence[Description]) -> Iterator[Episode]:
    """Yield each training input under the next of the prompts that does not ask for the row's own task."""
    turns = cycle(prompts)
    for number, (text, own) in enumerate(each for each in inputs_of(training) if each.text):
        others = (
            each for each in islice(turns, len(prompts)) if not resembles(literal_text(each), own.strip() or text)
        )
        if prompt := next(others, None):
            yield _asked(text, prompt, number)


def resembles(prompt: str, instruction: str) -> bool:
    """Return whether most of a prompt's telling words are in an instruction, or else all of the prompt is."""
    stems = _stems(prompt)
    if not stems:
        return prompt.casefold().strip(" .?!") in instruction.casefold()
    return 2 * len(stems & _stems(instruction)) >= len(stems)


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in regex.findall(r"\w{4,}", text.casefold()) if word not in _EMPTY_WORDS}


def _asked(text: str, prompt: Description, number: int) -> Episode:
    """A plain instruction takes turns in each place where people put one."""
    if isinstance(prompt, WholePrompt):
        return described(asking(text), prompt, [Pair.of(text, ["?"], variables={"input": text})])
    as_system = replace(asking(text), description=prompt, description_role="system")
    return (asking(paragraphs(prompt, text)), asking(paragraphs(text, prompt)), as_system)[number % 3]
