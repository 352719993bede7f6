"""Episodes → a training batch: the tokens to read, the positions that are scored, and which loss each is in."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from data_builders.episodes import Episode, Row
from hf_taskdesc.prompts.base import Encoding
from hf_taskdesc.prompts.wording import Role

Batch = dict[str, torch.Tensor]


def collate(episodes: Sequence[Episode | Row], encoding: Encoding, task_label: bool, all_tokens: bool) -> Batch:
    """Finds the scored positions here, on the CPU, so that a step's shapes never depend on a GPU's values."""
    batch = encoding.collate(episodes, task_label)
    input_ids, roles = batch["input_ids"].numpy(), batch["roles"].numpy()[:, 1:]
    scored = roles != Role.PAD if all_tokens else (roles == Role.EXAMPLE_ANSWER) | (roles >= Role.ANSWER)
    # Each row's scored positions first. Rows that have fewer than the most are filled up with unscored ones.
    positions = np.argsort(~scored, axis=1, kind="stable")[:, : scored.sum(axis=1).max()]
    rows = np.arange(len(roles))[:, None]
    kinds = np.where(scored, roles, Role.PAD)[rows, positions]
    arrays = {
        "input_ids": input_ids[:, :-1],
        "positions": positions,
        "targets": input_ids[rows, positions + 1],
        "is_query": kinds == Role.ANSWER,
        "in_loss": np.stack([(kinds != Role.PAD) & (kinds != Role.LABEL), kinds == Role.LABEL], axis=2),
    }
    extra = {key: batch[key] for key in batch.keys() - {"input_ids", "roles"}}
    return {key: torch.from_numpy(np.ascontiguousarray(array)) for key, array in arrays.items()} | extra


def summed_losses(logits: torch.Tensor, batch: Batch) -> torch.Tensor:
    """[row, 2]: the sums of the answers' and of the task label's cross-entropy. `logits` are at `positions`."""
    losses = functional.cross_entropy(logits.float().flatten(0, 1), batch["targets"].flatten(), reduction="none")
    return (losses.view_as(batch["targets"])[..., None] * batch["in_loss"]).sum(dim=1)
