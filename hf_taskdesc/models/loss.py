"""Compute the cross-entropy a few tokens at a time, so that no float32 copy of all the logits is ever made."""

from collections.abc import Iterator
from typing import Any

import torch

_LOGITS_IN_CACHE, _LOGITS_ON_A_GPU = 2**20, 2**25  # in one slice


def cross_entropy(logits: torch.Tensor, targets: torch.Tensor, smoothing: float = 0.0) -> torch.Tensor:
    """Return each token's loss: [row, position, vocabulary] and [row, position] → [row, position]."""
    logits = logits.flatten(0, 1)
    compute = _whole if len(logits) <= _slice_size(logits) else _InSlices.apply
    return compute(logits, targets.flatten(), smoothing).view_as(targets)


def _whole(logits: torch.Tensor, targets: torch.Tensor, smoothing: float) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none", label_smoothing=smoothing)


class _InSlices(torch.autograd.Function):
    """It keeps only the logits. torch's own checkpoints would too, but they scatter small blocks over glibc's heap."""

    @staticmethod
    def forward(context: Any, logits: torch.Tensor, targets: torch.Tensor, smoothing: float) -> torch.Tensor:
        context.save_for_backward(logits, targets)
        context.smoothing, losses = smoothing, logits.new_empty(len(logits), dtype=torch.float32)
        for some in _slices(logits):
            losses[some] = _whole(logits[some], targets[some], smoothing)
        return losses

    @staticmethod
    def backward(context: Any, *of_outputs: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        (logits, targets), (of_losses,) = context.saved_tensors, of_outputs
        gradient = torch.empty_like(logits)
        for some in _slices(logits):
            with torch.enable_grad():
                given = logits[some].detach().requires_grad_()
                losses = _whole(given, targets[some], context.smoothing)
            (gradient[some],) = torch.autograd.grad(losses, given, of_losses[some])
        return gradient, None, None


def _slices(logits: torch.Tensor) -> Iterator[slice]:
    size = _slice_size(logits)
    return (slice(start, start + size) for start in range(0, len(logits), size))


def _slice_size(logits: torch.Tensor) -> int:
    return max(1, (_LOGITS_IN_CACHE if logits.is_cpu else _LOGITS_ON_A_GPU) // logits.shape[1])
