"""The smoothness term of Eq. 10."""

import numpy as np
import scipy.sparse
from torch import Tensor

from topofast.reference.sparse import Sparse, product


class MeshLaplacian(Sparse):
    """L = I - D^-1 A: a vertex minus the mean of its neighbours. An isolated one has a zero row.

    Args:
        neighbours: square, with a symmetric pattern and nothing on its diagonal. Only where its
            entries are matters.
    """

    def __init__(self, neighbours: Sparse) -> None:
        self.neighbours, means = neighbours, neighbours.scipy.copy()
        degree = np.diff(means.indptr)
        means.data = 1 / np.repeat(degree, degree)
        super().__init__(scipy.sparse.diags_array(1.0 * (degree > 0), format="csr") - means)

    def __reduce__(self) -> tuple[type, tuple[Sparse]]:
        return MeshLaplacian, (self.neighbours,)


def laplacian(offsets: Tensor, operator: Sparse) -> tuple[Tensor, Tensor]:
    """The mean over vertices and batch of |L d|^2, and its gradient 2 L'L d / count."""
    count = max(offsets.shape[:-1].numel(), 1)
    residual = product(operator, offsets.movedim(-2, 0))
    gradient = product(operator.T, residual) * (2 / count)
    return residual.square().sum() / count, gradient.movedim(0, -2)


def solve(
    x: Tensor,
    operator: Sparse,
    bounds: Tensor,
    weights: Tensor,
    normals: Tensor,
    targets: Tensor,
    stiffness: float,
    grip: float,
    steps: int,
    lowest: float,
) -> Tensor:
    """Chebyshev's iteration on (B + stiffness A'A) x = B targets; see `topofast.ops.Smoother`."""
    all_ways, along = weights[:, None] * grip, weights[:, None] * (1 - grip)
    diagonal = all_ways + stiffness * bounds[:, None] + 1e-20
    pressed, excess = along * normals, along / (diagonal + along) * normals
    centre, radius = (1 + lowest) / 2, (1 - lowest) / 2
    ratio, momentum, gain, velocity = radius / centre, 0.0, 1 / centre, 0 * x
    for _ in range(steps):
        gap = targets - x
        force = (all_ways * gap).addcmul_(pressed, (normals * gap).sum(1, keepdim=True))
        force.sub_(product(operator.T, product(operator, x)), alpha=stiffness)
        force.addcmul_(excess, (normals * force).sum(1, keepdim=True), value=-1)
        x = x + velocity.mul_(momentum).addcdiv_(force, diagonal, value=gain)
        following = 1 / (2 * centre / radius - ratio)
        momentum, gain, ratio = following * ratio, 2 * following / radius, following
    return x
