"""The pixel-aligned implicit function of Eq. 3: project, sample, run a skip MLP."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

#: Points per pass on a CPU, where a layer's activations should stay in the cache.
CPU_CHUNK = 2048
GPU_CHUNK = 1 << 17
#: Beyond the zero padding of any feature map that is two or more pixels across.
FAR = 4.0


def project(points: Tensor, camera: Tensor) -> tuple[Tensor, Tensor]:
    """Image coordinates (..., N, 2) and depths (..., N) of points (..., N, 3).

    With (a, b, depth, w) = camera @ (point, 1), a point lands at (a, b) / w. One that is behind
    the camera, or not finite, lands far outside the image.
    """
    with torch.autocast(points.device.type, enabled=False):
        projected = points @ camera[..., :3].mT + camera[..., None, :, 3]
    ahead = projected[..., 3:] > 0
    xy = projected[..., :2] / projected[..., 3:].where(ahead, 1.0)
    return xy.where(ahead & (xy.abs() < FAR).all(-1, keepdim=True), FAR), projected[..., 2]


def in_image(xy: Tensor) -> Tensor:
    return (xy.abs() <= 1).all(-1)


def sample(features: Tensor, xy: Tensor) -> Tensor:
    """Bilinear samples (B, N, C) of features (B, C, H, W) at xy (B, N, 2), zero beyond them."""
    return F.grid_sample(features, xy[:, None], align_corners=True)[:, :, 0].mT


def mlp(
    inputs: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    skips: Sequence[int],
    slope: float,
) -> Tensor:
    hidden = F.linear(inputs, weights[0], biases[0])
    for layer in range(1, len(weights)):
        hidden = F.leaky_relu(hidden, slope, inplace=True)
        if layer in skips:
            hidden = torch.cat([hidden, inputs.to(hidden.dtype)], -1)
        hidden = F.linear(hidden, weights[layer], biases[layer])
    return hidden


def pixel_mlp(
    points: Tensor,
    features: Tensor,
    camera: Tensor,
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    skips: Sequence[int] = (),
    depth_scale: float = 1.0,
    slope: float = 0.01,
    occupancy: bool = False,
) -> Tensor:
    """Logits or occupancies (B, N, out) at points (B, N, 3); see `topofast.ops.pixel_mlp`."""
    xy, depth = project(points, camera)
    chunk = max((CPU_CHUNK if points.is_cpu else GPU_CHUNK) // max(len(points), 1), 1)
    if features.requires_grad and torch.is_grad_enabled():
        # Every call of grid_sample would make a gradient as large as the map.
        samples = iter(sample(features, xy).split(chunk, 1))
    else:
        samples = (sample(features, part) for part in xy.split(chunk, 1))
    depths = (depth[..., None] * depth_scale).split(chunk, 1)
    inputs = (torch.cat(pair, -1) for pair in zip(samples, depths, strict=True))
    logits = torch.cat([mlp(part, weights, biases, skips, slope) for part in inputs], 1)
    logits = logits.to(points.dtype)
    return logits.sigmoid().where(in_image(xy)[..., None], 0.0) if occupancy else logits


def ray_shares(samples: Tensor, weights: Sequence[Tensor], skips: Sequence[int]) -> list[Tensor]:
    """What features (N, C) add to the first layer and to each skip layer: (N, width) each."""
    channels = samples.shape[1]
    return [F.linear(samples, weights[i][:, -channels - 1 : -1]) for i in sorted({0, *skips})]


def along_rays(
    depths: Tensor,
    shares: Sequence[Tensor],
    weights: Sequence[Tensor],
    biases: Sequence[Tensor],
    skips: Sequence[int],
    depth_scale: float,
    slope: float,
) -> tuple[Tensor, Tensor]:
    """Logits (N, out) at depths (N,) on N rays, and their derivatives with respect to depth."""
    chunk = CPU_CHUNK if depths.is_cpu else GPU_CHUNK
    results = []
    for depth, *parts in zip(depths.split(chunk), *(s.split(chunk) for s in shares), strict=True):
        share = dict(zip(sorted({0, *skips}), parts, strict=True))
        pair = depth.new_zeros(2, len(depth), 0)  # Values, and their derivatives.
        for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            pair = F.linear(pair.where(pair[0] > 0, pair * slope), weight[:, : pair.shape[2]])
            pair = pair.to(depth.dtype)
            pair[0] += bias
            if layer in share:
                pair[0] += share[layer].addr(depth * depth_scale, weight[:, -1])
                pair[1] += depth_scale * weight[:, -1]
        results.append(pair)
    logits, slopes = torch.cat(results, 1)
    return logits, slopes
