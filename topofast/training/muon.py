"""Muon (Jordan et al., 2024): momentum, with each matrix's step made orthogonal.

torch's own takes no convolutions, and orthogonalises one matrix at a time.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class Muon(torch.optim.Optimizer):
    """Steps are scaled to the size of AdamW's, so that the two share a learning rate."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            alike = defaultdict(list)
            for weight in group["params"]:
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                mean = state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
                ahead = weight.grad.lerp(mean, group["momentum"]).flatten(1)
                alike[ahead.shape].append((weight, ahead))
            for shape, pairs in alike.items():
                weights, directions = zip(*pairs, strict=True)
                for weight, step in zip(weights, orthogonal(torch.stack(directions)), strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(
                        step.reshape(weight.shape), alpha=-0.2 * group["lr"] * max(shape) ** 0.5
                    )


def orthogonal(matrices: Tensor) -> Tensor:
    """Matrices (B, M, N) with their singular values brought near 1, by Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonal(matrices.mT).mT
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x
