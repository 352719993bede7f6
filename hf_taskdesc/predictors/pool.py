"""Decode replies side by side, in a batch that rows join and leave. Its cache is written in place."""

import weakref

import torch
from torch.nn.functional import pad
from transformers import Cache, PreTrainedModel
from transformers.cache_utils import DynamicLayer

_SPARE = 64  # tokens that the cache grows by. A reply seldom reaches its limit, so that much is not set aside.


class Pool:
    """Rows that are being decoded. Each has a place in the cache, which holds its tokens from the left with no gaps.

    The gaps that it closes would count towards a sliding window, so no row may outgrow one.
    """

    def __init__(self, model: PreTrainedModel, size: int) -> None:
        self.model, self.size = model, size
        self.rows: list[int] = []  # the caller's name for the row in each place
        self.held = torch.zeros(size, dtype=torch.long, device=model.device)  # the tokens in each place
        self.width = 0  # the most that any row held when the pass began
        self._positions = torch.zeros_like(self.held)  # of each next token. Hidden tokens have positions too.
        self._layers: list[_Layer] = []

    def add(self, rows: list[int], cache: Cache, sources: list[int], mask: torch.Tensor, lengths: torch.Tensor) -> None:
        """Take in `rows`, each with those tokens of its row of `cache`, which `sources` names, that `mask` shows."""
        places = slice(len(self.rows), len(self.rows) + len(rows))
        self.rows += rows
        self.held[places], self._positions[places] = mask.sum(dim=1), lengths
        columns = mask.argsort(dim=1, descending=True, stable=True)[:, : int(self.held[places].max())]
        self._layers = self._layers or [_Layer(self, layer) for layer in cache.layers]
        for own, given in zip(self._layers, cache.layers, strict=True):
            own.make_room(columns.shape[1])
            wanted = torch.tensor(sources, device=own.keys.device)[:, None], slice(None), columns.to(own.keys.device)
            own.keys[places, :, : columns.shape[1]] = given.keys[wanted].transpose(1, 2)
            own.values[places, :, : columns.shape[1]] = given.values[wanted].transpose(1, 2)

    def keep(self, places: list[int]) -> None:
        """Let the rows in all other places go. The last rows move into the gaps."""
        gaps = sorted(set(range(len(places))) - set(places))
        for gap, mover in zip(gaps, places[len(places) - len(gaps) :], strict=True):
            self.rows[gap] = self.rows[mover]
            self.held[gap], self._positions[gap] = self.held[mover], self._positions[mover]
            for layer in self._layers:
                layer.keys[gap], layer.values[gap] = layer.keys[mover], layer.values[mover]
        del self.rows[len(places) :]

    def step(self, tokens: list[int]) -> torch.Tensor:
        """Read one more token of each row, and return the logits for the next, as [row, vocabulary]."""
        held, positions = self.held[: len(tokens)], self._positions[: len(tokens)]
        self.width = int(held.max())
        output = self.model(
            input_ids=torch.tensor(tokens, device=held.device)[:, None],
            attention_mask=(torch.arange(self.width + 1, device=held.device) <= held[:, None]).long(),
            position_ids=positions[:, None],
            cache=Cache(layers=self._layers),
            use_cache=True,
        )
        held += 1
        positions += 1
        return output.logits[:, -1]


class _Layer(DynamicLayer):
    """One layer's keys and values for all of a pool's places."""

    def __init__(self, pool: Pool, like: DynamicLayer) -> None:
        super().__init__()
        self._pool, self.is_initialized = weakref.proxy(pool), True  # a cycle would keep the cache in memory
        self.keys, self.values = (
            each.new_zeros(pool.size, each.shape[1], 0, each.shape[3]) for each in (like.keys, like.values)
        )

    def make_room(self, tokens: int) -> None:
        if (missing := tokens - self.keys.shape[2]) > 0:
            self.keys, self.values = (pad(each, (0, 0, 0, missing + _SPARE)) for each in (self.keys, self.values))

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *_: object, **__: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows, width = len(keys), self._pool.width + 1
        self.make_room(width)
        columns = self._pool.held[:rows, None, None, None].to(keys.device)
        self.keys[:rows].scatter_(2, columns.expand_as(keys), keys)
        self.values[:rows].scatter_(2, columns.expand_as(values), values)
        return self.keys[:rows, :, :width], self.values[:rows, :, :width]

    def get_seq_length(self) -> int:
        return self._pool.width
