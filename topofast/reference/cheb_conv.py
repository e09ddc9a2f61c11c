"""Chebyshev graph convolution, and moving between the levels of a mesh hierarchy."""

import torch
import torch.nn.functional as F
from torch import Tensor

from topofast.reference.sparse import Sparse, product


def cheb_conv(
    x: Tensor,
    weight: Tensor,
    operator: Sparse,
    bias: Tensor | None = None,
    shortcut: Tensor | None = None,
    slope: float = 1.0,
) -> Tensor:
    """leaky_relu(sum_k T_k(L) x W_k + bias + shortcut), with T_k = 2 L T_(k-1) - T_(k-2)."""
    # With vertices first, one sparse product serves the whole batch.
    terms = [x.movedim(-2, 0).contiguous()]
    for k in range(1, len(weight)):
        step = product(operator, terms[-1])
        terms.append(step if k == 1 else 2 * step - terms[-2])
    y = F.linear(terms[0].flatten(0, -2), weight[0].T, bias)
    for term, matrix in zip(terms[1:], weight[1:], strict=True):
        y = torch.addmm(y, term.flatten(0, -2), matrix)
    y = y.to(x.dtype).view(*terms[0].shape[:-1], weight.shape[2]).movedim(0, -2)
    if shortcut is not None:
        y = y + shortcut
    return y if slope == 1 else F.leaky_relu(y, slope)


def resample(x: Tensor, matrix: Sparse) -> Tensor:
    """`matrix` (M, V) applied to the vertices of `x` (..., V, C)."""
    return product(matrix, x.movedim(-2, 0)).movedim(0, -2)
