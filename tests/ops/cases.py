"""Seeded arguments for pixel_mlp."""

from dataclasses import dataclass
from itertools import pairwise

import torch

from tests import oracles
from topofast import Camera, ops


@dataclass
class Query:
    tensors: list  # Points, features, camera, then the weights and the biases.
    skips: tuple
    depth_scale: float = 1.7
    slope: float = 0.1

    @classmethod
    def draw(cls, widths, skips, count, batch=1, perspective=False, size=(7, 9)):
        turn = torch.linalg.matrix_exp(0.3 * (lambda m: m - m.mT)(torch.randn(batch, 3, 3)))
        camera = torch.eye(4).repeat(batch, 1, 1)
        camera[:, :3, :3] = turn
        if perspective:
            camera[:, 2, 3] = 4
            camera = Camera.perspective(camera, (3.5, 4.0), (0.1, -0.1), depth_origin=4).matrix
        fan_ins = [before + widths[0] * (i in skips) for i, before in enumerate(widths[:-1])]
        weights = [
            torch.randn(n, k) * (2 / k) ** 0.5
            for (_, n), k in zip(pairwise(widths), fan_ins, strict=True)
        ]
        biases = [0.3 * torch.randn(n) for n in widths[1:]]
        points = 2.4 * torch.rand(batch, count, 3) - 1.2
        return cls(
            [points, torch.randn(batch, widths[0] - 1, *size), camera, *weights, *biases], skips
        )

    def arguments(self, *tensors):
        points, features, camera, *parameters = tensors or self.tensors
        layers = len(parameters) // 2
        network = parameters[:layers], parameters[layers:], self.skips, self.depth_scale, self.slope
        return points, features, camera, *network

    def run(self, *tensors, **options):
        return ops.pixel_mlp(*self.arguments(*tensors), **options)

    def oracle(self, *tensors):
        return oracles.pixel_mlp(*self.arguments(*(tensors or [t.double() for t in self.tensors])))

    def to(self, device):
        return Query([t.to(device) for t in self.tensors], self.skips, self.depth_scale, self.slope)
