"""The square crop about a person, which is the frame that the networks work in.

In it x and y span [-1, 1], with y up. z has the same unit, and runs from the pelvis to the viewer.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

#: The share of the crop that the person's longer side fills. A unit is then about a metre.
FILL = 0.9


@dataclass(frozen=True)
class Crop:
    """A square in a photo: its centre and half its side, in pixels. Pixel centres are integers."""

    x: float
    y: float
    radius: float

    @classmethod
    def around(cls, left: int, top: int, right: int, bottom: int) -> "Crop":
        """The crop about a box of pixels, whose right and bottom are exclusive as in Pillow."""
        side = max(right - left, bottom - top)
        return cls((left + right - 1) / 2, (top + bottom - 1) / 2, side / 2 / FILL)

    @property
    def extent(self) -> float:
        """The person's longer side, in pixels."""
        return 2 * FILL * self.radius

    def cut(self, image: Image.Image, size: int) -> Image.Image:
        """The crop at size x size pixels, black where it leaves the photo."""
        reach = self.radius * size / (size - 1)  # -1 and 1 are the outer pixels' centres.
        box = np.array([self.x - reach, self.y - reach, self.x + reach, self.y + reach]) + 0.5
        if (factor := int(reach / size)) > 1:  # Padding a large photo first would take gigabytes.
            inside = np.clip(box.round(), 0, image.size * 2).astype(int)
            image = image.reduce(factor, tuple(inside))
            box = (box - np.tile(inside[:2], 2)) / factor
        left, top = map(math.floor, box[:2])
        right, bottom = map(math.ceil, box[2:])
        x0, y0, x1, y1 = box - (left, top, left, top)
        padded = image.crop((left, top, right, bottom))
        return padded.resize((size, size), Image.Resampling.BICUBIC, (x0, y0, x1, y1))

    def to_pixels(self, xy: Tensor) -> Tensor:
        """From a camera's image coordinates (..., 2), y down, to the photo's pixels."""
        return xy * self.radius + xy.new_tensor([self.x, self.y])


def network_input(pixels: Tensor, mask: Tensor) -> Tensor:
    """RGB bytes (..., H, W, 3) and a mask (..., H, W) as (..., 3, H, W) in [-1, 1], 0 outside."""
    return torch.where(mask[..., None], pixels / 127.5 - 1, 0.0).movedim(-1, -3)
