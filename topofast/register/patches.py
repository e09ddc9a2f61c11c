"""The stiffest deformation: a shift and a swelling for each of about a hundred patches.

Stiffness on the scale of a limb would take the vertex-wise solve thousands of steps. On patches it
is one small dense system, whatever the number of vertices. Without the swelling, a loose sleeve
would be explained by sliding the arm toward its thicker end.
"""

import numpy as np
import scipy.sparse
import torch
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from topofast.geometry.mesh import spread_by_weight

PATCHES = 120
#: For x, y, z and swelling, against a patch's pull to the surface: its tie to each neighbour, and
#: to where it is.
_TIES, _DAMPING = (1.0, 1.0, 1.0, 0.1), (0.04, 0.04, 0.04, 0.005)


class Patches:
    """
    Args:
        links: (F, F), nonzero between neighbouring vertices.
        points, areas: (F, 3) and (F,), of those vertices.
    """

    def __init__(self, links: scipy.sparse.csr_array, points: Tensor, areas: Tensor) -> None:
        rows, columns = links.nonzero()
        at, seeds = points.cpu().numpy(), spread_by_weight(areas, PATCHES)[0].cpu().numpy()
        lengths = np.linalg.norm(at[rows] - at[columns], axis=1) + 1e-30
        # Along the surface, so that two legs side by side share no patch.
        graph = scipy.sparse.csr_array((lengths, (rows, columns)), shape=links.shape)
        nearest = dijkstra(graph, indices=seeds, min_only=True, return_predecessors=True)[2]
        labels, patch = np.unique(nearest, return_inverse=True)
        ties = np.zeros((len(labels), len(labels)))
        ties[patch[rows], patch[columns]] = 1
        system = np.kron(np.diag(ties.sum(1)) - ties, np.diag(_TIES)) + np.diag(
            np.tile(_DAMPING, len(labels))
        )
        self._system = torch.from_numpy(system).to(points)
        self._patch, self._count = torch.from_numpy(patch).to(points.device), len(labels)

    def moves(self, gaps: Tensor, weights: Tensor, normals: Tensor) -> Tensor:
        """Each vertex's move (F, 3) with its patch, that best closes gaps (F,) along normals."""
        rows = torch.nn.functional.pad(normals, (0, 1), value=1)
        weighted = rows * (weights * (self._count / weights.sum()))[:, None]
        terms = weighted[:, :, None] * torch.cat([rows, gaps[:, None]], 1)[:, None]
        sums = terms.new_zeros(self._count, 4, 5).index_add_(0, self._patch, terms)
        system = self._system + torch.block_diag(*sums[..., :4])
        found = torch.linalg.solve(system, sums[..., 4].flatten()).view(-1, 4)[self._patch]
        return found[:, :3] + found[:, 3:] * normals
