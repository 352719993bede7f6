"""Which prompts are read together: those that share a prefix, and among them those of similar length."""

from collections.abc import Sequence
from itertools import groupby
from os.path import commonprefix

Tokens = list[int]

# What one more forward pass costs, in tokens. A shared prefix must save more than this to get a group of its own.
PASS_COST = 128


def share_prefixes(prompts: Sequence[Tokens]) -> list[tuple[int, list[int]]]:
    """Groups of prompt indices, each with the length of the prefix that the group shares."""
    groups = []

    def visit(members: list[int], inherited: int) -> list[int]:
        """`members` are sorted by their tokens. Returns those that are left for a shorter prefix."""
        if (len(members) - 1) * (max(len(prompts[index]) for index in members) - inherited) <= PASS_COST:
            return members
        shared = len(commonprefix([prompts[members[0]], prompts[members[-1]]]))
        branches = [list(run) for _, run in groupby(members, key=lambda index: prompts[index][shared : shared + 1])]
        left = members if len(branches) == 1 else [index for run in branches for index in visit(run, shared)]
        if (len(left) - 1) * (shared - inherited) <= inherited + PASS_COST:
            return left
        # Each prompt keeps at least one token of its own, to get logits from.
        groups.append((min(shared, *(len(prompts[index]) - 1 for index in left)), left))
        return []

    rest = visit(sorted(range(len(prompts)), key=prompts.__getitem__), 0) if prompts else []
    return [*groups, (0, rest)] if rest else groups


def by_length(members: list[int], prompts: Sequence[Tokens], batch_size: int, padding: float) -> list[list[int]]:
    """Batches from short to long, each with at most this many tokens of padding."""
    batches: list[list[int]] = []
    tokens = 0  # in the last batch
    for index in sorted(members, key=lambda index: len(prompts[index])):
        size, length = len(batches[-1]) if batches else 0, len(prompts[index])
        if 0 < size < batch_size and size * length - tokens <= padding:
            batches[-1].append(index)
            tokens += length
        else:
            batches.append([index])
            tokens = length
    return batches
