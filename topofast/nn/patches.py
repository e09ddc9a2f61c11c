"""A person as patches, described by a frozen DINOv2.

Only patches that touch the person are looked at, and the grid is as fine as their budget allows: a
slim, standing person gets twice as many rows as a crouching one, at the same cost.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from topofast.nn.backbone import Backbone

PATCHES = 112
OUTLINE = 7  # Pixels across a patch's piece of the mask.
#: The blocks whose outputs are kept. The last knows what a patch is, an earlier one how it lies.
TAPS = (7, 11)
_PATCH = 14
_GRIDS = range(26, 9, -1)
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Patches(NamedTuple):
    """
    Attributes:
        descriptors: (B, P, D), each ending in its piece of the mask. Emptier patches come last.
        places: (B, P, 3): x and y of the centre in the crop's frame, and the width.
    """

    descriptors: Tensor
    places: Tensor


def imagenet(image: Tensor) -> Tensor:
    """From RGB (..., 3, H, W) in [0, 1] to what pretrained networks take."""
    mean, std = image.new_tensor(_IMAGENET)[..., None, None]
    return (image - mean) / std


def describe(
    backbone: Backbone, image: Tensor, mask: Tensor, shifts: Tensor | None = None
) -> Patches:
    """
    Args:
        image, mask: (B, 3, S, S) in [-1, 1], and (B, S, S).
        shifts: (B, 2), whole pixels by which to move each picture against its grid.
    """
    shifts = torch.zeros(len(image), 2, dtype=torch.long) if shifts is None else shifts
    pixels, outlines, places = map(torch.stack, zip(*map(_cut, image, mask, shifts), strict=True))
    tokens = backbone(pixels, places[..., :2] * places.new_tensor([1, -1]))
    kept = [F.layer_norm(x, x.shape[-1:]) for x in tokens]
    return Patches(torch.cat([*kept, 2 * outlines - 1], -1), places)


def _cut(image: Tensor, mask: Tensor, shift: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The pixels, the pieces of the mask, and the places of one picture's patches."""
    right, down = shift.tolist()
    picture = torch.cat([imagenet(image / 2 + 0.5), mask[None]]).roll((down, right), (1, 2))[None]
    rough = F.avg_pool2d(picture[:, 3:], 2)

    def touched(grid: int) -> int:
        return int((F.adaptive_avg_pool2d(rough, grid) > 0.02).sum())

    grid = next((grid for grid in _GRIDS if touched(grid) <= PATCHES), _GRIDS[-1] + 1)
    cover = F.adaptive_avg_pool2d(rough, grid)
    cover = cover + 0.01 * F.avg_pool2d(cover, 3, stride=1, padding=1)
    cells = cover.flatten().argsort(descending=True, stable=True)[:PATCHES]
    rows, columns = cells // grid, cells % grid

    def pieces(maps: Tensor, size: int) -> Tensor:
        maps = F.interpolate(maps, grid * size, mode="bilinear", antialias=True)
        return maps.reshape(-1, grid, size, grid, size)[:, rows, :, columns].flatten(1)

    size = mask.shape[-1]
    centres = (torch.stack([columns, rows], 1) + 0.5) * (size / grid) - 0.5 - shift.to(image)
    centres = (centres * (2 / (size - 1)) - 1) * image.new_tensor([1, -1])
    places = F.pad(centres, (0, 1), value=2 / grid)
    return pieces(picture[:, :3], _PATCH), pieces(picture[:, 3:], OUTLINE), places
