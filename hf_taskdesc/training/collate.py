"""Turn episodes into a training batch: the tokens to read, the positions that are scored, and which loss each is in."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from data_builders.episodes import Episode, Row
from data_builders.wording import Role
from hf_taskdesc.models.loss import cross_entropy
from hf_taskdesc.prompts.encoding import Encoding

Batch = dict[str, torch.Tensor]

# `in_loss` is [row, position, loss]. Its losses are the answers', the task label's and, in some batches, the anchor's.
ANCHORED = 2


def collate(
    episodes: Sequence[Episode | Row], encoding: Encoding, task_label: bool, stop_token: int | None = None
) -> Batch:
    """Build a batch. Scored positions are found here, on the CPU, so a step's shapes never depend on a GPU's values."""
    batch = encoding.collate(episodes, task_label)
    input_ids, roles = batch["input_ids"].numpy(), batch["roles"].numpy()
    if stop_token is None:
        input_ids, targets, roles = input_ids[:, :-1], input_ids[:, 1:], roles[:, 1:]
    else:
        targets, roles = _with_stops(input_ids, roles, stop_token)
    scored = _is_written(roles)
    # Each row's scored positions first. Rows that have fewer than the most are filled up with unscored ones.
    positions = np.argsort(~scored, axis=1, kind="stable")[:, : scored.sum(axis=1).max()]
    rows = np.arange(len(roles))[:, None]
    kinds = np.where(scored, roles, Role.PAD)[rows, positions]
    arrays = {
        "input_ids": input_ids,
        "positions": positions,
        "targets": targets[rows, positions],
        "is_query": kinds == Role.ANSWER,
        "in_loss": np.stack([(kinds != Role.PAD) & (kinds != Role.LABEL), kinds == Role.LABEL], axis=2),
    }
    extra = {key: batch[key] for key in batch.keys() - {"input_ids", "roles"}}
    return {key: torch.from_numpy(np.ascontiguousarray(array)) for key, array in arrays.items()} | extra


def _is_written(roles: np.ndarray) -> np.ndarray:
    """Return whether each token is the model's to write."""
    return (roles == Role.EXAMPLE_ANSWER) | (roles >= Role.ANSWER)


def _with_stops(input_ids: np.ndarray, roles: np.ndarray, stop_token: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each position's target and its role. After an answer it is the stop token, which no prompt ever holds."""
    targets, next_roles = (np.pad(array[:, 1:], ((0, 0), (0, 1))) for array in (input_ids, roles))
    ends = _is_written(roles) & (next_roles != roles)
    return np.where(ends, stop_token, targets), np.where(ends, roles, next_roles)


def stacked(first: Batch, second: Batch) -> Batch:
    """Return the first batch, with the second's rows under its own."""

    def joined(*parts: torch.Tensor) -> torch.Tensor:
        shape = np.max([part.shape for part in parts], axis=0)
        margins = [[side for size in (shape - part.shape)[:0:-1] for side in (0, size)] for part in parts]
        return torch.cat([functional.pad(*each).to(parts[0].device) for each in zip(parts, margins, strict=True)])

    return first | {key: joined(first[key], second[key]) for key in second}


def attention_mask_of(batch: Batch) -> torch.Tensor:
    """Return an attention mask that is 1 up to each row's last scored position, and 0 at the padding after it."""
    last = (batch["positions"] * batch["in_loss"].any(dim=-1)).amax(dim=1, keepdim=True)
    return (torch.arange(batch["input_ids"].shape[1], device=last.device) <= last).long()


def at_every_position(batch: Batch) -> Batch:
    """Return the same batch with every position listed, so that logits are computed at all of them."""
    shape, positions = batch["input_ids"].shape, batch["positions"]
    rows = torch.arange(shape[0], device=positions.device)[:, None]
    spread = {"positions": torch.arange(shape[1], device=positions.device).expand(shape)}
    for key in ("targets", "is_query", "in_loss"):
        spread[key] = batch[key].new_zeros(shape + batch[key].shape[2:])
        spread[key][rows, positions] = batch[key]
    return {**batch, **spread}


def summed_losses(logits: torch.Tensor, batch: Batch, smoothing: float = 0.0) -> torch.Tensor:
    """Sum the answers' and the task label's cross-entropy, as [row, 2]. `logits` are at the batch's `positions`."""
    losses = cross_entropy(logits, batch["targets"], smoothing)
    return (losses[..., None] * batch["in_loss"][..., :ANCHORED]).sum(dim=1)
