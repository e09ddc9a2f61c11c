"""The Chebyshev residual autoencoder of Section 3.3."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from topofast import ops
from topofast.geometry.hierarchy import Hierarchy
from topofast.nn.graph import SLOPE, ChebConv, ResidualBlock


@dataclass(frozen=True)
class AutoencoderConfig:
    """The defaults are the paper's.

    Attributes:
        widths: the blocks of each level, finest first. The finest levels may have none.
        factor: how many times fewer vertices each level has than the last.
        code: channels at the coarsest level, next to the linear maps to and from the latent.
    """

    widths: tuple[tuple[int, ...], ...] = ((64, 64), (128, 128), (256, 256), (512, 512))
    factor: int = 2
    code: int = 64
    latent: int = 128


class MeshAutoencoder(nn.Module):
    """Meshes (B, V, 3) to latents and back.

    Where the finest levels have no blocks, the decoder predicts a 3 x 3 matrix beside each coarse
    position. Both are interpolated, and the matrix turns the template's fine detail into place.
    A face and fingers then come out crisp from a network that never sees them.
    """

    mean: Tensor
    scale: Tensor
    detail: Tensor

    def __init__(self, hierarchy: Hierarchy, config: AutoencoderConfig) -> None:
        super().__init__()
        self.hierarchy = hierarchy
        #: The finest level that is convolved.
        self.top = next(level for level, widths in enumerate(config.widths) if widths)
        blocks = [(level, w) for level, widths in enumerate(config.widths) for w in widths]
        self.levels, widths = [level for level, _ in blocks], [width for _, width in blocks]
        coded = len(hierarchy.origins[-1]) * config.code

        self.down = nn.ModuleList(map(ResidualBlock, [3, *widths], widths))
        self.narrow = ChebConv(widths[-1], config.code, terms=1)
        self.to_latent = nn.Linear(coded, config.latent)
        self.from_latent = nn.Linear(config.latent, coded)
        # Random weights here would start as noise on every vertex, which the edge losses punish
        # so hard that the decoder's first lesson is to ignore the latent.
        nn.init.zeros_(self.from_latent.weight)
        nn.init.zeros_(self.from_latent.bias)
        self.widen = ChebConv(config.code, widths[-1], terms=1)
        self.up = nn.ModuleList(
            ResidualBlock(before, width, bottleneck=True)
            for before, width in zip([widths[-1], *widths[::-1]], widths[::-1], strict=False)
        )
        self.output = ChebConv(widths[0], 12 if self.top else 3)

        count = len(hierarchy.origins[self.top])
        self.register_buffer("mean", torch.zeros(count, 3))
        self.register_buffer("scale", torch.ones(count, 3))
        coarse = self._unpool(hierarchy.rest[hierarchy.origins[-1]], len(config.widths) - 1, 0)
        self.register_buffer("detail", hierarchy.rest - coarse, persistent=False)

    def calibrate(self, vertices: Tensor) -> None:
        """Sets the per-vertex statistics from meshes (B, V, 3)."""
        scale, mean = torch.std_mean(self._pool(vertices, 0, self.top), 0)
        self.mean.copy_(mean)
        self.scale.copy_(scale.clamp(min=1e-3))

    def encode(self, vertices: Tensor, level: int = 0) -> Tensor:
        """Latents (B, latent) of meshes given at `level`, which is at most `top`."""
        x = (self._pool(vertices, level, self.top) - self.mean) / self.scale
        here = self.top
        for there, block in zip(self.levels, self.down, strict=True):
            x, here = block(self._pool(x, here, there), self.hierarchy.topologies[there]), there
        x = self.narrow(x, self.hierarchy.topologies[here], slope=SLOPE)
        return self.to_latent(x.flatten(-2))

    def decode(self, latent: Tensor, level: int = 0) -> Tensor:
        """The vertices (B, V, 3) of `level`, which is at most `top`."""
        topologies, here = self.hierarchy.topologies, self.levels[-1]
        x = self.from_latent(latent).unflatten(-1, (topologies[here].vertex_count, -1))
        x = self.widen(x.to(self.mean.dtype), topologies[here], slope=SLOPE)
        for there, block in zip(self.levels[::-1], self.up, strict=True):
            x, here = block(self._unpool(x, here, there), topologies[there]), there
        x = self.output(x, topologies[here])
        vertices = self._unpool(x[..., :3] * self.scale + self.mean, here, level)
        if self.top:
            detail = self.detail[self.hierarchy.origins[level]]
            for axis, column in enumerate(x[..., 3:].split(3, -1)):
                vertices = vertices.addcmul(
                    self._unpool(column, here, level), detail[:, axis, None]
                )
        return vertices

    def forward(self, vertices: Tensor, level: int = 0) -> Tensor:
        return self.decode(self.encode(vertices, level), level)

    def _pool(self, x: Tensor, fine: int, coarse: int) -> Tensor:
        for matrix in self.hierarchy.pools[fine:coarse]:
            x = ops.resample(x, matrix)
        return x

    def _unpool(self, x: Tensor, coarse: int, fine: int) -> Tensor:
        for matrix in reversed(self.hierarchy.unpools[fine:coarse]):
            x = ops.resample(x, matrix)
        return x
