"""The conventional registration that the paper compares itself with."""

import torch
from scipy.spatial import KDTree
from torch import Tensor

from topofast import losses
from topofast.geometry.mesh import Mesh
from topofast.geometry.topology import Topology


@torch.enable_grad()
def chamfer_offsets(mesh: Mesh, fixed: Tensor, surface: Tensor, steps: int = 200) -> Tensor:
    """Offsets (V, 3), by Adam on the Chamfer distance to points (N, 3), through k-d trees."""
    topology, tree, free = Topology(mesh.faces, len(fixed)), KDTree(surface.cpu()), ~fixed
    some = surface[:: max(len(surface) // 15000, 1)]
    some = some[free[KDTree(mesh.vertices.cpu()).query(some.cpu())[1]]]
    offsets = torch.zeros_like(mesh.vertices, requires_grad=True)
    adam = torch.optim.Adam([offsets], 0.002)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)
    workers = torch.get_num_threads()
    for _ in range(steps):
        moved = (mesh.vertices + offsets)[free]
        points = moved.detach().cpu()
        there = moved - surface[tree.query(points, workers=workers)[1]]
        back = moved[KDTree(points).query(some.cpu(), workers=workers)[1]] - some
        chamfer = there.square().sum(1).mean() + back.square().sum(1).mean()
        adam.zero_grad()
        (chamfer + 10 * losses.laplacian(offsets * free[:, None], topology)).backward()
        adam.step()
        schedule.step()
    return offsets.detach() * free[:, None]
