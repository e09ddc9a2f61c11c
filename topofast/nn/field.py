"""The pixel-aligned implicit function of Eq. 3."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from topofast import ops
from topofast.errors import InputError
from topofast.geometry.arrays import as_floats
from topofast.geometry.camera import Camera
from topofast.ops.checks import check_skips
from topofast.reference.pixel_mlp import mlp


class OccupancyMLP(nn.Module):
    """[features, depth] to a logit. The defaults are the paper's.

    Args:
        widths: of the input, of each hidden layer, and of the output.
        skips: the layers, counted from 0, that take [hidden, input].
        slope: of the leaky ReLU after every layer but the last.

    Attributes:
        layers: one `nn.Linear` each.
    """

    def __init__(
        self,
        widths: Sequence[int] = (257, 1024, 512, 256, 128, 1),
        skips: Sequence[int] = (2, 3, 4),
        slope: float = 0.01,
    ) -> None:
        super().__init__()
        self.widths, self.skips, self.slope = tuple(widths), tuple(skips), slope
        if len(self.widths) < 2 or min(self.widths) < 1:
            raise InputError(f"widths must be two or more positive numbers, not {self.widths}")
        check_skips(self.skips, len(self.widths) - 1)
        self.layers = nn.ModuleList(
            nn.Linear(before + (self.widths[0] if layer in self.skips else 0), width)
            for layer, (before, width) in enumerate(pairwise(self.widths))
        )

    def tensors(self) -> tuple[list[Tensor], list[Tensor]]:
        """The weights and the biases, as the ops take them."""
        layers: list[Any] = list(self.layers)
        return [layer.weight for layer in layers], [layer.bias for layer in layers]

    def forward(self, inputs: Tensor) -> Tensor:
        """Logits (..., out) of inputs (..., in) that are already sampled, in plain PyTorch."""
        return mlp(inputs, *self.tensors(), self.skips, self.slope)


class PixelAlignedField:
    """Occupancy at any point, from the features at its pixel and from its depth.

    The field holds its arguments, not copies of them: it follows every change to them.

    Args:
        features: (C, H, W), or (B, C, H, W) for a batch. Channels-last maps are read in place.
        mlp: takes C + 1 inputs and has one output.
        camera: its matrix is (4, 4), or (B, 4, 4) with one for each map.
        depth_scale: multiplies depth on its way into the MLP.
    """

    def __init__(
        self, features: Tensor, mlp: OccupancyMLP, camera: Camera, depth_scale: float = 1.0
    ) -> None:
        for name, value, kind in (("mlp", mlp, OccupancyMLP), ("camera", camera, Camera)):
            if not isinstance(value, kind):
                raise InputError(f"{name} must be a {kind.__name__}, not a {type(value).__name__}")
        if not isinstance(features, Tensor) or features.ndim not in (3, 4):
            found = tuple(features.shape) if isinstance(features, Tensor) else type(features)
            raise InputError(f"features must be a (C, H, W) or (B, C, H, W) tensor, not {found}")
        if (mlp.widths[0], mlp.widths[-1]) != (features.shape[-3] + 1, 1):
            raise InputError(
                f"features have {features.shape[-3]} channels, so the MLP must map "
                f"{features.shape[-3] + 1} inputs to 1 output, not {mlp.widths[0]} to "
                f"{mlp.widths[-1]}"
            )
        self.features, self.mlp, self.camera, self.depth_scale = features, mlp, camera, depth_scale

    def __call__(self, points: Any) -> Tensor:
        """Occupancies (...) at points (..., 3): 1 inside, 0 outside and beyond the image.

        With a batch of maps, the points are (B, ..., 3).
        """
        return self._query(points, occupancy=True)

    def logits(self, points: Any) -> Tensor:
        """The MLP's own output (...). It is not masked: `camera.sees` says where it counts."""
        return self._query(points, occupancy=False)

    def _query(self, points: Any, occupancy: bool) -> Tensor:
        if not isinstance(points, Tensor):
            points = as_floats(points, "points").to(self.features.device)
        batched = self.features.ndim == 4
        features = self.features if batched else self.features[None]
        if points.shape[-1:] != (3,) or (batched and points.shape[:-1][:1] != features.shape[:1]):
            expected = f"({len(features)}, ..., 3)" if batched else "(..., 3)"
            raise InputError(f"points must have shape {expected}, not {tuple(points.shape)}")
        count = points.shape[int(batched) : -1].numel()
        values = ops.pixel_mlp(
            points.reshape(len(features), count, 3),
            features,
            self.camera.matrix.to(features.device),
            *self.mlp.tensors(),
            skips=self.mlp.skips,
            depth_scale=self.depth_scale,
            slope=self.mlp.slope,
            occupancy=occupancy,
        )
        return values.view(points.shape[:-1])
