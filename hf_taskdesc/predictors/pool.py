"""Decode replies side by side, in a batch that rows join and leave. Its cache is written in place."""

import weakref

import torch
from transformers import Cache, PreTrainedModel
from transformers.cache_utils import DynamicLayer

_SPARE = 64  # tokens that the cache grows by. A reply seldom reaches its limit, so that much is not set aside.
# A pool has more rows than a batch only while its cache is within both: for each row of a batch, and in all.
_BYTES_A_ROW, _MOST_BYTES = 2**27, 2**30
_STEPS_A_BATCH = 16  # beyond two batches, it takes this many steps to repay the memory of each further one
_LEAST_FILL = 0.25  # every row attends over the longest one's width, so unlike rows are kept apart


class Pool:
    """Rows that are being decoded. Each has a place in the cache, which holds its tokens from the left with no gaps.

    The gaps that it closes would count towards a sliding window, so no row may outgrow one.
    """

    def __init__(self, model: PreTrainedModel, batch_size: int, limit: int, to_come: int) -> None:
        """Each row may grow by `limit` tokens. `to_come` is the most rows that may still join."""
        self.model, self.batch_size, self.limit, self.to_come = model, batch_size, limit, to_come
        self.places = 0  # to set aside, so that the cache is not copied for each batch that joins
        self.rows: list[int] = []  # the caller's name for the row in each place
        self.held: list[int] = []  # the tokens in each place
        self.columns = torch.empty(0)  # the same, on the device, during a pass
        self._positions: list[int] = []  # of each next token. Hidden tokens have positions too.
        self._layers: list[_Layer] = []

    def places_for(self, lengths: list[int], cache: Cache) -> int:
        """Return how many of a cache's rows, of these lengths, may join now, from the first on."""
        held = list(self.held)
        for count, length in enumerate(lengths):
            held.append(length)
            if len(held) > self.most_rows(max(held), cache) or sum(held) < _LEAST_FILL * len(held) * max(held):
                return count
        return len(lengths)

    def add(self, rows: list[int], cache: Cache, sources: list[int], mask: torch.Tensor, lengths: torch.Tensor) -> None:
        """Take in `rows`, each with those tokens of its row of `cache`, which `sources` names, that `mask` shows."""
        places = slice(len(self.rows), len(self.rows) + len(rows))
        self.rows += rows
        self.held += mask.sum(dim=1).tolist()
        self._positions += lengths.tolist()
        self.to_come -= len(rows)
        self.places = min(len(self.rows) + self.to_come, self.most_rows(max(self.held), cache))
        columns = mask.argsort(dim=1, descending=True, stable=True)[:, : max(self.held[places])]
        self._layers = self._layers or [_Layer(self, layer) for layer in cache.layers]
        for own, given in zip(self._layers, cache.layers, strict=True):
            own.make_room(len(self.rows), max(self.held))
            wanted = torch.tensor(sources, device=own.keys.device)[:, None], slice(None), columns.to(own.keys.device)
            own.keys[places, :, : columns.shape[1]] = given.keys[wanted].transpose(1, 2)
            own.values[places, :, : columns.shape[1]] = given.values[wanted].transpose(1, 2)

    def keep(self, places: list[int]) -> None:
        """Let the rows in all other places go. The last rows move into the gaps."""
        gaps, lists = sorted(set(range(len(places))) - set(places)), (self.rows, self.held, self._positions)
        for gap, mover in zip(gaps, places[len(places) - len(gaps) :], strict=True):
            for values in lists:
                values[gap] = values[mover]
            for layer in self._layers:
                layer.keys[gap], layer.values[gap] = layer.keys[mover], layer.values[mover]
        for values in lists:
            del values[len(places) :]
        self.places = min(self.places, len(places) + self.to_come)

    def step(self, tokens: list[int]) -> torch.Tensor:
        """Read one more token of each row, and return the logits for the next, as [row, vocabulary]."""
        device = self.model.device
        input_ids, self.columns, positions = torch.tensor([tokens, self.held, self._positions], device=device)[
            ..., None
        ]
        output = self.model(
            input_ids=input_ids,
            attention_mask=(torch.arange(max(self.held) + 1, device=device) <= self.columns).long(),
            position_ids=positions,
            cache=Cache(layers=self._layers),
            use_cache=True,
        )
        self.held, self._positions = ([count + 1 for count in counts] for counts in (self.held, self._positions))
        return output.logits[:, -1]

    def most_rows(self, length: int, cache: Cache) -> int:
        """Return how many rows of this length the pool may hold, with keys and values like this cache's."""
        token = sum(each[0, :, 0].nbytes for layer in cache.layers for each in (layer.keys, layer.values))
        room = min(self.batch_size * _BYTES_A_ROW, _MOST_BYTES)
        repaid = self.batch_size * (2 + self.limit // _STEPS_A_BATCH)
        return max(self.batch_size, min(repaid, room // (token * (length + self.limit))))


class _Layer(DynamicLayer):
    """One layer's keys and values for all of a pool's places."""

    def __init__(self, pool: Pool, like: DynamicLayer) -> None:
        super().__init__()
        self._pool, self.is_initialized = weakref.proxy(pool), True  # a cycle would keep the cache in memory
        self.keys, self.values = (each[:0].clone() for each in (like.keys, like.values))

    def make_room(self, rows: int, tokens: int) -> None:
        """If there is too little room, make it anew for what is needed now, which frees what has gone unused."""
        places, spare = max(rows, self._pool.places), min(_SPARE, self._pool.limit)

        def resized(old: torch.Tensor) -> torch.Tensor:
            new = old.new_zeros(places, old.shape[1], tokens + spare, old.shape[3])
            kept = old[:rows, :, :tokens]
            new[: kept.shape[0], :, : kept.shape[2]] = kept
            return new

        if rows > self.keys.shape[0] or tokens > self.keys.shape[2]:
            self.keys, self.values = resized(self.keys), resized(self.values)

    def update(
        self, keys: torch.Tensor, values: torch.Tensor, *_: object, **__: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        rows, width = len(keys), self.get_seq_length() + 1
        self.make_room(rows, width)
        # On a CPU, `scatter_` would copy the whole of a 16-bit cache.
        ends = torch.arange(rows, device=keys.device), slice(None), self._pool.columns[:, 0].to(keys.device)
        self.keys[ends], self.values[ends] = keys[:, :, 0], values[:, :, 0]
        return self.keys[:rows, :, :width], self.values[:rows, :, :width]

    def get_seq_length(self) -> int:
        return max(self._pool.held)
