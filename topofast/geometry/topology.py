"""What follows from a mesh's faces alone: planned once, used in every call."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from topofast.errors import InputError
from topofast.geometry.arrays import as_faces
from topofast.ops import Sparse
from topofast.reference.laplacian import MeshLaplacian

MAX_VERTICES = 100_000_000


class Topology:
    """The connectivity of a triangle mesh. It serves tensors on any device.

    Args:
        faces: (F, 3) vertex indices.
        vertex_count: needed only where the last vertices belong to no face.

    Attributes:
        edges: (E, 2), each edge once, the smaller index first, sorted.
        chebyshev: the rescaled Laplacian -D^-1/2 A D^-1/2 of graph convolutions.
        laplacian: I - D^-1 A, a vertex minus the mean of its neighbours. An isolated vertex has
            a zero row.
    """

    def __init__(self, faces: Any, vertex_count: int | None = None) -> None:
        self.faces = as_faces(faces, vertex_count).cpu().clone()
        if vertex_count is None:
            vertex_count = int(self.faces.max()) + 1 if len(self.faces) else 0
        if not 0 <= vertex_count <= MAX_VERTICES:
            raise InputError(f"a mesh may have {MAX_VERTICES} vertices, not {vertex_count}")
        self.vertex_count = vertex_count

        starts, ends = self.faces.numpy().ravel(), self.faces.roll(1, 1).numpy().ravel()
        proper = starts != ends  # A collapsed face must not make a vertex its own neighbour.
        links = scipy.sparse.csr_array(
            (proper[proper], (starts[proper], ends[proper])), shape=(vertex_count, vertex_count)
        )
        adjacency = (links + links.T).astype(np.float64)
        adjacency.sort_indices()
        degree = np.diff(adjacency.indptr)
        rows, columns = np.repeat(np.arange(vertex_count), degree), adjacency.indices
        self.edges = torch.from_numpy(np.stack([rows, columns], 1)[rows < columns])

        adjacency.data = -1 / np.sqrt(degree[rows].astype(np.float64) * degree[columns])
        self.chebyshev = Sparse(adjacency, symmetric=True)
        self.laplacian = MeshLaplacian(self.chebyshev)

    def __repr__(self) -> str:
        return f"Topology({self.vertex_count} vertices, {len(self.faces)} faces)"


def require_topology(topology: Topology | Tensor) -> Topology:
    if not isinstance(topology, Topology):
        raise InputError(
            f"topology must be a Topology, not a {type(topology).__name__}; "
            "build one with topofast.Topology(faces) and keep it"
        )
    return topology
