"""Generate greedily and score candidates on token ids. A prefix that many prompts share is computed once.

This is the fast path. `exactness.py` says which models may take it.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from os.path import commonprefix
from typing import NamedTuple

import numpy as np
import torch
from transformers import Cache, PreTrainedModel

from data_builders.errors import TaskDescError
from hf_taskdesc.models.loss import cross_entropy
from hf_taskdesc.predictors import exactness
from hf_taskdesc.predictors.pool import Pool

# In a pack, attention is computed between all of its tokens, and most of that is then masked.
_MOST_PACKED = 2048
# Tokens × width in one pass on a CPU. Larger activations no longer fit its caches, and take longer for each token.
_MOST_ACTIVATIONS = 2**20
_MOST_LOGITS = 2**27  # in one pass

Tokens = list[int]

# What one more forward pass costs, in tokens. A shared prefix must save more than this to get a group of its own.
PASS_COST = 128


class Generated(NamedTuple):
    """A greedy reply, and the log-probability of the draft that its prompt was read with."""

    tokens: Tokens
    draft_logprob: float | None = None


@dataclass(frozen=True)
class State:
    """A batch that the model has read so far.

    A packed batch is one sequence: a prefix, and then the tokens of all rows. That saves a copy of the prefix for each.
    """

    cache: Cache
    mask: torch.Tensor  # [rows, tokens read]: 0 at padding, at hidden tokens and at other rows' tokens
    lengths: torch.Tensor  # [rows, 1]: the tokens read, without padding
    logits: torch.Tensor  # [rows, positions kept, vocabulary]
    attentions: Sequence[torch.Tensor] | None = None  # of the last pass, if they were asked for
    packed: bool = False

    def fork(self) -> "State":
        """Return a copy to go on from, since reading more tokens changes the cache in place."""
        return replace(self, cache=copy.deepcopy(self.cache))

    def with_rows(self, rows: list[int]) -> "State":
        """Return the state of these rows, each as often as it is named. The cache changes in place."""
        if not self.packed:
            self.cache.batch_select_indices(torch.tensor(rows, device=self.mask.device))
        return replace(self, mask=self.mask[rows], lengths=self.lengths[rows])

    def add_to(self, pool: Pool, rows: list[int], names: list[int]) -> None:
        """Copy these rows into a pool, which will know them by `names`."""
        pool.add(names, self.cache, [0] * len(rows) if self.packed else rows, self.mask[rows], self.lengths[rows, 0])


@torch.no_grad()
def agrees_with_model(model: PreTrainedModel) -> bool:
    """Return whether this path gives the model's own log-probabilities, on two short rows that share a prefix."""
    whole = exactness.trial_tokens(model, rows=2).to(model.device)
    if (shared := whole.shape[1] // 4) == 0:
        return False
    whole[1, :shared] = whole[0, :shared]
    rows = [whole[0].tolist(), whole[1, :-shared].tolist()]
    logits = model(input_ids=whole, use_cache=False).logits
    own = torch.stack([logits[at, [len(row) - 2, len(row) - 1, len(row) - 1]] for at, row in enumerate(rows)])

    prefix = cache(partial(read, model, None, [rows[0][:shared]]))

    def from_a_prefix(packed: bool) -> torch.Tensor:
        state = replace(prefix().fork(), packed=packed).with_rows([0, 0])
        state = read(model, state, [row[shared:-1] for row in rows])
        state.add_to(pool := Pool(model, batch_size=2, limit=1, to_come=2), [0, 1], [0, 1])
        pooled = pool.step([row[-1] for row in rows])[:, None]
        return torch.cat([state.logits, read(model, state, [row[-1:] for row in rows]).logits, pooled], dim=1)

    ways = (False, True) if may_pack(model) else (False,)
    # accelerate replaces `forward` in mixed precision, of which bfloat16 is the coarser kind.
    dtype = exactness.coarsest_dtype(model, torch.bfloat16 if "forward" in vars(model) else None)
    return exactness.agrees(
        "scoring in batches",
        lambda: torch.stack(list(map(from_a_prefix, ways))),
        own.expand(len(ways), -1, -1, -1),
        dtype,
    )


def may_pack(model: PreTrainedModel) -> bool:
    """Return whether rows may be packed: on a CPU, with no sliding window, which other rows' tokens would fill."""
    return model.device.type == "cpu" and exactness.window_of(model.config) == math.inf


def read_prompts(
    model: PreTrainedModel,
    prompts: Sequence[Tokens],
    batch_size: int,
    drafts: Sequence[Tokens] = (),
    room: float = math.inf,
    scored: Sequence[int] = (),
) -> Iterator[tuple[list[int], State]]:
    """Yield batches of prompt indices, of similar length, each with the model's state after those prompts.

    A prompt's draft is a guess at its reply. It is read in the same pass, with logits for each of its tokens.
    `room` is the most tokens that will follow a prompt. Without it, no batch is packed.
    `scored` is the length of each prompt's longest candidate. Like a long draft, that makes its batch smaller.
    """
    drafts = drafts or [[] for _ in prompts]
    whole = [prompt + draft[:-1] for prompt, draft in zip(prompts, drafts, strict=True)]
    scored = scored or list(map(len, drafts))
    for shared, members in share_prefixes(prompts):
        sizes = {row: min(batch_size, rows_that_fit(model, scored[row])) for row in members}
        prefix = read(model, None, [prompts[members[0]][:shared]]) if shared else None
        for rows in by_length(sizes, whole, PASS_COST if model.device.type == "cpu" else math.inf):
            own = [whole[row][shared:] for row in rows]
            own_tokens, copied_tokens = sum(len(tokens) + room for tokens in own), len(rows) * shared
            packed = own_tokens <= min(_MOST_PACKED, copied_tokens)
            state = replace(prefix.fork(), packed=packed).with_rows([0] * len(rows)) if prefix else None
            yield rows, _read_in_slices(model, state, own, keep=max(1, *(len(drafts[row]) for row in rows)))


def rows_that_fit(model: PreTrainedModel, scored: int) -> int:
    """Return how many rows one pass may have, if it gives logits for `scored` tokens of each."""
    return max(1, _MOST_LOGITS // (max(scored, 1) * model.config.get_text_config().vocab_size))


def _read_in_slices(model: PreTrainedModel, state: State | None, rows: Sequence[Tokens], keep: int) -> State:
    """Call `read` on a few positions at a time on a CPU. Smaller batches would do too, but be ranked apart."""
    if model.device.type != "cpu":
        return read(model, state, rows, keep)
    size = max(keep, _MOST_ACTIVATIONS // (len(rows) * model.config.hidden_size))
    # Slices are counted from the rows' ends, where they line up.
    for unread in reversed(range(size, max(map(len, rows)), size)):
        state = read(model, state, [row[-unread - size : -unread] for row in rows])
    return read(model, state, [row[-size:] for row in rows], keep)


def read(
    model: PreTrainedModel,
    state: State | None,
    rows: Sequence[Tokens],
    keep: int = 1,
    visible: Sequence[Tokens] | None = None,
    **options: object,
) -> State:
    """Run one forward pass over `rows`, padded on the left, with logits for the last `keep` positions only.

    Nothing attends to a token whose `visible` is 0, but it keeps its position.
    """

    def padded(lists: Sequence[Tokens]) -> torch.Tensor:
        width = max(map(len, lists))
        table = np.array([[0] * (width - len(values)) + values for values in lists], dtype=np.int64)
        return torch.from_numpy(table).to(model.device)  # NumPy reads lists several times as fast

    input_ids, mask = padded(rows), padded([[1] * len(row) for row in rows])
    lengths = mask.cumsum(dim=1) + (state.lengths if state else 0)
    if state and state.packed:
        assert not (visible or options)
        return _read_packed(model, state, input_ids, mask, lengths, keep)
    mask = padded(visible) if visible else mask
    if state:
        mask = torch.cat([state.mask, mask], dim=1)
    output = model(
        input_ids=input_ids,
        attention_mask=mask,
        position_ids=(lengths - 1).clamp(min=0),
        cache=state.cache if state else None,
        use_cache=True,
        # A count would slice the states, and torch then copies a frozen head once for each row.
        logits_to_keep=torch.arange(input_ids.shape[1], device=model.device)[-keep:],
        **options,
    )
    check_finite(output.logits[:, -1])
    return State(output.cache, mask, lengths[:, -1:], output.logits, output.attentions)


def _read_packed(
    model: PreTrainedModel, state: State, input_ids: torch.Tensor, mask: torch.Tensor, lengths: torch.Tensor, keep: int
) -> State:
    """Do as `read` does, with no padding and the rows joined end to end. Each token sees its own row's tokens alone."""
    owners, columns = mask.nonzero(as_tuple=True)
    owned = owners == torch.arange(len(mask), device=model.device)[:, None]
    seen = torch.cat([state.mask[owners].bool(), owned[owners].tril()], dim=1)
    bias = torch.zeros_like(seen, dtype=model.dtype).masked_fill(~seen, torch.finfo(model.dtype).min)
    places = (mask.flatten().cumsum(dim=0) - 1).clamp(min=0).view_as(mask)
    output = model(
        input_ids=input_ids[owners, columns][None],
        attention_mask=bias[None, None],
        position_ids=lengths[owners, columns][None] - 1,
        cache=state.cache,
        use_cache=True,
        logits_to_keep=places[:, -keep:].flatten(),
    )
    logits = output.logits[0].unflatten(0, (len(mask), -1))
    check_finite(logits[:, -1])
    return State(output.cache, torch.cat([state.mask, owned], dim=1), lengths[:, -1:], logits, packed=True)


def check_finite(logits: torch.Tensor) -> None:
    """Refuse NaN and overflow, whose argmax would pass for an answer."""
    if not logits.amax(dim=-1).isfinite().all():
        raise TaskDescError("The model's output is NaN: its training diverged, or its dtype is too narrow for it.")


def generate(
    model: PreTrainedModel,
    batches: Iterable[tuple[list[int], State]],
    is_done: Callable[[int, Tokens], bool],
    drafts: Sequence[Tokens],
    batch_size: int | None,
    limit: int,
) -> Iterator[tuple[int, Generated]]:
    """Generate each row's reply greedily, until `is_done(row, reply)`, and yield it then.

    No reply outgrows `limit`. With a `batch_size`, long replies are decoded side by side in a pool.
    `drafts` are those that the batches were read with. They save steps, and never change a reply.
    """
    pool = Pool(model, batch_size or 1, limit, to_come=len(drafts))
    replies, ended = dict[int, Generated](), list[tuple[int, Generated]]()

    def goes_on(row: int, tokens: Tokens) -> bool:
        for token in tokens:
            replies[row].tokens.append(token)
            if is_done(row, replies[row].tokens):
                ended.append((row, replies.pop(row)))
                return False
        return True

    def going_on(rows: list[int], logits: torch.Tensor) -> list[int]:
        highest, tokens = logits.max(dim=-1, keepdim=True)
        check_finite(highest)
        return [place for place, token in enumerate(tokens.tolist()) if goes_on(rows[place], token)]

    def step() -> None:
        pool.keep(going_on(pool.rows, pool.step([replies[row].tokens[-1] for row in pool.rows])))

    def finished() -> Iterator[tuple[int, Generated]]:
        while ended:
            yield ended.pop(0)

    for rows, state in batches:
        state, starts = _checked_drafts(state, [drafts[row] for row in rows])
        replies |= {row: Generated([], start.draft_logprob) for row, start in zip(rows, starts, strict=True)}
        going = [place for place, row in enumerate(rows) if goes_on(row, starts[place].tokens)]
        # A few steps repay a copy of long prompts only if several batches then take them together.
        shortest = int(state.lengths.min())
        gathers = not state.packed and pool.most_rows(shortest, state.cache) > pool.batch_size
        stays_apart = not batch_size or (shortest > 4 * limit and not gathers)
        pool.to_come -= len(rows) if stays_apart else len(rows) - len(going)
        while going and stays_apart:
            if len(going) < len(rows):
                state, rows = state.with_rows(going), [rows[place] for place in going]
            state = read(model, state, [replies[row].tokens[-1:] for row in rows])
            going = going_on(rows, state.logits[:, -1])
        lengths = state.mask.sum(dim=1).tolist()
        while going:
            if free := pool.places_for([lengths[place] for place in going], state.cache):
                state.add_to(pool, going[:free], [rows[place] for place in going[:free]])
                going = going[free:]
            else:
                step()
                yield from finished()
        yield from finished()
    while pool.rows:
        step()
        yield from finished()


def _checked_drafts(state: State, drafts: Sequence[Tokens]) -> tuple[State, list[Generated]]:
    """Take each row's greedy tokens, up to the first that differs from its draft, and hide the rest of the draft."""
    kept, device = state.logits.shape[1], state.mask.device
    padded = torch.tensor([[0] * (kept - len(draft)) + draft for draft in drafts], device=device)
    drafted = (-cross_entropy(state.logits, padded)).tolist()
    starts, unwanted = [], []
    for draft, likeliest, logprobs in zip(drafts, state.logits.max(dim=-1).indices.tolist(), drafted, strict=True):
        likeliest = likeliest[-max(len(draft), 1) :]
        tokens = likeliest[: len(commonprefix([likeliest, draft])) + 1]
        starts.append(Generated(tokens, sum(logprobs[-len(draft) :]) if draft else None))
        unwanted.append([len(likeliest) - len(tokens)])
    hidden = torch.tensor(unwanted, device=device)
    from_end = state.mask.flip(1).cumsum(dim=1).flip(1)
    mask, lengths = state.mask * (from_end > hidden), state.lengths - hidden
    # The drafts' logits would otherwise stay in memory until the next batch's had been made.
    return replace(state, mask=mask, lengths=lengths, logits=torch.empty(0)), starts


def score(model: PreTrainedModel, state: State, candidates: Sequence[Sequence[Tokens]]) -> torch.Tensor:
    """Return each candidate's log-probability, as [row, candidate]. Rows with fewer candidates are filled with −inf."""
    counts = torch.tensor([len(options) for options in candidates])
    first, columns = state.logits[:, -1].float().log_softmax(dim=-1), []
    for column in range(int(counts.max())):
        tokens = [options[min(column, len(options) - 1)] for options in candidates]
        total = first[range(len(tokens)), [option[0] for option in tokens]].cpu()
        if (longest := max(map(len, tokens)) - 1) > 0:
            later = read(model, state.fork(), [option[:-1] for option in tokens], keep=longest).logits
            later = later.float().log_softmax(dim=-1)
            for row, option in enumerate(tokens):
                total[row] += later[row, range(longest - len(option) + 1, longest), option[1:]].sum().cpu()
        columns.append(total.masked_fill(counts <= column, -torch.inf))
    return torch.stack(columns, dim=1)


def share_prefixes(prompts: Sequence[Tokens]) -> list[tuple[int, list[int]]]:
    """Group the prompts' indices by shared prefix, and return each group with that prefix's length."""
    groups = []

    def visit(members: list[int], inherited: int) -> list[int]:
        """Group `members`, which are sorted by their tokens, and return those that are left for a shorter prefix."""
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


def by_length(sizes: dict[int, int], prompts: Sequence[Tokens], padding: float) -> list[list[int]]:
    """Split prompts into batches from short to long, each with at most `padding` tokens of padding.

    `sizes` has each prompt's index, and the most rows that a batch with it may have.
    """
    batches: list[list[int]] = []
    tokens, most = 0, 0  # of the last batch
    for index in sorted(sizes, key=lambda index: len(prompts[index])):
        size, length = len(batches[-1]) if batches else 0, len(prompts[index])
        if size < min(most, sizes[index]) and size * length - tokens <= padding:
            batches[-1].append(index)
            tokens, most = tokens + length, min(most, sizes[index])
        else:
            batches.append([index])
            tokens, most = length, sizes[index]
    return batches
