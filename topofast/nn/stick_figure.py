"""A body, drawn as channels of a feature map.

One view says little about depth. Given the body's own, the field only has to learn how thick the
clothes are about each bone, and it agrees with the mesh that will be registered to it.
"""

import torch
from torch import Tensor

#: Squared length below which a bone counts as seen end on, and has its middle's depth throughout.
_END_ON = 0.03**2


def draw_sticks(sticks: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """For every cell and bone: the distance to the bone in the image, and its depth there.

    Args:
        sticks: (B, K, 2, 3), the ends of K bones in the crop's frame.
        x, y: (B, W) and (H,), where the cells are.

    Returns:
        Distances and depths, (B, K, H, W) each.
    """
    x0, y0, z0 = sticks[:, :, 0, :, None, None].unbind(2)
    dx, dy, dz = (sticks[:, :, 1] - sticks[:, :, 0])[..., None, None].unbind(2)
    px, py = x[:, None, None] - x0, y[:, None] - y0
    length = dx * dx + dy * dy + _END_ON
    along = ((px * dx + _END_ON / 2) / length + py * dy / length).clamp(0, 1)
    distance = ((px - along * dx).square() + (py - along * dy).square()).sqrt()
    return distance, torch.addcmul(z0, along, dz)
