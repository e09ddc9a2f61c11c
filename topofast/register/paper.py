"""The paper's implicit registration: Eq. 8 to 10, step for step.

The gradient is assembled here and not by autograd, since each term's op already gives its own.
Fixed vertices are never evaluated, but stay in the means' denominators, as in the paper.
"""

from torch import Tensor

from topofast import losses, ops
from topofast.geometry.topology import Topology
from topofast.register.target import Target

STEPS = 500
LEARNING_RATE = 0.002
_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8  # Adam's defaults.


def optimise(
    vertices: Tensor, free: Tensor, topology: Topology, target: Target, steps: int
) -> tuple[Tensor, Tensor]:
    """Offsets (F, 3) of the vertices `free`, and how far (F,) each ends from the surface."""
    count, points = len(vertices), vertices[free].to(target.dtype)
    probe = target.along_view(points)
    # One number for each vertex: the axis has length 1, so Eq. 10 is the same as for the offsets.
    shifts = points.new_zeros(count, 1)
    moving, mean, square = points.new_zeros(3, len(free))
    for step in range(1, steps + 1):
        occupancies, slopes = probe(moving)
        gradient = (occupancies - 0.5).sign_().mul_(slopes).mul_(losses.SURFACE_WEIGHT / count)
        gradient.add_(moving, alpha=2 * losses.OFFSET_WEIGHT / count)
        smoothing = ops.laplacian(shifts, topology.laplacian)[1][:, 0].index_select(0, free)
        gradient.add_(smoothing, alpha=losses.LAPLACIAN_WEIGHT)

        # torch.optim.Adam would spend seconds importing the compiler before its first step.
        mean.lerp_(gradient, 1 - _BETA1)
        square.mul_(_BETA2).addcmul_(gradient, gradient, value=1 - _BETA2)
        spread = square.sqrt().div_((1 - _BETA2**step) ** 0.5).add_(_EPSILON)
        moving.addcdiv_(mean, spread, value=-LEARNING_RATE / (1 - _BETA1**step))
        shifts[:, 0].index_copy_(0, free, moving)
    offsets = moving[:, None] * target.axis
    return offsets, target.distance(points + offsets).clamp(max=LEARNING_RATE * STEPS)
