"""A pixel-aligned field whose surface is known exactly."""

import torch

from topofast import Camera, PixelAlignedField, nn


def diamond(radius, device="cpu", camera=None, sharpness=20.0):
    """Occupancy sigmoid(sharpness (radius - |x| - |y| - |depth|)) in the camera's frame."""
    ticks = torch.linspace(-1, 1, 33).abs()
    mlp = nn.OccupancyMLP((2, 2, 1), skips=(1,), slope=0.0).requires_grad_(False)
    mlp.layers[0].weight[:] = torch.tensor([[0, 1], [0, -1]])
    mlp.layers[0].bias.zero_()
    mlp.layers[1].weight[:] = -sharpness * torch.tensor([1, 1, 1, 0])
    mlp.layers[1].bias.fill_(sharpness * radius)
    features = (ticks + ticks[:, None])[None]
    return PixelAlignedField(features.to(device), mlp.to(device), camera or Camera(torch.eye(4)))
