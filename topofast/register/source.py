"""Makes the mesh that a user brings into one that can be searched from."""

import numpy as np
import torch
from torch import Tensor

from topofast.geometry.mesh import area_vectors


def weld(vertices: Tensor) -> Tensor:
    """For each vertex of a batch (B, V, 3), the first that lies exactly where it does, (V,).

    Files split vertices at UV seams and creases. Moved apart, those would tear the mesh open.
    """
    count = vertices.shape[1]
    rows = vertices.transpose(0, 1).reshape(count, -1).cpu().double().numpy() + 0.0  # No -0.
    first = np.arange(count)
    # Few meshes have any, and sorting one number for each vertex is much faster than sorting rows.
    keys = np.sort(rows[:, 0] + np.pi * rows[:, 1] + np.e * rows[:, 2])
    if (keys[1:] == keys[:-1]).any():
        _, firsts, group = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        first = firsts[group.ravel()]
    return torch.from_numpy(first).to(vertices.device)


def wound_outward(vertices: Tensor, faces: Tensor) -> Tensor:
    """The faces, turned if they close a volume inside out. An open mesh is taken at its word."""
    areas = area_vectors(vertices, faces)
    total = areas.norm(dim=1).sum()
    volume = (areas * (vertices[faces[:, 0]] - vertices.mean(0))).sum()
    closed = areas.sum(0).norm() < 0.05 * total
    return faces.flip(1) if closed and volume < -1e-3 * total**1.5 else faces
