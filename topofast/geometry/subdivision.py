"""Midpoint subdivision (Section 4.4)."""

import torch
from torch import Tensor

from topofast.errors import InputError
from topofast.geometry.mesh import Mesh
from topofast.geometry.topology import Topology, require_topology


class Subdivision:
    """Splits every triangle in four. Original vertices keep their indices; midpoints follow.

    Attributes:
        edges: (E, 2), the two ends of each midpoint.
        faces: (4 F, 3); face f becomes faces 4 f to 4 f + 3.
    """

    def __init__(self, topology: Topology) -> None:
        self.vertex_count = count = require_topology(topology).vertex_count
        self.edges = topology.edges
        starts, ends = topology.faces, topology.faces.roll(-1, 1)
        keys = torch.minimum(starts, ends) * count + torch.maximum(starts, ends)
        found = torch.searchsorted(self.edges[:, 0] * count + self.edges[:, 1], keys)
        a, b, c = starts.T
        ab, bc, ca = torch.where(starts == ends, starts, count + found).T
        self.faces = torch.stack([a, ab, ca, b, bc, ab, c, ca, bc, ab, bc, ca], 1).view(-1, 3)

    def values(self, values: Tensor) -> Tensor:
        """Per-vertex values (..., V, C), with the mean of its ends for each midpoint."""
        a, b = self._ends(values, -2)
        return torch.cat([values, (a + b) / 2], -2)

    def mask(self, mask: Tensor) -> Tensor:
        """A mask (..., V), with each midpoint set where either end is."""
        a, b = self._ends(mask, -1)
        return torch.cat([mask, a | b], -1)

    def __call__(self, mesh: Mesh) -> Mesh:
        return Mesh(self.values(mesh.vertices), self.faces)

    def _ends(self, values: Tensor, dim: int) -> list[Tensor]:
        if values.shape[dim] != self.vertex_count:
            raise InputError(
                f"the topology has {self.vertex_count} vertices, but {values.shape[dim]} came"
            )
        return [values.index_select(dim, end) for end in self.edges.to(values.device).T]
