"""Greedy generation and candidate scoring on token ids. A prefix that many prompts share is computed once.

This is the fast path. `exactness.py` says which models may take it.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import torch
from transformers import Cache, PreTrainedModel

from data_builders.errors import TaskDescError

Tokens = list[int]

# What one more forward pass costs, in tokens. A shared prefix must save more than this to get a group of its own.
_PASS_COST = 128


class Generated(NamedTuple):
    """A greedy reply, and the log-probability of the draft that its prompt was read with."""

    tokens: Tokens
    draft_logprob: float | None = None


@dataclass(frozen=True)
class State:
    """A batch that the model has read so far."""

    cache: Cache
    mask: torch.Tensor  # [rows, tokens read]: 0 at padding and at hidden tokens
    lengths: torch.Tensor  # [rows, 1]: the tokens read, without padding
    logprobs: torch.Tensor  # [rows, positions kept, vocabulary]
    attentions: Sequence[torch.Tensor] | None = None  # of the last pass, if they were asked for

    def fork(self) -> "State":
        """A copy to go on from, since reading more tokens changes the cache in place."""
        return replace(self, cache=copy.deepcopy(self.cache))


def share_prefixes(prompts: Sequence[Tokens]) -> list[tuple[int, list[int]]]:
    """Groups of prompt indices, each with the length of the prefix that the group shares."""
    groups = []

    def visit(members: list[int], inherited: int) -> list[int]:
        """`members` are sorted by their tokens. Returns those that are left for a shorter prefix."""
        if (len(members) - 1) * (max(len(prompts[index]) for index in members) - inherited) <= _PASS_COST:
            return members
        shared = len(commonprefix([prompts[members[0]], prompts[members[-1]]]))
        branches = [list(run) for _, run in groupby(members, key=lambda index: prompts[index][shared : shared + 1])]
        left = members if len(branches) == 1 else [index for run in branches for index in visit(run, shared)]
        if (len(left) - 1) * (shared - inherited) <= inherited + _PASS_COST:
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


def read_prompts(
    model: PreTrainedModel, prompts: Sequence[Tokens], batch_size: int, drafts: Sequence[Tokens] = ()
) -> Iterator[tuple[list[int], State]]:
    """Batches of prompt indices, of similar length, each with the model's state after those prompts.

    A prompt's draft is a guess at its reply. It is read in the same pass, with logits for each of its tokens.
    """
    drafts = drafts or [[] for _ in prompts]
    whole = [prompt + draft[:-1] for prompt, draft in zip(prompts, drafts, strict=True)]
    for shared, members in share_prefixes(prompts):
        prefix = read(model, None, [prompts[members[0]][:shared]]) if shared else None
        for rows in by_length(members, whole, batch_size, _PASS_COST if model.device.type == "cpu" else math.inf):
            state = None
            if prefix:
                state = replace(prefix.fork(), mask=prefix.mask.expand(len(rows), -1))
                state.cache.batch_repeat_interleave(len(rows))
            keep = max(1, *(len(drafts[row]) for row in rows))
            yield rows, read(model, state, [whole[row][shared:] for row in rows], keep)


def read(
    model: PreTrainedModel,
    state: State | None,
    rows: Sequence[Tokens],
    keep: int = 1,
    visible: Sequence[Tokens] | None = None,
    **options: object,
) -> State:
    """One forward pass over `rows`, padded on the left, with logits for the last `keep` positions only.

    Nothing attends to a token whose `visible` is 0, but it keeps its position.
    """

    def padded(lists: Sequence[Tokens]) -> torch.Tensor:
        width = max(map(len, lists))
        table = np.array([[0] * (width - len(values)) + values for values in lists], dtype=np.int64)
        return torch.from_numpy(table).to(model.device)  # NumPy reads lists several times as fast

    input_ids, mask = padded(rows), padded([[1] * len(row) for row in rows])
    lengths = mask.cumsum(dim=1) + (state.lengths if state else 0)
    mask = padded(visible) if visible else mask
    if state:
        mask = torch.cat([state.mask, mask], dim=1)
    output = model(
        input_ids=input_ids,
        attention_mask=mask,
        position_ids=(lengths - 1).clamp(min=0),
        cache=state.cache if state else None,
        use_cache=True,
        logits_to_keep=keep,
        **options,
    )
    logprobs = output.logits.float().log_softmax(dim=-1)
    check_finite(logprobs[:, -1])
    return State(output.cache, mask, lengths[:, -1:], logprobs, output.attentions)


def check_finite(logits: torch.Tensor) -> None:
    """Refuse NaN, whose argmax would pass for an answer."""
    if logits.isnan().any():
        raise TaskDescError("The model's output is NaN: its training diverged, or its dtype is too narrow for it.")


def generate(
    model: PreTrainedModel,
    rows: list[int],
    state: State,
    is_done: Callable[[int, Tokens], bool],
    drafts: Sequence[Tokens],
) -> dict[int, Generated]:
    """Greedily, until `is_done(row, reply)`. A row that is done leaves the batch.

    `drafts` are those that `state` was read with. They save steps, and never change a reply.
    """
    state, starts = _checked_drafts(state, [drafts[row] for row in rows])
    replies = {row: Generated([], start.draft_logprob) for row, start in zip(rows, starts, strict=True)}

    def goes_on(row: int, tokens: Tokens) -> bool:
        for token in tokens:
            replies[row].tokens.append(token)
            if is_done(row, replies[row].tokens):
                return False
        return True

    next_tokens = [start.tokens for start in starts]
    while going := [i for i, row in enumerate(rows) if goes_on(row, next_tokens[i])]:
        if len(going) < len(rows):
            state.cache.batch_select_indices(torch.tensor(going, device=model.device))
            state, rows = replace(state, mask=state.mask[going], lengths=state.lengths[going]), [rows[i] for i in going]
        state = read(model, state, [replies[row].tokens[-1:] for row in rows])
        next_tokens = state.logprobs.argmax(dim=-1).tolist()
    return replies


def _checked_drafts(state: State, drafts: Sequence[Tokens]) -> tuple[State, list[Generated]]:
    """Each row's greedy tokens, up to the first that differs from its draft. The rest of the draft is then hidden."""
    kept, device = state.logprobs.shape[1], state.mask.device
    padded = torch.tensor([[0] * (kept - len(draft)) + draft for draft in drafts], device=device)
    drafted = state.logprobs.gather(2, padded[..., None])[..., 0].tolist()
    starts, unwanted = [], []
    for draft, likeliest, logprobs in zip(drafts, state.logprobs.argmax(dim=-1).tolist(), drafted, strict=True):
        likeliest = likeliest[-max(len(draft), 1) :]
        tokens = likeliest[: len(commonprefix([likeliest, draft])) + 1]
        starts.append(Generated(tokens, sum(logprobs[-len(draft) :]) if draft else None))
        unwanted.append([len(likeliest) - len(tokens)])
    hidden = torch.tensor(unwanted, device=device)
    from_end = torch.arange(state.mask.shape[1], 0, -1, device=device)
    return replace(state, mask=state.mask * (from_end > hidden), lengths=state.lengths - hidden), starts


def score(model: PreTrainedModel, state: State, candidates: Sequence[Sequence[Tokens]]) -> torch.Tensor:
    """[row, candidate] → the log-probability of that row's continuation. Rows with fewer candidates get −inf."""
    counts = torch.tensor([len(options) for options in candidates])
    columns = []
    for column in range(int(counts.max())):
        tokens = [options[min(column, len(options) - 1)] for options in candidates]
        total = state.logprobs[range(len(tokens)), -1, [option[0] for option in tokens]].cpu()
        if (longest := max(map(len, tokens)) - 1) > 0:
            later = read(model, state.fork(), [option[:-1] for option in tokens], keep=longest).logprobs
            for row, option in enumerate(tokens):
                total[row] += later[row, range(longest - len(option) + 1, longest), option[1:]].sum().cpu()
        columns.append(total.masked_fill(counts <= column, -torch.inf))
    return torch.stack(columns, dim=1)
