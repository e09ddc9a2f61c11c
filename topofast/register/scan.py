"""Finds a scan's surface along each vertex's normal, with rays.

A scan may have holes, inner shells and either winding, so inside and outside mean little. What it
does have is an outer surface: the first thing met on the way in.
"""

import numpy as np
import torch
from torch import Tensor

from topofast.geometry.mesh import Mesh
from topofast.geometry.raycast import Scene


class ScanFinder:
    """
    Args:
        scene: the scan.
        source: the mesh being registered, as it starts.
    """

    def __init__(self, scene: Scene, source: Mesh) -> None:
        self.scene, self.room = scene, _room(source)

    def __call__(
        self, which: Tensor, points: Tensor, normals: Tensor, reach: float, steps: int
    ) -> Tensor:
        origins, outward = points.cpu().numpy(), normals.cpu().numpy()
        ahead = np.minimum(self.room[which.cpu().numpy()], reach)
        gaps = np.full(len(origins), np.nan, np.float32)
        # Each ray starts as far out as the space is its vertex's own. It passes through the backs
        # of faces, which are the near side of a neighbouring limb, or the lining of a garment.
        going = np.arange(len(origins))
        for _ in range(3):
            starts = origins[going] + outward[going] * ahead[going, None]
            distance, face_normals = self.scene.cast(starts, -outward[going])
            ahead[going] -= distance
            within = ahead[going] > -reach
            facing = self.scene.winding * (face_normals * outward[going]).sum(1)
            front = within & (facing >= 0)
            gaps[going[front]] = ahead[going[front]]
            going = going[within & ~front]
            ahead[going] -= 1e-3 * reach
            if len(going) == 0:
                break
        return torch.from_numpy(gaps).to(points)


def _room(source: Mesh) -> np.ndarray:
    """For each vertex, half the way along its normal to another part of its own mesh."""
    own = Scene(source)
    normals = own.vertex_normals
    lift = 0.004 * np.ptp(own.vertices, axis=0).max()
    return (own.cast(own.vertices + lift * normals, normals)[0] + lift) / 2
