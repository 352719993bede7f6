"""Hold rows out. Training, builds and searches all do it here."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import scipy

from data_builders.user_files.pairs import Pair
from data_builders.user_files.sameness import FEW, bare, gist
from data_builders.user_files.templates import Description, WholePrompt

_USUAL_SHARE, _MOST_BY_DEFAULT = 0.2, 1000


def opening_of(pair: Pair) -> str:
    """Return the first thing that the user says in a row, or else its instruction."""
    said = (each["content"] for each in pair.messages if each["role"] == "user")
    return next(filter(None, said), "") or pair.input or pair.instruction


def grouped(pairs: Sequence[Pair], share: float | None, descriptions: Iterable[Description] = ()) -> list[Pair]:
    """Put into one group the rows that open alike, and those that any one prompt shows alike.

    An opening that very many rows share, such as "Hi", does not say what they ask. They go by all that they say.
    """
    templates = [each for each in descriptions if isinstance(each, WholePrompt) and each.user]
    prompts = [_prompt_of(pair) for pair in pairs]
    openings = dict(zip(prompts, (gist(opening_of(pair)) for pair in pairs), strict=True))
    sharing = Counter(openings.values())
    most = max(min(max(_size(len(openings), share) // 4, FEW), len(openings) // 2), 1)
    names, links, ways = [], [], dict[tuple[int, str], int]()
    for row, (pair, prompt) in enumerate(zip(pairs, prompts, strict=True)):
        is_common = sharing[openings[prompt]] > most
        names.append("\0".join([pair.group, bare(pair.instruction), bare(pair.input)]) if is_common else pair.group)
        shown = (gist("\n".join([pair.input.removesuffix(pair.query), *each.messages_for(pair)])) for each in templates)
        for way in enumerate([prompt if is_common else openings[prompt], names[-1], *shown]):
            if (first := ways.setdefault(way, row)) != row:
                links.append((first, row))
    graph = scipy.sparse.coo_array(([1] * len(links), np.array(links, int).reshape(-1, 2).T), (len(pairs),) * 2)
    components = scipy.sparse.csgraph.connected_components(graph, directed=False)[1].tolist()
    # A group has the least of its rows' names, so that the file's order makes no difference.
    least: dict[int, str] = {}
    for component, name in zip(components, names, strict=True):
        least[component] = min(least.get(component, name), name)
    groups = map(least.__getitem__, components)
    return [pair if pair.group == own else replace(pair, group=own) for pair, own in zip(pairs, groups, strict=True)]


def random_places(pairs: Iterable[Pair], rng: np.random.Generator) -> dict[str, int]:
    """Return each group's place in the order in which groups are held out."""
    groups = sorted({pair.group for pair in pairs})
    return {groups[index]: place for place, index in enumerate(rng.permutation(len(groups)))}


def hold_out(pairs: Sequence[Pair], share: float | None, places: Mapping[str, int]) -> tuple[list[Pair], list[Pair]]:
    """Return the rows to keep and the rows to hold out. Of two or more groups, each side gets at least one.

    The share is of the different rows. By default it is a fifth, and at most 1,000 rows.
    """
    sizes = Counter(group for group, _ in {(pair.group, _prompt_of(pair)) for pair in pairs})
    wanted, held_out = _size(sizes.total(), share), set()
    for group in sorted(sizes, key=places.__getitem__)[:-1]:
        if wanted <= 0:
            break
        held_out.add(group)
        wanted -= sizes[group]
    return [pair for pair in pairs if pair.group not in held_out], [pair for pair in pairs if pair.group in held_out]


def _prompt_of(pair: Pair) -> str:
    return f"{gist(pair.instruction)}\0{gist(pair.input)}"


def _size(total: int, share: float | None) -> int:
    return max(round(share * total) if share else min(round(_USUAL_SHARE * total), _MOST_BY_DEFAULT), 1)
