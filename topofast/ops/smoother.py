"""The regularised solve that registration repeats."""

import math

import torch
from torch import Tensor

from topofast.errors import InputError
from topofast.ops import native
from topofast.ops.checks import check_shape, check_tensors, widened
from topofast.ops.dispatch import runs_natively
from topofast.reference import laplacian as reference
from topofast.reference.sparse import Sparse


class Smoother:
    """Finds smooth offsets x (V, 3) that come near their targets, by minimising

        sum_i weight_i (grip |gap_i|^2 + (1 - grip) (n_i . gap_i)^2) + stiffness |A x|^2

    where gap = x - targets. It takes a fixed number of steps, and so never waits for a GPU.

    Args:
        operator: A, with V columns. Usually the columns of a Laplacian that may move.
    """

    def __init__(self, operator: Sparse) -> None:
        self.operator = operator
        sizes = abs(operator.scipy)
        self._bounds = torch.from_numpy(sizes.T @ sizes.sum(1))

    @torch.no_grad()
    def __call__(
        self,
        start: Tensor,
        targets: Tensor,
        weights: Tensor,
        normals: Tensor,
        stiffness: float,
        grip: float = 1.0,
        reduction: float = 0.03,
    ) -> Tensor:
        """
        Args:
            start, targets: (V, 3).
            weights: (V,), about 1 on average where there are targets, and 0 elsewhere.
            normals: (V, 3), of length 1 or 0.
            grip: from 1, which pulls a vertex to its target, toward 0, which lets it slide.
            reduction: of the error, in all components that weights of 1 hold in place.
        """
        given = {"start": start, "targets": targets, "weights": weights, "normals": normals}
        check_tensors(given)
        rows, count = self.operator.shape
        for name, tensor in given.items():
            check_shape(name, tensor, count, *([] if name == "weights" else [3]))
        if not (0 < stiffness < math.inf and 0 < grip <= 1 and 0 < reduction < 1):
            raise InputError("stiffness must be positive, and grip and reduction within (0, 1]")
        x, weights, normals, targets = (
            widened(t).contiguous() for t in (start, weights, normals, targets)
        )
        self._bounds = self._bounds.to(x)

        # A mesh's bounds are about 4, which puts the slowest held component here. A small gap
        # in the targets closes at the second rate, however supple the rest.
        lowest = min(grip / (grip + 4 * stiffness), 0.05)
        steps = math.ceil(math.acosh(1 / reduction) / math.acosh((1 + lowest) / (1 - lowest)))
        if not runs_natively(x):
            return reference.solve(
                x,
                self.operator,
                self._bounds,
                weights,
                normals,
                targets,
                stiffness,
                grip,
                steps,
                lowest,
            )
        x, device = x.clone(), x.device
        matrix = native.csr(self.operator.words(device), rows, count)
        transpose = native.csr(self.operator.T.words(device), count, rows)
        addresses = (tensor.data_ptr() for tensor in (self._bounds, weights, normals, targets, x))
        native.call("solve", device, matrix, transpose, *addresses, stiffness, grip, steps, lowest)
        return x
