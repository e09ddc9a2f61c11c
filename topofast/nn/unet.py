"""The light convolutional network behind the small model's normals and its feature map."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _conv(in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2)
    nn.init.kaiming_normal_(conv.weight, a=0.5)
    return nn.Sequential(conv, nn.ReLU(inplace=True))


class UNet(nn.Module):
    """(B, in, H, W) to channels-last (B, out, H, W). H and W are multiples of 2^(levels - 1).

    It has no normalisation: nothing in it looks across the picture or the batch. So it can train on
    narrow windows and run on whole crops, and processes can share a batch.
    """

    def __init__(self, in_channels: int, out_channels: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.stem = nn.Sequential(_conv(in_channels, widths[0], 1), _conv(widths[0], widths[0]))
        self.down = nn.ModuleList(
            nn.Sequential(_conv(a, b, stride=2), _conv(b, b)) for a, b in pairwise(widths)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_conv(a, a) for a in widths[:-1])
        self.output = nn.Conv2d(widths[0], out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.stem(x.contiguous(memory_format=torch.channels_last))]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for level in reversed(range(len(levels))):
            x = self.up[level](levels[level] + F.interpolate(self.narrow[level](x), scale_factor=2))
        return self.output(x)


class NormalUNet(nn.Sequential):
    """Images (B, 3, H, W) to normal maps, with each 2 x 2 block of pixels as one cell."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__(nn.PixelUnshuffle(2), UNet(12, 12, widths), nn.PixelShuffle(2))
