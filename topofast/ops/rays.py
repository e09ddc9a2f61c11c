"""`pixel_mlp` for points that move only in depth."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from topofast.ops import native
from topofast.ops.checks import check_shape, check_tensors, widened
from topofast.ops.dispatch import runs_natively
from topofast.ops.network import (
    Network,
    autocast_to,
    check_query,
    native_precision,
    wanted_precision,
)
from topofast.reference import pixel_mlp as reference


class Rays:
    """The lines of sight through some points, for searching along them.

    No pixel moves, so the features are sampled, and multiplied into every layer, just once. That
    is a snapshot, without gradients: keep it only for the length of one search.

    Args:
        points: (N, 3).
        features: (C, H, W).
        camera: (4, 4). The other arguments are those of `pixel_mlp`.

    Attributes:
        depths: (N,), of the points.
        seen: (N,), whether each is in the image.
    """

    @torch.no_grad()
    def __init__(
        self,
        points: Tensor,
        features: Tensor,
        camera: Tensor,
        weights: Sequence[Tensor],
        biases: Sequence[Tensor],
        skips: Sequence[int] = (),
        depth_scale: float = 1.0,
        slope: float = 0.01,
        *,
        precision: torch.dtype | None = None,
    ) -> None:
        beyond = check_query(points[None], features[None], camera, weights, biases, skips, slope)
        self._precision = wanted_precision(precision, weights[0])
        points, features = widened(points), widened(features)
        weights, biases = [widened(w) for w in weights], [widened(b) for b in biases]
        xy, self.depths = reference.project(points, camera.to(points.dtype).view(4, 4))
        self.seen = reference.in_image(xy)
        with torch.autocast(points.device.type, enabled=False):
            shares = reference.ray_shares(
                reference.sample(features[None], xy[None])[0], weights, skips
            )

        self._network = None
        if runs_natively(points, beyond):
            precision = native_precision(self._precision, points.device)
            self._network = Network(weights, biases, depth_scale, slope, precision)
            shares = [F.pad(s, (0, -s.shape[1] % native.PAD)).contiguous() for s in shares]
            by_layer = dict(zip(sorted({0, *skips}), shares, strict=True))
            self._mlp = self._network.describe(
                shares=[by_layer.get(i) for i in range(len(weights))]
            )
        self._arguments = shares, weights, biases, skips, depth_scale, slope

    @torch.no_grad()
    def __call__(self, depths: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (N, out) at one depth (N,) on each ray, and their derivatives by that depth."""
        check_tensors({"the rays' points": self.depths, "depths": depths})
        check_shape("depths", depths, len(self.depths))
        depths = widened(depths).contiguous()
        if self._network is None:
            with autocast_to(self._precision, depths.device):
                return reference.along_rays(depths, *self._arguments)
        logits, slopes = depths.new_empty(2, len(depths), self._network.widths[-1])
        query = *[0] * 11, len(depths)
        addresses = logits.data_ptr(), depths.data_ptr(), slopes.data_ptr()
        native.call("pixel_mlp_forward", depths.device, self._mlp, query, False, *addresses)
        return logits, slopes
