"""A person's mask, as a shape in the frame of the crop."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor


def sample(maps: Tensor, points: Tensor) -> Tensor:
    """Maps (C, S, S) of a crop, at points (N, 2 or 3) in its frame: (N, C)."""
    grid = (points[:, :2] * points.new_tensor([1, -1])).to(maps)
    found = F.grid_sample(maps[None], grid[None, None], padding_mode="border", align_corners=True)
    return found[0, :, 0].T


def pixel_points(mask: np.ndarray) -> Tensor:
    """The centres (N, 2) of a mask's true pixels."""
    rows, columns = np.nonzero(mask)
    return torch.from_numpy(
        np.column_stack([columns, len(mask) - 1 - rows]) * (2 / (len(mask) - 1)) - 1
    ).float()


class Outline:
    """
    Attributes:
        mask: (S, S) bool.
        edge: (N, 2), the mask's outermost pixels.
    """

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask.cpu().numpy()
        inside, outside = map(ndimage.distance_transform_edt, (self.mask, ~self.mask))
        self.edge = pixel_points(inside == 1)
        pixels = ndimage.gaussian_filter(np.where(self.mask, 0.5 - inside, outside - 0.5), 0.7)
        down, right = np.gradient(ndimage.gaussian_filter(pixels, 1.2))
        self._maps = torch.from_numpy(
            np.stack([pixels * 2 / (len(mask) - 1), right, -down])
        ).float()

    def __call__(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """How far (N,) points are outside the outline, and the way out (N, 3)."""
        distances, ways = sample(self._maps, points).split([1, 2], 1)
        return distances[:, 0], F.pad(F.normalize(ways, dim=1), (0, 1))
