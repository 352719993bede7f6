"""Pack a padded batch into one row, which has no padding, and has once the tokens with which several rows open."""

from dataclasses import dataclass

import numpy as np
import torch

from hf_taskdesc.training.collate import Batch, attention_mask_of


@dataclass(frozen=True)
class Pack:
    """How a packed row and its padded batch map to each other. Each row's own tokens follow those of the row before."""

    sources: torch.Tensor  # [packed token] → its index in the flattened batch
    places: torch.Tensor  # [row, token] → its index in the packed row
    lengths: list[int]  # each row's tokens, without padding
    own_lengths: list[int]  # those of them that come after the opening that it shares with an earlier row


def packed(batch: Batch) -> tuple[Batch, Pack]:
    """Return the batch as one of a single row, with `position_ids`, and the pack that attention needs to read it."""
    is_real = attention_mask_of(batch).bool()
    input_ids = batch["input_ids"][:, : is_real.sum(dim=1).max()]
    pack = _pack(input_ids, is_real[:, : input_ids.shape[1]])
    is_scored = batch["in_loss"].any(dim=-1)
    row = {
        "input_ids": input_ids.flatten()[pack.sources],
        "position_ids": pack.sources % input_ids.shape[1],
        "positions": pack.places.gather(1, batch["positions"])[is_scored],
        "targets": batch["targets"][is_scored],
        "in_loss": batch["in_loss"][is_scored],
    }
    return {key: each[None] for key, each in row.items()}, pack


def _pack(input_ids: torch.Tensor, is_real: torch.Tensor) -> Pack:
    """Give each token to the first row that is the same up to and including it."""
    ids, real = input_ids.cpu().numpy(), is_real.cpu().numpy()
    count, width = ids.shape
    owners = np.empty_like(ids)
    for row in range(count):
        agrees = np.logical_and.accumulate((ids[: row + 1] == ids[row]) & real[: row + 1], axis=1)
        owners[row] = agrees.argmax(axis=0)
    # Padding stands for the longest row's tokens. It comes after its row's own, which therefore never see it.
    lengths = real.sum(axis=1)
    owners = np.where(real, owners, owners[lengths.argmax()])
    sources, places = np.unique(owners * width + np.arange(width), return_inverse=True)
    return Pack(
        sources=torch.from_numpy(sources).to(input_ids.device),
        places=torch.from_numpy(places).view(count, width).to(input_ids.device),
        lengths=lengths.tolist(),
        own_lengths=np.bincount(sources // width, minlength=count).tolist(),
    )
