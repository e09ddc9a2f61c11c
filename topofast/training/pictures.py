"""Pictures (B, 3, H, W) in [-1, 1] of what a model predicts, for TensorBoard."""

import torch
from torch import Tensor

from topofast.nn.field import PixelAlignedField

_SIZE = 128


def dots(predicted: Tensor, truth: Tensor) -> Tensor:
    """Points (B, N, 3) from the front and from the side: the prediction red, the truth cyan."""
    picture = -predicted.new_ones(len(truth), 3, _SIZE, 2 * _SIZE)
    sample = torch.arange(len(truth))[:, None]
    for points, channels in ((predicted, (0,)), (truth, (1, 2))):
        x, y, z = ((points.detach() + 1) * _SIZE / 2).long().clamp(0, _SIZE - 1).unbind(-1)
        for channel in channels:
            for column in (x, _SIZE + z):
                picture[sample, channel, _SIZE - 1 - y, column] = 1
    return picture


def x_rays(field: PixelAlignedField) -> Tensor:
    """How thick a batch of fields is, from the front and from the side."""
    ticks = torch.linspace(-1, 1, _SIZE // 2, device=field.features.device)
    y, x, z = torch.meshgrid(-ticks, ticks, ticks, indexing="ij")
    inside = field(torch.stack([x, y, z], -1).expand(len(field.features), -1, -1, -1, -1))
    thickness = torch.cat([inside.mean(3), inside.mean(2)], 2)
    return (10 * thickness - 1).clamp(max=1)[:, None].expand(-1, 3, -1, -1)
