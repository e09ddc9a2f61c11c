"""The smoothness term of Eq. 10."""

from torch import Tensor

from topofast.reference.sparse import Sparse, product


def laplacian(offsets: Tensor, operator: Sparse) -> tuple[Tensor, Tensor]:
    """The mean over vertices and batch of |L d|^2, and its gradient 2 L'L d / count."""
    count = max(offsets.shape[:-1].numel(), 1)
    residual = product(operator, offsets.movedim(-2, 0))
    gradient = product(operator.T, residual) * (2 / count)
    return residual.square().sum() / count, gradient.movedim(0, -2)
