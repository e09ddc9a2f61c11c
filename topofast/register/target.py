"""What registration asks of a field, whichever kind it is."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from topofast import ops
from topofast.errors import InputError
from topofast.geometry.camera import Camera
from topofast.geometry.targets import Field, SignedDistance, query
from topofast.nn.field import PixelAlignedField

#: A signed distance d counts as the occupancy sigmoid(-d / SOFTNESS), in metres.
SOFTNESS = 0.01
#: The logit where a field says no more than inside or outside.
SATURATED = 1e9

#: From shifts (N,) along the view axis to occupancies (N,), and their derivatives by the shift.
Probe = Callable[[Tensor], tuple[Tensor, Tensor]]


class Target:
    """A field, for the length of one registration.

    Attributes:
        dtype: of the points that it takes.
        axis: (3,), its direction of view.
    """

    def __init__(self, field: Field, vertices: Tensor) -> None:
        self.dtype, self.axis = vertices.dtype, vertices.new_tensor([0.0, 0.0, 1.0])
        if isinstance(field, PixelAlignedField):
            field = _frozen(field, vertices.device)
            self.dtype = torch.promote_types(field.features.dtype, torch.float32)
            self.axis = field.camera.view_axis().to(vertices.device, self.dtype)
        self.field = field

    def along_view(self, points: Tensor) -> Probe:
        field = self.field
        if isinstance(field, PixelAlignedField) and field.camera.orthographic:
            return self._rays(field, points)

        def probe(shifts: Tensor) -> tuple[Tensor, Tensor]:
            moved = torch.addr(points, shifts, self.axis)
            occupancies, gradients = _with_gradient(self._occupancy, moved)
            return occupancies, (gradients * self.axis).sum(1)

        return probe

    def distance(self, points: Tensor) -> Tensor:
        """How far points (N, 3) are from the surface, by one Newton step on the logit."""
        logits, gradients = _with_gradient(self.logit, points)
        return (logits.abs() / gradients.norm(dim=1)).nan_to_num(torch.inf, torch.inf)

    def _rays(self, field: PixelAlignedField, points: Tensor) -> Probe:
        mlp, matrix = field.mlp, field.camera.matrix.to(points)
        rays = ops.Rays(
            points, field.features, matrix, *mlp.tensors(), mlp.skips, field.depth_scale, mlp.slope
        )
        rate = (matrix[2, :3] * self.axis).sum()  # Depth for each unit of shift.

        def probe(shifts: Tensor) -> tuple[Tensor, Tensor]:
            logits, slopes = rays(rays.depths.addcmul(shifts, rate))
            occupancies = logits[:, 0].sigmoid() * rays.seen
            return occupancies, occupancies * (1 - occupancies) * slopes[:, 0] * rate

        return probe

    def _occupancy(self, points: Tensor) -> Tensor:
        if isinstance(self.field, PixelAlignedField):
            return self.field(points)
        if isinstance(self.field, SignedDistance):
            return self.logit(points).sigmoid()
        return query(self.field, points)

    def logit(self, points: Tensor) -> Tensor:
        """Positive inside, and about linear in the distance from the surface, unless SATURATED."""
        if isinstance(self.field, PixelAlignedField):
            logits = self.field.logits(points).clamp(-SATURATED, SATURATED)
            return logits.where(self.field.camera.sees(points), -SATURATED)
        if isinstance(self.field, SignedDistance):
            return (query(self.field, points) / -SOFTNESS).clamp(-SATURATED, SATURATED)
        occupancies = query(self.field, points)
        hard = (occupancies < 1e-7) | (occupancies > 1 - 1e-7)
        return occupancies.logit(1e-7).where(~hard, (occupancies - 0.5).sign() * SATURATED)


def _frozen(field: PixelAlignedField, device: torch.device) -> PixelAlignedField:
    """A copy that needs no gradient but that of the points, and has no inference tensors."""
    features, matrix = field.features, field.camera.matrix
    if features.device != device:
        raise InputError(
            f"mesh is on {device} and target on {features.device}; move them to one device"
        )
    if features.ndim != 3 or matrix.numel() != 16:
        raise InputError("each target must be one field, with one camera")
    features = features.detach().movedim(0, -1).contiguous()
    features = features.clone() if features.is_inference() else features
    mlp = copy.deepcopy(field.mlp).requires_grad_(False)
    camera = Camera(matrix.reshape(4, 4).to(device).clone())
    if not all(t.isfinite().all() for t in (features.sum(), camera.matrix, *mlp.parameters())):
        raise InputError("target's features, camera or weights hold NaN or infinity")
    return PixelAlignedField(features.movedim(-1, 0), mlp, camera, field.depth_scale)


def _with_gradient(function: Callable[[Tensor], Tensor], points: Tensor) -> tuple[Tensor, Tensor]:
    advice = "method='paper' follows the target's gradient, so it must be made of torch operations"
    with torch.enable_grad():
        points = points.detach().requires_grad_()
        try:
            values = function(points)
        except RuntimeError as error:
            if "numpy()" in str(error):
                raise InputError(f"{advice}, but it calls numpy") from error
            raise
        if not values.requires_grad:
            raise InputError(f"{advice}, but its result has no gradient")
        (gradients,) = torch.autograd.grad(values.sum(), points, materialize_grads=True)
    return values.detach(), gradients.nan_to_num(0.0)  # A distance has none on its medial axis.
