"""Users' own implicit functions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from topofast.errors import InputError
from topofast.geometry.arrays import as_tensor

#: Any function from points (N, 3) to occupancies (N,): 1 inside, 0 outside.
Field = Callable[[Tensor], Any]
_ROUNDING = 1e-3


@dataclass(frozen=True)
class SignedDistance:
    """Marks a function from points (N, 3) to values (N,) as a distance, negative inside."""

    function: Field

    def __call__(self, points: Tensor) -> Any:
        return self.function(points)


def query(field: Field, points: Tensor) -> Tensor:
    """The field's values (N,) at points (N, 3), checked, on their device and in their dtype."""
    if not callable(field):
        raise InputError(
            "the field must be a PixelAlignedField, a SignedDistance or a function from points to "
            f"occupancy, not a {type(field).__name__}"
        )
    values = as_tensor(field(points), "what the field returns")
    if values.shape not in ((len(points),), (len(points), 1)):
        raise InputError(
            f"the field must return one value for each of {len(points)} points, "
            f"but returned shape {tuple(values.shape)}"
        )
    values = values.to(points).flatten()
    if len(values) == 0:
        return values
    low, high = map(float, values.detach().aminmax())
    if low != low:
        raise InputError(f"the field returned NaN at {points[values.isnan()][0].tolist()}")
    if not isinstance(field, SignedDistance) and (low < -_ROUNDING or high > 1 + _ROUNDING):
        raise InputError(
            f"the field returned values from {low:.3g} to {high:.3g}, and occupancy is in [0, 1]; "
            "apply a sigmoid to logits, or wrap a distance in topofast.SignedDistance"
        )
    return values


def insideness(field: Field, points: Tensor) -> Tensor:
    """Values (N,) that are positive inside the field's surface and pass through 0 on it."""
    values = query(field, points)
    return -values if isinstance(field, SignedDistance) else values - 0.5
