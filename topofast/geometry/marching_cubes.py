"""Marching cubes over a list of cells, instead of over a whole grid.

A grid node is one int64 key, x << 40 | y << 20 | z, and a cell has the key of its lowest corner.
"""

from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor

AXIS_STEPS = torch.tensor([1 << 40, 1 << 20, 1])
#: The corners of a cell, (8, 3), in the order of the bits of its case.
CORNERS = torch.tensor(list(product((0, 1), repeat=3)))
#: A vertex stays this share of an edge away from the nodes, so that no two of them coincide.
_CLEARANCE = 1e-3


def to_keys(nodes: Tensor) -> Tensor:
    return nodes[..., 0] << 40 | nodes[..., 1] << 20 | nodes[..., 2]


def to_nodes(keys: Tensor) -> Tensor:
    return torch.stack([keys >> 40, keys >> 20 & 0xFFFFF, keys & 0xFFFFF], -1)


def triangulate(cells: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The surface in cells (N,) whose corners have `values` (N, 8), positive inside.

    Returns:
        The node (V, 3) below each vertex, the way (V, 3) from there to it, and faces (F, 3).
    """
    bits = 1 << torch.arange(8, device=cells.device)
    triangles = _table().to(cells.device)[((values > 0) * bits).sum(1)]
    owners, slots = (triangles[..., 0] >= 0).nonzero(as_tuple=True)
    edges = triangles[owners, slots].flatten()
    owners, corners, axes = owners.repeat_interleave(3), edges // 3, edges % 3
    starts = cells[owners] + to_keys(CORNERS).to(cells.device)[corners]
    names, faces = (starts * 4 + axes).unique(return_inverse=True)

    # Any of the triangles at a vertex can say where it lies.
    one = torch.empty_like(names).scatter_(0, faces, torch.arange(len(faces), device=cells.device))
    owners, corners, axes = owners[one], corners[one], axes[one]
    before, after = values[owners, corners], values[owners, corners + (4 >> axes)]
    share = (before / (before - after)).clamp(_CLEARANCE, 1 - _CLEARANCE)
    ways = share.new_zeros(len(names), 3).scatter_(1, axes[:, None], share[:, None])
    return to_nodes(names // 4), ways, faces.view(-1, 3)


@cache
def _table() -> Tensor:
    """Each case's triangles (256, 5, 3) as edges, 3 x lower corner + axis, padded with -1.

    It is read off scikit-image, by giving it each case as a volume of one cell.
    """
    from skimage.measure import marching_cubes

    table = np.full((256, 5, 3), -1)
    for case in range(1, 255):
        volume = (case >> np.arange(8) & 1).reshape(2, 2, 2)
        midpoints, faces, *_ = marching_cubes(
            volume, 0.5, method="lorensen", gradient_direction="ascent"
        )
        edges = 3 * (midpoints.astype(int) @ (4, 2, 1)) + (midpoints % 1).argmax(1)
        table[case, : len(faces)] = edges[faces]
    return torch.from_numpy(table)
