"""The paper's shared encoder: a stacked hourglass (Newell et al., 2016) as PIFu builds it."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _norm(channels: int) -> nn.GroupNorm:
    """32 groups; a narrowed network has fewer channels than that."""
    return nn.GroupNorm(math.gcd(32, channels), channels)


def _preactivated(in_channels: int, out_channels: int, kernel: int) -> nn.Sequential:
    conv = nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(_norm(in_channels), nn.ReLU(inplace=True), conv)


class _Block(nn.Module):
    """Three convolutions in a row, of a half, a quarter and a quarter of the width, joined."""

    def __init__(self, in_channels: int, width: int) -> None:
        super().__init__()
        widths = in_channels, width // 2, width // 4, width // 4
        self.convs = nn.ModuleList(_preactivated(a, b, 3) for a, b in pairwise(widths))
        self.shortcut = (
            nn.Identity() if in_channels == width else _preactivated(in_channels, width, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = [x]
        for conv in self.convs:
            parts.append(conv(parts[-1]))
        return torch.cat(parts[1:], 1) + self.shortcut(x)


class _Hourglass(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.across, self.down, self.up = (_Block(width, width) for _ in range(3))
        self.inner = _Hourglass(width, depth - 1) if depth > 1 else _Block(width, width)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and that of the innermost block."""
        low = self.inner(self.down(F.avg_pool2d(x, 2)))
        low, innermost = low if isinstance(low, tuple) else (low, low)
        high = F.interpolate(self.up(low), scale_factor=2, mode="bicubic", align_corners=True)
        return self.across(x) + high, innermost


class StackedHourglass(nn.Module):
    """[image, normals] (B, 6, H, W) to a map (B, width, H / 2, W / 2) from every stack.

    `pooled` halves the maps once more, as PIFu does.
    """

    def __init__(
        self, in_channels: int = 6, width: int = 256, stacks: int = 4, pooled: bool = False
    ):
        super().__init__()
        quarter, half = width // 4, width // 2
        self.stem = nn.Sequential(
            nn.Conv2d(in_channels, quarter, 7, stride=2, padding=3),
            _norm(quarter),
            nn.ReLU(inplace=True),
            *(_Block(a, b) for a, b in pairwise((quarter, half, half, width))),
        )
        if pooled:
            self.stem.insert(4, nn.AvgPool2d(2))

        def pointwise(count: int) -> nn.ModuleList:
            return nn.ModuleList(nn.Conv2d(width, width, 1) for _ in range(count))

        self.hourglasses = nn.ModuleList(_Hourglass(width, 2) for _ in range(stacks))
        self.tops = nn.ModuleList(
            nn.Sequential(_Block(width, width), conv, _norm(width), nn.ReLU(inplace=True))
            for conv in pointwise(stacks)
        )
        self.outputs = pointwise(stacks)
        self.from_top, self.from_output = pointwise(stacks - 1), pointwise(stacks - 1)

    def forward(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        """Channels-last maps, and the last innermost block pooled to 2 x 2: (B, 4 width)."""
        x = self.stem(x.contiguous(memory_format=torch.channels_last))
        maps = []
        for stack, hourglass in enumerate(self.hourglasses):
            top, innermost = hourglass(x)
            top = self.tops[stack](top)
            maps.append(self.outputs[stack](top))
            if stack < len(self.from_top):
                x = x + self.from_top[stack](top) + self.from_output[stack](maps[-1])
        return maps, F.adaptive_avg_pool2d(innermost, 2).flatten(1)


class LatentRegressor(nn.Sequential):
    """The pooled feature to the autoencoder's latent."""

    def __init__(self, widths: tuple[int, ...] = (1024, 1024, 1024, 128)) -> None:
        layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
        super().__init__(*layers[:-1])
