"""Combine Muon for the blocks' matrices and AdamW for the rest in one optimiser.

`torch.optim.Muon` works in bf16 and one matrix at a time, which is slow on a CPU, and it takes GPT-2's transposed
weights for ordinary ones.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from hf_taskdesc.training.config import TaskDescConfig

MOMENTUM = 0.95
# Muon's published quintic: five rounds take every singular value to about 1.
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
ROUNDS = 5


def orthogonalise(matrices: torch.Tensor) -> torch.Tensor:
    """Return nearly orthogonal matrices with the same singular vectors as these. Both are [count, rows, columns]."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class MuonWithAdamW(torch.optim.AdamW):
    """An AdamW whose groups with a `muon_scale` take Muon's update.

    Each such group holds matrices of one shape, so they update together.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        self.param_groups = [group for group in groups if "muon_scale" not in group]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if "muon_scale" in group:
                self._muon_step(group)

    def _muon_step(self, group: dict[str, Any]) -> None:
        weights = [weight for weight in group["params"] if weight.grad is not None]
        if not weights:
            return
        for weight in weights:
            if not self.state[weight]:  # AdamW expects a `step` in every state that it loads
                self.state[weight].update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        gradients, momenta = [weight.grad for weight in weights], [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        directions = torch.stack(torch._foreach_lerp(gradients, momenta, MOMENTUM)).float()
        parts = group.get("muon_parts", 1)  # that lie side by side in each matrix
        updates = torch.cat(orthogonalise(torch.cat(directions.chunk(parts, dim=2))).chunk(parts), dim=2)
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_sub_(weights, (updates * (group["lr"] * group["muon_scale"])).contiguous().unbind())


def build_muon(model: PreTrainedModel, args: TaskDescConfig, decayed: list[str]) -> MuonWithAdamW:
    """Build a model's optimiser. `decayed` names the parameters to which AdamW applies `args.weight_decay`."""
    matrices = defaultdict(list)
    for name, module in model.named_modules():
        is_matrix = isinstance(module, Conv1D | nn.Linear) and module is not model.get_output_embeddings()
        if is_matrix and module.weight.requires_grad:
            shape = tuple(module.weight.shape)
            fan_out, fan_in = shape[::-1] if isinstance(module, Conv1D) else shape
            # As one matrix, the values' larger gradient takes most of the update.
            is_qkv = isinstance(module, Conv1D) and name.endswith(".attn.c_attn")
            parts = 3 if is_qkv and args.muon_split_qkv else 1
            matrices[shape, parts, max(1, fan_out / parts / fan_in) ** 0.5].append(module.weight)
    taken = {weight for weights in matrices.values() for weight in weights}
    rest = {name: weight for name, weight in model.named_parameters() if weight.requires_grad and weight not in taken}

    muon = {"lr": args.muon_learning_rate, "weight_decay": args.muon_weight_decay}
    groups = [
        {"params": [rest[name] for name in rest if name in decayed], "weight_decay": args.weight_decay},
        {"params": [rest[name] for name in rest if name not in decayed], "weight_decay": 0.0},
        *(
            {"params": weights, "muon_parts": parts, "muon_scale": scale, **muon}
            for (_, parts, scale), weights in matrices.items()
        ),
    ]
    betas = (args.adam_beta1, args.adam_beta2)
    return MuonWithAdamW(groups, lr=args.learning_rate, betas=betas, eps=args.adam_epsilon, fused=True)
