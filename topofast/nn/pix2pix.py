"""The paper's normal network: the global generator of pix2pixHD (Wang et al., 2018)."""

from torch import Tensor, nn


def _conv(in_channels: int, out_channels: int, kernel: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, kernel, padding="same", padding_mode="reflect")


def _activated(layer: nn.Module, channels: int) -> list[nn.Module]:
    return [layer, nn.InstanceNorm2d(channels), nn.ReLU(inplace=True)]


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        first = _activated(_conv(width, width, 3), width)
        super().__init__(*first, _conv(width, width, 3), nn.InstanceNorm2d(width))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class GlobalGenerator(nn.Sequential):
    """Images (B, 3, H, W) to normal maps (B, 3, H, W), both in [-1, 1]."""

    def __init__(self, width: int = 64, downsamplings: int = 4, blocks: int = 9) -> None:
        widths = [width << level for level in range(downsamplings)]
        layers = _activated(_conv(3, width, 7), width)
        for w in widths:
            layers += _activated(nn.Conv2d(w, 2 * w, 3, stride=2, padding=1), 2 * w)
        layers += [_Residual(2 * widths[-1]) for _ in range(blocks)]
        for w in reversed(widths):
            layers += _activated(nn.ConvTranspose2d(2 * w, w, 3, 2, 1, output_padding=1), w)
        super().__init__(*layers, _conv(width, 3, 7), nn.Tanh())
